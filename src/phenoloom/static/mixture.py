"""The label-free half of `SupervisedCP`: a sparse Poisson factorisation over a background.

A patient's expected count of code j is `background[j] + Σ_r loading[r] rates[r, j]`, in each mode that the
patient's record has. A mode that it lacks is missing, and says nothing.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from phenoloom.engine.workers import Workers
from phenoloom.static.kernels import as_factor, multiply, multiply_transposed, observed_over_expected
from phenoloom.static.least_squares import unit_rows
from phenoloom.static.poisson import FLOOR
from phenoloom.static.records import Census, Records

_POWER_STEPS = 10
_ROTATIONS = 20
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

    def take(self, rows: np.ndarray) -> "Mixture":
        return Mixture(self.rates[rows], self.background, self.counts[rows], self.loss, self.n_iter)


def _covariance_times(block: Records, vectors: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, ...]:
    scores = multiply(block.codes, vectors)
    scores -= block.recorded @ means
    return multiply_transposed(block.codes, scores), block.recorded.T @ scores


def embed_codes(
    workers: Workers, blocks: list[Records], census: Census, rank: int, generator: np.random.Generator
) -> np.ndarray:
    """The leading directions of the codes' correlations, by subspace iteration: (codes, at most rank)."""
    # Rare codes are damped, since their correlations are mostly chance.
    scale = 1 / np.sqrt(census.with_code + 2 + 0.1 * census.with_code.mean())[:, None]
    means = census.indicator * census.rates
    own = (census.with_code * (1 - census.rates))[:, None] * scale**2
    image = generator.normal(size=(len(scale), min(rank + 6, len(scale))))
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(image)[0]
        vectors = as_factor(basis * scale)
        by_code, by_mode = workers.sum(_covariance_times, blocks, vectors, (means @ vectors).astype("f4"))
        # Most of each code's correlation with itself is taken out: it would only slow the iteration.
        image = (by_code - means.T @ by_mode)[:, : basis.shape[1]] * scale - 0.5 * own * basis
    values, turn = np.linalg.eigh(basis.T @ image)
    return (basis @ turn * np.sqrt(np.maximum(values, 0)))[:, ::-1][:, :rank]


def _varimax(loadings: np.ndarray) -> np.ndarray:
    """Rotate the columns until each has a few large entries."""
    turned = loadings
    for _ in range(_ROTATIONS):
        squares = turned * turned
        left, _, right = np.linalg.svd(loadings.T @ (turned * (squares - squares.mean(axis=0))))
        turned = loadings @ (left @ right)
    return turned


def starting_rates(
    embedding: np.ndarray, census: Census, listed: np.ndarray, n_known: int, generator: np.random.Generator
) -> np.ndarray:
    """The known code lists, then the strongest groups of correlated codes that differ from those before."""
    turned = _varimax(embedding).T
    # Conditions that exclude each other share one direction, so both of its ends are candidates.
    groups = np.maximum(np.vstack([turned, -turned]), 0) ** 2
    strength, shapes = np.linalg.norm(groups, axis=1), unit_rows(groups)
    start = listed * np.sqrt(census.with_code)
    for r in range(len(start)):
        if r >= n_known:
            start[r] = groups[strength.argmax()] * np.sqrt(census.with_code) * (strength.max() > 1e-9)
        strength *= np.maximum(1 - (shapes @ unit_rows(start[[r]])[0]) ** 2, 0) ** 2
    blur = census.rates * generator.uniform(0.5, 1.5, start.shape)
    return _shares(start) + 0.1 * _shares(blur)


def _shares(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(rows.sum(axis=1, keepdims=True), 1e-300)


def _reset(block: Records, rank: int) -> None:
    """Column 0 is the background's, and stays at 1."""
    even = np.diff(block.codes.indptr)[:, None] / (2 * rank)
    block.loadings = as_factor(np.hstack([np.ones_like(even), np.repeat(even, rank, axis=1)]))


def _update_loadings(block: Records, factor: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """One multiplicative step. `masses` is the sum of the rates in each mode: (modes, width)."""
    ratios = observed_over_expected(block.codes, block.loadings, factor)
    growth = multiply(block.codes, factor, ratios)
    growth /= block.recorded @ masses + FLOOR
    growth *= block.loadings
    block.loadings = np.maximum(growth, FLOOR, out=growth)
    block.loadings[:, 0] = 1
    return ratios


def _step(
    block: Records, factor: np.ndarray, masses: np.ndarray, scale: np.ndarray, measure: bool
) -> tuple[np.ndarray, np.ndarray, float]:
    before = block.loadings
    before *= scale
    ratios = _update_loadings(block, factor, masses)
    loss = np.log(ratios).sum(dtype=np.float64) + np.vdot(block.recorded.T @ before, masses) if measure else 0
    return multiply_transposed(block.codes, before, ratios), block.recorded.T @ block.loadings, float(loss)


def fit_mixture(
    workers: Workers,
    blocks: list[Records],
    census: Census,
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
    rank, indicator = len(start), census.indicator
    factor = as_factor(np.vstack([census.rates / 2, _shares(start)]).T)
    floor, price = np.float32(FLOOR) * (factor > 0), as_factor(np.vstack([0 * start[0], rivalry]).T)
    per_patient = 1 / np.maximum(census.with_code, 1, dtype=np.float32)[:, None]
    scale = np.ones(factor.shape[1], dtype=np.float32)
    workers.map(_reset, blocks, rank)
    loss = np.inf
    for n_iter in range(1, max_iter + 1):
        measure = n_iter % _CHECK_EVERY == 0 or n_iter == max_iter
        pull, exposure, new_loss = workers.sum(_step, blocks, factor, indicator @ factor, scale, measure)
        claims = counts = pull.astype(np.float32) * factor
        if neighbours is not None:
            claims = (1 - _NEIGHBOUR_SHARE) * counts + _NEIGHBOUR_SHARE * (neighbours @ counts) * (floor > 0)
        exposure = exposure.astype(np.float32)[census.mode_of] + 1e-3
        np.divide(claims, exposure * (1 + price * (1 - counts * per_patient)), out=factor)
        scale = np.maximum(factor.sum(axis=0), FLOOR)
        scale[0] = 1
        np.maximum(factor / scale, floor, out=factor)
        if measure:
            change, loss = abs(loss - new_loss) / _CHECK_EVERY, float(new_loss)
            if change < tol * census.with_code.sum():
                break
    rates, counts = (part.T[: rank + 1].astype(np.float64) for part in (factor, counts))
    return Mixture(rates[1:], rates[0], counts[1:], loss, n_iter)


def prune(mixture: Mixture, census: Census, cut: float) -> np.ndarray:
    """The rates without the codes that are faint beside their mode's strongest, or rest on one patient."""
    rates = mixture.rates
    peaks = np.maximum.reduceat(rates, np.flatnonzero(np.diff(census.mode_of, prepend=-1)), axis=1)
    limit = cut * np.maximum(peaks, 0.25 * peaks.max(axis=1, keepdims=True))
    enough = np.minimum(1.5, 0.5 * mixture.counts.max(axis=1, keepdims=True))
    return rates * ((rates >= limit[:, census.mode_of]) & (mixture.counts > np.maximum(enough, 0.01)))


def expected_counts(
    block: Records, rates: np.ndarray, background: np.ndarray, indicator: np.ndarray, hidden: np.ndarray
) -> np.ndarray:
    """Fit loadings to the codes that are not hidden, and give the means of those that are."""
    rows = np.vstack([background, rates])
    factor = as_factor((rows * ~hidden).T)
    _reset(block, len(rates))
    for _ in range(_PROJECTION_STEPS):
        _update_loadings(block, factor, indicator @ factor + np.float32(0.02))
    return block.loadings[:, : len(rows)] @ rows[:, hidden]
