"""How a study uses the temporal model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from phenoloom.config.settings import Settings
from phenoloom.core.cell_scores import cell_scores
from phenoloom.core.cohort import Cohort
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.outcomes.folds import sample_patients
from phenoloom.prepare import tensors
from phenoloom.results.study import (
    ReportData,
)
from phenoloom.study.families.base import Family, Predictions, Refit

if TYPE_CHECKING:
    from phenoloom.study.models import StudyModel

MIN_RELATIVE_WEIGHT = 0.01  # of a phenotype's largest; the solver never reaches exactly zero
MAX_STAYS_FOR_RULES = 2_000  # on which the plain rules beside the model's predictions are learnt
MAX_STAYS_SCORED = 1_000  # in each fold; they hold thousands of cells each


class Temporal(Family):
    """A study fits `OrderedSWoTTeD`. A model file may also hold a plain `SWoTTeD`, whose orders are untested."""

    max_compared_stays = 2000
    max_tuning_stays = 400
    timed = True

    def tensor(self, cohort: Cohort, vocabulary: Vocabulary) -> Any:
        X, domains = tensors.to_sequences(cohort, vocabulary), vocabulary.by_domain()
        missing = np.column_stack([cohort.unsent(domain) for domain in domains])
        return (
            replace(X, missing=missing, domain_sizes=tuple(map(len, domains.values())))
            if missing.any()
            else X
        )

    def estimator(self, settings: Settings) -> Any:
        from phenoloom.temporal import OrderedSWoTTeD

        return OrderedSWoTTeD(**settings.estimator_parameters())

    def fit_inputs(self, cohort: Cohort, vocabulary: Vocabulary, settings: Settings) -> dict[str, Any]:
        return {"sites": cohort.sites}

    def trial_estimator(self, settings: Settings) -> Any:
        from phenoloom.temporal import SWoTTeD

        parameters = settings.estimator_parameters()
        parameters.pop("phenotype_size", None)
        return SWoTTeD(**parameters)

    def weights(self, model: Any) -> np.ndarray:
        weights = model.components_.copy()
        weights[:, :, 0] += getattr(model, "untimed_components_", 0)
        return np.where(weights >= MIN_RELATIVE_WEIGHT * weights.max(axis=(1, 2), keepdims=True), weights, 0)

    def outcome_lists(self, model: Any) -> np.ndarray:
        # A plain model's ordered pairs have a threshold, and its lists have none.
        lists = np.zeros(len(model.components_), dtype=bool)
        if not hasattr(model, "ordered_"):
            lists[: len(model.thresholds_)] = model.thresholds_ == 0
        return lists

    def linear_predictor(self, model: Any, X: Any, memberships: np.ndarray) -> np.ndarray:
        # A projection costs as much as many sweeps of the fit, so it is not made twice.
        return model.risk_features(memberships) @ model.coef_ + model.intercept_ + model.adjustment(X)

    def step_risks(self, model: Any, X: Any, chosen: np.ndarray, n_steps: int) -> np.ndarray:
        early, risks = X[chosen].first(n_steps), super().step_risks(model, X, chosen, n_steps)
        risks[np.arange(n_steps) < early.lengths[:, None]] = np.concatenate(model.risk_by_step(early))
        return risks

    def baseline_tensor(self, cohort: Cohort, vocabulary: Vocabulary, modes: list[np.ndarray]) -> Any:
        return self.tensor(cohort, vocabulary)

    def n_cells(self, X: Any) -> int:
        return int(X.lengths.sum()) * X.n_codes

    def comparison_scores(self, model: Any, X: Any, n_modes: int, seed: int) -> dict[str, float]:
        """The forecast is of the events that start on a step. Orders that still run are not scored."""
        from phenoloom.evaluate.temporal_prediction import next_step_cases

        measures = {"fit": model.fit_score(X)}
        if X.lengths.max() > 1:
            before, started, scored = next_step_cases(X[X.lengths > 1], np.random.default_rng(seed))
            scores = cell_scores(started[scored], model.forecast(before)[scored])
            measures["forecast_precision"] = scores["average_precision"]
        return measures

    def variants(self, settings: Settings) -> dict[str, dict[str, Any]]:
        variants: dict[str, dict[str, Any]] = {}
        if settings.window != 1:
            variants["SWoTTeD, one step"] = {"window": 1, "max_gap": 0, "learn_lengths": False}
        if settings.loss != "squared":
            variants["SWoTTeD, squared loss"] = {"loss": "squared", "background": False}
        return variants

    def revise(self, model: "StudyModel", cohort: Cohort, refits: Sequence[Refit]) -> bool:
        from phenoloom.study.families.order_evidence import confirm_orders

        return confirm_orders(model, cohort, refits)

    def prediction_scores(self, model: "StudyModel", training: Cohort, tested: Cohort) -> Predictions:
        from phenoloom.evaluate.temporal_prediction import forecast_scores, hidden_cell_scores

        seed = model.settings.seed
        X_train, X_test = (
            model.tensor(part.take(sample_patients(part.patients, most, seed)))
            for part, most in ((training, MAX_STAYS_FOR_RULES), (tested, MAX_STAYS_SCORED))
        )
        scores = {"hidden": hidden_cell_scores(model.estimator, X_train, X_test, seed)}
        if X_test.lengths.max() > 1:
            scores["forecast"] = forecast_scores(model.estimator, X_train, X_test, seed)
        return scores

    def describe(
        self, report: ReportData, model: "StudyModel", cohort: Cohort, members: np.ndarray
    ) -> ReportData:
        from phenoloom.study.families.timing import with_timing

        return with_timing(report, model, cohort, members)
