"""Test the order of each temporal phenotype on patients who had no part in finding it."""

from collections.abc import Sequence

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.evaluate.stability import RECOGNISABLE, similarities
from phenoloom.study.family import Refit
from phenoloom.study.models import StudyModel
from phenoloom.temporal.order_test import following, order_z

MIN_HELD_OUT_Z = 2.58  # one in 200 by chance, in each of two tests


def confirm_orders(model: StudyModel, cohort: Cohort, refits: Sequence[Refit]) -> bool:
    """Record the evidence in `order_evidence_`, and make bundles of those that fail. True if any did.

    The evidence of a phenotype that passes is its `z`, and the `ratio` of how often patients follow it to
    how often they would with their steps shuffled. An ordered pair is tested against the outcome, and has
    no ratio.
    """
    estimator = model.estimator
    follows = np.zeros((cohort.patients.max() + 1, len(model.typical), 3), dtype=np.float32)
    for refit in refits if estimator.ordered_.any() else ():
        tested = cohort.take(refit.test)
        np.add.at(follows, cohort.patients[refit.test], _following_counterparts(model, refit.model, tested))
    z, (recorded, shuffled, _) = order_z(follows), follows.sum(axis=0, dtype=np.float64).T
    passed = estimator.ordered_ & (z >= MIN_HELD_OUT_Z)
    estimator.order_evidence_ = [
        {"z": round(z[r], 1), "ratio": None if pair else round(recorded[r] / shuffled[r], 1)}
        if passed[r]
        else None
        for r, pair in enumerate(estimator.from_outcome_)
    ]
    if changed := bool((failed := estimator.ordered_ & ~passed).any()):
        estimator.drop_orders(failed, model.tensor(cohort), cohort.outcome if model.predicts else None)
    return changed


def _following_counterparts(model: StudyModel, refit: StudyModel, tested: Cohort) -> np.ndarray:
    """`following` for the refit's version of each phenotype, within the codes that both versions hold."""
    estimator, candidates = model.estimator, refit.estimator.candidates
    places = model.vocabulary.locate(refit.vocabulary)
    own = estimator.components_[:, places] * (places >= 0)[:, None] * estimator.ordered_[:, None, None]
    if not len(candidates):
        return np.zeros((len(tested), len(own), 3), dtype=np.float32)
    alike = similarities(own, candidates)
    shared = own.any(axis=2) & (alike.max(axis=1).round(3) > RECOGNISABLE)[:, None]
    follows = following(refit.tensor(tested), candidates[alike.argmax(axis=1)] * shared[:, :, None])
    if (pairs := estimator.from_outcome_).any():
        excess = np.ma.masked_invalid(tested.outcome).anom().filled(0)
        follows[:, pairs] *= np.outer(excess, np.sign(estimator.coef_[pairs]))[:, :, None]
    return follows
