"""Where the stays and the rows went, as far as that may be published."""

from dataclasses import asdict

from phenoloom.core.cohort import Cohort, Flow
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.evaluate.disclosure import part_of, pool_counts
from phenoloom.prepare.tensors import final_flow
from phenoloom.results.study import (
    CohortSummary,
    DroppedRows,
    Exclusion,
    Rows,
)

_MAX_FILES_NAMED = 8


def cohort_summary(cohort: Cohort, vocabulary: Vocabulary, min_count: int) -> CohortSummary:
    """The cohort flow and the table of rows, with small steps joined to their neighbours.

    A note may quote a code, so one on too few stays is left out with its text.
    """
    flow, stays, patients = final_flow(cohort, vocabulary), len(cohort), int(cohort.patients.max()) + 1
    codes = {name: len(members) for name, members in vocabulary.by_domain().items()}
    design = asdict(cohort.design)
    if patients < min_count:
        return CohortSummary(source=flow.source, codes=codes, **design)
    pairs = zip(flow.stages, flow.stages[1:], strict=False)
    losses = {after.rule: before.stays - after.stays for before, after in pairs if before.stays > after.stays}
    failures = {stage.rule: stage.failure for stage in flow.stages}
    pooled: list[tuple[list[str], int | None]] = [*_pooled(losses, min_count)]
    if losses and not pooled:  # too few in all to be counted
        pooled = [(list(losses), None)]
    steps = [
        Exclusion(rules=rules, reasons=[failures[rule] for rule in rules], left_out=lost)
        for rules, lost in pooled
    ]
    dropped = [DroppedRows(reasons=why, rows=n) for why, n in _pooled(_largest_first(flow), min_count)]
    adjusted = [(rule, part_of(n, flow.rows_read, min_count)) for rule, n in flow.rows_adjusted.items() if n]
    read = flow.rows_read if dropped or flow.rows_read == flow.rows_kept else None
    return CohortSummary(
        source=flow.source,
        stays=stays,
        patients=part_of(patients, stays, min_count),
        flow=steps,
        rows=Rows(read=read, kept=flow.rows_kept, dropped=dropped, adjusted=adjusted),
        notes=[(note, part_of(n, stays, min_count)) for note, n in flow.stay_notes.items() if n >= min_count],
        codes=codes,
        criteria=[stage.failure for stage in flow.stages[1:]],
        **design,
    )


def remarks(flow: Flow, *, brief: bool) -> list[str]:
    """What the analyst must hear of, for the terminal alone: names of files may name patients."""
    unread = [f"Not read: {name} ({reason})" for name, reason in flow.unread.items()]
    if brief and len(unread) > 1:
        names, more = list(flow.unread)[:_MAX_FILES_NAMED], len(unread) > _MAX_FILES_NAMED
        unread = [f"Not read: {', '.join(names)}{', ...' * more} (`phenoloom inspect` says why)"]
    return [*unread, *(f"Caution: {caution}" for caution in flow.cautions)]


def _largest_first(flow: Flow) -> dict[str, int]:
    return {reason: n for reason, n in sorted(flow.rows_dropped.items(), key=lambda pair: -pair[1]) if n}


def _pooled(parts: dict[str, int], min_cell_count: int) -> list[tuple[list[str], int]]:
    names = list(parts)
    return [
        (names[run.start : run.stop], count)
        for run, count in pool_counts(list(parts.values()), min_cell_count)
    ]
