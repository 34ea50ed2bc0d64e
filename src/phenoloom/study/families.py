"""The two kinds of model behind one interface, so that a study's steps are written once."""

from typing import Any, Protocol

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.prepare import tensors
from phenoloom.study.settings import Settings

_NEGLIGIBLE = 0.01  # of a temporal phenotype's largest weight; its solver never reaches exactly zero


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


class Static:
    largest_typical = np.inf

    def tensor(self, cohort: Cohort, vocabulary: Vocabulary) -> Any:
        from phenoloom.core.cooccurrence import Cooccurrence

        return Cooccurrence.from_matrices(*tensors.to_matrices(cohort, vocabulary).values())

    def estimator(self, settings: Settings) -> Any:
        from phenoloom import static

        return (static.KimCP if settings.preset else static.SupervisedCP)(**_shared_parameters(settings))

    def fit_inputs(self, cohort: Cohort, vocabulary: Vocabulary, settings: Settings) -> dict[str, Any]:
        if not settings.preset:
            return {}
        from phenoloom.static.similarity import code_similarities

        sizes = [len(positions) for positions in vocabulary.by_domain().values()]
        return {
            "similarity": code_similarities(*tensors.code_sequences(cohort, vocabulary), sizes, settings.seed)
        }

    def weights(self, model: Any) -> np.ndarray:
        return np.hstack(model.components_)[:, :, None]


class Temporal:
    largest_typical = 2.0  # memberships count occurrences, and half of one must still make a member

    def tensor(self, cohort: Cohort, vocabulary: Vocabulary) -> Any:
        return tensors.to_sequences(cohort, vocabulary)

    def estimator(self, settings: Settings) -> Any:
        from phenoloom.temporal import SWoTTeD

        return SWoTTeD(
            window=settings.window,
            loss=settings.loss or "bernoulli",
            background=settings.background,
            max_gap=settings.max_gap,
            learn_lengths=settings.learn_lengths,
            **_shared_parameters(settings),
        )

    def fit_inputs(self, cohort: Cohort, vocabulary: Vocabulary, settings: Settings) -> dict[str, Any]:
        return {}

    def weights(self, model: Any) -> np.ndarray:
        weights = model.components_
        return np.where(weights >= _NEGLIGIBLE * weights.max(axis=(1, 2), keepdims=True), weights, 0)


FAMILIES: dict[str, Family] = {"static": Static(), "temporal": Temporal()}


def _shared_parameters(settings: Settings) -> dict[str, Any]:
    parameters = {"n_components": settings.rank, "random_state": settings.seed, "n_jobs": settings.jobs}
    return parameters | ({} if settings.distinctness is None else {"distinctness": settings.distinctness})
