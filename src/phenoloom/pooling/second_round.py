"""A pooled model's calibration at one site, and the sites' figures brought together."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import expit, logit, ndtri

from phenoloom.outcomes.base import Outcome
from phenoloom.results.base import Estimate
from phenoloom.results.pooling import Calibration, Forest, SiteSummary

_Z = float(ndtri(0.975))
_SLOPE_PRECISION = 0.1  # of a weak prior about 1, which keeps a small site's slope finite
MIN_SLOPE = 0.1  # as in a single study: calibration never turns the order of risks round

Scale = tuple[Callable[[Any], Any], Callable[[Any], Any]]  # on which an interval is symmetric, and back
LOG: Scale = np.log, np.exp
LOGIT: Scale = logit, expit
LINEAR: Scale = np.asarray, np.asarray


def rounded(estimate: Estimate) -> Estimate | None:
    """To three digits: an exact AUC is a fraction of the pairs scored, and so gives counts away."""
    return Estimate(*(float(f"{each:.3g}") for each in estimate)) if np.isfinite(estimate).all() else None


def site_calibration(outcome: Outcome, predictor: np.ndarray) -> Calibration | None:
    """The outcome's own regression on the model's linear predictor, over stays whose outcome is known."""
    fit = outcome.posterior(predictor[:, None], np.ones(1), np.array([_SLOPE_PRECISION]))
    slope, reach = fit.coef[0], _Z * np.sqrt(np.linalg.inv(fit.hessian)[-1, -1])
    interval = rounded(Estimate(slope, slope - reach, slope + reach))
    risks = outcome.risk(fit.intercept + slope * predictor)
    centre = round(
        np.average(predictor, weights=risks * (1 - risks)), 2
    )  # here the level holds for nearby slopes
    return interval and Calibration(
        slope=interval, level=round(fit.intercept + slope * centre, 2), centre=centre
    )


def random_effects(estimates: list[Estimate | None], scale: Scale) -> Forest:
    """DerSimonian and Laird's mean of the sites' estimates, with I² and τ."""
    forward, back = scale
    with np.errstate(divide="ignore", invalid="ignore"):
        table = forward(np.array([each for each in estimates if each], dtype=float).reshape(-1, 3))
        variances = ((table[:, 2] - table[:, 1]) / (2 * _Z)) ** 2
    usable = np.isfinite(variances) & (variances > 0)
    values, variances = table[usable, 0], variances[usable]
    if not len(values):
        return Forest(sites=estimates, pooled=None, i_squared=None, tau=None)
    weights, several = 1 / variances, len(values) > 1
    q = weights @ (values - np.average(values, weights=weights)) ** 2
    excess = max(q - (len(values) - 1), 0.0)
    between = excess / (weights.sum() - weights @ weights / weights.sum()) if several else 0.0
    weights = 1 / (variances + between)
    mean, reach = np.average(values, weights=weights), _Z / np.sqrt(weights.sum())
    return Forest(
        sites=estimates,
        pooled=Estimate(*back(np.array([mean, mean - reach, mean + reach])).tolist()),
        i_squared=(excess and excess / q) if several else None,
        tau=np.sqrt(between) if several else None,
    )


def common_calibration(summaries: Sequence[SiteSummary], slope: float) -> tuple[float, np.ndarray]:
    """The intercept for `slope` times the model's log-odds, and what each site would add to it, or NaN."""
    own = np.array(
        [
            each.calibration.level - slope * each.calibration.centre if each.calibration else np.nan
            for each in summaries
        ]
    )
    known, events = ~np.isnan(own), np.array([each.events for each in summaries], dtype=float)
    # The mean of the sites' odds by which the predicted events add up to the observed.
    intercept = -np.log(np.average(np.exp(-own[known]), weights=events[known]))
    return float(intercept), own - intercept
