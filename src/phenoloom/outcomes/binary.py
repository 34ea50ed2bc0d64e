"""An outcome that happened or did not: logistic risks, the AUC and odds ratios."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import expit

from phenoloom.core.cohort import Cohort
from phenoloom.outcomes import binary_scores as scores
from phenoloom.outcomes.base import Outcome, Predictor
from phenoloom.outcomes.logistic import check_outcome, fit_head, log_losses
from phenoloom.results.base import Estimate
from phenoloom.results.performance import Terms


@dataclass(frozen=True)
class BinaryOutcome(Outcome):
    labels: np.ndarray  # 0, 1, or NaN where unknown
    true_rate: float | None = None  # before sampling, if stays were sampled by outcome

    terms = Terms(key="auc", score="AUC", effect="Odds ratio")

    @classmethod
    def of(cls, cohort: Cohort) -> Self:
        return cls(cohort.outcome, cohort.true_rate)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, labels=self.labels[rows])

    def check(self) -> None:
        check_outcome(self.labels, len(self.labels))

    @property
    def strata(self) -> np.ndarray:
        return self.labels

    @property
    def target(self) -> np.ndarray | None:
        return self.labels if self.informative else None

    def fit_risk(self, estimator: Any, memberships: Callable[[], np.ndarray]) -> None:
        """The estimators fit a logistic regression themselves; it only has to hold at the true rate."""
        estimator.intercept_ += self._shift

    @staticmethod
    def risk(linear_predictor: Any) -> np.ndarray:
        return expit(linear_predictor)

    def regress(self, features: np.ndarray) -> Predictor:
        coef, intercept = fit_head(features, self.labels)
        return lambda features: features @ coef + intercept + self._shift

    def reference_model(self, codes: Any, patients: np.ndarray, seed: int) -> Predictor:
        from phenoloom.outcomes.reference_model import fit_reference_model

        regression = fit_reference_model(codes, self.labels, patients, seed)
        return lambda codes: regression.decision_function(codes) + self._shift

    def loss(self, linear_predictor: np.ndarray) -> float:
        return float(np.nansum(log_losses(linear_predictor, self.labels)))

    def discrimination(self, risk: np.ndarray, patients: np.ndarray) -> Estimate:
        return scores.auc(risk, self.labels, patients)

    def discrimination_gap(self, risk: np.ndarray, other: np.ndarray, patients: np.ndarray) -> Estimate:
        return scores.auc_difference(risk, other, self.labels, patients)

    def brier(self, risk: np.ndarray, patients: np.ndarray) -> Estimate:
        return scores.brier(risk, self.labels, patients, self.weights)

    def calibration_slope(self, risk: np.ndarray) -> float:
        return scores.calibration_slope(risk, self.labels)

    def effects(self, features: np.ndarray, patients: np.ndarray) -> list[Estimate]:
        return scores.odds_ratios(features, self.labels, patients)

    @cached_property
    def weights(self) -> np.ndarray:
        return scores.sampling_weights(self.labels, self.true_rate)

    def rate(self, rows: np.ndarray, stays: int, events: int) -> float:
        """Worked out from the published counts, so that it adds nothing to them."""
        event, other = (self.weights[np.argmax(self.labels == label)] for label in (1, 0))
        return float(event * events / (event * events + other * (stays - events)))

    @property
    def _shift(self) -> float:
        return scores.sampling_shift(self.labels, self.true_rate)
