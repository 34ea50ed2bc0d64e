"""The two kinds of model behind one interface, so that a study's steps are written once."""

from typing import Any, Protocol

import numpy as np
from scipy.special import expit

from phenoloom.core.cohort import Cohort
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.evaluate.folds import sample_patients
from phenoloom.prepare import tensors
from phenoloom.study.settings import OWN_SETTINGS, Settings

_NEGLIGIBLE = 0.01  # of a temporal phenotype's largest weight; its solver never reaches exactly zero
_STAYS_FOR_SIMILARITY = 20_000


class Family(Protocol):
    largest_typical: float  # caps the typical membership

    def tensor(self, cohort: Cohort, vocabulary: Vocabulary) -> Any:
        """What the family's estimators take as `X`."""

    def estimator(self, settings: Settings) -> Any:
        """An unfitted estimator, for settings whose rank and window are numbers."""

    def fit_inputs(self, cohort: Cohort, vocabulary: Vocabulary, settings: Settings) -> dict[str, Any]:
        """What `fit` takes beside `X` and `y`, learnt from these stays."""

    def weights(self, model: Any) -> np.ndarray:
        """The phenotypes as (phenotypes, codes, steps)."""

    def distinctiveness(self, model: Any) -> np.ndarray:
        """For each code, how much it says about a phenotype in which its weight ties with others."""

    def risk(self, model: Any, X: Any, memberships: np.ndarray) -> np.ndarray:
        """The risks of `X`, whose memberships are known already."""


class Static:
    largest_typical = np.inf

    def tensor(self, cohort: Cohort, vocabulary: Vocabulary) -> Any:
        from phenoloom.core.cooccurrence import Cooccurrence

        return Cooccurrence.from_matrices(*tensors.to_matrices(cohort, vocabulary).values())

    def estimator(self, settings: Settings) -> Any:
        from phenoloom import static

        kinds = {"supervised": static.SupervisedCP, "kim": static.KimCP, "plain": static.NonNegativeCP}
        return kinds[settings.estimator or "supervised"](**_parameters(settings))

    def fit_inputs(self, cohort: Cohort, vocabulary: Vocabulary, settings: Settings) -> dict[str, Any]:
        if not settings.similarity or settings.mu == 0:
            return {}
        from phenoloom.static.similarity import code_similarities

        sizes = [len(positions) for positions in vocabulary.by_domain().values()]
        sample = cohort.take(sample_patients(cohort.patients, _STAYS_FOR_SIMILARITY, settings.seed))
        sequences = tensors.code_sequences(sample, vocabulary)
        return {"similarity": code_similarities(*sequences, sizes, settings.seed)}

    def weights(self, model: Any) -> np.ndarray:
        return np.hstack(model.components_)[:, :, None]

    def distinctiveness(self, model: Any) -> np.ndarray:
        return np.ones(sum(rows.shape[1] for rows in model.components_))

    def risk(self, model: Any, X: Any, memberships: np.ndarray) -> np.ndarray:
        return model.predict_proba(X)[:, 1]


class Temporal:
    largest_typical = 2.0  # memberships count occurrences, and half of one must still make a member

    def tensor(self, cohort: Cohort, vocabulary: Vocabulary) -> Any:
        return tensors.to_sequences(cohort, vocabulary)

    def estimator(self, settings: Settings) -> Any:
        from phenoloom.temporal import SWoTTeD

        return SWoTTeD(**_parameters(settings))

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


FAMILIES: dict[str, Family] = {"static": Static(), "temporal": Temporal()}


def _parameters(settings: Settings) -> dict[str, Any]:
    """The estimator's own defaults stand for what was not set."""
    own = {name: getattr(settings, name) for name in OWN_SETTINGS[settings.estimator or "temporal"]}
    given = {
        name: value for name, value in own.items() if value is not None and name not in ("step", "similarity")
    }
    return given | {"n_components": settings.rank, "random_state": settings.seed, "n_jobs": settings.jobs}
