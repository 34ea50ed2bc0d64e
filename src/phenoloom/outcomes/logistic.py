"""Outcome labels, and the calibrated logistic regression that turns memberships into risks."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.utils import ClassifierTags
from sklearn.utils.validation import check_is_fitted

from phenoloom.core.errors import InputError
from phenoloom.outcomes.formula import RiskFormula

# Prior variances of the log-odds that all features together explain. They do not depend on any unit.
_PRIOR_VARIANCES = 0.02 * 3.0 ** np.arange(8)
_SLOPE_PRECISION = 4.0  # a calibration slope is 1, give or take 0.5, until the data say otherwise
# More stays than these hardly change a regression on a few dozen memberships.
_ENOUGH_EVENTS, _CONTROLS_PER_EVENT, _MIN_CONTROLS = 20_000, 2, 5000
_BINS = 1000
_CHUNK = 65_536  # rows held in float64 at once

# From features, and a factor for their coefficients if they flatter the stays, to `coef_` and `intercept_`.
Regression = Callable[..., tuple[np.ndarray, float]]


def check_outcome(y: Any, n_patients: int) -> np.ndarray:
    """Labels as floats: 0, 1, or NaN for unlabelled. Both classes must occur."""
    try:
        labels = np.asarray(y, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"the outcome must be 0, 1 or NaN (unknown): {error}") from error
    if labels.shape not in ((n_patients,), (n_patients, 1)):
        raise InputError(f"the outcome has shape {labels.shape}, but there are {n_patients:,} patients")
    labels = labels.ravel()
    known = ~np.isnan(labels)
    wrong = np.flatnonzero(known & (labels != 0) & (labels != 1))
    if len(wrong):
        raise InputError(
            f"the outcome must be 0, 1 or NaN (unknown), but patient {wrong[0]} has {labels[wrong[0]]:g}"
        )
    if not known.any():
        raise InputError("no patient has a known outcome; leave the outcome out to fit without one")
    if np.ptp(labels[known]) == 0:
        raise InputError(
            f"the outcome has one class: it is {labels[known][0]:g} for all {known.sum():,} labelled "
            "patients. Prediction needs both 0 and 1"
        )
    return labels


def check_expected(expected: Any, y: np.ndarray | None) -> np.ndarray | None:
    """Each patient's expected number of events, as floats."""
    if expected is None:
        return None
    values = np.asarray(expected, dtype=np.float64)
    if y is None or values.shape != y.shape or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError("expected needs y, and one finite number of at least 0 for each patient")
    return values


def sample_classes(y: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The labelled rows that a regression's slopes need: the rarer class, and a sample of the other."""
    classes = [np.flatnonzero(y == label) for label in (0, 1)]
    most = max(_CONTROLS_PER_EVENT * min(*map(len, classes), _ENOUGH_EVENTS), _MIN_CONTROLS)
    kept = [rows if len(rows) <= most else generator.choice(rows, most, replace=False) for rows in classes]
    return np.sort(np.concatenate(kept))


def binned(log_odds: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean log-odds, the outcome's rate and the number of patients, in narrow bins of log-odds."""
    bins = ((log_odds - log_odds.min()) * (_BINS / max(np.ptp(log_odds), 1e-9))).astype(np.int64)
    counts = np.bincount(bins)
    filled = counts > 0
    return (
        np.bincount(bins, log_odds)[filled] / counts[filled],
        np.bincount(bins, y)[filled] / counts[filled],
        counts[filled],
    )


def best_intercept(log_odds: np.ndarray, y: np.ndarray, counts: np.ndarray) -> float:
    """What to add to `binned` log-odds for the mean risk to be the outcome's rate."""
    reach = np.abs(log_odds).max() + 50
    return float(brentq(lambda shift: counts @ (expit(log_odds + shift) - y), -reach, reach))


def log_losses(log_odds: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The logistic loss of each prediction. `y` may be a probability."""
    return np.maximum(log_odds, 0) + np.log1p(np.exp(-np.abs(log_odds))) - y * log_odds


def fit_head(features: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    """The coefficients and intercept of a ridge logistic regression on (patients, features).

    Approximate leave-one-out predictions choose the penalty and calibrate the result, so nothing is random.
    That holds only for features that these labels did not shape. Rows whose label is NaN are left out.
    """
    known = ~np.isnan(y)
    y = y[known]
    design = np.ones((len(y), features.shape[1] + 1), dtype=np.float32)
    design[:, 1:] = features[known]
    mean = design[:, 1:].mean(axis=0, dtype=np.float64)
    design[:, 1:] -= mean
    spread = np.sqrt(np.einsum("ij,ij->j", design, design, dtype=np.float64)[1:] / len(y))
    spread[spread <= 1e-6 * np.abs(mean)] = np.inf
    design[:, 1:] /= spread

    weights = np.zeros(design.shape[1])
    weights[0] = logit(y.mean())
    lowest = np.inf
    for variance in _PRIOR_VARIANCES:
        precision = np.r_[1e-6, np.full(len(mean), len(mean) / variance)]
        weights, hessian = newton_logistic(design, y, weights, np.zeros_like(weights), precision)
        held_out = _leave_one_out(design, y, weights, hessian)
        loss = log_losses(held_out, y).sum()
        if loss >= lowest:
            break
        lowest, best, best_held_out = loss, weights, held_out
    slope, shift = calibration(best_held_out, y)
    coef = slope * best[1:] / spread
    return coef, float(slope * best[0] + shift - coef @ mean)


def calibration(held_out: np.ndarray, y: np.ndarray, counts: np.ndarray | None = None) -> tuple[float, float]:
    """The slope and shift that calibrate held-out log-odds. The slope is positive, so ranks are kept.

    With `counts`, each entry stands for that many patients, and `y` is their rate.
    """
    centre = np.average(held_out, weights=counts)
    design = np.column_stack([np.ones(len(y)), held_out - centre])
    start = np.array([logit(np.average(y, weights=counts)), 1.0])
    (level, slope), _ = newton_logistic(design, y, start, start, np.array([1e-6, _SLOPE_PRECISION]), counts)
    if slope < 0.1:
        level, slope = start[0], 0.1
    return float(slope), float(level - slope * centre)


def _chunks(n_rows: int) -> list[slice]:
    return [slice(begin, begin + _CHUNK) for begin in range(0, n_rows, _CHUNK)]


def newton_logistic(
    design: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    centre: np.ndarray,
    precision: np.ndarray,
    counts: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The mode and the Hessian of a logistic regression with independent normal priors."""
    lowest, step = np.inf, np.zeros_like(weights)
    for _ in range(60):
        trial = weights - step
        gradient, hessian = precision * (trial - centre), np.diag(precision)
        loss = gradient @ (trial - centre) / 2
        for rows in _chunks(len(y)):
            part = design[rows].astype(np.float64)
            log_odds = part @ trial
            risk = expit(log_odds)
            count = 1 if counts is None else counts[rows]
            loss += (count * log_losses(log_odds, y[rows])).sum()
            gradient += (count * (risk - y[rows])) @ part
            part *= np.sqrt(count * risk * (1 - risk))[:, None]
            hessian += part.T @ part
        if loss > lowest:
            step /= 2
            continue
        weights, lowest, step = trial, loss, np.linalg.solve(hessian, gradient)
        if step @ gradient < 1e-6:
            break
    return weights, hessian


def _leave_one_out(design: np.ndarray, y: np.ndarray, weights: np.ndarray, hessian: np.ndarray) -> np.ndarray:
    """Each patient's log-odds after the one Newton step that removes that patient from the fit."""
    inverse = np.linalg.inv(hessian)
    held_out = np.empty(len(y))
    for rows in _chunks(len(y)):
        part = design[rows].astype(np.float64)
        log_odds = part @ weights
        risk = expit(log_odds)
        reach = np.einsum("ij,ij->i", part @ inverse, part)
        held_out[rows] = log_odds + reach * (risk - y[rows]) / np.maximum(1 - reach * risk * (1 - risk), 1e-6)
    return held_out


class RiskMixin:
    """Risks from memberships, for a model that was fitted with an outcome.

    The model supplies `_risk_features(X)`, (patients, n_components), and calls `_fit_head` or `_set_head`.
    List this class before `PhenotypeModel`, so that scikit-learn scores the model as a classifier.
    """

    def _risk_features(self, X: Any, **inputs: Any) -> np.ndarray:
        raise NotImplementedError

    def _fit_head(self, features: np.ndarray, y: np.ndarray) -> None:
        self._set_head(*fit_head(features, y))

    def _set_head(self, coef: np.ndarray, intercept: float) -> None:
        self.coef_, self.intercept_, self.classes_ = coef, intercept, np.array([0, 1])

    def refit_risk(self, X: Any, residuals: np.ndarray, regress: Regression) -> None:
        """Replace the logistic regression by `regress`. `residuals` are the events of X less those expected."""
        self._set_head(*regress(self._risk_features(X)))

    def risk_contributions(self, X: Any, **inputs: Any) -> np.ndarray:
        """What each phenotype adds to each patient's log-odds: (patients, n_components)."""
        check_is_fitted(self)
        if not hasattr(self, "coef_"):
            raise InputError("this model was fitted without an outcome, so it gives no risks: use fit(X, y)")
        return self._risk_features(X, **inputs) * self.coef_

    def decision_function(self, X: Any, **inputs: Any) -> np.ndarray:
        """The log-odds of the outcome: (patients,)."""
        return self.risk_contributions(X, **inputs).sum(axis=1) + self.intercept_

    def predict_proba(self, X: Any, **inputs: Any) -> np.ndarray:
        """The probabilities of outcome 0 and outcome 1: (patients, 2).

        The model of a study gives them at its horizon, if it has one, and for average covariates.
        """
        linear_predictor = self.decision_function(X, **inputs)
        risk = RiskFormula.of(self).risk(linear_predictor)
        return np.column_stack([1 - risk, risk])

    def predict(self, X: Any, **inputs: Any) -> np.ndarray:
        """The likelier outcome, 0 or 1: (patients,)."""
        return (self.predict_proba(X, **inputs)[:, 1] > 0.5).astype(np.int64)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.estimator_type = "classifier"
        tags.classifier_tags = ClassifierTags(multi_class=False)
        return tags
