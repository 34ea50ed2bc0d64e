"""What the named codes say of each stay: whether its window holds one, and when one first comes."""

from dataclasses import replace

import numpy as np

from phenoloom.core.errors import InputError
from phenoloom.core.records import NEVER, NO_TIME, LabelTable, Records
from phenoloom.prepare.named_codes import rows_with
from phenoloom.prepare.placement import Placer, Selection
from phenoloom.prepare.plan import Plan
from phenoloom.prepare.stays import Stays


def in_window(marked: np.ndarray, stays: Stays, records: Records, plan: Plan) -> np.ndarray:
    """Whether each stay has a marked code that was known when its window closed."""
    placer, found = _placer(stays, records, plan), np.zeros(len(stays), dtype=bool)
    for rows in rows_with(records, marked):
        found[placer.place(rows).stay] = True
    return found


def timelines(stays: Stays, records: Records) -> tuple[np.ndarray, np.ndarray]:
    """The timeline of each stay and of each subject: its patient's, or its own where times start again."""
    if records.clock == "stay":
        return np.arange(len(stays)), stays.stay_of_subject
    return stays.patient, stays.patient_of_subject


def occurrences(
    marked: np.ndarray, stays: Stays, records: Records, plan: Plan
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The timeline of each timed row of a marked code, its latest instant, and when it became known."""
    placer, of_subject, found = _placer(stays, records, plan), timelines(stays, records)[1], []
    for rows in rows_with(records, marked):
        _, latest, entered = placer.row_times(rows)
        line, known = of_subject[rows.subject], np.maximum(latest, entered)
        usable = (line >= 0) & (latest != NO_TIME)
        if rows.cancelled is not None:  # only a cancellation that was known by then undoes an order
            usable &= (rows.cancelled == NO_TIME) | (rows.cancelled > known)
        found.append(np.stack([line, latest, known])[:, usable])
    line, latest, known = np.concatenate(found, axis=1)
    return line, latest, known


def with_index(records: Records, marked: np.ndarray | None, stays: Stays, plan: Plan) -> Records:
    """`records` with windows that close at each first `marked` code, or that look back from their index."""
    options = plan.options
    if marked is None:
        if options.lookback and not records.index:
            raise InputError("--lookback reaches back from an index; give --index-code or --index-time FILE")
        if options.lookback and records.index and not records.index.closes:
            return replace(records, index=replace(records.index, closes=True))
        return records
    if records.index or options.index_time:
        raise InputError("--index-code sets the index times itself, but an option or a file gives them too")
    line, _, known = occurrences(marked, stays, records, plan)
    if not len(line) and marked.any():
        raise InputError(f"--index-code: no row of {options.index_code!r} has a time")
    first = np.full(len(stays) if records.clock == "stay" else len(stays.patient_ids), NEVER)
    np.minimum.at(first, line, known)
    first[first == NEVER] = NO_TIME
    if (first == NO_TIME).all():
        raise InputError(f"the cohort is empty: nobody has a code that fits {options.index_code!r}")
    patient_id, stay_id = stays.patient_ids, None
    if records.clock == "stay":
        patient_id, stay_id = (stays.table[name].combine_chunks() for name in ("patient_id", "stay_id"))
    return replace(records, index=LabelTable("--index-code", patient_id, stay_id, first, closes=True))


def _placer(stays: Stays, records: Records, plan: Plan) -> Placer:
    return Placer(records, stays, Selection((), np.zeros(len(stays), np.int8)), plan, {})
