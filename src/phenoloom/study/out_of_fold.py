"""Memberships and risks that never saw the stay's own outcome, in the final model's columns and units."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from phenoloom.core.cohort import Cohort
from phenoloom.evaluate.stability import RECOGNISABLE
from phenoloom.outcomes.folds import Fold, sample_patients
from phenoloom.outcomes.kinds import outcome_of
from phenoloom.study.cross_validate import HeldOut
from phenoloom.study.families.base import Refit
from phenoloom.study.models import StudyModel
from phenoloom.study.score import score_stays

MAX_STAYS_FOR_ALIGNMENT = 5_000  # enough to settle one factor a phenotype to about 2%


def out_of_fold(
    final: StudyModel, cohort: Cohort, split: Fold | None, refits: Sequence[Refit], held_out: HeldOut
) -> tuple[np.ndarray, np.ndarray]:
    """The (stays, phenotypes) memberships and the risks of the cohort that `final` was fitted to.

    A patient whose outcome shaped `final` is scored by the refit that left them out, and everyone else by
    `final`. The rows of `refits` count within the training side of `split`.
    """
    if not final.predicts:
        return score_stays(final, cohort)
    rows, outcome, patients = (
        split.train if split else np.arange(len(cohort)),
        outcome_of(cohort),
        cohort.patients,
    )
    labelled = rows[outcome.known[rows]]
    taught = np.isin(patients, patients[labelled])
    # A fold whose other patients were too few to learn from is told only the overall rate.
    memberships = np.zeros((len(cohort), len(final.typical)))
    risks = np.full(len(cohort), outcome.events[labelled].mean())
    if len(others := np.flatnonzero(~taught)):
        memberships[others], risks[others] = score_stays(final, cohort.take(others))
    for refit in refits:
        train, test = rows[refit.train], rows[refit.left_out]
        if not len(test := test[taught[test]]):
            continue
        sample = cohort.take(
            train[sample_patients(patients[train], MAX_STAYS_FOR_ALIGNMENT, final.settings.seed)]
        )
        partner, similarity = final.phenotypes.counterparts(refit.model.phenotypes)
        counterparts = np.where(similarity >= RECOGNISABLE, partner, -1)
        mapping = alignment(score_stays(refit.model, sample)[0], score_stays(final, sample)[0], counterparts)
        own, own_risks = score_stays(refit.model, cohort.take(test))
        memberships[test] = own @ mapping
        if refit.model.predicts:
            risks[test] = own_risks
    # Where the folds chose their own rank, the risks that were scored are not the refits'.
    scored = taught[held_out.rows] & ~np.isnan(held_out.risk)
    risks[held_out.rows[scored]] = held_out.risk[scored]
    return memberships, risks


def alignment(own: np.ndarray, final: np.ndarray, counterparts: np.ndarray) -> np.ndarray:
    """The matrix that turns a refit's memberships into the final model's. No outcome enters it.

    `own` and `final` are both models' memberships of the same stays. Each final phenotype takes its
    counterpart, or where it has none (-1) the non-negative mix of the refit's phenotypes that comes nearest.
    Either is scaled to the final phenotype's root mean square.
    """
    own, mapping = own.astype(float), np.zeros((own.shape[1], final.shape[1]))
    for r, counterpart in enumerate(counterparts):
        if counterpart >= 0:
            mapping[counterpart, r] = 1
        else:
            mapping[:, r] = nnls(own, final[:, r])[0]
    sizes = np.linalg.norm(own @ mapping, axis=0)
    return mapping * np.linalg.norm(final, axis=0) / np.where(sizes > 0, sizes, np.inf)
