"""Sixteen float32 values as one number inside a kernel.

Our inner loops are too short for the compiler to vectorise well, so kernels say it themselves. LLVM maps a
`Lanes` value onto whatever registers the processor has. Values mix with scalars under `+ - * /`, and
comparisons give masks for `where`. A *strip* is several such values that lie one after another in memory, and
behaves in the same way. These functions exist only in compiled code, and check no bounds.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, extending, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import models, overload, register_model

from phenoloom.engine.jit import inlined, kernel

LANES = 16
# The features that Numba compiles for, and by which it tells its cached kernels apart.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES  # type: ignore[attr-defined]
WIDE = "+avx512f" in _FEATURES  # there are registers for eight running sums, and not just four
STRIP = 5 if WIDE else 2  # values in a strip: enough independent sums to hide the latency of a multiply-add
Lanes = Any  # for annotating kernels
intrinsic: Any = extending.intrinsic  # callers leave out the first argument, which mypy cannot know

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class _VectorType(types.Type):
    def __init__(self, parts: int = 1, is_mask: bool = False) -> None:
        self.parts, self.is_mask = parts, is_mask
        super().__init__(name=f"{'Mask' if is_mask else 'Lanes'}{parts}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        part = ir.VectorType(ir.IntType(1), LANES) if kind.is_mask else _FLOATS
        super().__init__(manager, kind, ir.ArrayType(part, kind.parts))


def padded(n: int) -> int:
    """`n` rounded up to whole lanes."""
    return -(-n // LANES) * LANES


def aligned_zeros(*shape: int) -> np.ndarray:
    """Float32 zeros that begin on a cache line, so that no load straddles two."""
    size = int(np.prod(shape))
    spare = np.zeros(size + LANES, dtype=np.float32)
    skip = -spare.ctypes.data % (4 * LANES) // 4
    return spare[skip : skip + size].reshape(shape)


def _count_parts(*kinds: Any) -> int:
    return max(getattr(kind, "parts", 1) for kind in kinds)


def _parts(context: Any, builder: Any, kind: Any, value: Any, count: int) -> list[Any]:
    """`count` vectors from a strip, or from one value or scalar by repeating it."""
    if isinstance(kind, _VectorType):
        return cgutils.unpack_tuple(builder, value) * (count // kind.parts)
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), number, ir.IntType(32)(0))
    return [builder.shuffle_vector(first, first, _INTEGERS(None))] * count


def _instruction(emit: Callable[..., Any], *kinds: Any, result: Any = None) -> Any:
    """Type an intrinsic that applies `emit` to each part of its arguments."""
    result = result or _VectorType(_count_parts(*kinds))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        count = _count_parts(result, *kinds)
        columns = [_parts(context, builder, *pair, count) for pair in zip(kinds, arguments, strict=True)]
        values = [emit(builder, *row) for row in zip(*columns, strict=True)]
        if not isinstance(result, _VectorType):
            return values[0]
        return cgutils.pack_array(builder, values if result.parts > 1 else [reduce(builder.fadd, values)])

    return result(*kinds), generate


def _addresses(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> list[Any]:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    first = builder.gep(data, [index], inbounds=True)
    starts = (builder.gep(first, [index.type(part * LANES)], inbounds=True) for part in range(count))
    return [builder.bitcast(start, _FLOATS.as_pointer()) for start in starts]


def _is_plain(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


def _loading(array: Any, index: Any, count: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = _addresses(context, builder, signature, arguments, count)
        return cgutils.pack_array(builder, [builder.load(at, align=4, typ=_FLOATS) for at in addresses])

    return (_VectorType(count)(array, index), generate) if _is_plain(array) else None


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The 16 values from flat position `index` of a C-ordered float32 array."""
    return _loading(array, index, 1)


@intrinsic
def load_strip(_: Any, array: Any, index: Any) -> Any:
    return _loading(array, index, STRIP)


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write 16 values, a strip, or one scalar 16 times, from flat position `index`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = _parts(context, builder, value, arguments[2], _count_parts(value))
        for part, at in zip(
            parts, _addresses(context, builder, signature, arguments, len(parts)), strict=True
        ):
            builder.store(part, at, align=4)
        return context.get_dummy_value()

    return (types.void(array, index, value), generate) if _is_plain(array) else None


@intrinsic
def broadcast(_: Any, value: Any) -> Any:
    """One scalar in every lane."""
    return _instruction(lambda builder, lanes: lanes, value)


@intrinsic
def spread_strip(_: Any, value: Any) -> Any:
    return _instruction(lambda builder, lanes: lanes, value, result=_VectorType(STRIP))


@intrinsic
def fold(_: Any, strip: Any) -> Any:
    """The sum of a strip's parts, lane by lane."""
    return _instruction(lambda builder, lanes: lanes, strip, result=_VectorType())


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    return _instruction(ir.IRBuilder.select, mask, chosen, otherwise)


@intrinsic
def bits(_: Any, word: Any) -> Any:
    """The mask whose lane i is bit i of an integer."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        short = context.cast(builder, arguments[0], signature.args[0], types.uint16)
        return cgutils.pack_array(builder, [builder.bitcast(short, ir.VectorType(ir.IntType(1), LANES))])

    return _VectorType(is_mask=True)(word), generate


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The position of the lowest set bit of an integer that is not zero."""
    return word(word), lambda _, builder, __, arguments: builder.cttz(arguments[0], cgutils.true_bit)


@intrinsic
def any_lane(_: Any, mask: Any) -> Any:
    def emit(builder: Any, flags: Any) -> Any:
        word = ir.IntType(LANES)
        return builder.icmp_unsigned("!=", builder.bitcast(flags, word), word(0))

    return _instruction(emit, mask, result=types.boolean) if mask.parts == 1 else None


@intrinsic
def horizontal_sum(_: Any, value: Any) -> Any:
    """The sum over the lanes, in a fixed order."""

    def emit(builder: Any, lanes: Any) -> Any:
        for distance in (8, 4, 2, 1):
            turned = _INTEGERS([(lane + distance) % LANES for lane in range(LANES)])
            lanes = builder.fadd(lanes, builder.shuffle_vector(lanes, lanes, turned))
        return builder.extract_element(lanes, ir.IntType(32)(0))

    return _instruction(emit, value, result=types.float32) if _count_parts(value) == 1 else None


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    def emit(builder: Any, lanes: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.sqrt.v16f32"), [lanes])

    return _instruction(emit, value)


@intrinsic
def _exponent(_: Any, value: Any) -> Any:
    """floor(log2(value))."""

    def emit(builder: Any, lanes: Any) -> Any:
        biased = builder.lshr(builder.bitcast(lanes, _INTEGERS), _INTEGERS([23] * LANES))
        return builder.sitofp(builder.sub(biased, _INTEGERS([127] * LANES)), _FLOATS)

    return _instruction(emit, value)


@intrinsic
def _mantissa(_: Any, value: Any) -> Any:
    """value / 2**_exponent(value), in [1, 2)."""

    def emit(builder: Any, lanes: Any) -> Any:
        fraction = builder.and_(builder.bitcast(lanes, _INTEGERS), _INTEGERS([2**23 - 1] * LANES))
        return builder.bitcast(builder.or_(fraction, _INTEGERS([127 << 23] * LANES)), _FLOATS)

    return _instruction(emit, value)


def _overload_operator(operators: tuple[Any, ...], emit: Callable[..., Any], is_mask: bool = False) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _instruction(emit, left, right, result=_VectorType(_count_parts(left, right), is_mask))

    # Numba compares a typing function's signature with its implementation's, annotations included.
    def choose(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if isinstance(left, _VectorType) or isinstance(right, _VectorType) else None

    for symbol in operators:
        overload(symbol, jit_options={"forceinline": True})(choose)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=("contract",))


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, left, right: builder.fcmp_ordered(sign, left, right)


_overload_operator((operator.add, operator.iadd), _arithmetic("fadd"))
_overload_operator((operator.sub, operator.isub), _arithmetic("fsub"))
_overload_operator((operator.mul, operator.imul), _arithmetic("fmul"))
_overload_operator((operator.truediv, operator.itruediv), _arithmetic("fdiv"))
_overload_operator((operator.gt,), _comparison(">"), is_mask=True)
_overload_operator((operator.lt,), _comparison("<"), is_mask=True)


@inlined
def maximum(left: Lanes, right: Lanes) -> Lanes:
    return where(left > right, left, right)


@inlined
def minimum(left: Lanes, right: Lanes) -> Lanes:
    return where(left < right, left, right)


@inlined
def accumulate(sums: np.ndarray, index: int | np.integer, amount: Lanes) -> None:
    """Add to one of several running sums that are kept lane by lane."""
    store(sums, index * LANES, load(sums, index * LANES) + amount)


@kernel
def totals_of(sums: np.ndarray, count: int) -> np.ndarray:
    """The first `count` sums of `accumulate`."""
    totals = np.empty(count)
    for index in range(count):
        totals[index] = horizontal_sum(load(sums, index * LANES))
    return totals


@inlined
def log(value: Lanes) -> Lanes:
    """The natural logarithm of positive values, to float32 precision."""
    exponent = _exponent(value * 1.4142135)
    mantissa = _mantissa(value)
    mantissa = where(exponent > _exponent(value), mantissa * 0.5, mantissa)
    z = (mantissa - 1) / (mantissa + 1)  # log m = 2 atanh z, and |z| < 0.172
    square = z * z
    return exponent * 0.6931471805599453 + z * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))
