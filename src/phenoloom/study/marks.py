"""Which phenotypes a reader should doubt."""

from typing import Any

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.evaluate.stability import LOOSE, STABLE, shadows
from phenoloom.study.models import StudyModel
from phenoloom.study.validating import presence


def mark_phenotypes(
    model: StudyModel, cohort: Cohort, memberships: np.ndarray, stability: np.ndarray
) -> list[dict[str, Any]]:
    """For each phenotype its `marks`, and the number of the one that it is a `twin_of`."""
    phenotypes, describes = model.phenotypes, model.leanings == 0
    empty = ~phenotypes.weights.any(axis=(1, 2)) | (model.typical == 0)
    # A pattern's order has passed a test of its own.
    unordered = phenotypes.weights.any(axis=1).sum(axis=1) < 2
    loose = describes & unordered & (phenotypes.cohesion(presence(cohort, model)) < LOOSE)
    twins = shadows(memberships * (describes & ~loose)) | phenotypes.twins
    marked = []
    for number in range(len(phenotypes)):
        doubts = {
            "twin": number in twins,
            "unstable": round(stability[number], 2) < STABLE,
            "loose": loose[number],
        }
        marks = ["empty"] if empty[number] else [mark for mark, applies in doubts.items() if applies]
        marked.append({"marks": marks, "twin_of": twins[number] + 1 if "twin" in marks else None})
    return marked
