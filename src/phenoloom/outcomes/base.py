"""What a study asks of a kind of outcome, so that its steps are written once."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.results.base import Estimate
from phenoloom.results.performance import Terms

Predictor = Callable[[Any], np.ndarray]  # from (stays, features) to the linear predictor


class Outcome(ABC):
    """The outcome of some stays. `patients` always numbers each stay's patient, to cluster by."""

    terms: ClassVar[Terms]

    @classmethod
    @abstractmethod
    def of(cls, cohort: Cohort) -> Self: ...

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
    @abstractmethod
    def target(self) -> np.ndarray | None:
        """The `y` that steers an estimator's phenotypes; None if the outcome is not informative."""

    @abstractmethod
    def fit_risk(self, estimator: Any, memberships: Callable[[], np.ndarray]) -> None:
        """Settle the `coef_` and `intercept_` of an estimator that was just fitted to `target`."""

    @staticmethod
    @abstractmethod
    def risk(linear_predictor: Any) -> np.ndarray: ...

    @abstractmethod
    def regress(self, features: np.ndarray) -> Predictor:
        """The regression on a few dense features, by which a baseline's memberships are read out."""

    @abstractmethod
    def reference_model(self, codes: Any, patients: np.ndarray, seed: int) -> Predictor:
        """The penalised regression on all codes, against which phenotypes are measured."""

    @abstractmethod
    def loss(self, linear_predictor: np.ndarray) -> float:
        """The negative log-likelihood of the known stays."""

    @abstractmethod
    def discrimination(self, risk: np.ndarray, patients: np.ndarray) -> Estimate:
        """The score that `terms` names. This and the methods below are asked of known stays only."""

    @abstractmethod
    def discrimination_gap(self, risk: np.ndarray, other: np.ndarray, patients: np.ndarray) -> Estimate: ...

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
