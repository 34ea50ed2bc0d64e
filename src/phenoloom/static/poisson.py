"""Non-negative CP with Poisson loss, by expectation-maximisation over the tensor's non-zero cells."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.errors import InputError
from phenoloom.engine.jit import kernel
from phenoloom.engine.simd import LANES, aligned_zeros, horizontal_sum, load, store, where
from phenoloom.engine.workers import Workers
from phenoloom.static.blocks import Patients, parts_of
from phenoloom.static.components import Solution, split_modes, unit_rows
from phenoloom.static.kernels import FLOOR, as_factor, clear, divide_by_model, gather, scatter, whole
from phenoloom.static.mttkrp import other_modes, scale_row

MAX_CELLS = 300_000_000
_PROJECTION_STEPS = 100


def cell_blocks(X: Cooccurrence) -> Iterator[Patients]:
    """The logarithm does not split over modes as a square does, so this loss must visit every cell."""
    if (cells := X.nnz) > MAX_CELLS:
        raise InputError(
            f"the Poisson loss visits each non-zero cell, and this tensor has {cells:,} (the limit is "
            f"{MAX_CELLS:,}). Use loss='squared' or SupervisedCP, which do not"
        )
    return (Patients.of(cells) for part in parts_of(X) for cells in parts_of(part.fibres()))


def _start(block: Patients, rank: int) -> None:
    block.loadings = as_factor(np.ones((len(block), rank)))


def _share_out(block: Patients, factor: np.ndarray, learn: bool) -> tuple[np.ndarray, np.ndarray]:
    """Update the loadings. Returns each entry's observed over expected, and the sums for the factor."""
    ratios, sums = np.ones_like(block.counts), aligned_zeros(len(factor) if learn else 0, factor.shape[1])
    _expectation(*block.terms, factor, block.loadings, aligned_zeros(3, factor.shape[1]), ratios, sums)
    return ratios, sums


def _step(block: Patients, factor: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    ratios, counts = _share_out(block, factor, learn=True)
    last = slice(len(factor) - block.sizes[-1], None)
    counts[last] *= factor[last]
    loss = (block.counts * np.log(ratios)).sum(dtype=np.float64)
    return loss, np.square(block.loadings, dtype=np.float64).sum(axis=0), counts


@kernel
def _expectation(
    offsets: np.ndarray,
    bounds: np.ndarray,
    codes: np.ndarray,
    counts: np.ndarray,
    n_modes: int,
    factor: np.ndarray,
    loadings: np.ndarray,
    scratch: np.ndarray,
    ratios: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Divide each count among the phenotypes, whose columns sum to 1 in every mode."""
    width, zero = factor.shape[1], whole(0)
    weights, updated, shares = zero, zero + 1, zero + 2
    for patient in range(len(loadings)):
        clear(scratch, updated)
        for term in range(offsets[patient], offsets[patient + 1]):
            first, begin, end = (
                bounds[term * n_modes],
                bounds[(term + 1) * n_modes - 1],
                bounds[(term + 1) * n_modes],
            )
            other_modes(bounds, codes, counts, n_modes, term, n_modes - 1, factor, scratch, weights)
            scale_row(scratch, weights, loadings, patient)
            divide_by_model(codes, counts, begin, end, factor, scratch, weights, ratios)
            clear(scratch, shares)
            gather(codes, ratios, begin, end, factor, scratch, shares)
            scale_row(scratch, shares, scratch, weights)
            for at in range(width, 2 * width, LANES):
                store(scratch, at, load(scratch, at) + load(scratch, at + width))
            if len(sums):
                scatter(codes, counts, first, begin, scratch, shares, sums, zero)
                scatter(codes, ratios, begin, end, scratch, weights, sums, zero)
        least = np.float32(0)
        for at in range(width, 2 * width, LANES):
            least += horizontal_sum(load(scratch, at) * FLOOR)
        for column in range(0, width, LANES):
            share = load(scratch, width + column)
            store(loadings, patient * width + column, where(share > least, share, 0))


def _distributions(columns: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """A factor whose columns sum to 1 in each mode."""
    shares = np.vstack(
        [
            columns[a:b] / np.maximum(columns[a:b].sum(axis=0), 1e-300)
            for a, b in pairwise(np.cumsum([0, *sizes]))
        ]
    )
    return as_factor(np.where(shares > 0, np.maximum(shares, FLOOR), 0))


def fit_poisson(
    workers: Workers,
    blocks: Sequence[Patients],
    start: list[np.ndarray],
    allowed: np.ndarray,
    max_iter: int,
    tol: float,
) -> Solution:
    """Iterate on `cell_blocks` until the divergence falls by less than `tol` of its value."""
    rank, sizes = len(start[0]), [rows.shape[1] for rows in start]
    factor = _distributions((np.hstack(start) * allowed).T, sizes)
    workers.map(_start, blocks, rank)
    workers.sum(_step, blocks, factor)  # from here on the model has the data's total
    losses: list[float] = []
    converged = False
    while len(losses) < max_iter and not converged:
        loss, squares, counts = workers.sum(_step, blocks, factor)
        factor = _distributions(counts, sizes)
        losses.append(float(loss))
        converged = len(losses) > 1 and abs(losses[-2] - losses[-1]) < tol * max(losses[-1], FLOOR)
    modes = [
        rows * (rows > 1e-6 * rows.max(axis=1, keepdims=True)) for rows in split_modes(factor.T[:rank], sizes)
    ]
    weights = np.sqrt(squares[:rank]) * np.prod([np.linalg.norm(rows, axis=1) for rows in modes], axis=0)
    return Solution([unit_rows(rows) for rows in modes], weights, losses, converged)


def _settle(block: Patients, factor: np.ndarray, rank: int) -> np.ndarray:
    _start(block, rank)
    for _ in range(_PROJECTION_STEPS):
        _share_out(block, factor, learn=False)
    return block.loadings[:, :rank]


def project_poisson(workers: Workers, X: Cooccurrence, components: list[np.ndarray]) -> np.ndarray:
    """Each patient's most likely loadings on fixed components: (patients, rank)."""
    factor = _distributions(np.hstack(components).T, X.shape[1:])
    counts = np.vstack(
        workers.map(_settle, list(cell_blocks(X)), factor, len(components[0])), dtype=np.float64
    )
    counts *= counts > 1e-6 * counts.sum(axis=1, keepdims=True)
    mass = np.prod([rows.sum(axis=1) for rows in components], axis=0)
    return counts / np.where(mass > 0, mass, 1)
