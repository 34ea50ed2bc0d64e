"""Reshape phenotypes until a logistic regression on their memberships gives the guide's risks.

Two things may change: the weights of each phenotype's own codes, within bounds, and a sparse set of points
for single codes, which become the outcome phenotypes. The guide's risks stand in for the labels. They are
already regularised and calibrated, so following them closely cannot overfit.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import expit, logit

from phenoloom.core.outcome import log_losses
from phenoloom.engine.workers import Workers
from phenoloom.static.guide import Guide, mean_and_spread
from phenoloom.static.kernels import as_factor, multiply, multiply_transposed
from phenoloom.static.least_squares import unit_rows
from phenoloom.static.records import Census, Records

_SELECTING_STEPS = 40
_REFITTING_STEPS = 25
_HEAD_RIDGE = 0.005
_RESHAPING_PRICE = 0.25
_POINT_RIDGE = 0.05


@dataclass(frozen=True)
class Steered:
    """`log-odds = memberships @ coef + codes @ points + covariates @ covariate_coef + intercept`."""

    phenotypes: np.ndarray
    coef: np.ndarray
    points: np.ndarray
    covariate_coef: np.ndarray
    intercept: float


def _disagreement(
    block: Records, weights: np.ndarray, thresholds: np.ndarray, coef: np.ndarray, others: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The loss against the guide, and its gradients. The points ride in the column after the phenotypes."""
    rank = len(thresholds)
    scores = multiply(block.codes, weights)
    scores[:, :rank] -= thresholds
    active = scores > 0
    active[:, rank] = True
    scores *= active
    log_odds = scores @ coef + block.covariates @ others[1:] + others[0]
    errors = expit(log_odds) - block.risks
    single = errors.astype(np.float32)
    return (
        (log_losses(log_odds, block.risks)).sum(),
        multiply_transposed(block.codes, active * single[:, None]),
        single @ scores,
        np.r_[errors.sum(), errors @ block.covariates],
    )


def steer(
    workers: Workers,
    blocks: list[Records],
    census: Census,
    guide: Guide,
    phenotypes: np.ndarray,
    thresholds: np.ndarray,
    *,
    signs: int,
    n_covariates: int,
    leeway: float,
    sparsity: float,
) -> Steered:
    """Follow the guide. A weight changes by at most `leeway` of itself; `sparsity` prices the points.

    `signs` is 0 for no points, 1 for points that raise the risk, and 2 for points of both signs.
    """
    rank, n_codes = phenotypes.shape
    frequencies = census.frequencies
    mean, spread = mean_and_spread(workers, blocks, census, as_factor(phenotypes.T), thresholds)
    # Variables are scaled so that 1 is about the spread of the guide's log-odds, and the loss is then about 1.
    unit = np.sqrt(2 * guide.information / (census.n_patients * guide.rate * (1 - guide.rate)))
    deviations = np.sqrt(frequencies * (1 - frequencies))
    per_point = unit / np.where(deviations > 0, deviations, np.inf)
    effects = np.abs(guide.code_weights) * deviations
    price = sparsity * np.linalg.norm(effects) / max(effects.sum(), 1e-30)
    ridge = _POINT_RIDGE / max(guide.code_weights @ guide.code_weights, 1e-30)
    rows, codes = np.nonzero(phenotypes)
    own, per_weight = phenotypes[rows, codes], np.sqrt(rank)
    ends = np.cumsum([len(own), rank, n_codes, n_codes])

    def unpack(x: np.ndarray) -> Steered:
        changes, coef, up, down, others = np.split(x, ends)
        reshaped = np.zeros_like(phenotypes)
        reshaped[rows, codes] = own + per_weight * changes
        coef, points = unit * coef / spread, per_point * (up - down)
        intercept = logit(guide.rate) + unit * others[0] - coef @ mean - points @ frequencies
        return Steered(reshaped, coef, points, unit * others[1:], intercept)

    def objective(x: np.ndarray, price: float) -> tuple[float, np.ndarray]:
        now = unpack(x)
        weights = as_factor(np.vstack([now.phenotypes, now.points]).T)
        head = as_factor(np.r_[now.coef, 1][None])[0]
        shared = weights, thresholds.astype(np.float32), head, np.r_[now.intercept, now.covariate_coef]
        loss, by_code, by_coef, by_other = (
            part / guide.information for part in workers.sum(_disagreement, blocks, *shared)
        )
        changes, coef, up, down, _ = np.split(x, ends)
        by_point = per_point * (by_code[:, rank] - frequencies * by_other[0] + 2 * ridge * now.points)
        loss += ridge * now.points @ now.points
        loss += _RESHAPING_PRICE * changes @ changes + _HEAD_RIDGE * coef @ coef + price * (up + down).sum()
        return float(loss), np.concatenate(
            [
                per_weight * by_code[codes, rows] * now.coef[rows] + 2 * _RESHAPING_PRICE * changes,
                unit * (by_coef[:rank] - mean * by_other[0]) / spread + 2 * _HEAD_RIDGE * coef,
                price + by_point,
                price - by_point,
                unit * by_other,
            ]
        )

    def solve(x: np.ndarray, usable: np.ndarray, price: float, steps: int) -> np.ndarray:
        limit, free = leeway * own / per_weight, np.full(rank, np.inf)
        others = np.full(1 + n_covariates, np.inf)
        lower = np.r_[-limit, -free, np.zeros(2 * n_codes), -others]
        upper = np.r_[limit, free, np.where(usable, np.inf, 0), others]
        options = {"maxiter": steps, "maxfun": 2 * steps, "ftol": 0, "gtol": 1e-4, "maxcor": 6}
        return minimize(
            objective, x, (price,), "L-BFGS-B", True, bounds=Bounds(lower, upper), options=options
        ).x

    x = np.zeros(ends[-1] + 1 + n_covariates)
    x = solve(x, np.repeat([signs > 0, signs > 1], n_codes), price, _SELECTING_STEPS)
    # The price chose the codes; without it they regain their full size, which calibration needs.
    return unpack(solve(x, x[ends[1] : ends[3]] > 0, 0.0, _REFITTING_STEPS))


def split_points(points: np.ndarray, embedding: np.ndarray, n_groups: int) -> np.ndarray:
    """Divide the points among at most `n_groups` rows, each of one sign and of codes that go together."""
    groups = [codes for codes in (np.flatnonzero(points > 0), np.flatnonzero(points < 0)) if len(codes)]
    directions = unit_rows(embedding)
    while 0 < len(groups) < n_groups and len(max(groups, key=len)) > 1:
        groups.sort(key=len)
        codes = groups.pop()
        centred = directions[codes] - directions[codes].mean(axis=0)
        along = centred @ np.linalg.svd(centred, full_matrices=False)[2][0]
        groups += np.array_split(codes[np.argsort(along, kind="stable")], 2)
    rows = np.zeros((n_groups, len(points)))
    for row, codes in zip(rows, groups, strict=False):
        row[codes] = points[codes]
    return rows
