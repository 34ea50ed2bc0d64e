"""Which phenotypes a reader should doubt."""

from typing import Any

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.evaluate.stability import HABIT, LOOSE, STABLE, shadows, site_shares
from phenoloom.study.cross_validate import presence
from phenoloom.study.models import StudyModel


def mark_phenotypes(
    model: StudyModel, cohort: Cohort, memberships: np.ndarray, stability: np.ndarray
) -> list[dict[str, Any]]:
    """For each phenotype its `marks`, the number of the one that it is a `twin_of`, and its `site_share`."""
    phenotypes, describes = model.phenotypes, model.leanings == 0
    empty = ~phenotypes.weights.any(axis=(1, 2)) | (model.typical == 0)
    # A pattern's order has passed a test of its own.
    unordered = phenotypes.weights.any(axis=1).sum(axis=1) < 2
    loose = describes & unordered & (phenotypes.cohesion(presence(cohort, model)) < LOOSE)
    twins = shadows(memberships * (describes & ~loose)) | phenotypes.twins
    shares, marked = site_shares(memberships, cohort.sites).round(2), []
    for number in range(len(phenotypes)):
        doubts = {
            "twin": number in twins,
            "unstable": round(stability[number], 2) < STABLE,
            "loose": loose[number],
            "site": shares[number] >= HABIT,
        }
        marks = ["empty"] if empty[number] else [mark for mark, applies in doubts.items() if applies]
        twin_of = twins[number] + 1 if "twin" in marks else None
        marked.append({"marks": marks, "twin_of": twin_of, "site_share": shares[number]})
    return marked
