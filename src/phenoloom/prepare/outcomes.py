"""Each stay's outcome: from the source, from its times, or from a file."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.errors import InputError, OutcomeAbsent
from phenoloom.core.records import NEVER, NO_TIME, LabelTable, Records
from phenoloom.prepare.columns import TYPES, both_ids, flags, look_up, pick, positions, put, times, with_nulls
from phenoloom.prepare.people import with_sides
from phenoloom.prepare.plan import Plan
from phenoloom.prepare.spans import death_codes


def coded_deaths(table: pa.Table, stay_of_subject: np.ndarray, records: Records, plan: Plan) -> pa.Table:
    """`table` with death as its outcome, from codes such as MEDS_DEATH, where an event table has no other."""
    endpoint = plan.endpoint
    if not endpoint or records.outcomes or "outcome" in records.subjects.column_names:
        return table
    if not endpoint.is_death and not endpoint.competes_with_death:
        return table
    of_death, died = death_codes(records.codes), np.zeros(len(records.subjects), dtype=bool)
    if not of_death.any() and endpoint.is_death:
        raise OutcomeAbsent(
            f"there is no outcome file {endpoint.name}, and the events have no such column and no code of "
            "death; --outcome takes a table of patient_id or stay_id, and outcome"
        )
    for rows in records.batches:
        died[rows.subject[of_death[rows.code]]] = True
    # A death that names no stay leaves the outcomes of its patient's stays unknown. So does an open stay.
    unplaced = records.subjects["patient_id"].filter(died & (stay_of_subject < 0))
    outcome = np.where(
        (positions(table["patient_id"], unplaced) >= 0) | open_stays(table, records), np.nan, 0.0
    )
    outcome[stay_of_subject[died & (stay_of_subject >= 0)]] = 1
    return put(table, outcome=outcome)


def open_stays(table: pa.Table, records: Records) -> np.ndarray:
    """The stays that have no end, in a source that records the ends of stays."""
    listed = records.subjects if records.stays is None else records.stays
    return flags(table["end"].is_null()) & ("end" in listed.column_names)


def own_outcome(
    table: pa.Table, patient: np.ndarray, unit: str, records: Records, plan: Plan, notes: Counter[str]
) -> pa.Table:
    """`table` with an outcome that its times give, or that the source has only for patients.

    An outcome is 0 only where the source could have recorded a 1.
    """
    endpoint = plan.endpoint
    if not endpoint or not endpoint.limit:  # where `follow_up` finds the outcome, this one is death
        of_stays = records.stays is not None and "outcome" in records.stays.column_names
        if records.patients is None or of_stays or table["outcome"].null_count < len(table):
            return table
        patients = with_nulls(records.patients)
        return put(
            table, outcome=pick(patients["outcome"], positions(table["patient_id"], patients["patient_id"]))
        )
    if records.clock is None:
        raise InputError(f"--outcome {plan.options.outcome} needs times, and the data has none")
    start, last = times(table, "start"), times(table, "last")
    unfinished = open_stays(table, records) & (unit == "stay")
    if endpoint.kind == "readmission":
        return put(table, outcome=_readmitted(table, patient, unfinished, records, endpoint.limit, notes))
    if plan.observe is None or plan.observe >= endpoint.limit:
        raise InputError(
            f"a window that long shows the outcome {plan.options.outcome}; give a shorter --observe"
        )
    long = last - start > endpoint.limit
    notes["in the data with no end yet: length unknown"] = int((unfinished & ~long).sum())
    return put(table, outcome=np.where((start == NO_TIME) | (unfinished & ~long), np.nan, long))


def _readmitted(
    table: pa.Table,
    patient: np.ndarray,
    unfinished: np.ndarray,
    records: Records,
    limit: int,
    notes: Counter[str],
) -> np.ndarray:
    """1 where another stay begins within `limit`. The table's outcome is still death in the stay."""
    start, last, death = (times(table, name) for name in ("start", "last", "death"))
    if records.stays is None and table["stay_id"].equals(table["patient_id"]):
        raise InputError(
            "the data has one record a patient, so it cannot show a readmission; "
            "name the stays with --columns stay_id=NAME or --columns admit_time=NAME"
        )
    following = (
        times(table, "next_start") if records.clock == "stay" else first_after(patient, start, patient, last)
    )
    again = (following != NO_TIME) & (following <= last + limit)
    died = flags(pc.equal(table["outcome"], 1))
    if records.stays is None:  # an event table may repeat a patient's death on the rows of every stay
        notes["in the data with a death, but followed by another stay: taken as alive"] = int(
            (died & (following != NEVER)).sum()
        )
        died &= following == NEVER
    died |= ~again & (death != NO_TIME) & (death <= last + limit)
    unfinished = unfinished & ~again & ~died
    notes["in the data with a death before any readmission: outcome unknown"] = int(died.sum())
    notes["in the data with no end yet: readmission unknown"] = int(unfinished.sum())
    unknown = (start == NO_TIME) | died | unfinished
    # A readmission could have been recorded only until the source's last admission. Where each patient's
    # dates are shifted, or count from a start of their own, one patient's say nothing of another's.
    if records.clock == "calendar" and not records.shifted_dates:
        recent = ~unknown & ~again & (last + limit > start.max())
        notes["in the data that end too near its last admission: readmission unknown"] = int(recent.sum())
        unknown |= recent
    return np.where(unknown, np.nan, again)


def first_after(owner: np.ndarray, time: np.ndarray, asker: np.ndarray, after: np.ndarray) -> np.ndarray:
    """For each asker, the first of its own times that is later than `after`, or `NEVER`."""
    ranks = np.unique(time)
    keys = owner.astype(np.int64) * (len(ranks) + 1) + np.searchsorted(ranks, time)
    order = np.argsort(keys)
    wanted = asker.astype(np.int64) * (len(ranks) + 1) + np.searchsorted(ranks, after, side="right")
    following = np.append(order, -1)[np.searchsorted(keys[order], wanted)]
    return np.where(look_up(owner, following) == asker, look_up(time, following), NEVER)


def _keys(table: pa.Table, labels: LabelTable) -> tuple[pa.Array, pa.Array]:
    """The keys of the stays, and those of a file's rows, on the ids that the file has."""
    if labels.patient_id is not None and (
        labels.stay_id is None
        or table["stay_id"].equals(table["patient_id"])
        or not flags(pc.not_equal(labels.stay_id, "")).any()
    ):
        return table["patient_id"], labels.patient_id
    if labels.patient_id is not None:
        return both_ids(table["patient_id"], table["stay_id"]), both_ids(labels.patient_id, labels.stay_id)
    if pc.count_distinct(table["stay_id"]).as_py() < len(table):
        raise InputError(f"several patients share a stay_id, so {labels.name} needs patient_id too")
    return table["stay_id"], labels.stay_id


def label_rows(table: pa.Table, labels: LabelTable) -> np.ndarray:
    """The first row with an outcome in a file for each stay, and for its prediction time; or -1."""
    ours, theirs = _keys(table, labels)
    if labels.closes and labels.stay_id is None:
        ours = both_ids(table["patient_id"], table["index"].cast(pa.string()))
        theirs = both_ids(labels.patient_id, pa.array(labels.time).cast(pa.string()))
    rows = positions(ours, pc.if_else(np.isnan(np.asarray(labels.outcome)), None, theirs))
    return np.where(rows >= 0, rows, positions(ours, theirs))


def match_rows(table: pa.Table, labels: LabelTable, values: np.ndarray, what: str) -> np.ndarray:
    """The row of a file for each stay, or -1. Rows that repeat an id must agree in `values`."""
    ours, theirs = _keys(table, labels)
    theirs = pc.if_else((values == values) & (values != NO_TIME), theirs, None)
    first = positions(theirs, theirs)
    differs = (first >= 0) & (values != values[first]) & (positions(theirs, ours) >= 0)
    if differs.any():
        key = theirs[int(differs.argmax())].as_py().replace("\x1f", ", stay ")
        raise InputError(f"{labels.name} gives two {what} for {key}; give one row a stay, with its stay_id")
    if theirs.null_count == len(theirs):
        raise InputError(f"{labels.name} has no {what}")
    rows = positions(ours, theirs)
    if (rows < 0).all():
        ids = "patient_id" if labels.stay_id is None else "stay_id"
        raise InputError(
            f"{labels.name} has no {what} for any {ids} in the data; ids are text, so 007 is not 7"
        )
    return rows


def with_labelled(table: pa.Table, records: Records) -> pa.Table:
    """`table` with a stay for each labelled id that has no events, where only events say who is in the data.

    If most labelled ids are not in the data, the files do not belong together.
    """
    labels = records.outcomes
    assert labels is not None and labels.outcome is not None
    listed = [each for each in (records.stays, records.patients) if each is not None]
    if listed:
        key, theirs = (
            ("stay_id", labels.stay_id) if labels.patient_id is None else ("patient_id", labels.patient_id)
        )
        holders = [each for each in (table, *listed, records.subjects) if key in each.column_names]
        ours = pa.chunked_array([chunk for each in holders for chunk in each[key].chunks], pa.string())
    else:
        ours, theirs = _keys(table, labels)
    named = flags(pc.not_equal(labels.stay_id if labels.patient_id is None else labels.patient_id, ""))
    theirs = pc.if_else(named & ~np.isnan(labels.outcome), theirs, None)
    distinct = positions(theirs, theirs) == np.arange(len(theirs))
    lacking = np.flatnonzero(distinct & (positions(theirs, ours) < 0))
    if 2 * len(lacking) > distinct.sum():
        raise InputError(
            f"{len(lacking):,} of the {distinct.sum():,} ids in {labels.name} have no records in the data, so "
            "the files do not belong together; give the outcomes of this cohort alone. Ids are text, so 007 is not 7"
        )
    if len(lacking) and pc.all(pc.match_substring_regex(ours, r"\d")).as_py():
        # Among ids that all have digits, a word such as "Total" is nobody.
        lacking = lacking[flags(pc.match_substring_regex(theirs.take(lacking), r"\d"))]
    if listed or not len(lacking):
        return table
    patient_id, stay_id = (ids and ids.take(lacking) for ids in (labels.patient_id, labels.stay_id))
    if table["stay_id"].equals(table["patient_id"]):
        patient_id = stay_id = stay_id if patient_id is None else patient_id
    elif patient_id is None:
        patient_id = pc.binary_join_element_wise("of stay", stay_id, " ")
    added = with_nulls(pa.table({"patient_id": patient_id, "stay_id": stay_id or patient_id}))
    added = put(added, stay_id=pc.coalesce(added["stay_id"], added["patient_id"]))
    return pa.concat_tables([table, added]).combine_chunks()


def with_details(table: pa.Table, labels: LabelTable, plan: Plan) -> pa.Table:
    """`table` with its gaps filled from the further columns of an outcome file."""
    if labels.details is None:
        return table
    details = with_sides(with_nulls(labels.details), plan)
    order = pc.sort_indices(details["split"])  # held_out comes first, and wins where rows disagree
    ours, theirs = _keys(table, labels)
    rows = positions(ours, theirs.take(order))
    # An age or an end is that of one stay, so a row that stands for several, or one of several, gives none.
    alone = (np.bincount(rows + 1)[rows + 1] == 1) & (not labels.closes)
    own = {
        name: rows if name in ("sex", "site", "split") else np.where(alone, rows, -1)
        for name in labels.details.column_names
        if name in TYPES
    }
    details = details.take(order)
    return put(table, **{name: pc.coalesce(table[name], pick(details[name], at)) for name, at in own.items()})


def file_outcome(table: pa.Table, outcomes: LabelTable, notes: Counter[str]) -> pa.Table:
    """`table` with a file's outcomes. Those that belong to no stay are counted."""
    assert outcomes.outcome is not None
    rows = match_rows(table, outcomes, outcomes.outcome, "outcomes")
    ours, theirs = _keys(table, outcomes)
    unmatched = (positions(theirs, ours) < 0) & ~np.isnan(outcomes.outcome)
    notes["outcomes in the file for no stay in the data"] = int(unmatched.sum())
    return put(table, outcome=look_up(outcomes.outcome, rows, np.nan))
