"""Reshape phenotypes until a logistic regression on their memberships gives the guide's risks.

Two things may change: the weights of each phenotype's own codes, within bounds, and a sparse set of points
for single codes, which become the outcome phenotypes. The guide's risks stand in for the labels. They are
already regularised and calibrated, so following them closely cannot overfit.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import logit

from phenoloom.engine.jit import kernel
from phenoloom.engine.lanes import LANES, aligned_zeros, load, maximum, store, total, where
from phenoloom.static.components import unit_rows
from phenoloom.static.guide import Guide, calibrate, tally
from phenoloom.static.kernels import as_row, clear, gather, scatter, whole
from phenoloom.static.records import Records, Sample, per_spread, scoring

_SELECTING_STEPS = 30
_REFITTING_STEPS = 15
_HEAD_RIDGE = 0.005
_RESHAPING_PRICE = 1.5
_POINT_RIDGE = 0.05


@dataclass(frozen=True)
class Steered:
    """`log-odds = memberships @ coef + codes @ points + covariates @ covariate_coef + intercept`."""

    phenotypes: np.ndarray
    coef: np.ndarray
    points: np.ndarray
    covariate_coef: np.ndarray
    intercept: float

    def arguments(self, thresholds: np.ndarray) -> tuple[np.ndarray, ...]:
        """What `_compare` needs. The points ride in the column after the phenotypes, and have no floor."""
        weights, limits = scoring(np.vstack([self.phenotypes, self.points]), np.r_[thresholds, 0])
        floors = as_row(np.r_[np.zeros_like(thresholds), -1e30])
        return (
            weights,
            limits,
            floors,
            as_row(np.r_[self.coef, 1]),
            self.covariate_coef,
            np.array(self.intercept),
        )


def _compare(block: Records, *arguments: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    weights, limits, floors, coef, covariate_coef, intercept = arguments
    head = weights, limits, floors, coef
    log_odds, errors = block.covariates @ covariate_coef + intercept, np.empty(len(block.risks))
    space = aligned_zeros(2 + len(weights), len(coef))
    loss = _follow(*block.entries, block.risks, *head, log_odds, errors, space[:2], space[2:])
    return loss, space[1:], errors, log_odds


def _disagreement(block: Records, *arguments: np.ndarray) -> tuple[float, np.ndarray, float, np.ndarray]:
    """The loss against the guide, and its errors summed: by membership and code, in all, by covariate."""
    loss, sums, errors, _ = _compare(block, *arguments)
    return loss, sums, errors.sum(), errors @ block.covariates


def _tally_against_guide(block: Records, *arguments: np.ndarray) -> tuple[np.ndarray]:
    return (tally(_compare(block, *arguments)[3], block.risks),)


@kernel
def _follow(
    indptr: np.ndarray,
    codes: np.ndarray,
    ones: np.ndarray,
    risks: np.ndarray,
    weights: np.ndarray,
    thresholds: np.ndarray,
    floors: np.ndarray,
    coef: np.ndarray,
    log_odds: np.ndarray,
    errors: np.ndarray,
    lines: np.ndarray,
    by_code: np.ndarray,
) -> float:
    """Complete `log_odds`, and add the errors times the memberships to `lines[1]`. `lines[0]` is scratch."""
    width, zero, loss = weights.shape[1], whole(0), 0.0
    for row in range(len(risks)):
        begin, end, z = indptr[row], indptr[row + 1], log_odds[row]
        clear(lines, zero)
        gather(codes, ones, begin, end, weights, lines, zero)
        for column in range(0, width, LANES):
            memberships = maximum(load(lines, column) - load(thresholds, column), load(floors, column))
            store(lines, column, memberships)
            z += total(memberships * load(coef, column))
        odds = np.exp(-abs(z))
        error = (1 if z > 0 else odds) / (1 + odds) - risks[row]
        loss += max(z, 0) + np.log(1 + odds) - risks[row] * z
        log_odds[row], errors[row] = z, error
        for column in range(0, width, LANES):
            memberships = load(lines, column)
            store(lines, width + column, load(lines, width + column) + memberships * error)
            store(lines, column, where(memberships > load(floors, column), error, 0))
        scatter(codes, ones, begin, end, lines, zero, by_code, zero)
    return loss


def steer(
    sample: Sample,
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
    workers, blocks, frequencies = sample.workers, sample.blocks, sample.frequencies
    mean, spread = sample.mean_and_spread(phenotypes, thresholds)
    # In these variables 1 is about the spread of the guide's log-odds, and the loss is about 1.
    unit = np.sqrt(2 * guide.information / (sample.n_patients * guide.rate * (1 - guide.rate)))
    deviations = np.sqrt(frequencies * (1 - frequencies))
    per_point, per_coef = unit * per_spread(deviations), unit * per_spread(spread)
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
        coef, points = per_coef * coef, per_point * (up - down)
        intercept = logit(guide.rate) + unit * others[0] - coef @ mean - points @ frequencies
        return Steered(reshaped, coef, points, unit * others[1:], intercept)

    def objective(x: np.ndarray, price: float) -> tuple[float, np.ndarray]:
        now = unpack(x)
        sums = workers.sum(_disagreement, blocks, *now.arguments(thresholds))
        loss, by_column, by_intercept, by_covariate = (part / guide.information for part in sums)
        by_coef, by_code = by_column[0], by_column[1:]
        changes, coef, up, down, _ = np.split(x, ends)
        by_point = per_point * (by_code[:, rank] - frequencies * by_intercept + 2 * ridge * now.points)
        loss += ridge * now.points @ now.points
        loss += _RESHAPING_PRICE * changes @ changes + _HEAD_RIDGE * coef @ coef + price * (up + down).sum()
        return float(loss), np.concatenate(
            [
                per_weight * by_code[codes, rows] * now.coef[rows] + 2 * _RESHAPING_PRICE * changes,
                per_coef * (by_coef[:rank] - mean * by_intercept) + 2 * _HEAD_RIDGE * coef,
                price + by_point,
                price - by_point,
                [unit * by_intercept],
                unit * by_covariate,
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
    # The price chose the codes; without it they regain their full size.
    end = unpack(solve(x, x[ends[1] : ends[3]] > 0, 0.0, _REFITTING_STEPS))
    # The other penalties shrink the log-odds a little, which calibration takes back.
    slope, shift, _ = calibrate(workers.sum(_tally_against_guide, blocks, *end.arguments(thresholds))[0])
    scaled = {name: slope * getattr(end, name) for name in ("coef", "points", "covariate_coef")}
    return replace(end, **scaled, intercept=slope * end.intercept + shift)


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
