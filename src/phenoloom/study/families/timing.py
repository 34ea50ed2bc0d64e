"""What a temporal card says of time: its order, when in the stay it sets in, and how long its orders run."""

from typing import Any

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.core.sequences import Sequences
from phenoloom.evaluate.disclosure import SmallCellSuppressor
from phenoloom.results.phenotypes import (
    Bar,
    Onset,
    Runs,
)
from phenoloom.results.study import (
    ReportData,
)
from phenoloom.study.models import StudyModel

MAX_BARS = 8  # the last gathers all later steps
MIN_ROUTINE_RATE = 0.1


def with_timing(report: ReportData, model: StudyModel, cohort: Cohort, members: np.ndarray) -> ReportData:
    """With routine care, each phenotype's `order` and `onset`, and its codes' `untimed` and `runs`."""
    estimator, vocabulary, X = model.estimator, model.vocabulary, model.tensor(cohort)
    suppressor = SmallCellSuppressor(cohort.patients, report.settings["min_patients"])
    rates, tested = estimator.background_, hasattr(estimator, "order_evidence_")
    routine = [code for code in np.argsort(-rates, kind="stable")[:8] if rates[code] > MIN_ROUTINE_RATE]
    positions = {key: code for code, key in enumerate(zip(vocabulary.domains, vocabulary.codes, strict=True))}
    runs = _usual_runs(X, np.flatnonzero(model.phenotypes.weights.any(axis=(0, 2))), suppressor)
    phenotypes = []
    for r, onset in enumerate(_onsets(estimator, X, members, suppressor)):
        phenotype, codes = report.phenotypes[r], []
        for row in phenotype.codes:
            code = positions[row.domain, row.code]
            codes.append(row.replace(untimed=not estimator.components_[r, code].any(), runs=runs.get(code)))
        timed = phenotype.members and not any(row.untimed for row in codes)
        order = estimator.order_evidence_[r] if tested else None
        phenotypes.append(phenotype.replace(codes=codes, order=order, onset=onset if timed else None))
    background = [vocabulary.labels[code] for code in routine]
    return report.replace(phenotypes=phenotypes, background=background, orders_tested=tested)


def _usual_runs(X: Sequences, codes: np.ndarray, suppressor: SmallCellSuppressor) -> dict[int, Runs]:
    """For the codes that ever last: the median `steps` of a run, and whether most run `to_end` of the record."""
    if X.durations is None:
        return {}
    order, stays, usual = np.argsort(X.codes, kind="stable"), X.stays, {}
    for code, first, end in zip(codes, *np.searchsorted(X.codes[order], [codes, codes + 1]), strict=True):
        own = order[first:end]
        steps = X.durations[own]
        if (
            steps.max(initial=0) > 1
            and len(np.unique(suppressor.patients[stays[own]])) >= suppressor.min_cell_count
        ):
            to_end = np.mean(X.steps[own] + steps == X.lengths[stays[own]]) > 0.5
            usual[code] = Runs(steps=int(np.median(steps)), to_end=bool(to_end))
    return usual


def _onsets(
    estimator: Any, X: Sequences, members: np.ndarray, suppressor: SmallCellSuppressor
) -> list[Onset | None]:
    """For each phenotype, the median step of its members' first occurrence, and their shares by step.

    `members` is (stays, phenotypes). An occurrence counts if it weighs at least half of the stay's strongest.
    """
    found = estimator.occurrences(X, least=0)
    cells = found.stays, found.phenotypes
    strongest = np.zeros(members.shape, dtype=found.weights.dtype)
    np.maximum.at(strongest, cells, found.weights)
    clear = found.weights >= strongest[cells] / 2
    first = np.where(strongest > 0, np.iinfo(np.int32).max, 0)
    np.minimum.at(first, (found.stays[clear], found.phenotypes[clear]), found.steps[clear, 0].clip(min=0))
    return [
        _tally(suppressor.among(chosen), steps[chosen])
        for chosen, steps in zip(members.T, first.T, strict=True)
    ]


def _tally(suppressor: SmallCellSuppressor, steps: np.ndarray) -> Onset | None:
    groups = suppressor.tally(np.minimum(steps, MAX_BARS - 1))
    if not groups:
        return None
    ends = [*(group.levels.stop - 1 for group in groups[:-1]), None]
    bars = [
        Bar(first=group.levels.start, last=last, share=group.stays / len(suppressor))
        for group, last in zip(groups, ends, strict=True)
    ]
    return Onset(median=int(np.median(steps)), bars=bars if len(bars) > 1 else [])
