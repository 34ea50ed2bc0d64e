"""Scores of predicted risks, with 95% intervals that allow for patients with several stays."""

import numpy as np
from scipy.special import expit, logit, ndtri

from phenoloom.outcomes.logistic import newton_logistic
from phenoloom.results.base import Estimate

_Z = float(ndtri(0.975))
_PRIOR_SD = 2.5  # of a log odds ratio: keeps it finite when no member has the outcome


def has_both_classes(outcome: np.ndarray) -> bool:
    return bool((outcome == 0).any() and (outcome == 1).any())


def auc(risk: np.ndarray, outcome: np.ndarray, patients: np.ndarray) -> Estimate:
    """The area under the ROC curve, with DeLong's interval on the logit scale, clustered by patient."""
    value, influence = _auc_influence(risk, outcome)
    if not 0 < value < 1:
        return Estimate(value, value, value)
    reach = _Z * _standard_error(influence, patients) / (value * (1 - value))
    return Estimate(value, float(expit(logit(value) - reach)), float(expit(logit(value) + reach)))


def auc_difference(
    risk: np.ndarray, other: np.ndarray, outcome: np.ndarray, patients: np.ndarray
) -> Estimate:
    """The AUC of `risk` less that of `other`, on the same stays."""
    (first, first_influence), (second, second_influence) = (_auc_influence(r, outcome) for r in (risk, other))
    reach = _Z * _standard_error(first_influence - second_influence, patients)
    return Estimate(first - second, first - second - reach, first - second + reach)


def brier(risk: np.ndarray, outcome: np.ndarray, patients: np.ndarray, weights: np.ndarray) -> Estimate:
    """The weighted mean squared error of the risks."""
    errors = (risk - outcome) ** 2
    value = float(np.average(errors, weights=weights))
    reach = _Z * _standard_error(weights * (errors - value) / weights.sum(), patients)
    return Estimate(value, max(value - reach, 0.0), value + reach)


def odds_ratios(features: np.ndarray, outcome: np.ndarray, patients: np.ndarray) -> list[Estimate]:
    """The odds ratio of one unit of each column of (stays, features), adjusted for the others.

    Each interval is the wider of the model's own and the one clustered by patient.
    """
    design = np.column_stack([np.ones(len(outcome)), features])
    precision = np.r_[1e-6, np.full(features.shape[1], _PRIOR_SD**-2)]
    weights, hessian = _logistic(design, outcome, precision)
    covariance = np.linalg.inv(hessian)
    influence = (design * (outcome - expit(design @ weights))[:, None]) @ covariance
    errors = np.maximum(
        np.sqrt(np.diag(covariance)), [_standard_error(each, patients) for each in influence.T]
    )
    bounds = np.exp([weights, weights - _Z * errors, weights + _Z * errors])
    return [Estimate(*column.tolist()) for column in bounds.T[1:]]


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


def _auc_influence(risk: np.ndarray, outcome: np.ndarray) -> tuple[float, np.ndarray]:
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


def _standard_error(influence: np.ndarray, patients: np.ndarray) -> float:
    return float(np.linalg.norm(np.bincount(patients, weights=influence)))
