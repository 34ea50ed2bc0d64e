"""The four compiled loops under every static model.

A *factor* is a C-ordered float32 array with one row a patient or code, and its columns padded with zeros to
whole lanes. Each row of a result depends on that row's data alone, whatever else is in the block.
"""

import numpy as np
from scipy import sparse

from phenoloom.engine.jit import kernel
from phenoloom.engine.lanes import (
    LANES,
    aligned_zeros,
    any_lane,
    load,
    maximum,
    padded,
    spread,
    store,
    total,
    where,
)

_TILE = 4 * LANES  # four accumulators hide the latency of a multiply-add
_index = np.uint64  # unsigned positions spare Numba's test for negative ones


def as_factor(columns: np.ndarray) -> np.ndarray:
    """A padded float32 copy of a (rows, rank) array."""
    factor = aligned_zeros(len(columns), padded(columns.shape[1]))
    factor[:, : columns.shape[1]] = columns
    return factor


def multiply(matrix: sparse.csr_array, factor: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
    """`matrix @ factor`, with `values` in place of the matrix's own if given."""
    out = aligned_zeros(matrix.shape[0], factor.shape[1])
    _gather(matrix.indptr, matrix.indices, matrix.data if values is None else values, factor, out)
    return out


def multiply_transposed(
    matrix: sparse.csr_array, factor: np.ndarray, values: np.ndarray | None = None
) -> np.ndarray:
    """`matrix.T @ factor`, with `values` in place of the matrix's own if given."""
    out = aligned_zeros(matrix.shape[1], factor.shape[1])
    _scatter(matrix.indptr, matrix.indices, matrix.data if values is None else values, factor, out)
    return out


def observed_over_expected(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each stored value of the matrix, divided by the same cell of `rows @ columns.T`."""
    out = np.empty_like(matrix.data)
    _ratios(matrix.indptr, matrix.indices, matrix.data, rows, columns, out)
    return out


def descend(factor: np.ndarray, gram: np.ndarray, target: np.ndarray, sweeps: int, tol: float = 0.0) -> None:
    """Lower `a @ gram @ a / 2 - a @ t` over `a >= 0`, in place, for each row a of factor and t of target.

    This is coordinate descent; `gram` is (rank, rank). A row stops once a sweep moves it by less than `tol`
    of its length. A coordinate with no curvature stays as it is.
    """
    gram = np.ascontiguousarray(gram, dtype=np.float32)
    _descend(factor, gram, target, aligned_zeros(2, len(gram), _TILE), sweeps, tol * tol)


@kernel
def _gather(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, factor: np.ndarray, out: np.ndarray
) -> None:
    width = factor.shape[1]
    tiled = width - width % _TILE
    for row in range(len(out)):
        begin, end = _index(indptr[row]), _index(indptr[row + 1])
        for column in range(0, tiled, _TILE):
            a = b = c = d = spread(0)
            for entry in range(begin, end):
                at, value = indices[entry] * width + column, values[entry]
                a += load(factor, at) * value
                b += load(factor, at + LANES) * value
                c += load(factor, at + 2 * LANES) * value
                d += load(factor, at + 3 * LANES) * value
            at = row * width + column
            store(out, at, a)
            store(out, at + LANES, b)
            store(out, at + 2 * LANES, c)
            store(out, at + 3 * LANES, d)
        for column in range(tiled, width, LANES):
            a = spread(0)
            for entry in range(begin, end):
                a += load(factor, indices[entry] * width + column) * values[entry]
            store(out, row * width + column, a)


@kernel
def _scatter(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, factor: np.ndarray, out: np.ndarray
) -> None:
    width = factor.shape[1]
    tiled = width - width % _TILE
    for row in range(len(factor)):
        begin, end = _index(indptr[row]), _index(indptr[row + 1])
        for column in range(0, tiled, _TILE):
            at = row * width + column
            a, b = load(factor, at), load(factor, at + LANES)
            c, d = load(factor, at + 2 * LANES), load(factor, at + 3 * LANES)
            for entry in range(begin, end):
                at, value = indices[entry] * width + column, values[entry]
                store(out, at, load(out, at) + a * value)
                store(out, at + LANES, load(out, at + LANES) + b * value)
                store(out, at + 2 * LANES, load(out, at + 2 * LANES) + c * value)
                store(out, at + 3 * LANES, load(out, at + 3 * LANES) + d * value)
        for column in range(tiled, width, LANES):
            a = load(factor, row * width + column)
            for entry in range(begin, end):
                at = indices[entry] * width + column
                store(out, at, load(out, at) + a * values[entry])


@kernel
def _ratios(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    out: np.ndarray,
) -> None:
    width = rows.shape[1]
    tiled = width - width % _TILE
    out[:] = 1e-20  # a cell that the model leaves at zero must not divide by it
    for row in range(len(rows)):
        begin, end = _index(indptr[row]), _index(indptr[row + 1])
        for column in range(0, tiled, _TILE):
            at = row * width + column
            a, b = load(rows, at), load(rows, at + LANES)
            c, d = load(rows, at + 2 * LANES), load(rows, at + 3 * LANES)
            for entry in range(begin, end):
                at = indices[entry] * width + column
                first = a * load(columns, at) + b * load(columns, at + LANES)
                second = c * load(columns, at + 2 * LANES) + d * load(columns, at + 3 * LANES)
                out[entry] += total(first + second)
        for column in range(tiled, width, LANES):
            a = load(rows, row * width + column)
            for entry in range(begin, end):
                out[entry] += total(a * load(columns, indices[entry] * width + column))
    for entry in range(len(out)):
        out[entry] = values[entry] / out[entry]


@kernel
def _descend(
    factor: np.ndarray, gram: np.ndarray, target: np.ndarray, tiles: np.ndarray, sweeps: int, tol: float
) -> None:
    # Each step waits for the one before, so the lanes hold different rows and not different coordinates.
    rank = len(gram)
    current, goal = tiles[0], tiles[1]
    progress = np.empty((3, _TILE), dtype=np.float32)
    moving, moved, length = progress[0], progress[1], progress[2]
    for first in range(0, len(factor), _TILE):
        height = min(_TILE, len(factor) - first)
        for i in range(height):
            moving[i] = 1
            for r in range(rank):
                current[r, i] = factor[_index(first + i), r]
                goal[r, i] = target[_index(first + i), r]
        moving[height:] = 0
        for _ in range(sweeps):
            progress[1:] = 0
            for r in range(rank):
                if gram[r, r] < 1e-30:
                    continue
                a = b = c = d = spread(0)
                for s in range(rank):
                    weight = gram[r, s]
                    a += load(current, s * _TILE) * weight
                    b += load(current, s * _TILE + LANES) * weight
                    c += load(current, s * _TILE + 2 * LANES) * weight
                    d += load(current, s * _TILE + 3 * LANES) * weight
                inverse = np.float32(1) / gram[r, r]
                for part in range(4):
                    lane = part * LANES
                    fitted = a if part == 0 else b if part == 1 else c if part == 2 else d
                    old = load(current, r * _TILE + lane)
                    new = maximum(old + (load(goal, r * _TILE + lane) - fitted) * inverse, 0)
                    new = where(load(moving, lane) > 0, new, old)
                    store(current, r * _TILE + lane, new)
                    store(moved, lane, load(moved, lane) + (new - old) * (new - old))
                    store(length, lane, load(length, lane) + new * new)
            unfinished = False
            for lane in range(0, _TILE, LANES):
                still = load(moved, lane) > load(length, lane) * tol
                store(moving, lane, where(still, 1, 0))
                unfinished |= any_lane(still)
            if not unfinished:
                break
        for i in range(height):
            for r in range(rank):
                factor[_index(first + i), r] = current[r, i]
