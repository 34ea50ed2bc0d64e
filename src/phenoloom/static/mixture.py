"""The label-free half of `SupervisedCP`: a sparse Poisson factorisation over a background.

A patient's expected count of code j is `background[j] + Σ_r loading[r] rates[r, j]`, in each mode that the
patient's record has. A mode that it lacks is missing, and says nothing.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from phenoloom.engine.jit import kernel
from phenoloom.engine.lanes import LANES, aligned_zeros, load, maximum, spread, store
from phenoloom.static.kernels import FLOOR, as_factor, clear, divide_by_model, gather, scatter, whole
from phenoloom.static.records import Records, Sample

_CHECK_EVERY = 5
_PROJECTION_STEPS = 30
_NEIGHBOUR_SHARE = 0.1


@dataclass
class Mixture:
    rates: np.ndarray  # (rank, codes); each row sums to 1 or 0
    background: np.ndarray  # (codes,)
    counts: np.ndarray  # (rank, codes): the occurrences that each phenotype accounts for
    loss: float = np.inf
    n_iter: int = 0


def shares(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(rows.sum(axis=1, keepdims=True), 1e-300)


def _reset(block: Records, rank: int) -> None:
    """Column 0 is the background's, and stays at 1."""
    even = np.diff(block.codes.indptr)[:, None] / (2 * rank)
    block.loadings = as_factor(np.broadcast_to(even, (len(even), rank + 1)))
    block.loadings[:, 0] = 1


def _step(
    block: Records, factor: np.ndarray, masses: np.ndarray, scale: np.ndarray, measure: bool
) -> tuple[np.ndarray, np.ndarray, float]:
    """One multiplicative step on the loadings, after `scale`. `masses` is each mode's sum of the rates.

    Returns what multiplies each rate, the loadings' sum for each mode, and if asked the loss before it.
    """
    space, ratios = (
        aligned_zeros(1 + len(masses) + len(factor), factor.shape[1]),
        np.empty_like(block.codes.data),
    )
    growth, exposure, pull = space[:1], space[1 : 1 + len(masses)], space[1 + len(masses) :]
    loss = float(np.vdot(block.recorded.T @ block.loadings * scale, masses)) if measure else 0.0
    _update(
        *block.entries, block.recorded, factor, masses, scale, block.loadings, growth, ratios, exposure, pull
    )
    return pull, exposure, loss + np.log(ratios).sum(dtype=np.float64) if measure else 0.0


@kernel
def _update(
    indptr: np.ndarray,
    codes: np.ndarray,
    ones: np.ndarray,
    recorded: np.ndarray,
    factor: np.ndarray,
    masses: np.ndarray,
    scale: np.ndarray,
    loadings: np.ndarray,
    growth: np.ndarray,
    ratios: np.ndarray,
    exposure: np.ndarray,
    pull: np.ndarray,
) -> None:
    width, zero = factor.shape[1], whole(0)
    for row in range(len(loadings)):
        begin, end = indptr[row], indptr[row + 1]
        for column in range(0, width, LANES):
            store(loadings, row * width + column, load(loadings, row * width + column) * load(scale, column))
        divide_by_model(codes, ones, begin, end, factor, loadings, row, ratios)
        clear(growth, zero)
        gather(codes, ratios, begin, end, factor, growth, zero)
        scatter(codes, ratios, begin, end, loadings, row, pull, zero)
        for column in range(0, width, LANES):
            mass = spread(FLOOR)
            for mode in range(len(masses)):
                mass += load(masses, mode * width + column) * recorded[row, mode]
            at = row * width + column
            store(loadings, at, maximum(load(loadings, at) * load(growth, column) / mass, FLOOR))
        loadings[row, 0] = 1
        for mode in range(len(masses)):
            for column in range(0, width, LANES):
                at = mode * width + column
                store(
                    exposure,
                    at,
                    load(exposure, at) + load(loadings, row * width + column) * recorded[row, mode],
                )


def fit_mixture(
    sample: Sample,
    start: np.ndarray,
    *,
    rivalry: np.ndarray,
    neighbours: sparse.csr_array | None,
    max_iter: int,
    tol: float,
) -> Mixture:
    """Expectation-maximisation from `start`, (rank, codes), whose zeros stay zero.

    `rivalry` (rank, codes) raises the price of a code by that much times the share of its occurrences that
    go elsewhere. Weak claims fall to zero, and codes that everybody has fall to the background.
    """
    workers, blocks, rank, indicator = sample.workers, sample.blocks, len(start), sample.indicator
    factor = as_factor(np.vstack([sample.rates / 2, shares(start)]).T)
    floor, price = np.float32(FLOOR) * (factor > 0), as_factor(np.vstack([0 * start[0], rivalry]).T)
    per_patient = 1 / np.maximum(sample.with_code, 1, dtype=np.float32)[:, None]
    scale = np.ones(factor.shape[1], dtype=np.float32)
    workers.map(_reset, blocks, rank)
    loss = np.inf
    for n_iter in range(1, max_iter + 1):
        measure = n_iter % _CHECK_EVERY == 0 or n_iter == max_iter
        pull, exposure, new_loss = workers.sum(_step, blocks, factor, indicator @ factor, scale, measure)
        claims = counts = pull.astype(np.float32) * factor
        if neighbours is not None:
            claims = (1 - _NEIGHBOUR_SHARE) * counts + _NEIGHBOUR_SHARE * (neighbours @ counts) * (floor > 0)
        exposure = exposure.astype(np.float32)[sample.mode_of] + 1e-3
        np.divide(claims, exposure * (1 + price * (1 - counts * per_patient)), out=factor)
        scale = np.maximum(factor.sum(axis=0), FLOOR)
        scale[0] = 1
        np.maximum(factor / scale, floor, out=factor)
        if measure:
            change, loss = abs(loss - new_loss) / _CHECK_EVERY, float(new_loss)
            if change < tol * sample.with_code.sum():
                break
    rates, counts = (part.T[: rank + 1].astype(np.float64) for part in (factor, counts))
    return Mixture(rates[1:], rates[0], counts[1:], loss, n_iter)


def prune(mixture: Mixture, sample: Sample, cut: float) -> np.ndarray:
    """The rates without the codes that are faint beside their mode's strongest, or rest on one patient."""
    rates = mixture.rates
    peaks = np.maximum.reduceat(rates, np.flatnonzero(np.diff(sample.mode_of, prepend=-1)), axis=1)
    limit = cut * np.maximum(peaks, 0.25 * peaks.max(axis=1, keepdims=True))
    enough = np.minimum(1.5, 0.5 * mixture.counts.max(axis=1, keepdims=True))
    return rates * ((rates >= limit[:, sample.mode_of]) & (mixture.counts > np.maximum(enough, 0.01)))


def expected_counts(
    block: Records, rates: np.ndarray, background: np.ndarray, indicator: np.ndarray, hidden: np.ndarray
) -> np.ndarray:
    """Fit loadings to the codes that are not hidden, and give the means of those that are."""
    rows = np.vstack([background, rates])
    factor = as_factor((rows * ~hidden).T)
    _reset(block, len(rates))
    masses, unscaled = indicator @ factor + np.float32(0.02), np.ones_like(factor[0])
    for _ in range(_PROJECTION_STEPS):
        _step(block, factor, masses, unscaled, measure=False)
    return block.loadings[:, : len(rows)] @ rows[:, hidden]
