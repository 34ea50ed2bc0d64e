"""Sixteen float32 values as one number inside a kernel.

Our inner loops are too short for the compiler to vectorise well, so kernels say it themselves. LLVM maps a
`Lanes` value onto whatever registers the processor has. Values mix with scalars under `+ - * /`, and
comparisons give masks for `where`. These functions exist only in compiled code, and check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from phenoloom.engine.jit import inlined

LANES = 16
Lanes = Any  # for annotating kernels
intrinsic: Any = extending.intrinsic  # callers leave out the first argument, which mypy cannot know

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class _VectorType(types.Type):
    def __init__(self, name: str) -> None:
        super().__init__(name=name)


_lanes, _mask = _VectorType("Lanes"), _VectorType("LanesMask")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS if kind == _lanes else ir.VectorType(ir.IntType(1), LANES))


def padded(n: int) -> int:
    """`n` rounded up to whole lanes."""
    return -(-n // LANES) * LANES


def aligned_zeros(*shape: int) -> np.ndarray:
    """Float32 zeros that begin on a cache line, so that no load straddles two."""
    size = int(np.prod(shape))
    spare = np.zeros(size + LANES, dtype=np.float32)
    skip = -spare.ctypes.data % (4 * LANES) // 4
    return spare[skip : skip + size].reshape(shape)


def _spread(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, _VectorType):
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _instruction(result: Any, emit: Callable[..., Any]) -> Callable[..., Any]:
    """Type an intrinsic whose scalar arguments are spread over the lanes before `emit` sees them."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(signature.args, arguments, strict=True)
        return emit(builder, *(_spread(context, builder, kind, value) for kind, value in pairs))

    return lambda *kinds: (result(*kinds), generate)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index], inbounds=True), _FLOATS.as_pointer())


def _is_plain(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The 16 values from flat position `index` of a C-ordered float32 array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4, typ=_FLOATS)

    return (_lanes(array, index), generate) if _is_plain(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write 16 values, or one scalar 16 times, from flat position `index`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = _spread(context, builder, signature.args[2], arguments[2])
        builder.store(lanes, _address(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return (types.void(array, index, value), generate) if _is_plain(array) else None


@intrinsic
def spread(_: Any, value: Any) -> Any:
    """One scalar in every lane."""
    return _instruction(_lanes, lambda builder, lanes: lanes)(value)


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    return _instruction(_lanes, ir.IRBuilder.select)(mask, chosen, otherwise)


@intrinsic
def bits(_: Any, word: Any) -> Any:
    """The mask whose lane i is bit i of an integer."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        short = context.cast(builder, arguments[0], signature.args[0], types.uint16)
        return builder.bitcast(short, ir.VectorType(ir.IntType(1), LANES))

    return _mask(word), generate


@intrinsic
def any_lane(_: Any, mask: Any) -> Any:
    def emit(builder: Any, flags: Any) -> Any:
        word = ir.IntType(LANES)
        return builder.icmp_unsigned("!=", builder.bitcast(flags, word), word(0))

    return _instruction(types.boolean, emit)(mask)


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum over the lanes, in a fixed order."""

    def emit(builder: Any, lanes: Any) -> Any:
        for distance in (8, 4, 2, 1):
            turned = _INTEGERS([(lane + distance) % LANES for lane in range(LANES)])
            lanes = builder.fadd(lanes, builder.shuffle_vector(lanes, lanes, turned))
        return builder.extract_element(lanes, ir.IntType(32)(0))

    return _instruction(types.float32, emit)(value)


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    def emit(builder: Any, lanes: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.sqrt.v16f32"), [lanes])

    return _instruction(_lanes, emit)(value)


@intrinsic
def _exponent(_: Any, value: Any) -> Any:
    """floor(log2(value))."""

    def emit(builder: Any, lanes: Any) -> Any:
        biased = builder.lshr(builder.bitcast(lanes, _INTEGERS), _INTEGERS([23] * LANES))
        return builder.sitofp(builder.sub(biased, _INTEGERS([127] * LANES)), _FLOATS)

    return _instruction(_lanes, emit)(value)


@intrinsic
def _mantissa(_: Any, value: Any) -> Any:
    """value / 2**_exponent(value), in [1, 2)."""

    def emit(builder: Any, lanes: Any) -> Any:
        fraction = builder.and_(builder.bitcast(lanes, _INTEGERS), _INTEGERS([2**23 - 1] * LANES))
        return builder.bitcast(builder.or_(fraction, _INTEGERS([127 << 23] * LANES)), _FLOATS)

    return _instruction(_lanes, emit)(value)


def _overload_operator(operators: tuple[Any, ...], result: Any, emit: Callable[..., Any]) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _instruction(result, emit)(left, right)

    # Numba compares a typing function's signature with its implementation's, annotations included.
    def choose(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if _lanes in (left, right) else None

    for symbol in operators:
        overload(symbol, jit_options={"forceinline": True})(choose)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=("contract",))


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, left, right: builder.fcmp_ordered(sign, left, right)


_overload_operator((operator.add, operator.iadd), _lanes, _arithmetic("fadd"))
_overload_operator((operator.sub, operator.isub), _lanes, _arithmetic("fsub"))
_overload_operator((operator.mul, operator.imul), _lanes, _arithmetic("fmul"))
_overload_operator((operator.truediv, operator.itruediv), _lanes, _arithmetic("fdiv"))
_overload_operator((operator.gt,), _mask, _comparison(">"))
_overload_operator((operator.lt,), _mask, _comparison("<"))


@inlined
def maximum(left: Lanes, right: Lanes) -> Lanes:
    return where(left > right, left, right)


@inlined
def minimum(left: Lanes, right: Lanes) -> Lanes:
    return where(left < right, left, right)


@inlined
def log(value: Lanes) -> Lanes:
    """The natural logarithm of positive values, to float32 precision."""
    exponent = _exponent(value * 1.4142135)
    mantissa = _mantissa(value)
    mantissa = where(exponent > _exponent(value), mantissa * 0.5, mantissa)
    z = (mantissa - 1) / (mantissa + 1)  # log m = 2 atanh z, and |z| < 0.172
    square = z * z
    return exponent * 0.6931471805599453 + z * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))
