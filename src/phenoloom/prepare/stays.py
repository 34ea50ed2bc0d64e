"""The units of study: a source's stays, those that events imply, patients, or windows at index times."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.durations import DAY, YEAR, duration
from phenoloom.core.errors import InputError
from phenoloom.core.records import NEVER, NO_TIME, LabelTable, Records
from phenoloom.prepare.columns import (
    both_ids,
    flags,
    look_up,
    pick,
    positions,
    put,
    summarise,
    times,
    with_nulls,
)
from phenoloom.prepare.outcomes import (
    coded_deaths,
    file_outcome,
    match_rows,
    open_stays,
    own_outcome,
    with_details,
    with_labelled,
)
from phenoloom.prepare.people import with_ages, with_births, with_sides
from phenoloom.prepare.plan import Plan
from phenoloom.prepare.spans import (
    GRACE,
    Spans,
    death_codes,
    discharge_codes,
    find_spans,
    latest_by,
    overlaps,
    rows_after,
    without_wild_times,
)

_WILD_GAP = "365d"
MIN_TIME_AT_HOME = 7 * DAY  # events that follow a discharge after so long belong to another stay


def _nothing() -> np.ndarray:
    return np.zeros(0, dtype=np.int64)


@dataclass(frozen=True)
class Stays:
    """The units of study, and how the subjects of rows lead to them.

    `table` has the columns of `columns.TYPES`. `end` is null unless the source says when the stay ended,
    and `last` is then the time of its last event. A row whose subject has no stay joins one by time.
    """

    table: pa.Table
    patient: np.ndarray  # of each stay
    stay_of_subject: np.ndarray  # or -1
    patient_of_subject: np.ndarray  # or -1
    discharge_of_subject: np.ndarray  # when the stay that a row names ended, or `NO_TIME`
    # The patient, the day before the start, and the end of each stay in the source, whatever the unit.
    visits: tuple[np.ndarray, ...] = ()
    margin: int = DAY  # how far outside a stay a row still counts
    unit: Literal["stay", "patient"] = "stay"
    wild_gap: str | None = None
    start_of_subject: np.ndarray = field(default_factory=_nothing)  # of a row's stay, whatever its window
    discharges: np.ndarray = field(default_factory=_nothing)  # whether each code records a discharge
    patient_ids: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))  # that `patient` counts
    notes: Counter[str] = field(default_factory=Counter)  # what was settled by a rule, in all the data
    marks: dict[str, np.ndarray] = field(default_factory=dict)  # the like, to count among the kept stays

    @property
    def opened_by_event(self) -> np.ndarray:
        """Whether each stay starts at its first event, for want of a time of admission."""
        return flags(self.table["opened_by_event"])

    def __len__(self) -> int:
        return len(self.table)


def source_stays(records: Records, plan: Plan) -> Stays:
    """The stays as the source has them, with their patients, and before any window."""
    subjects = with_sides(with_nulls(records.subjects), plan)
    return _with_patients(_in_the_source(records, subjects, plan), records, subjects, plan)


def find_stays(stays: Stays, records: Records, plan: Plan) -> Stays:
    """The units of study that `source_stays` give, with their windows, their outcomes and their ages."""
    options = plan.options
    unit = options.unit or _default_unit(records, stays, plan)
    by_patient = records.index is not None and records.index.stay_id is None
    if records.clock == "stay" and (by_patient or (unit == "patient" and (plan.observe or options.step))):
        raise InputError(
            f"{records.source} has no clock that spans stays; use --first-stay, or times by stay_id"
        )
    labels = records.outcomes
    if by_patient and labels is records.index:
        labels = None  # each label is a window of its own
    if unit == "stay" or by_patient:
        stays = _with_outcome(_timed(stays, records, plan), records, plan)
    if by_patient and labels and labels.stay_id is not None:  # a window has the outcome of its stay
        stays, labels = replace(stays, table=file_outcome(stays.table, labels, stays.notes)), None
    if by_patient:
        assert records.index is not None
        whole = _timed(_merged(stays, records), records, plan)
        stays = replace(
            _at_index_times(whole, stays, records.index, plan), start_of_subject=stays.start_of_subject
        )
        stays = replace(stays, table=_filled(stays.table, records, ("site",)))
    elif unit == "patient":
        stays = _with_outcome(_timed(_merged(stays, records), records, plan), records, plan)
    if (options.index_time or records.index) and not by_patient:
        stays = _shifted(stays, records.index, plan)
    if labels:
        stays = replace(stays, table=file_outcome(stays.table, labels, stays.notes))
    return _in_order(replace(stays, unit=unit, table=with_ages(stays.table, plan)))


def window_closes(stays: Stays, records: Records, plan: Plan) -> np.ndarray:
    """The last instant of each stay's window, or `NO_TIME`."""
    if records.index and records.index.closes:
        return times(stays.table, "index")
    start = times(stays.table, "start")
    return np.where(
        start == NO_TIME, NO_TIME, start + plan.observe - 1 if plan.observe else times(stays.table, "last")
    )


def _in_the_source(records: Records, subjects: pa.Table, plan: Plan) -> Stays:
    """The stays that the source lists or its events imply, with what an outcome file adds to them."""
    if records.stays is None:
        stays = _implied(subjects, records)
    else:
        stays = _declared(subjects, with_sides(with_nulls(records.stays), plan))
    table = stays.table
    if records.outcomes:
        table = with_details(with_labelled(table, records), records.outcomes, plan)
    elif records.stays is None and records.patients is None:
        table = coded_deaths(table, stays.stay_of_subject, records, plan)
    return replace(stays, table=table)


def _with_outcome(stays: Stays, records: Records, plan: Plan) -> Stays:
    return replace(
        stays, table=own_outcome(stays.table, stays.patient, stays.unit, records, plan, stays.notes)
    )


def _declared(subjects: pa.Table, table: pa.Table) -> Stays:
    table = table.filter(pc.and_(table["patient_id"].is_valid(), table["stay_id"].is_valid()))
    first = positions(table["stay_id"], table["stay_id"])
    for name in ("patient_id", "start", "end", "outcome"):
        if (differs := flags(pc.not_equal(table[name], table[name].take(first)))).any():
            stay_id = table["stay_id"][int(differs.argmax())]
            raise InputError(f"the stay {stay_id} is listed twice, with two values for {name}")
    table = table.take(np.unique(first))
    stay = positions(subjects["stay_id"], table["stay_id"])
    stay = np.where(flags(pc.not_equal(pick(table["patient_id"], stay), subjects["patient_id"])), -1, stay)
    # An end before the start would give a negative length.
    table = put(
        table, end=pc.if_else(flags(pc.less(table["end"], table["start"])), table["start"], table["end"])
    )
    ends = look_up(np.asarray(table["end"].fill_null(NEVER)), stay, NO_TIME)
    return Stays(table, stay[:0], stay, stay[:0], ends)


def _implied(subjects: pa.Table, records: Records) -> Stays:
    """One stay for each pair of ids and admission. A patient with neither has one; other rows join by time."""
    admission = _admissions(subjects)
    named = flags(subjects["stay_id"].is_valid()) | (admission >= 0)
    keys = both_ids(subjects["patient_id"], subjects["stay_id"])
    if several := bool((admission > 0).any()):
        keys = both_ids(keys, pa.array(np.maximum(admission, 0)).cast(pa.string()))
    if not named.all():
        has_stays = positions(subjects["patient_id"], subjects["patient_id"].filter(named)) >= 0
        keys = pc.if_else(named | ~has_stays, keys, None)
    stay = positions(keys, pc.unique(keys).drop_null())
    if (stay < 0).all():
        raise InputError(f"the cohort is empty: the {records.source} data has no events with a patient id")
    table = summarise(subjects, stay)
    if (differs := flags(pc.not_equal(subjects["outcome"], pick(table["outcome"], stay)))).any():
        raise InputError(
            f"patient {subjects['patient_id'][int(differs.argmax())]} has two outcomes in one stay"
        )
    stay_id, notes = pc.coalesce(table["stay_id"], table["patient_id"]), Counter[str]()
    if several:
        number = np.zeros(len(table), dtype=np.int64)
        np.maximum.at(number, stay[stay >= 0], admission[stay >= 0])
        numbered = pc.binary_join_element_wise(stay_id, pa.array(number + 1).cast(pa.string()), "#")
        stay_id = pc.if_else(number > 0, numbered, stay_id)
        notes["in the data with the id of an earlier admission: a stay of its own"] = int((number > 0).sum())
    table = with_births(put(table, stay_id=stay_id), subjects, stay, records)
    return Stays(table, stay[:0], stay, stay[:0], np.full(len(subjects), NO_TIME), notes=notes)


def _admissions(subjects: pa.Table) -> np.ndarray:
    """Where one pair of ids has several admissions, each subject's place among them. Otherwise -1.

    Times of discharge stand in where there are none of admission. A bare date is the same admission as
    a time on that day.
    """
    time = times(subjects, "start" if subjects["start"].null_count < len(subjects) else "end")
    place = np.full(len(subjects), -1)
    if len(timed := np.flatnonzero(time != NO_TIME)):
        keys = both_ids(subjects["patient_id"], subjects["stay_id"])
        pair = positions(keys, keys)
        timed = timed[np.lexsort((time[timed], pair[timed]))]
        pair, time = pair[timed], time[timed]
        dated = (time[:-1] % DAY == 0) | (time[1:] % DAY == DAY - 1)
        same = (time[1:] == time[:-1]) | (dated & (time[1:] // DAY == time[:-1] // DAY))
        count = np.cumsum(np.r_[False, ~same])
        number = count - count[np.searchsorted(pair, pair)]
        place[timed] = np.where(np.isin(pair, pair[number > 0]), number, -1)
        # Rows with no stay id, beside others that have one, join those stays by time.
        with_ids = subjects["patient_id"].filter(subjects["stay_id"].is_valid())
        place[flags(subjects["stay_id"].is_null()) & (positions(subjects["patient_id"], with_ids) >= 0)] = -1
    return place


def _default_unit(records: Records, stays: Stays, plan: Plan) -> Literal["stay", "patient"]:
    """Stays, unless the source has none, or most rows name visits that are not stays."""
    if records.stays is None:
        return "stay" if records.patients is None else "patient"
    named = flags(pc.not_equal(records.subjects["stay_id"], ""))
    if plan.predicting or records.patients is None or not named.any():
        return "stay"
    inside = sum(int((stays.stay_of_subject[rows.subject] >= 0).sum()) for rows in records.batches)
    return "stay" if 2 * inside >= sum(len(rows.subject) for rows in records.batches) else "patient"


def _patient_ids(stays: Stays, records: Records, subjects: pa.Table) -> pa.Array:
    listed = [] if records.patients is None else with_nulls(records.patients)["patient_id"].chunks
    chunks = [*stays.table["patient_id"].chunks, *listed, *subjects["patient_id"].chunks]
    return pc.unique(pa.chunked_array(chunks, pa.string())).drop_null()


def _with_patients(stays: Stays, records: Records, subjects: pa.Table, plan: Plan) -> Stays:
    ids = _patient_ids(stays, records, subjects)
    patient = positions(stays.table["patient_id"], ids)
    of_subject = np.where(
        stays.stay_of_subject >= 0,
        look_up(patient, stays.stay_of_subject),
        positions(subjects["patient_id"], ids),
    )
    if records.clock == "stay":  # a time means nothing without its stay
        of_subject[stays.stay_of_subject < 0] = -1
    table = put(stays.table, aged_at=pc.if_else(stays.table["age"].is_valid(), stays.table["start"], None))
    table = with_sides(_filled(table, records, ("age", "birth", "sex", "site", "split")), plan)
    if plan.endpoint and plan.endpoint.competes_with_death and records.clock != "stay":
        table = put(table, death=_deaths(table, patient, of_subject, ids, records))
    discharges = np.zeros(len(records.codes), dtype=bool)
    if plan.predicting:
        discharges = discharge_codes(records, stays.stay_of_subject, len(stays))
    opens = np.maximum(times(table, "start"), -NEVER) - DAY
    visits = (patient, opens, np.asarray(table["end"].fill_null(NEVER)))
    return replace(
        stays,
        table=table,
        patient=patient,
        patient_of_subject=of_subject,
        patient_ids=ids,
        visits=visits,
        discharges=discharges,
    )


def _deaths(
    table: pa.Table, patient: np.ndarray, of_subject: np.ndarray, ids: pa.Array, records: Records
) -> np.ndarray:
    """When each stay's patient died, by the table of patients, a column or a code; or `NO_TIME`."""
    if records.patients is not None:
        patients = with_nulls(records.patients)
        return look_up(
            times(patients, "end"), positions(table["patient_id"], patients["patient_id"]), NO_TIME
        )
    death = find_spans(records, of_subject, len(ids), death_codes(records.codes)).first
    np.maximum.at(death, patient, times(table, "death"))
    return death[patient]


def _filled(table: pa.Table, records: Records, names: tuple[str, ...]) -> pa.Table:
    """`table` with its gaps in these columns filled from the source's table of patients."""
    if records.patients is None:
        return table
    patients = with_nulls(records.patients)
    rows = positions(table["patient_id"], patients["patient_id"])
    return put(table, **{name: pc.coalesce(table[name], pick(patients[name], rows)) for name in names})


def _merged(stays: Stays, records: Records) -> Stays:
    """One unit a patient. Its `last` holds the end of the last stay, and its `end` a known death."""
    ids = stays.patient_ids
    padded = pa.concat_tables([with_nulls(stays.table), with_nulls(pa.table({"patient_id": ids}))])
    table = summarise(padded, np.concatenate([stays.patient, np.arange(len(ids))]))
    blank = pa.nulls(len(ids), pa.int64())
    table = put(table, stay_id=ids, last=table["end"], end=blank, next_start=blank)
    if records.clock == "stay":
        table = put(table, start=blank, last=blank)
    table = _filled(table, records, ("birth", "sex", "site", "split", "end", "outcome"))
    if stays.table["outcome"].null_count < len(stays):  # a patient who is still in hospital may yet die there
        undecided = open_stays(stays.table, records) & flags(stays.table["outcome"].is_null())
        outcome = table["outcome"].to_numpy()
        waiting = np.isin(np.arange(len(ids)), stays.patient[undecided]) & (outcome == 0)
        table = put(table, outcome=np.where(waiting, np.nan, outcome))
    return replace(
        stays,
        table=table,
        patient=np.arange(len(ids)),
        stay_of_subject=stays.patient_of_subject,
        unit="patient",
    )


def _timed(stays: Stays, records: Records, plan: Plan) -> Stays:
    """With `start` and `last` filled in from the events wherever the source does not give them."""
    table, groups = stays.table, stays.stay_of_subject
    start, end, discharged = (times(table, name) for name in ("start", "end", "last"))
    declared = Spans(np.where(end == NO_TIME, NO_TIME, start), end)
    spans = find_spans(records, groups, len(stays))
    judged = declared if stays.unit == "stay" and records.stays is not None else spans
    wild_gap = plan.options.wild_gap or (_WILD_GAP if judged.mostly_short else "none")
    # In a static study of whole stays no time can do harm, so none is called wild.
    if wild_gap != "none" and (plan.observe or plan.step):
        gap = duration(wild_gap, "wild_gap")
        spans = without_wild_times(records, groups, spans, gap)
        end[(end != NO_TIME) & (end - gap > np.maximum(start, spans.last)) & (start != NO_TIME)] = NO_TIME
    if plan.predicting and records.stays is None:
        left = _discharged(stays, records, spans)
        # In a history of years, or before an index time, a discharge does not end what is studied.
        if wild_gap != "none" and plan.observe and not records.index:
            end = np.where(end == NO_TIME, left.first, end)
        else:
            discharged = np.maximum(discharged, left.last)
        died, death = (
            find_spans(records, groups, len(stays), death_codes(records.codes)).first,
            times(table, "death"),
        )
        died = np.where((died == NO_TIME) & (death >= spans.first) & (death <= spans.last + DAY), death, died)
        stays.notes["in the data with events over a day after a death: ended at the death"] = int(
            ((died != NO_TIME) & ((died // DAY + 2) * DAY <= spans.last)).sum()
        )
        end = np.where((died != NO_TIME) & ((end == NO_TIME) | (died < end)), died, end)
    end = np.where(
        (end == NO_TIME) & (discharged != NO_TIME) & (discharged + DAY >= spans.last), discharged, end
    )
    from_events = (spans.first != NO_TIME) & (
        (start == NO_TIME) | ((stays.unit == "patient") & (spans.first < start))
    )
    start = np.where(from_events, spans.first, start)
    end = np.where(end == NO_TIME, end, np.maximum(end, start))
    last = np.where(end != NO_TIME, end, np.maximum(spans.last, start))
    if stays.unit == "stay":  # an age that a short record bears is the age at its start
        brief = from_events & (last - start <= YEAR) & flags(table["age"].is_valid())
        table = put(table, aged_at=np.where(brief, start, times(table, "aged_at")))
    table = put(table, start=start, end=end, last=last, opened_by_event=pa.array(from_events))
    return replace(stays, table=table, wild_gap=wild_gap, start_of_subject=look_up(start, groups, NO_TIME))


def _discharged(stays: Stays, records: Records, spans: Spans) -> Spans:
    """The first and last code of discharge that ends each stay. A stay whose events go on has not ended."""
    left = find_spans(records, stays.stay_of_subject, len(stays), stays.discharges)
    if not stays.discharges.any():
        return left
    coded = left.first != NO_TIME
    limit = np.where(left.first % DAY == 0, left.first + DAY, left.first) + GRACE
    following = rows_after(records, stays.stay_of_subject, limit)[0]
    final = np.where(coded & (left.last + GRACE >= spans.last), left.last, NO_TIME)
    first = np.where(coded & (following > left.first + MIN_TIME_AT_HOME), left.first, final)
    stays.notes["in the data with events after a code of discharge: not ended by it"] = int(
        (coded & (first == NO_TIME)).sum()
    )
    return Spans(first, left.last)


def _window(time: np.ndarray, closes: bool, earliest: np.ndarray, plan: Plan) -> dict[str, np.ndarray]:
    """The `start` of windows at these times. `index` holds the time itself."""
    if not closes:
        return {"start": time, "index": time}
    start = (
        time - plan.observe
        if plan.observe
        else np.where(earliest == NO_TIME, time, np.minimum(earliest, time))
    )
    return {"start": np.where(time == NO_TIME, NO_TIME, start), "index": time}


def _shifted(stays: Stays, index: LabelTable | None, plan: Plan) -> Stays:
    """Stays that begin at their index times: the source's own, or those of a file."""
    time = times(stays.table, "index")
    if index is not None:
        assert index.time is not None
        time = look_up(index.time, match_rows(stays.table, index, index.time, "times"), NO_TIME)
    window = _window(time, bool(index and index.closes), times(stays.table, "start"), plan)
    return replace(stays, table=put(stays.table, **window), margin=0)


def _at_index_times(patients: Stays, stays: Stays, index: LabelTable, plan: Plan) -> Stays:
    """One unit for each patient and time in `index`. Its outcome is that of the stay at that time."""
    assert index.time is not None and index.patient_id is not None
    patient = positions(index.patient_id, patients.table["patient_id"])
    by_code = bool(plan.options.index_code)  # those who have no such code are counted in the flow
    usable = np.flatnonzero((patient >= 0) & ((index.time != NO_TIME) | by_code))
    if not len(usable):
        raise InputError(f"no patient of {index.name} is in the data")
    _, first, same = np.unique(
        np.c_[patient[usable], index.time[usable]], axis=0, return_index=True, return_inverse=True
    )
    rows = usable[first]
    patient, time = patient[rows], index.time[rows]
    table = patients.table.take(patient)
    low, high = times(stays.table, "start") // DAY * DAY, times(stays.table, "last")
    inside, stay = overlaps(patient, time, stays.patient, low, high)
    current = np.full(len(rows), -1)
    current[inside] = stay
    table = put(
        table,
        **{name: pc.coalesce(pick(stays.table[name], current), table[name]) for name in ("age", "aged_at")},
    )
    if index.outcome is not None:
        outcome = index.outcome[rows]
        if not np.array_equal(outcome[same.ravel()], index.outcome[usable], equal_nan=True):
            raise InputError(f"{index.name} gives two outcomes for one patient and time")
    else:
        outcome = np.full(len(rows), np.nan)
        np.fmax.at(outcome, inside, stays.table["outcome"].to_numpy()[stay])
    end = times(table, "end") if index.end is None else index.end[rows]
    if index.closes:  # a later death or end of record is not known at a prediction time
        end = np.full(len(rows), NO_TIME)
        # Nor is the site of a later stay.
        begun = latest_by(np.arange(len(stays)), stays.patient, times(stays.table, "start"), patient, time)
        table = put(table, site=pick(stays.table["site"], begun))
    last = np.where(end == NO_TIME, np.maximum(times(table, "last"), time), end)
    number = np.arange(len(rows)) - np.searchsorted(patient, patient) + 1
    stay_id = pc.binary_join_element_wise(table["patient_id"], pa.array(number).cast(pa.string()), "#")
    stay_id = table["patient_id"] if by_code else stay_id
    window = _window(time, index.closes, times(table, "start"), plan)
    table = put(
        table, stay_id=stay_id, end=end, last=last, outcome=outcome, order=time.astype(float), **window
    )
    return replace(
        patients,
        table=table,
        patient=patient,
        stay_of_subject=np.full(len(patients.stay_of_subject), -1),
        margin=0,
    )


def _in_order(stays: Stays) -> Stays:
    """Sorted by patient and then by time, whatever the order of the rows."""
    table = stays.table
    keys = (
        {"digits": pc.utf8_length(table["patient_id"])}
        | {name: table[name] for name in ("patient_id", "order", "start")}
        | {"stay_digits": pc.utf8_length(table["stay_id"]), "stay_id": table["stay_id"]}
    )
    order = np.asarray(pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys])).astype(
        np.int64
    )
    moved_to = np.empty(len(order), dtype=np.int32)
    moved_to[order] = np.arange(len(order))
    return replace(
        stays,
        table=table.take(order),
        patient=stays.patient[order],
        stay_of_subject=look_up(moved_to, stays.stay_of_subject),
    )
