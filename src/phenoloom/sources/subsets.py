"""Which rows of a database a cohort needs: those of its persons, within the times of their windows."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from phenoloom.core.durations import DAY, duration
from phenoloom.core.options import DataOptions
from phenoloom.core.records import NEVER, NO_TIME, LabelTable
from phenoloom.sources.schema import Description, EventTable, Time, is_column, tables_in
from phenoloom.sources.stores import Subset

LEFT_IN_DATABASE = "outside the cohort's persons or times: left in the database"
MARGIN = 2 * DAY  # a day for a bare date, and a day for the server's time zone


def cohort_subsets(
    description: Description, index: LabelTable | None, options: DataOptions
) -> dict[str, Subset]:
    """For each table that can be narrowed, rows among which are all that the windows of `index` can hold.

    A table is narrowed if every section that reads it names the patient by one plain column. The deaths are
    not, since it takes all of them to show that a person with no row survived.
    """
    if index is None or index.patient_id is None or index.stay_id is not None:
        return {}
    persons = pc.dictionary_encode(index.patient_id.fill_null(""))
    ids = tuple(persons.dictionary.to_pylist())
    limits = _time_limits(index, persons.indices.to_numpy(), options) if description.clock != "stay" else None
    needs: dict[str, set[Subset | None]] = defaultdict(set)
    for section in filter(
        None, (description.stays, description.patients, description.observation, *description.events)
    ):
        column = section.patient_id or ""
        subset = Subset(column.casefold(), ids) if is_column(column) else None
        if subset and limits and isinstance(section, EventTable):
            subset = _timed(subset, section, limits)
        for table in tables_in(section.source):
            needs[table].add(subset)
    subsets, of_events = {}, {tables_in(entry.source)[0] for entry in description.events}
    for table, wanted in needs.items():
        alike = wanted if len(wanted) == 1 else {each and Subset(each.column, ids) for each in wanted}
        if len(alike) == 1 and (subset := alike.pop()):
            subsets[table] = replace(subset, counted=table in of_events)
    return subsets


def _time_limits(
    index: LabelTable, person: np.ndarray, options: DataOptions
) -> tuple[tuple[int, int], ...] | None:
    """Each person's first and last time of interest, or None if the study looks outside its windows."""
    looks_outside = options.code_patterns or options.known or options.timed or options.lookback
    if index.time is None or looks_outside or options.min_stay or options.max_stay:
        return None
    time, timed = index.time, index.time != NO_TIME
    length = NEVER if options.observe in (None, "stay") else duration(str(options.observe), "--observe")
    if index.closes:
        opens, closes = time[timed] - length, time[timed]
    else:
        # With no stated end, a window ends with its person's last event, wherever that lies.
        end = np.full(len(time), NO_TIME) if index.end is None else index.end
        opens = time[timed]
        closes = np.where(end[timed] == NO_TIME, NEVER, np.clip(end[timed], opens, opens + length))
    first, last = np.full(person.max(initial=0) + 1, NEVER), np.full(person.max(initial=0) + 1, -NEVER)
    np.minimum.at(first, person[timed], opens - MARGIN)
    np.maximum.at(last, person[timed], closes + MARGIN)
    return tuple(zip(first.tolist(), last.tolist(), strict=True))


def _timed(subset: Subset, entry: EventTable, limits: tuple[tuple[int, int], ...]) -> Subset:
    """With the limits, if the entry's rows are events whose times are plain columns of one table."""
    starts, ends = _listed(entry.time), _listed(entry.end)
    standing = "static" in (entry.timing or "")
    if standing or not starts or not all(map(is_column, [entry.source, *starts, *ends])):
        return subset
    return replace(subset, limits=limits, starts=starts, ends=None if entry.open_ended else ends)


def _listed(time: Time | None) -> tuple[str, ...]:
    return tuple(sql.casefold() for sql in ([time] if isinstance(time, str) else time or ()))
