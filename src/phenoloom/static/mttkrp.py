"""The two passes over a block that make up a HALS sweep. Each is one compiled call.

A *target* is an MTTKRP: the unfolded tensor times the Khatri-Rao product of the other factors.
"""

import numpy as np

from phenoloom.engine.jit import inlined, kernel
from phenoloom.engine.simd import LANES, WIDE, aligned_zeros, broadcast, load, store
from phenoloom.static.blocks import Patients
from phenoloom.static.kernels import TILE, clear, gather, scatter, whole
from phenoloom.static.nnls import put_tile, solve_tile, take_tile, tile_scratch

_SUMS = 8 if WIDE else 4
_NO_PULL = np.empty(0, dtype=np.float32)


def start_loadings(block: Patients, width: int) -> None:
    block.loadings = aligned_zeros(len(block), width)


def improve_patients(
    block: Patients,
    factor: np.ndarray,
    gram: np.ndarray,
    scale: np.ndarray,
    sweeps: int,
    tol: float = 0.0,
    pulls: np.ndarray = _NO_PULL,
    direction: np.ndarray = _NO_PULL,
) -> tuple[np.ndarray, np.ndarray]:
    """Multiply the loadings by `scale`, and improve them. Returns their Gram matrix and mode 0's target.

    `factor` holds all code modes side by side, and `gram` comes from `even_gram`. Patient i's least-squares
    target is shifted by `pulls[i] * direction`.
    """
    width = factor.shape[1]
    most_terms = np.diff(block.offsets[::TILE], append=block.offsets[-1]).max()
    space = aligned_zeros(2 * TILE + width + block.sizes[0] + 1 + most_terms, width)
    rows, goals, moments = space[:TILE], space[TILE : 2 * TILE], space[2 * TILE :][:width]
    target, others = space[2 * TILE + width :][: block.sizes[0]], space[-1 - most_terms :]
    state = block.loadings, rows, goals, others, tile_scratch(width)
    _improve(*block.terms, factor, gram, scale, sweeps, tol, pulls, direction, *state, moments, target)
    return moments, target


def code_mttkrp(block: Patients, factor: np.ndarray, mode: int) -> tuple[np.ndarray]:
    """The tensor times the Khatri-Rao product of every factor but one code mode's: (its codes, width)."""
    space = aligned_zeros(2 + block.sizes[mode], factor.shape[1])
    _code_mttkrp(*block.terms, factor, block.loadings, mode, sum(block.sizes[:mode]), space[:2], space[2:])
    return (space[2:],)


@inlined
def other_modes(
    bounds: np.ndarray,
    codes: np.ndarray,
    counts: np.ndarray,
    n_modes: int,
    term: int,
    skipped: int,
    factor: np.ndarray,
    out: np.ndarray,
    row: int,
) -> None:
    """Put in `out[row]` the product of a term's scores in every mode but one. The last row is scratch."""
    width, spare = factor.shape[1], len(out) - 1
    for column in range(0, width, LANES):
        store(out, row * width + column, 1)
    for mode in range(n_modes):
        if mode != skipped:
            clear(out, spare)
            part = np.uint64(term * n_modes + mode)
            gather(codes, counts, bounds[part], bounds[part + np.uint64(1)], factor, out, spare)
            scale_row(out, row, out, spare)


@inlined
def scale_row(rows: np.ndarray, row: int, by: np.ndarray, other: int) -> None:
    """`rows[row] *= by[other]`."""
    width = rows.shape[1]
    for column in range(0, width, LANES):
        at = row * width + column
        store(rows, at, load(rows, at) * load(by, other * width + column))


@inlined
def _add_moments(rows: np.ndarray, rank: int, moments: np.ndarray) -> None:
    """Add the lower triangle of `rows.T @ rows`."""
    width = rows.shape[1]
    for r in range(0, rank, _SUMS):
        for column in range(0, r + 1, LANES):
            a = b = c = d = e = f = g = h = broadcast(0)
            for i in range(TILE):
                part = load(rows, i * width + column)
                a += part * rows[i, np.uint64(r)]
                b += part * rows[i, np.uint64(r + 1)]
                c += part * rows[i, np.uint64(r + 2)]
                d += part * rows[i, np.uint64(r + 3)]
                if WIDE:
                    e += part * rows[i, np.uint64(r + 4)]
                    f += part * rows[i, np.uint64(r + 5)]
                    g += part * rows[i, np.uint64(r + 6)]
                    h += part * rows[i, np.uint64(r + 7)]
            for at in range(r * width + column, (r + _SUMS) * width, width):
                store(moments, at, load(moments, at) + a)
                a, b, c, d, e, f, g = b, c, d, e, f, g, h


@kernel
def _improve(
    offsets: np.ndarray,
    bounds: np.ndarray,
    codes: np.ndarray,
    counts: np.ndarray,
    n_modes: int,
    factor: np.ndarray,
    gram: np.ndarray,
    scale: np.ndarray,
    sweeps: int,
    tol: float,
    pulls: np.ndarray,
    direction: np.ndarray,
    loadings: np.ndarray,
    rows: np.ndarray,
    goals: np.ndarray,
    others: np.ndarray,
    scratch: np.ndarray,
    moments: np.ndarray,
    target: np.ndarray,
) -> None:
    width, spare, zero = factor.shape[1], len(others) - 1, whole(0)
    for first in range(0, len(loadings), TILE):
        height, base = min(TILE, len(loadings) - first), offsets[first]
        take_tile(loadings, first, rows)
        for at in range(0, goals.size, LANES):
            store(goals, at, 0)
        for i in range(height):
            for column in range(0, width, LANES):
                at = i * width + column
                store(rows, at, load(rows, at) * load(scale, column))
                if len(pulls):
                    store(goals, at, load(direction, column) * pulls[first + i])
            for term in range(offsets[first + i], offsets[first + i + 1]):
                other_modes(bounds, codes, counts, n_modes, term, zero, factor, others, term - base)
                clear(others, spare)
                gather(
                    codes, counts, bounds[term * n_modes], bounds[term * n_modes + 1], factor, others, spare
                )
                for column in range(0, width, LANES):
                    product = load(others, spare * width + column) * load(
                        others, (term - base) * width + column
                    )
                    store(goals, i * width + column, load(goals, i * width + column) + product)
        solve_tile(rows, goals, gram, scratch, sweeps, tol)
        put_tile(rows, loadings, first)
        _add_moments(rows, len(gram), moments)
        for i in range(height):
            for term in range(offsets[first + i], offsets[first + i + 1]):
                scale_row(others, term - base, rows, i)
                begin, end = bounds[term * n_modes], bounds[term * n_modes + 1]
                scatter(codes, counts, begin, end, others, term - base, target, zero)
    for r in range(len(gram)):
        for s in range(r):
            moments[s, r] = moments[r, s]


@kernel
def _code_mttkrp(
    offsets: np.ndarray,
    bounds: np.ndarray,
    codes: np.ndarray,
    counts: np.ndarray,
    n_modes: int,
    factor: np.ndarray,
    loadings: np.ndarray,
    mode: int,
    first_code: int,
    others: np.ndarray,
    target: np.ndarray,
) -> None:
    zero = whole(0)
    for patient in range(len(loadings)):
        for term in range(offsets[patient], offsets[patient + 1]):
            other_modes(bounds, codes, counts, n_modes, term, mode, factor, others, zero)
            scale_row(others, zero, loadings, patient)
            part = term * n_modes + mode
            scatter(codes, counts, bounds[part], bounds[part + 1], others, zero, target, first_code)
