"""How a study uses the temporal model."""

from typing import Any

import numpy as np
from scipy.special import expit

from phenoloom.core.cohort import Cohort
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.prepare import tensors
from phenoloom.study.settings import Settings

_NEGLIGIBLE = 0.01  # of a temporal phenotype's largest weight; its solver never reaches exactly zero


class Temporal:
    largest_typical = 2.0  # memberships count occurrences, and half of one must still make a member

    def tensor(self, cohort: Cohort, vocabulary: Vocabulary) -> Any:
        return tensors.to_sequences(cohort, vocabulary)

    def estimator(self, settings: Settings) -> Any:
        from phenoloom.temporal import SWoTTeD

        return SWoTTeD(**settings.estimator_parameters())

    def fit_inputs(self, cohort: Cohort, vocabulary: Vocabulary, settings: Settings) -> dict[str, Any]:
        return {}

    def weights(self, model: Any) -> np.ndarray:
        weights = model.components_
        return np.where(weights >= _NEGLIGIBLE * weights.max(axis=(1, 2), keepdims=True), weights, 0)

    def distinctiveness(self, model: Any) -> np.ndarray:
        # Highest for a code on one step in thirty: a commoner one is routine, and a rarer one is incidental.
        rates = np.clip(model.code_rates_, 1e-4, 0.9)
        return (1 - rates) ** 3 * rates**0.1

    def risk(self, model: Any, X: Any, memberships: np.ndarray) -> np.ndarray:
        # A projection costs as much as many sweeps of the fit, so it is not made twice.
        return expit(model.risk_features(memberships) @ model.coef_ + model.intercept_)
