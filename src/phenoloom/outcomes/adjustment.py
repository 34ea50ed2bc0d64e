"""What the estimators cannot do from 0/1 labels alone: allow for covariates and for the time at risk."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.outcomes.covariates import CovariateCoding, covariate_design
from phenoloom.outcomes.folds import sample_patients
from phenoloom.outcomes.kinds import outcome_of

MAX_STAYS_FOR_RISK = 200_000  # more hardly change a regression on a few dozen columns


def expected_events(cohort: Cohort) -> np.ndarray | None:
    """The events that each stay's covariates and time at risk account for; None if all stays are alike.

    The label less this is what steers the phenotypes: for a time to an event, the martingale residual.
    """
    outcome, design = outcome_of(cohort), covariate_design(cohort)
    if not outcome.informative or not (design.size or outcome.horizon_days):
        return None
    own, design = outcome.take(outcome.known), design[outcome.known]
    coef, intercept = own.fit(design[:, :0], design)
    expected = np.zeros(len(cohort))
    expected[outcome.known] = own.expected(design @ coef + intercept)
    return expected


def residuals_of(cohort: Cohort) -> np.ndarray:
    """Each stay's events less those expected; 0 where the outcome is unknown."""
    labels, expected = np.ma.masked_invalid(cohort.outcome), expected_events(cohort)
    return (labels.anom() if expected is None else labels - expected).filled(0)


def fit_risk(estimator: Any, cohort: Cohort, tensor: Callable[[Cohort], Any], seed: int) -> None:
    """Settle the `RiskFormula` of an estimator that was just fitted to this cohort's labels."""
    outcome, coding = outcome_of(cohort), CovariateCoding.learn(cohort)
    if not (coding.columns or outcome.horizon_days):
        estimator.intercept_ += outcome.shift  # its own logistic regression is the risk
        return
    known = np.flatnonzero(outcome.known)
    cohort = cohort.take(known[sample_patients(cohort.patients[known], MAX_STAYS_FOR_RISK, seed)])
    outcome, design = outcome_of(cohort), coding.design(cohort)

    def regress(features: np.ndarray, shrinkage: float = 1.0) -> tuple[np.ndarray, float]:
        coef, intercept = outcome.fit(features, design, shrinkage)
        estimator.covariate_terms_ = [asdict(term) for term in coding.terms(coef[features.shape[1] :])]
        return coef[: features.shape[1]], intercept

    estimator.refit_risk(tensor(cohort), residuals_of(cohort), regress)
    estimator.horizon_days_ = outcome.horizon_days
