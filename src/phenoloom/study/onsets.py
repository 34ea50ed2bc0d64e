"""When in the stay each temporal phenotype sets in."""

from typing import Any

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.evaluate.disclosure import Census
from phenoloom.study.models import StudyModel

_MOST_BARS = 8  # the last gathers all later steps
_FAINTEST = 1e-9


def onsets(model: StudyModel, cohort: Cohort, members: np.ndarray, least: int) -> list[dict[str, Any] | None]:
    """For each phenotype, the median step of its members' first occurrence, and their shares by step.

    `members` is (stays, phenotypes). An occurrence counts if it weighs at least half of the stay's strongest.
    """
    found = model.estimator.occurrences(model.tensor(cohort), least=_FAINTEST)
    cells = found.stays, found.phenotypes
    strongest = np.zeros(members.shape, dtype=found.weights.dtype)
    np.maximum.at(strongest, cells, found.weights)
    clear = found.weights >= strongest[cells] / 2
    first = np.where(strongest > 0, np.iinfo(np.int32).max, 0)
    np.minimum.at(first, (found.stays[clear], found.phenotypes[clear]), found.steps[clear, 0].clip(min=0))
    census = Census(cohort.patients, least)
    return [
        _tally(census.among(chosen), steps[chosen]) for chosen, steps in zip(members.T, first.T, strict=True)
    ]


def _tally(census: Census, steps: np.ndarray) -> dict[str, Any] | None:
    groups = census.tally(np.minimum(steps, _MOST_BARS - 1))
    if not groups:
        return None
    # The last bar is left open, since its true end would be that of a single patient.
    bars = [
        {"first": group.levels.start, "last": None if group is groups[-1] else group.levels.stop - 1}
        | {"share": group.stays / len(census)}
        for group in groups
    ]
    return {"median": int(np.median(steps)), "bars": bars if len(bars) > 1 else []}
