"""Non-negative least squares on a Gram matrix, by HALS (coordinate descent) on 64 rows at once.

Each step waits for the one before, so the lanes hold different rows and not different coordinates.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from phenoloom.engine.jit import inlined, kernel
from phenoloom.engine.simd import (
    LANES,
    WIDE,
    Lanes,
    aligned_zeros,
    any_lane,
    broadcast,
    intrinsic,
    load,
    maximum,
    store,
    where,
)
from phenoloom.static.kernels import TILE, whole

_ROWS_AT_ONCE = 4 * LANES if WIDE else 2 * LANES


def hals(factor: np.ndarray, gram: np.ndarray, target: np.ndarray, sweeps: int, tol: float = 0.0) -> None:
    """Lower `a @ gram @ a / 2 - a @ t` over `a >= 0`, in place, for each row a of factor and t of target.

    `gram` is (rank, rank). A row stops once a sweep moves it by less than `tol` of its length. A coordinate
    with no curvature stays as it is.
    """
    width = factor.shape[1]
    rows, goals, scratch = aligned_zeros(TILE, width), aligned_zeros(TILE, width), tile_scratch(width)
    _hals(factor, even_gram(gram), target.astype(np.float32, copy=False), rows, goals, scratch, sweeps, tol)


def even_gram(gram: np.ndarray) -> np.ndarray:
    """A float32 copy of even size, since coordinates are taken in pairs."""
    even = np.zeros((len(gram) + len(gram) % 2,) * 2, dtype=np.float32)
    even[: len(gram), : len(gram)] = gram
    return even


def tile_scratch(width: int) -> np.ndarray:
    return aligned_zeros(2 * width + 3, TILE)


@intrinsic
def _transpose(
    _: Any, source: Any, first: Any, stride: Any, out: Any, out_first: Any, out_stride: Any
) -> Any:
    """Copy a 16 x 16 square, given by flat positions and row strides, with rows and columns exchanged."""
    floats, integers = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
    half = LANES // 2
    weaves = [integers([base + lane // 2 + lane % 2 * LANES for lane in range(LANES)]) for base in (0, half)]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def addresses(array: Any, at: Any, step: Any) -> list[Any]:
            data = context.make_array(source)(context, builder, array).data
            places = [builder.add(at, builder.mul(step, step.type(row))) for row in range(LANES)]
            return [builder.bitcast(builder.gep(data, [place]), floats.as_pointer()) for place in places]

        rows = [builder.load(address, align=4, typ=floats) for address in addresses(*arguments[:3])]
        for _ in range(4):  # four perfect shuffles of 16 rows transpose them
            rows = [builder.shuffle_vector(rows[i], rows[i + half], w) for i in range(half) for w in weaves]
        for row, address in zip(rows, addresses(*arguments[3:]), strict=True):
            builder.store(row, address, align=4)
        return context.get_dummy_value()

    return types.void(source, types.intp, types.intp, source, types.intp, types.intp), generate


@kernel
def _turn(source: np.ndarray, first: int, height: int, width: int, out: np.ndarray, out_first: int) -> None:
    for row in range(0, height, LANES):
        for column in range(0, width, LANES):
            _transpose(
                source, first + row * width + column, width, out, out_first + column * height + row, height
            )


@inlined
def _step(scratch: np.ndarray, at: int, lane: int, fitted: Lanes, inverse: float) -> Lanes:
    """Move one coordinate of 16 rows to its minimum, and return the change."""
    goals = (len(scratch) - 3) // 2 * TILE
    moving = 2 * goals + lane
    old = load(scratch, at + lane)
    new = maximum(old + (load(scratch, goals + at + lane) - fitted) * inverse, 0)
    new = where(load(scratch, moving) > 0, new, old)
    store(scratch, at + lane, new)
    store(scratch, moving + TILE, load(scratch, moving + TILE) + (new - old) * (new - old))
    store(scratch, moving + 2 * TILE, load(scratch, moving + 2 * TILE) + new * new)
    return new - old


@inlined
def _inverse(curvature: float) -> Any:
    return np.float32(1 / curvature if curvature > 1e-30 else 0)


@inlined
def _step_two(scratch: np.ndarray, gram: np.ndarray, r: int, first: int) -> None:
    """Move coordinates r and r + 1 of the rows from `first` on."""
    a = b = c = d = e = f = g = h = broadcast(0)
    for s in range(len(gram)):
        one, two, at = gram[np.uint64(r), s], gram[np.uint64(r + 1), s], s * TILE + first
        part = load(scratch, at)
        a, e = a + part * one, e + part * two
        part = load(scratch, at + LANES)
        b, f = b + part * one, f + part * two
        if WIDE:
            part = load(scratch, at + 2 * LANES)
            c, g = c + part * one, g + part * two
            part = load(scratch, at + 3 * LANES)
            d, h = d + part * one, h + part * two
    one, two, coupling = _inverse(gram[r, r]), _inverse(gram[r + 1, r + 1]), gram[r + 1, r]
    for lane in range(first, first + _ROWS_AT_ONCE, LANES):
        change = _step(scratch, r * TILE, lane, a, one)
        _step(scratch, (r + 1) * TILE, lane, e + change * coupling, two)
        a, b, c, e, f, g = b, c, d, f, g, h


@kernel
def solve_tile(
    rows: np.ndarray, goals: np.ndarray, gram: np.ndarray, scratch: np.ndarray, sweeps: int, tol: float
) -> None:
    """`hals` for one (64, width) tile.

    `scratch` takes the rows and the goals transposed, and then three lines: whether each row still moves, its
    squared change in this sweep, and its squared length.
    """
    width, rank = rows.shape[1], len(gram)
    moving, first = 2 * width * TILE, whole(0)
    _turn(rows, first, whole(TILE), width, scratch, first)
    _turn(goals, first, whole(TILE), width, scratch, width * TILE)
    for lane in range(0, TILE, LANES):
        store(scratch, moving + lane, 1)
    for _ in range(sweeps):
        for lane in range(TILE, 3 * TILE, LANES):
            store(scratch, moving + lane, 0)
        for lane in range(0, TILE, _ROWS_AT_ONCE):
            for r in range(0, rank, 2):
                _step_two(scratch, gram, r, lane)
        unfinished = False
        for at in range(moving, moving + TILE, LANES):
            still = load(scratch, at + TILE) > load(scratch, at + 2 * TILE) * (tol * tol)
            store(scratch, at, where(still, 1, 0))
            unfinished |= any_lane(still)
        if not unfinished:
            break
    _turn(scratch, first, width, whole(TILE), rows, first)


@inlined
def take_tile(source: np.ndarray, first: int, tile: np.ndarray) -> None:
    """Copy up to 64 rows, from `first` on, and clear the rest of the tile."""
    shift = first * tile.shape[1]
    for at in range(0, tile.size, LANES):
        store(tile, at, load(source, shift + at) if shift + at < source.size else broadcast(0))


@inlined
def put_tile(tile: np.ndarray, out: np.ndarray, first: int) -> None:
    shift = first * tile.shape[1]
    for at in range(0, min(tile.size, out.size - shift), LANES):
        store(out, shift + at, load(tile, at))


@kernel
def _hals(
    factor: np.ndarray,
    gram: np.ndarray,
    target: np.ndarray,
    rows: np.ndarray,
    goals: np.ndarray,
    scratch: np.ndarray,
    sweeps: int,
    tol: float,
) -> None:
    for first in range(0, len(factor), TILE):
        take_tile(factor, first, rows)
        take_tile(target, first, goals)
        solve_tile(rows, goals, gram, scratch, sweeps, tol)
        put_tile(rows, factor, first)
