"""The folds of `run` and `compare`; and held-out predictions and stability, both from one set of refits."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow.compute as pc

from phenoloom.config.presets import find_preset
from phenoloom.config.settings import Settings
from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.outcomes.folds import Fold, patient_folds, sample_patients
from phenoloom.outcomes.kinds import outcome_of
from phenoloom.results.study import (
    Design,
)
from phenoloom.study.families.base import Predictions, Refit
from phenoloom.study.fit import calibrated, choose_sizes, fit_model
from phenoloom.study.models import StudyModel
from phenoloom.study.progress import Progress, timed, within
from phenoloom.study.reference import covariate_risk, reference_risk

MAX_STAYS = 50_000  # scores use a sample of about this size on larger cohorts
MIN_REFIT_STAYS, MAX_REFIT_EVENTS = 40_000, 4_000_000  # long records say as much in fewer stays
MAX_STEPS = 28
MAX_STAYS_FOR_STEP_RISKS = 5_000  # each step costs a projection
MAX_STAYS_FOR_FIT = 5_000


@dataclass
class HeldOut:
    """What models said about stays that they had never seen. NaN where none could."""

    cohort: Cohort
    rows: np.ndarray  # of these stays in the whole cohort
    design: Design
    risk: np.ndarray
    reference: np.ndarray  # the risks of the reference model
    covariate_risk: np.ndarray  # of the covariates alone
    step_risks: np.ndarray  # (stays, steps)
    fits: list[float] = field(default_factory=list)
    predictions: list[Predictions] = field(default_factory=list)  # forecast and hidden-cell scores
    paper_scores: list[dict[str, float]] = field(default_factory=list)

    @classmethod
    def blank(cls, whole: Cohort, rows: np.ndarray, design: Design) -> "HeldOut":
        n = len(rows)
        unknown = (np.full(shape, np.nan) for shape in (n, n, n, (n, MAX_STEPS)))
        return cls(whole.take(rows), rows, design, *unknown)  # type: ignore[arg-type]

    @timed("held-out scores")
    def add_scores(self, model: StudyModel, rows: np.ndarray) -> None:
        """Record the risks of these rows, and how well the model describes them."""
        tested = self.cohort.take(rows)
        X = model.tensor(tested)
        _, self.risk[rows] = model.score(X, tested.covariates)
        self.fits.append(fit_on_sample(model, tested))
        sample = sample_patients(self.cohort.patients, MAX_STAYS_FOR_STEP_RISKS, model.settings.seed)
        if model.predicts and (chosen := np.isin(rows, sample)).any():
            risks = model.family.step_risks(model.estimator, X, chosen, MAX_STEPS)
            own = tested.covariates and tested.covariates.filter(chosen)
            self.step_risks[rows[chosen]] = model.formula.adjusted(risks, own)

    @timed("yardsticks")
    def add_references(self, model: StudyModel, training: Cohort, rows: np.ndarray) -> None:
        """Score the same rows with the simple methods that the model is measured against."""
        tested, seed = self.cohort.take(rows), model.settings.seed
        if model.predicts:
            self.reference[rows] = reference_risk(training, model.vocabulary, seed)(tested)
        if model.predicts and model.formula.covariates:
            self.covariate_risk[rows] = covariate_risk(training)(tested)
        if model.predicts and find_preset(model.settings.preset).paper_tables:
            from phenoloom.evaluate.kim_tables import fold_scores

            parts = model.tensor(training), training.outcome, model.tensor(tested), tested.outcome
            self.paper_scores.append(fold_scores(model.estimator, *parts))
        if scores := model.family.prediction_scores(model, training, tested):
            self.predictions.append(scores)


def cross_validation(
    cohort: Cohort, settings: Settings, progress: Progress, split: Fold | None = None
) -> Iterator[tuple[Fold, Settings, Progress]]:
    """Each fold, the settings with that fold's own seed, and where to tell of its progress.

    A `split` is the only fold. A single patient gives none.
    """
    if split:
        yield split, settings, progress
        return
    folds = patient_folds(cohort.patients, outcome_of(cohort).strata, settings.folds or 5, settings.seed)
    for number, fold in enumerate(folds if len(folds) > 1 else [], 1):
        part = within(
            progress, (number - 1) / len(folds), number / len(folds), f"Fold {number} of {len(folds)}: "
        )
        yield fold, replace(settings, seed=settings.seed + number), part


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
) -> tuple[StudyModel, HeldOut, list[Refit]]:
    """The model as its refits bear it out, held-out predictions, and the refits.

    Each refit has its own seed and leaves out one fold of patients. Where the source has its own `split`,
    the final model is scored on that, and the refits serve only for stability. `undecided` holds the settings
    with `auto` if the scored patients took part in that choice: the folds then make it again without them.
    """
    settings = final.settings
    training = cohort.take(split.train) if split else cohort
    rows = bounded(training, np.arange(len(training)), settings.seed)
    refits = _refits(training, rows, final, within(progress, 0, 0.7))
    if final.family.revise(final, training, refits):
        final = calibrated(final.estimator, final.vocabulary, settings, training)
    if split:
        held_out = HeldOut.blank(cohort, bounded(cohort, split.test, settings.seed), "split")
        everyone = np.arange(len(held_out.rows))
        held_out.add_scores(final, everyone)
        held_out.add_references(final, training.take(rows), everyone)
        return final, held_out, refits
    held_out = HeldOut.blank(cohort, rows, "folds")
    for number, (refit, train, tested, _) in enumerate(refits):
        progress(f"Scoring fold {number + 1} of {len(refits)}", 0.7 + 0.3 * number / len(refits))
        part, seed, test = training.take(train), refit.settings.seed, np.searchsorted(rows, tested)
        if undecided is None:
            held_out.add_scores(refit, test)
            held_out.add_references(refit, part, test)
        elif final.predicts or not held_out.fits:  # where there are no risks to pool, one fold is enough
            with suppress(InputError):
                sized, _ = choose_sizes(part, replace(undecided, seed=seed))
                scorer = refit if sized == refit.settings else fit_model(part, sized)
                held_out.add_scores(scorer, test)
                held_out.add_references(scorer, part, test)
    return final, held_out, refits


def _refits(cohort: Cohort, scored: np.ndarray, final: StudyModel, progress: Progress) -> list[Refit]:
    """One for each fold that can be fitted, since too few patients may be left for any code."""
    refits, events_each = [], max(len(cohort.events.code) / len(cohort), 1)
    most = min(final.family.max_refit_stays, max(MIN_REFIT_STAYS, round(MAX_REFIT_EVENTS / events_each)))
    for (train, test), settings, tell in cross_validation(cohort, final.settings, progress):
        tell("refitting", 0)
        train = bounded(cohort, train, settings.seed, most)
        with suppress(InputError):
            model = fit_model(cohort.take(train), settings)
            refits.append(Refit(model, train, np.intersect1d(test, scored, assume_unique=True), test))
    return refits
