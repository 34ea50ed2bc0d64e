"""Scores of predicted risks, with 95% intervals that allow for patients with several stays."""

import numpy as np
from scipy.special import expit, logit

from phenoloom.outcomes import intervals
from phenoloom.outcomes.logistic import newton_logistic
from phenoloom.results.base import Estimate


def has_both_classes(outcome: np.ndarray) -> bool:
    return bool((outcome == 0).any() and (outcome == 1).any())


def auc(risk: np.ndarray, outcome: np.ndarray, patients: np.ndarray) -> Estimate:
    """The area under the ROC curve, with DeLong's interval on the logit scale, clustered by patient."""
    return intervals.share_interval(auc_influence(risk, outcome), patients)


def brier(risk: np.ndarray, outcome: np.ndarray, patients: np.ndarray, weights: np.ndarray) -> Estimate:
    """The weighted mean squared error of the risks."""
    errors = (risk - outcome) ** 2
    value = float(np.average(errors, weights=weights))
    reach = intervals.Z * intervals.standard_error(weights * (errors - value) / weights.sum(), patients)
    return Estimate(value, max(value - reach, 0.0), value + reach)


def odds_ratios(features: np.ndarray, outcome: np.ndarray, patients: np.ndarray) -> list[Estimate]:
    """The odds ratio of one unit of each column of (stays, features), adjusted for the others."""
    design = np.column_stack([np.ones(len(outcome)), features])
    precision = np.r_[1e-6, np.full(features.shape[1], intervals.EFFECT_PRECISION)]
    weights, hessian = _logistic(design, outcome, precision)
    scores = design * (outcome - expit(design @ weights))[:, None]
    return intervals.ratio_intervals(weights, hessian, scores, patients)[1:]


def calibration_slope(risk: np.ndarray, outcome: np.ndarray) -> float:
    """The slope of the outcome on the predicted log-odds: under 1 where risks are too extreme."""
    design = np.column_stack([np.ones(len(risk)), logit(np.clip(risk, 1e-6, 1 - 1e-6))])
    return float(_logistic(design, outcome, np.full(2, 1e-3))[0][1])


def sampling_weights(outcome: np.ndarray, true_rate: float | None) -> np.ndarray:
    """Weights that undo sampling by outcome."""
    if true_rate is None:
        return np.ones(len(outcome))
    rate = np.mean(outcome == 1)
    return np.where(outcome == 1, true_rate / rate, (1 - true_rate) / (1 - rate))


def sampling_shift(outcome: np.ndarray, true_rate: float | None) -> float:
    """What to add to log-odds learnt on this sample, so that they hold at the true rate."""
    return 0.0 if true_rate is None else float(logit(true_rate) - logit(np.nanmean(outcome)))


def _logistic(
    design: np.ndarray, outcome: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    start = np.zeros(design.shape[1])
    return newton_logistic(design, outcome, start, start, precision)


def auc_influence(risk: np.ndarray, outcome: np.ndarray) -> intervals.Influence:
    def share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
        others = np.sort(others)
        return (others.searchsorted(values, "left") + others.searchsorted(values, "right")) / (
            2 * len(others)
        )

    event = outcome == 1
    cases, controls = risk[event], risk[~event]
    placements = share_below(cases, controls)
    value = float(placements.mean())
    influence = np.empty(len(risk))
    influence[event] = (placements - value) / len(cases)
    influence[~event] = (1 - share_below(controls, cases) - value) / len(controls)
    return value, influence
