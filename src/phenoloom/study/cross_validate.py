"""Held-out predictions and stability, both from one set of refits."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
from scipy import sparse

from phenoloom.config.settings import Settings
from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.core.ragged import runs
from phenoloom.evaluate.stability import RECOGNISABLE
from phenoloom.outcomes.binary_scores import sampling_shift
from phenoloom.outcomes.folds import Fold, patient_folds, sample_patients
from phenoloom.prepare.tensors import to_matrices
from phenoloom.study.families.base import Refit
from phenoloom.study.fit import calibrated, choose_sizes, fit_model
from phenoloom.study.models import StudyModel
from phenoloom.study.progress import Progress, timed

MAX_STAYS = 50_000  # scores use a sample of about this size on larger cohorts
MAX_STEPS = 28
MAX_STAYS_FOR_STEP_RISKS = 5_000  # each step costs a projection
MAX_STAYS_FOR_FIT = 5_000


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
        unknown = (np.full(shape, np.nan) for shape in (n, n, (n, rank), (n, MAX_STEPS)))
        return cls(whole.take(rows), rows, design, *unknown)  # type: ignore[arg-type]

    @timed("held-out scores")
    def add_scores(self, model: StudyModel, rows: np.ndarray) -> np.ndarray:
        """Record the risks of these rows and how well the model describes them, and give their strengths."""
        tested = self.cohort.take(rows)
        X = model.tensor(tested)
        memberships, self.risk[rows] = model.score(X)
        self.fits.append(fit_on_sample(model, tested))
        if model.predicts and model.settings.model == "temporal":
            sample = sample_patients(self.cohort.patients, MAX_STAYS_FOR_STEP_RISKS, model.settings.seed)
            if (chosen := np.isin(rows, sample)).any():
                early = X[chosen].first(MAX_STEPS)
                steps = runs(np.zeros_like(early.lengths), early.lengths)
                risks = np.concatenate(model.estimator.risk_by_step(early))
                self.step_risks[np.repeat(rows[chosen], early.lengths), steps] = risks
        return model.strengths(memberships)

    @timed("yardsticks")
    def add_yardsticks(self, model: StudyModel, training: Cohort, rows: np.ndarray) -> None:
        """Score the same rows with the simple methods that the model is measured against."""
        tested, seed = self.cohort.take(rows), model.settings.seed
        if model.predicts:
            from scipy.special import expit

            from phenoloom.outcomes.reference_model import fit_reference_model

            regression = fit_reference_model(
                presence(training, model), training.outcome, training.patients, seed
            )
            shift = sampling_shift(training.outcome, training.true_rate)
            self.yardstick[rows] = expit(regression.decision_function(presence(tested, model)) + shift)
        if model.predicts and model.settings.preset:
            from phenoloom.evaluate.kim_tables import fold_scores

            parts = model.tensor(training), training.outcome, model.tensor(tested), tested.outcome
            self.paper_scores.append(fold_scores(model.estimator, *parts))
        if scores := model.family.prediction_scores(model, training, tested):
            self.predictions.append(scores)


def fit_on_sample(model: StudyModel, cohort: Cohort) -> float:
    """How well the model describes these stays, or a sample of them."""
    sample = cohort.take(sample_patients(cohort.patients, MAX_STAYS_FOR_FIT, model.settings.seed))
    return model.estimator.fit_score(model.tensor(sample))


def own_split(cohort: Cohort) -> Fold | None:
    """The source's own split into training and held-out patients, where it has one."""
    held_out = pc.equal(cohort.stays["split"].cast("string"), "held_out").fill_null(False).to_numpy()
    held_out = np.isin(cohort.patients, cohort.patients[held_out])
    return Fold(np.flatnonzero(~held_out), np.flatnonzero(held_out)) if 0 < held_out.mean() < 1 else None


def bounded(cohort: Cohort, rows: np.ndarray, seed: int, most: int | None = None) -> np.ndarray:
    """These rows, or those of a sample of their patients if they are well over `most` or `MAX_STAYS`."""
    most = most or MAX_STAYS
    return rows if len(rows) < 1.2 * most else rows[sample_patients(cohort.patients[rows], most, seed)]


def never_scored(cohort: Cohort, split: Fold | None, seed: int) -> np.ndarray:
    """The rows on which a choice can be made once for all folds. A small cohort has none to spare."""
    rows = np.arange(len(cohort))
    return split.train if split else np.delete(rows, bounded(cohort, rows, seed))


def validate(
    final: StudyModel,
    cohort: Cohort,
    split: Fold | None,
    progress: Progress,
    undecided: Settings | None = None,
) -> tuple[StudyModel, HeldOut, np.ndarray]:
    """The model as its refits bear it out, held-out predictions, and (refits, phenotypes) similarities.

    Each refit has its own seed and leaves out one fold of patients. Where the source has its own `split`,
    the final model is scored on that, and the refits serve only for stability. `undecided` holds the settings
    with `auto` if the scored patients took part in that choice: the folds then make it again without them.
    """
    settings, rank = final.settings, len(final.phenotypes)
    training = cohort.take(split.train) if split else cohort
    rows = bounded(training, np.arange(len(training)), settings.seed)
    refits = _refits(training, rows, final, progress)
    if final.family.revise(final, training, refits):
        final = calibrated(final.estimator, final.vocabulary, settings, training)
    if split:
        held_out = HeldOut.blank(cohort, bounded(cohort, split.test, settings.seed), "split", rank)
        everyone = np.arange(len(held_out.rows))
        held_out.strengths[:] = held_out.add_scores(final, everyone)
        held_out.add_yardsticks(final, training.take(rows), everyone)
    else:
        held_out = HeldOut.blank(cohort, rows, "folds", rank)
    similarities = []
    for number, (refit, train, tested) in enumerate(refits):
        progress(f"Scoring fold {number + 1} of {len(refits)}", 0.7 + 0.3 * number / len(refits))
        part, seed, test = training.take(train), refit.settings.seed, np.searchsorted(rows, tested)
        partner, similarity = final.phenotypes.counterparts(refit.phenotypes)
        similarities.append(similarity)
        if split:
            continue
        found = np.where(similarity >= RECOGNISABLE, 1, np.nan)
        if undecided is None:
            held_out.strengths[test] = held_out.add_scores(refit, test)[:, partner] * found
            held_out.add_yardsticks(refit, part, test)
            continue
        memberships = refit.estimator.transform(refit.tensor(training.take(tested)))
        held_out.strengths[test] = refit.strengths(memberships)[:, partner] * found
        if final.predicts or not held_out.fits:  # where there are no risks to pool, one fold is enough
            with suppress(InputError):
                sized, _ = choose_sizes(part, replace(undecided, seed=seed))
                scorer = refit if sized == refit.settings else fit_model(part, sized)
                held_out.add_scores(scorer, test)
                held_out.add_yardsticks(scorer, part, test)
    return final, held_out, np.reshape(similarities, (-1, rank))


def _refits(cohort: Cohort, scored: np.ndarray, final: StudyModel, progress: Progress) -> list[Refit]:
    """One for each fold that can be fitted, since too few patients may be left for any code."""
    settings, refits = final.settings, []
    folds = patient_folds(cohort.patients, cohort.outcome, settings.folds or 5, settings.seed)
    for number, (train, test) in enumerate(folds if len(folds) > 1 else []):
        progress(f"Refitting without fold {number + 1} of {len(folds)}", 0.7 * number / len(folds))
        seed = settings.seed + 1 + number
        train = bounded(cohort, train, seed, final.family.max_refit_stays)
        with suppress(InputError):
            model = fit_model(cohort.take(train), replace(settings, seed=seed))
            refits.append(Refit(model, train, np.intersect1d(test, scored, assume_unique=True)))
    return refits


def presence(cohort: Cohort, model: StudyModel) -> sparse.csr_array:
    """(stays, the model's codes), 1 where a stay has a code."""
    counts = sparse.hstack(list(to_matrices(cohort, model.vocabulary).values()), format="csr")
    return (counts > 0).astype(float)
