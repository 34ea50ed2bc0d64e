"""Held-out predictions and stability, both from one set of refits."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
from scipy import sparse

from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.core.ragged import runs
from phenoloom.evaluate.folds import Fold, patient_folds, sample_patients
from phenoloom.evaluate.performance import sampling_shift
from phenoloom.prepare.tensors import to_matrices
from phenoloom.study.fitting import fit_model
from phenoloom.study.models import StudyModel

MOST_STAYS = 50_000  # refits and scores use a sample of about this size on larger cohorts
_MOST_STEPS = 28


@dataclass
class HeldOut:
    """What models said about stays that they had never seen. NaN where none could."""

    cohort: Cohort
    rows: np.ndarray  # of these stays in the whole cohort
    design: str  # "folds", "split" or "external"
    risk: np.ndarray
    yardstick: np.ndarray
    strengths: np.ndarray  # (stays, phenotypes), in the order of the final model's phenotypes
    step_risks: np.ndarray  # (stays, steps)
    fits: list[float] = field(default_factory=list)
    predictions: list[dict[str, Any]] = field(default_factory=list)  # forecast and hidden-cell scores
    paper_scores: list[dict[str, float]] = field(default_factory=list)

    @classmethod
    def blank(cls, whole: Cohort, rows: np.ndarray, design: str, rank: int) -> "HeldOut":
        n = len(rows)
        unknown = (np.full(shape, np.nan) for shape in (n, n, (n, rank), (n, _MOST_STEPS)))
        return cls(whole.take(rows), rows, design, *unknown)  # type: ignore[arg-type]

    def add(self, model: StudyModel, rows: np.ndarray, order: Any = slice(None)) -> None:
        """Score these rows with a model whose phenotypes stand in the given order."""
        X = model.tensor(self.cohort.take(rows))
        self.risk[rows] = model.risk(X)
        self.strengths[rows] = model.strengths(model.estimator.transform(X))[:, order]
        self.fits.append(model.estimator.fit_score(X))
        if model.predicts and model.settings.model == "temporal":
            early = X.first(_MOST_STEPS)
            cells = np.repeat(rows, early.lengths), runs(np.zeros_like(early.lengths), early.lengths)
            self.step_risks[cells] = np.concatenate(model.estimator.risk_by_step(early))

    def add_plain_rules(self, model: StudyModel, training: Cohort, rows: np.ndarray) -> None:
        """Score the same rows with the simple methods that the model is measured against."""
        tested, seed = self.cohort.take(rows), model.settings.seed
        if model.predicts:
            from scipy.special import expit

            from phenoloom.evaluate.yardstick import fit_yardstick

            regression = fit_yardstick(presence(training, model), training.outcome, training.patients, seed)
            shift = sampling_shift(training.outcome, training.true_rate)
            self.yardstick[rows] = expit(regression.decision_function(presence(tested, model)) + shift)
        if model.settings.model == "temporal":
            from phenoloom.evaluate.temporal_prediction import forecast_scores, hidden_cell_scores

            tensors = model.estimator, model.tensor(training), model.tensor(tested)
            scores = {"hidden": hidden_cell_scores(*tensors, seed)}
            if tensors[2].lengths.max() > 1:
                scores["forecast"] = forecast_scores(*tensors, seed)
            self.predictions.append(scores)


def own_split(cohort: Cohort) -> Fold | None:
    """The source's own split into training and held-out patients, where it has one."""
    held_out = pc.equal(cohort.stays["split"].cast("string"), "held_out").fill_null(False).to_numpy()
    held_out = np.isin(cohort.patients, cohort.patients[held_out])
    return Fold(np.flatnonzero(~held_out), np.flatnonzero(held_out)) if 0 < held_out.mean() < 1 else None


def bounded(cohort: Cohort, rows: np.ndarray, seed: int) -> np.ndarray:
    """These rows, or those of a sample of their patients if they are well over `MOST_STAYS`."""
    return (
        rows
        if len(rows) < 1.2 * MOST_STAYS
        else rows[sample_patients(cohort.patients[rows], MOST_STAYS, seed)]
    )


def validate(
    final: StudyModel, cohort: Cohort, split: Fold | None, progress: Callable[[str, float], None]
) -> tuple[HeldOut, np.ndarray]:
    """Held-out predictions, and the (refits, phenotypes) similarity of each phenotype to its counterparts.

    Each refit has its own seed and leaves out one fold of patients. Where the source has its own `split`,
    the final model is scored on that, and the refits serve only for stability.
    """
    settings, rank = final.settings, len(final.phenotypes)
    rows = bounded(cohort, split.train if split else np.arange(len(cohort)), settings.seed)
    if split:
        training = cohort.take(rows)
        held_out = HeldOut.blank(cohort, bounded(cohort, split.test, settings.seed), "split", rank)
        held_out.add(final, np.arange(len(held_out.rows)))
        held_out.add_plain_rules(final, training, np.arange(len(held_out.rows)))
    else:
        held_out = HeldOut.blank(cohort, rows, "folds", rank)
        training = held_out.cohort
    folds = patient_folds(training.patients, training.outcome, settings.folds or 5, settings.seed)
    similarities = []
    for number, (train, test) in enumerate(folds if len(folds) > 1 else []):
        progress(f"Refitting without fold {number + 1} of {len(folds)}", number / len(folds))
        part = training.take(train)
        try:
            refit = fit_model(part, replace(settings, seed=settings.seed + 1 + number))
        except InputError:  # too few patients are left for any code; the report counts the refits made
            continue
        partner, similarity = final.phenotypes.counterparts(refit.phenotypes)
        similarities.append(similarity)
        if not split:
            held_out.add(refit, test, partner)
            held_out.add_plain_rules(refit, part, test)
    return held_out, np.reshape(similarities, (-1, rank))


def presence(cohort: Cohort, model: StudyModel) -> sparse.csr_array:
    """(stays, the model's codes), 1 where a stay has a code."""
    return (sparse.hstack(list(to_matrices(cohort, model.vocabulary).values()), format="csr") > 0).astype(
        float
    )
