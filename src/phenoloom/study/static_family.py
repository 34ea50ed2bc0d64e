"""How a study uses the static models."""

from typing import Any

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.evaluate.folds import sample_patients
from phenoloom.prepare import tensors
from phenoloom.study.family import Family
from phenoloom.study.settings import Settings

_STAYS_FOR_SIMILARITY = 20_000


class Static(Family):
    largest_typical = np.inf

    def tensor(self, cohort: Cohort, vocabulary: Vocabulary) -> Any:
        from phenoloom.core.cooccurrence import Cooccurrence

        return Cooccurrence.from_matrices(*tensors.to_matrices(cohort, vocabulary).values())

    def estimator(self, settings: Settings) -> Any:
        from phenoloom import static

        kinds = {"supervised": static.SupervisedCP, "kim": static.KimCP, "plain": static.NonNegativeCP}
        return kinds[settings.estimator or "supervised"](**settings.estimator_parameters())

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
