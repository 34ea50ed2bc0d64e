"""Test the order of each temporal phenotype on patients who had no part in finding it."""

from collections.abc import Sequence

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.evaluate.matching import similarities
from phenoloom.evaluate.stability import RECOGNISABLE
from phenoloom.outcomes.adjustment import expected_events, residuals_of
from phenoloom.outcomes.kinds import outcome_of
from phenoloom.study.families.base import Refit
from phenoloom.study.models import StudyModel
from phenoloom.temporal.order_test import following, order_z

MIN_HELD_OUT_Z = (
    1.96  # one in 40 by chance, in each of two tests, for a pattern that passed a stricter one in training
)


def confirm_orders(model: StudyModel, cohort: Cohort, refits: Sequence[Refit]) -> bool:
    """Record the evidence in `order_evidence_`, and give the places of those that fail to bundles. True if any did.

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
    evidence = [
        {
            "z": round(z[r], 1),
            "ratio": None if estimator.from_outcome_[r] else round(recorded[r] / shuffled[r], 1),
        }
        for r in np.flatnonzero(passed)
    ]
    estimator.order_evidence_ = evidence + [None] * (len(passed) - len(evidence))
    if changed := bool((failed := estimator.ordered_ & ~passed).any()):
        outcome = outcome_of(cohort).target if model.predicts else None
        inputs = model.family.fit_inputs(cohort, model.vocabulary, model.settings)
        inputs["expected"] = expected_events(cohort)
        estimator.drop_orders(failed, model.tensor(cohort), outcome, groups=cohort.patients, **inputs)
    return changed


def _following_counterparts(model: StudyModel, refit: StudyModel, tested: Cohort) -> np.ndarray:
    """`following` for the refit's versions of each phenotype, within the codes that they share with it."""
    estimator, candidates = model.estimator, refit.estimator.candidates
    places = model.vocabulary.locate(refit.vocabulary)
    own = estimator.components_[:, places] * (places >= 0)[:, None] * estimator.ordered_[:, None, None]
    follows = np.zeros((len(tested), len(own), 3), dtype=np.float32)
    if not len(candidates):
        return follows
    phenotypes, versions = np.nonzero(similarities(own, candidates).round(3) > RECOGNISABLE)
    shared = candidates[versions] * own.any(axis=2)[phenotypes, :, None]
    np.add.at(follows.swapaxes(0, 1), phenotypes, following(refit.tensor(tested), shared).swapaxes(0, 1))
    if (pairs := estimator.from_outcome_).any():
        excess = residuals_of(tested)
        follows[:, pairs] *= np.outer(excess, np.sign(estimator.coef_[pairs]))[:, :, None]
    return follows
