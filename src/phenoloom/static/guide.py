"""The guide: a calibrated ridge logistic regression on all codes, which the phenotypes then learn to follow.

Labels enter `SupervisedCP` here and nowhere else. Every penalty is fitted on every inner fold at once, one
model a lane, so the whole cross-validation costs about as much as one fit.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import entr, expit, logit, softmax

from phenoloom.core.outcome import calibration, log_losses
from phenoloom.engine.workers import Workers
from phenoloom.static.kernels import as_factor, multiply, multiply_transposed
from phenoloom.static.records import Census, Records

_FOLDS = 5
# Prior variances of the log-odds that come from single codes, and from memberships.
_PRIORS = np.array(
    [
        *[(1e-4, 0.02), (1e-4, 0.4), (1e-4, 3)],
        *[(0.25, 0.05), (1, 0.05), (3, 0.05), (9, 0.05)],
        *[(0.1, 1), (0.5, 1), (2, 1), (8, 1), (40, 1)],
    ]
)
_WITHOUT_CODES = _PRIORS[:, 0] < 0.01
_FOLD_OF_LANE = np.tile(np.arange(_FOLDS), len(_PRIORS))
# Row f marks the lanes that train on fold f; the last row, for the unlabelled, marks none.
_TRAINS = as_factor(np.vstack([np.arange(_FOLDS)[:, None] != _FOLD_OF_LANE, 0 * _FOLD_OF_LANE]))
_MOST_STEPS = 60


@dataclass(frozen=True)
class Guide:
    code_weights: np.ndarray  # (codes,), in log-odds
    needs_codes: bool  # whether single codes predict better, on held-out patients, than memberships alone
    rate: float  # the mean risk
    information: float  # the divergence of the risks from their mean, summed over patients


def assign_folds(y: np.ndarray, groups: np.ndarray | None, generator: np.random.Generator) -> np.ndarray:
    """Stratified inner folds that keep each group whole, with -1 for the unlabelled."""
    known = np.flatnonzero(~np.isnan(y))
    member = np.arange(len(known)) if groups is None else np.unique(groups[known], return_inverse=True)[1]
    cases = np.bincount(member, weights=y[known])
    place = np.argsort(np.lexsort((generator.random(len(cases)), cases)))
    folds = np.full(len(y), -1)
    folds[known] = place[member] % _FOLDS
    return folds


def membership_moments(block: Records, weights: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, ...]:
    """The sums of the memberships and of their squares."""
    memberships = block.memberships(weights, thresholds)[:, : len(thresholds)].astype(np.float64)
    return memberships.sum(axis=0), np.square(memberships).sum(axis=0)


def mean_and_spread(
    workers: Workers, blocks: list[Records], census: Census, weights: np.ndarray, thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each membership's mean and standard deviation. One that never varies has an infinite spread."""
    mean, square = (
        s / census.n_patients for s in workers.sum(membership_moments, blocks, weights, thresholds)
    )
    spread = np.sqrt(np.maximum(square - mean**2, 0))
    return mean, np.where(spread > 1e-4, spread, np.inf)


def _set_features(
    block: Records, weights: np.ndarray, thresholds: np.ndarray, mean: np.ndarray, spread: np.ndarray
) -> None:
    standard = (block.memberships(weights, thresholds)[:, : len(mean)] - mean) / spread
    block.features = np.hstack([np.ones((len(standard), 1)), standard, block.covariates], dtype=np.float32)


def _log_odds(block: Records, by_code: np.ndarray, by_feature: np.ndarray) -> np.ndarray:
    log_odds = multiply(block.codes, by_code)
    log_odds += block.features @ by_feature
    return log_odds


def _training_loss(block: Records, by_code: np.ndarray, by_feature: np.ndarray) -> tuple[np.ndarray, ...]:
    sign = np.where(block.y == 1, np.float32(-1), np.float32(1))[:, None]
    trains = _TRAINS[block.folds]
    odds = _log_odds(block, by_code, by_feature)
    odds *= sign
    np.exp(np.minimum(odds, 60, out=odds), out=odds)  # the odds against the true label
    odds *= trains
    losses = np.add(odds, 1, out=trains)
    odds /= losses
    odds *= sign
    total = np.log(losses, out=losses).sum(axis=0, dtype=np.float64)
    return total, multiply_transposed(block.codes, odds), block.features.T @ odds


def _held_out(block: Records, by_code: np.ndarray, by_feature: np.ndarray) -> np.ndarray:
    """The labelled patients' log-odds under each prior, from the fold that left them out."""
    known = np.flatnonzero(block.folds >= 0)
    log_odds = _log_odds(block, by_code, by_feature)[:, : len(_FOLD_OF_LANE)]
    return log_odds.reshape(-1, len(_PRIORS), _FOLDS)[known, :, block.folds[known]]


def _blend(held_out: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """The weights and shift that make calibrated log-odds of the priors' own, and each prior's loss."""
    slopes, shifts = np.array([calibration(column, y) for column in held_out.T]).T
    losses = np.array([log_losses(a * z + b, y).sum() for a, b, z in zip(slopes, shifts, held_out.T, strict=True)])
    # With few cases the best prior is a matter of luck, so those that come close are averaged.
    weights = slopes * softmax(-losses / 2)
    slope, shift = calibration(held_out @ weights, y)
    return slope * weights, shift, losses


def _set_risks(block: Records, by_code: np.ndarray, by_feature: np.ndarray) -> tuple[float, float]:
    block.risks = expit(block.codes @ by_code + block.features @ by_feature)
    return block.risks.sum(), (entr(block.risks) + entr(1 - block.risks)).sum()


def fit_guide(
    workers: Workers,
    blocks: list[Records],
    census: Census,
    phenotypes: np.ndarray,
    thresholds: np.ndarray,
    y: np.ndarray,
    n_covariates: int,
) -> Guide:
    """Fit the guide on codes, memberships and covariates, and leave its risks in the blocks."""
    weights = as_factor(phenotypes.T)
    moments = mean_and_spread(workers, blocks, census, weights, thresholds)
    workers.map(_set_features, blocks, weights, thresholds, *moments)

    frequencies, n_codes, rank = census.frequencies, len(census.mode_of), len(phenotypes)
    variances = frequencies * (1 - frequencies)
    priors = np.repeat(_PRIORS, _FOLDS, axis=0).T
    precision = np.ones((n_codes + 1 + rank + n_covariates, len(_FOLD_OF_LANE)))
    precision[:n_codes] = max(variances.sum(), 0.1) / priors[0]
    precision[n_codes] = 0.1
    precision[n_codes + 1 :][:rank] = rank / priors[1]
    base = np.nanmean(y)
    certainty = np.count_nonzero(~np.isnan(y)) * base * (1 - base)
    curvature = certainty * np.r_[variances, np.ones(len(precision) - n_codes)][:, None] + precision

    def coefficients(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        by_code, by_feature = as_factor(point[:n_codes]), as_factor(point[n_codes:])
        by_feature[0] += logit(base) - frequencies @ by_code  # centred codes leave the intercept alone
        return by_code, by_feature

    def objective(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        loss, by_code, by_feature = workers.sum(_training_loss, blocks, *coefficients(point))
        gradient = np.vstack([by_code - np.outer(frequencies, by_feature[0]), by_feature])
        shrink, lanes = precision * point, point.shape[1]
        return loss[:lanes] + _dots(shrink, point) / 2, gradient[:, :lanes] + shrink

    by_code, by_feature = coefficients(minimise_columns(objective, curvature, 1e-4 * certainty))
    held_out = np.vstack(workers.map(_held_out, blocks, by_code, by_feature))
    blend, shift, losses = _blend(held_out, y[~np.isnan(y)])
    lanes = np.repeat(blend, _FOLDS) / _FOLDS
    by_code, by_feature = by_code[:, : len(lanes)] @ lanes, by_feature[:, : len(lanes)] @ lanes
    by_feature[0] += shift
    risk, entropy = workers.sum(_set_risks, blocks, by_code, by_feature)

    rate = float(risk / census.n_patients)
    information = census.n_patients * (entr(rate) + entr(1 - rate)) - entropy
    explained = losses.max() - losses.min()
    needs_codes = losses[_WITHOUT_CODES].min() - losses.min() > max(1.0, min(0.01 * explained, 5.0))
    return Guide(by_code, bool(needs_codes), rate, max(float(information), 1e-6))


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", left, right)


def minimise_columns(
    objective: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], curvature: np.ndarray, tol: float
) -> np.ndarray:
    """L-BFGS from zero on many convex problems at once, one a column, each with its own step length.

    `objective` gives each column's value and gradient; `curvature` approximates the Hessians' diagonals.
    """
    point = np.zeros_like(curvature)
    value, gradient = objective(point)
    history: deque[tuple[np.ndarray, np.ndarray, np.ndarray]] = deque(maxlen=6)
    reach, stretch = np.ones_like(value), np.full_like(value, 0.2)
    for _ in range(_MOST_STEPS):
        direction, shares = gradient.copy(), []
        for moved, turned, inverse in reversed(history):
            shares.append(inverse * _dots(moved, direction))
            direction -= shares[-1] * turned
        direction *= stretch / curvature
        for (moved, turned, inverse), share in zip(history, reversed(shares), strict=True):
            direction += (share - inverse * _dots(turned, direction)) * moved
        if history and _dots(direction, gradient).max() < tol:
            break
        moved = -reach * direction
        new_value, new_gradient = objective(point + moved)
        turned = new_gradient - gradient
        bend = _dots(moved, turned)
        curved = bend > 1e-12
        history.append((moved, turned, curved / np.maximum(bend, 1e-12)))
        stretch = np.where(curved, bend / np.maximum(_dots(turned, turned / curvature), 1e-30), stretch)
        better = new_value <= value
        point += better * moved
        value, gradient = np.minimum(new_value, value), np.where(better, new_gradient, gradient)
        reach = np.where(better, 1.0, reach / 2)
    return point
