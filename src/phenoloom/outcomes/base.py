"""What a study asks of a kind of outcome, so that its steps are written once."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.outcomes.formula import Link, inverse_link
from phenoloom.outcomes.intervals import Influence, difference_interval, share_interval
from phenoloom.results.base import Estimate
from phenoloom.results.performance import Terms

Predictor = Callable[[Any], np.ndarray]  # from (stays, features) to the linear predictor

# Prior variances of the linear predictor that all memberships together explain. The first is next to none.
PRIOR_VARIANCES = 0.001 * 4.0 ** np.arange(9)
COVARIATE_PRECISION = 0.04  # of the prior for one standard deviation of a covariate: hardly any shrinkage


class Posterior(NamedTuple):
    """A regression with normal priors, at its mode."""

    coef: np.ndarray
    intercept: float
    hessian: np.ndarray
    loss: float  # with the priors' penalty


class Outcome(ABC):
    """The outcome of some stays. `patients` always numbers each stay's patient, to cluster by."""

    link: ClassVar[Link]
    horizon_days: float | None  # at which risks are given, if the outcome has times

    @classmethod
    @abstractmethod
    def of(cls, cohort: Cohort) -> Self: ...

    @property
    @abstractmethod
    def terms(self) -> Terms: ...

    @abstractmethod
    def take(self, rows: np.ndarray) -> Self: ...

    @abstractmethod
    def check(self) -> None:
        """Raise an `InputError` that says why these stays cannot train a model, if they cannot."""

    @property
    @abstractmethod
    def strata(self) -> np.ndarray:
        """1 for a stay with the event, 0 for one without, NaN where unknown. Folds and counts go by it."""

    @property
    def known(self) -> np.ndarray:
        return ~np.isnan(self.strata)

    @property
    def events(self) -> np.ndarray:
        return self.strata == 1

    @property
    def informative(self) -> bool:
        """Whether there is anything to learn or to score."""
        return bool(self.events.any() and (self.strata == 0).any())

    @property
    def target(self) -> np.ndarray | None:
        """The 0/1 `y` of an estimator; None if the outcome is not informative."""
        return self.strata if self.informative else None

    @property
    def shift(self) -> float:
        """What to add to an intercept learnt on these stays, if they were sampled by outcome."""
        return 0.0

    def risk(self, linear_predictor: Any) -> np.ndarray:
        return inverse_link(linear_predictor, self.link)

    @abstractmethod
    def posterior(self, design: np.ndarray, centre: np.ndarray, precision: np.ndarray) -> Posterior:
        """The risk's regression under independent normal priors. `design` has a row for each known stay."""

    @abstractmethod
    def expected(self, linear_predictor: np.ndarray) -> np.ndarray:
        """Each known stay's expected number of events, during its own follow-up."""

    def fit(
        self, features: np.ndarray, covariates: np.ndarray, shrinkage: float = 1.0
    ) -> tuple[np.ndarray, float]:
        """The coefficients, of `features` and then of the coded `covariates`, and the intercept.

        The features share one ridge penalty, that of the highest marginal likelihood by Laplace's
        approximation. Their coefficients are then multiplied by `shrinkage`, and the rest fitted around them.
        """
        k, design = features.shape[1], np.hstack([features, covariates], dtype=float)[self.known]
        mean, spread = design.mean(axis=0), design.std(axis=0)
        spread[spread <= 1e-6 * np.abs(mean)] = np.inf
        design = (design - mean) / spread
        centre, precision = np.zeros(len(mean)), np.full(len(mean), COVARIATE_PRECISION)
        lowest = np.inf
        for variance in PRIOR_VARIANCES[: None if k else 1]:
            precision[:k] = k / variance
            trial = self.posterior(design, centre, precision)
            surprise = trial.loss + (np.linalg.slogdet(trial.hessian)[1] - np.log(precision).sum()) / 2
            if surprise >= lowest:
                break
            lowest, best = surprise, trial
        if shrinkage != 1:
            centre[:k], precision[:k] = shrinkage * best.coef[:k], 1e12
            best = self.posterior(design, centre, precision)
        coef = best.coef / spread
        return coef, float(best.intercept - coef @ mean)

    def regress(self, features: np.ndarray, covariates: np.ndarray | None = None) -> Predictor:
        """How a baseline's memberships are read out. The result takes them with any covariates after them."""
        coef, intercept = self.fit(features, features[:, :0] if covariates is None else covariates)
        return lambda columns: columns @ coef + intercept

    @abstractmethod
    def reference_model(self, codes: Any, patients: np.ndarray, seed: int) -> Predictor:
        """The penalised regression on all codes, against which phenotypes are measured."""

    @abstractmethod
    def loss(self, linear_predictor: np.ndarray) -> float:
        """The negative log-likelihood of the known stays."""

    @abstractmethod
    def discrimination_influence(self, risk: np.ndarray) -> Influence:
        """The score that `terms` names. This and the methods below are asked of known stays only."""

    def discrimination(self, risk: np.ndarray, patients: np.ndarray) -> Estimate:
        return share_interval(self.discrimination_influence(risk), patients)

    def discrimination_gap(self, risk: np.ndarray, other: np.ndarray, patients: np.ndarray) -> Estimate:
        first, second = map(self.discrimination_influence, (risk, other))
        return difference_interval(first, second, patients)

    @abstractmethod
    def brier(self, risk: np.ndarray, patients: np.ndarray) -> Estimate: ...

    @abstractmethod
    def calibration_slope(self, risk: np.ndarray) -> float: ...

    @abstractmethod
    def effects(self, features: np.ndarray, patients: np.ndarray) -> list[Estimate]:
        """The ratio that `terms` names, for one unit of each column, adjusted for the others."""

    @property
    @abstractmethod
    def weights(self) -> np.ndarray:
        """What each stay counts for in a mean of risks."""

    @abstractmethod
    def rate(self, rows: np.ndarray, stays: int, events: int) -> float:
        """The observed risk of the stays `rows`, whose published counts are `stays` and `events`."""
