"""An outcome that happened or did not: logistic risks, the AUC and odds ratios."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import expit

from phenoloom.core.cohort import Cohort
from phenoloom.outcomes import binary_scores as scores
from phenoloom.outcomes.base import Outcome, Posterior, Predictor
from phenoloom.outcomes.intervals import Influence
from phenoloom.outcomes.logistic import check_outcome, fit_head, log_losses, newton_logistic
from phenoloom.results.base import Estimate
from phenoloom.results.performance import Terms


@dataclass(frozen=True)
class BinaryOutcome(Outcome):
    labels: np.ndarray  # 0, 1, or NaN where unknown
    true_rate: float | None = None  # before sampling, if stays were sampled by outcome
    covariate_names: tuple[str, ...] = ()

    link = "logit"
    horizon_days = None

    @classmethod
    def of(cls, cohort: Cohort) -> Self:
        return cls(cohort.outcome, cohort.true_rate, cohort.options.covariates)

    @property
    def terms(self) -> Terms:
        return Terms(key="auc", score="AUC", effect="Odds ratio", covariates=list(self.covariate_names))

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, labels=self.labels[rows])

    def check(self) -> None:
        check_outcome(self.labels, len(self.labels))

    @property
    def strata(self) -> np.ndarray:
        return self.labels

    @property
    def shift(self) -> float:
        return scores.sampling_shift(self.labels, self.true_rate)

    def posterior(self, design: np.ndarray, centre: np.ndarray, precision: np.ndarray) -> Posterior:
        y, design = self.labels[self.known], np.column_stack([np.ones(len(design)), design])
        centre, precision = np.r_[0.0, centre], np.r_[1e-6, precision]
        weights, hessian = newton_logistic(design, y, centre, centre, precision)
        loss = log_losses(design @ weights, y).sum() + precision @ np.square(weights - centre) / 2
        return Posterior(weights[1:], weights[0] + self.shift, hessian, loss)

    def expected(self, linear_predictor: np.ndarray) -> np.ndarray:
        return expit(linear_predictor - self.shift)

    def regress(self, features: np.ndarray, covariates: np.ndarray | None = None) -> Predictor:
        """Without covariates it is the estimators' own regression, so that all methods are read out alike."""
        if covariates is not None and covariates.size:
            return super().regress(features, covariates)
        coef, intercept = fit_head(features, self.labels)
        return lambda features: features @ coef + intercept + self.shift

    def reference_model(self, codes: Any, patients: np.ndarray, seed: int) -> Predictor:
        from phenoloom.outcomes.reference_model import fit_reference_model

        regression = fit_reference_model(codes, self.labels, patients, seed)
        return lambda codes: regression.decision_function(codes) + self.shift

    def loss(self, linear_predictor: np.ndarray) -> float:
        return float(np.nansum(log_losses(linear_predictor, self.labels)))

    def discrimination_influence(self, risk: np.ndarray) -> Influence:
        return scores.auc_influence(risk, self.labels)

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
