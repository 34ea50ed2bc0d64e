"""Sparse rows times dense factors: the three inner loops of every static model.

A *factor* is a C-ordered float32 array with one row a patient or code, and its columns padded with zeros to
whole lanes. Each row of a result depends on that row's data alone, whatever else is in the block.
"""

from typing import Any

import numpy as np
from scipy import sparse

from phenoloom.engine.jit import inlined, kernel
from phenoloom.engine.simd import LANES, aligned_zeros, horizontal_sum, load, padded, store

TILE = 4 * LANES  # four accumulators hide the latency of a multiply-add
FLOOR = 1e-10  # a multiplicative update never leaves zero, and is slow among denormal numbers
whole: Any = np.intp  # for each literal number that a helper is given, Numba would compile it again
_index = np.uint64  # unsigned positions spare Numba's test for negative ones


def width_of(rank: int) -> int:
    """The padded width of a factor. One whole tile is faster than three lone lanes."""
    width = padded(rank)
    return width + LANES * (width % TILE == 3 * LANES)


def as_factor(columns: np.ndarray) -> np.ndarray:
    """A padded float32 copy of a (rows, rank) array."""
    factor = aligned_zeros(len(columns), width_of(columns.shape[1]))
    factor[:, : columns.shape[1]] = columns
    return factor


def as_row(values: np.ndarray) -> np.ndarray:
    """A padded float32 copy of a (rank,) array."""
    return as_factor(values[None])[0]


def multiply(matrix: sparse.csr_array, factor: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
    """`matrix @ factor`, with `values` in place of the matrix's own if given."""
    out = aligned_zeros(matrix.shape[0], factor.shape[1])
    _multiply(matrix.indptr, matrix.indices, matrix.data if values is None else values, factor, out)
    return out


def multiply_transposed(
    matrix: sparse.csr_array, factor: np.ndarray, values: np.ndarray | None = None
) -> np.ndarray:
    """`matrix.T @ factor`, with `values` in place of the matrix's own if given."""
    out = aligned_zeros(matrix.shape[1], factor.shape[1])
    _multiply_transposed(
        matrix.indptr, matrix.indices, matrix.data if values is None else values, factor, out
    )
    return out


def observed_over_expected(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each stored value of the matrix, divided by the same cell of `rows @ columns.T`."""
    out = np.empty_like(matrix.data)
    _ratios(matrix.indptr, matrix.indices, matrix.data, rows, columns, out)
    return out


@inlined
def gather(
    codes: np.ndarray, values: np.ndarray, begin: int, end: int, factor: np.ndarray, out: np.ndarray, row: int
) -> None:
    """`out[row] += values[e] * factor[codes[e]]` for each entry e from begin to end."""
    width = factor.shape[1]
    tiled = width - width % TILE
    for column in range(0, tiled, TILE):
        to = row * width + column
        a, b = load(out, to), load(out, to + LANES)
        c, d = load(out, to + 2 * LANES), load(out, to + 3 * LANES)
        for entry in range(_index(begin), _index(end)):
            at, value = codes[entry] * width + column, values[entry]
            a += load(factor, at) * value
            b += load(factor, at + LANES) * value
            c += load(factor, at + 2 * LANES) * value
            d += load(factor, at + 3 * LANES) * value
        store(out, to, a)
        store(out, to + LANES, b)
        store(out, to + 2 * LANES, c)
        store(out, to + 3 * LANES, d)
    for column in range(tiled, width, LANES):
        a = load(out, row * width + column)
        for entry in range(_index(begin), _index(end)):
            a += load(factor, codes[entry] * width + column) * values[entry]
        store(out, row * width + column, a)


@inlined
def scatter(
    codes: np.ndarray,
    values: np.ndarray,
    begin: int,
    end: int,
    factor: np.ndarray,
    row: int,
    out: np.ndarray,
    first_code: int,
) -> None:
    """`out[codes[e] - first_code] += values[e] * factor[row]` for each entry e from begin to end."""
    width = out.shape[1]
    tiled = width - width % TILE
    for column in range(0, tiled, TILE):
        at = row * width + column
        a, b = load(factor, at), load(factor, at + LANES)
        c, d = load(factor, at + 2 * LANES), load(factor, at + 3 * LANES)
        for entry in range(_index(begin), _index(end)):
            at, value = (codes[entry] - first_code) * width + column, values[entry]
            store(out, at, load(out, at) + a * value)
            store(out, at + LANES, load(out, at + LANES) + b * value)
            store(out, at + 2 * LANES, load(out, at + 2 * LANES) + c * value)
            store(out, at + 3 * LANES, load(out, at + 3 * LANES) + d * value)
    for column in range(tiled, width, LANES):
        a = load(factor, row * width + column)
        for entry in range(_index(begin), _index(end)):
            at = (codes[entry] - first_code) * width + column
            store(out, at, load(out, at) + a * values[entry])


@inlined
def divide_by_model(
    codes: np.ndarray,
    values: np.ndarray,
    begin: int,
    end: int,
    factor: np.ndarray,
    weights: np.ndarray,
    row: int,
    out: np.ndarray,
) -> None:
    """`out[e] = values[e] / (weights[row] @ factor[codes[e]])` for each entry e from begin to end."""
    width = factor.shape[1]
    tiled = width - width % TILE
    for entry in range(_index(begin), _index(end)):
        out[entry] = 1e-20  # a cell that the model leaves at zero must not divide by it
    for column in range(0, tiled, TILE):
        at = row * width + column
        a, b = load(weights, at), load(weights, at + LANES)
        c, d = load(weights, at + 2 * LANES), load(weights, at + 3 * LANES)
        for entry in range(_index(begin), _index(end)):
            at = codes[entry] * width + column
            first = a * load(factor, at) + b * load(factor, at + LANES)
            out[entry] += horizontal_sum(
                first + c * load(factor, at + 2 * LANES) + d * load(factor, at + 3 * LANES)
            )
    for column in range(tiled, width, LANES):
        a = load(weights, row * width + column)
        for entry in range(_index(begin), _index(end)):
            out[entry] += horizontal_sum(a * load(factor, codes[entry] * width + column))
    for entry in range(_index(begin), _index(end)):
        out[entry] = values[entry] / out[entry]


@inlined
def clear(rows: np.ndarray, row: int) -> None:
    width = rows.shape[1]
    for at in range(row * width, (row + 1) * width, LANES):
        store(rows, at, 0)


@kernel
def _multiply(
    indptr: np.ndarray, codes: np.ndarray, values: np.ndarray, factor: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(out)):
        gather(codes, values, indptr[row], indptr[row + 1], factor, out, row)


@kernel
def _multiply_transposed(
    indptr: np.ndarray, codes: np.ndarray, values: np.ndarray, factor: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(factor)):
        scatter(codes, values, indptr[row], indptr[row + 1], factor, row, out, whole(0))


@kernel
def _ratios(
    indptr: np.ndarray,
    codes: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(rows)):
        divide_by_model(codes, values, indptr[row], indptr[row + 1], columns, rows, row, out)
