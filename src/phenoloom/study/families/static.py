"""How a study uses the static models."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from phenoloom.config.settings import Settings
from phenoloom.core.cohort import Cohort
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.evaluate.matching import match_weights
from phenoloom.evaluate.rank_choice import LADDER, RecurrenceTrial, Trial
from phenoloom.outcomes.adjustment import expected_events
from phenoloom.outcomes.folds import patient_folds, sample_patients
from phenoloom.outcomes.kinds import outcome_of
from phenoloom.prepare import tensors
from phenoloom.study.families.base import Family, code_counts

MAX_STAYS_FOR_SIMILARITY = 20_000


class Static(Family):
    max_refit_stays = 120_000

    def tensor(self, cohort: Cohort, vocabulary: Vocabulary) -> Any:
        from phenoloom.core.cooccurrence import Cooccurrence

        matrices = tensors.to_matrices(cohort, vocabulary)
        missing = np.column_stack([cohort.unsent(domain) for domain in matrices])
        graded = [vocabulary.graded[codes].any() for codes in vocabulary.by_domain().values()]
        return Cooccurrence.from_matrices(*matrices.values(), missing=missing, graded=graded)

    def estimator(self, settings: Settings) -> Any:
        from phenoloom import static

        names = {"supervised": "SupervisedCP", "kim": "KimCP", "plain": "NonNegativeCP"}
        return getattr(static, names[settings.estimator or "supervised"])(**settings.estimator_parameters())

    def fit_inputs(self, cohort: Cohort, vocabulary: Vocabulary, settings: Settings) -> dict[str, Any]:
        inputs = (
            {"sites": cohort.sites, "groups": cohort.patients} if settings.estimator == "supervised" else {}
        )
        if not settings.similarity or settings.mu == 0:
            return inputs
        from phenoloom.static.similarity import code_similarities

        sizes = [len(positions) for positions in vocabulary.by_domain().values()]
        sample = cohort.take(sample_patients(cohort.patients, MAX_STAYS_FOR_SIMILARITY, settings.seed))
        sequences = tensors.code_sequences(sample, vocabulary)
        return inputs | {"similarity": code_similarities(*sequences, sizes, settings.seed)}

    def weights(self, model: Any) -> np.ndarray:
        return np.hstack(model.components_)[:, :, None]

    def judge(
        self, cohort: Cohort, vocabulary: Vocabulary, settings: Settings
    ) -> Callable[[Settings], Trial]:
        """`SupervisedCP` counts each half's pairs once, and is judged on those of the other half."""
        if settings.estimator != "supervised":
            return super().judge(cohort, vocabulary, settings)
        largest = self.estimator(replace(settings, rank=LADDER[-1]))
        halves = [cohort.take(fold.train) for fold in patient_folds(cohort.patients, None, 2, settings.seed)]
        searches = [
            largest.search(self.tensor(half, vocabulary), **self.fit_inputs(half, vocabulary, settings))
            for half in halves
        ]

        expected = [expected_events(half) for half in halves]

        def trial(sized: Settings) -> Trial:
            generator = np.random.default_rng(settings.seed)
            found = [
                search.find(sized.rank, outcome_of(half).strata, generator, own)
                for search, half, own in zip(searches, halves, expected, strict=True)
            ]
            losses = [
                other.unexplained(own.loadings) for own, other in zip(found, searches[::-1], strict=True)
            ]
            similarities = match_weights(*(each.components[:, :, None] for each in found))[2]
            return RecurrenceTrial(float(np.mean(losses)), float(similarities.mean()))

        return trial

    def linear_predictor(self, model: Any, X: Any, memberships: np.ndarray) -> np.ndarray:
        return memberships @ model.coef_ + model.intercept_

    def baseline_tensor(self, cohort: Cohort, vocabulary: Vocabulary, modes: list[np.ndarray]) -> Any:
        from phenoloom.core.cooccurrence import Cooccurrence

        counts = code_counts(cohort, vocabulary)
        matrices = [counts[:, codes] for codes in modes]
        # Beside grades, a count above 1 could not be told from them.
        graded = [vocabulary.graded[codes].any() for codes in modes]
        matrices = [each.minimum(1) if flag else each for each, flag in zip(matrices, graded, strict=True)]
        return Cooccurrence.from_matrices(*matrices, graded=graded)

    def n_cells(self, X: Any) -> int:
        return X.nnz

    def comparison_scores(self, model: Any, X: Any, n_modes: int, seed: int) -> dict[str, float]:
        # The fits to two different tensors do not compare.
        return {"fit": model.fit_score(X)} if len(X.modes) == n_modes else {}
