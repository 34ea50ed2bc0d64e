"""95% intervals from each stay's influence on an estimate, clustered by patient."""

import numpy as np
from scipy.special import expit, logit, ndtri

from phenoloom.results.base import Estimate

Z = float(ndtri(0.975))
EFFECT_PRECISION = 2.5**-2  # of a log ratio's prior: keeps it finite when no member has the outcome

Influence = tuple[float, np.ndarray]  # an estimate, and what each stay adds to its error


def standard_error(influence: np.ndarray, patients: np.ndarray) -> float:
    return float(np.linalg.norm(np.bincount(patients, weights=influence)))


def share_interval(share: Influence, patients: np.ndarray) -> Estimate:
    """On the logit scale, so that it lies within 0 and 1."""
    value, influence = share
    if not 0 < value < 1:
        return Estimate(value, value, value)
    reach = Z * standard_error(influence, patients) / (value * (1 - value))
    return Estimate(value, float(expit(logit(value) - reach)), float(expit(logit(value) + reach)))


def difference_interval(first: Influence, second: Influence, patients: np.ndarray) -> Estimate:
    gap, reach = first[0] - second[0], Z * standard_error(first[1] - second[1], patients)
    return Estimate(gap, gap - reach, gap + reach)


def ratio_intervals(
    coef: np.ndarray, hessian: np.ndarray, scores: np.ndarray, patients: np.ndarray
) -> list[Estimate]:
    """exp(coef). Each interval is the wider of the model's own and the one clustered by patient."""
    covariance = np.linalg.inv(hessian)
    clustered = [standard_error(each, patients) for each in (scores @ covariance).T]
    errors = np.maximum(np.sqrt(np.diag(covariance)), clustered)
    return [Estimate(*column.tolist()) for column in np.exp([coef, coef - Z * errors, coef + Z * errors]).T]
