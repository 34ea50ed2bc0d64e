"""Each stay's outcome: from the source, from its times, or from a file."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.durations import duration
from phenoloom.core.errors import InputError
from phenoloom.core.records import COMPUTED_OUTCOME, DEATH_OUTCOMES, NEVER, NO_TIME, Anchors, Records
from phenoloom.prepare.columns import both_ids, flags, look_up, pick, positions, put, times, with_nulls
from phenoloom.prepare.plan import Plan
from phenoloom.prepare.spans import endings


def coded_deaths(table: pa.Table, stay_of_owner: np.ndarray, records: Records, plan: Plan) -> pa.Table:
    """`table` with its outcome from codes such as MEDS_DEATH, where an event table has no other."""
    asked = (plan.options.outcome or "").lower()
    if asked not in DEATH_OUTCOMES or records.outcomes or "outcome" in records.owners.column_names:
        return table
    of_death, died = endings(records.codes)[0], np.zeros(len(records.owners), dtype=bool)
    if not of_death.any():
        raise InputError(
            f"there is no outcome file {asked}, and the events have no such column and no code of death; "
            "--outcome takes a table of patient_id or stay_id, and outcome"
        )
    for rows in records.batches:
        died[rows.owner[of_death[rows.code]]] = True
    # A death that names no stay leaves the outcomes of its patient's stays unknown.
    unplaced = records.owners["patient_id"].filter(died & (stay_of_owner < 0))
    outcome = np.where(positions(table["patient_id"], unplaced) >= 0, np.nan, 0.0)
    outcome[stay_of_owner[died & (stay_of_owner >= 0)]] = 1
    return put(table, outcome=outcome)


def own_outcome(table: pa.Table, patient: np.ndarray, records: Records, plan: Plan) -> pa.Table:
    """`table` with an outcome that its times give, or that the source has only for patients."""
    computed = None if records.outcomes else re.fullmatch(COMPUTED_OUTCOME, plan.options.outcome or "")
    if not computed:
        of_stays = records.stays is not None and "outcome" in records.stays.column_names
        if records.patients is None or of_stays or table["outcome"].null_count < len(table):
            return table
        patients = with_nulls(records.patients)
        return put(
            table, outcome=pick(patients["outcome"], positions(table["patient_id"], patients["patient_id"]))
        )
    if records.clock is None:
        raise InputError(f"--outcome {plan.options.outcome} needs times, and the data has none")
    readmission = computed[1].lower() == "readmission"
    text = computed[2] or ("30d" if readmission else "7d")
    limit = duration(f"{text}d" if text.isdigit() else text, f"--outcome {computed[1]}")
    start, last = times(table, "start"), times(table, "last")
    if not readmission:
        if plan.observe is None or plan.observe >= limit:
            raise InputError(
                f"a window that long shows whether a stay lasts {text}; give a shorter --observe"
            )
        return put(table, outcome=np.where(start == NO_TIME, np.nan, last - start > limit))
    following = times(table, "next_start") if records.clock == "stay" else _next_starts(patient, start, last)
    again = (following != NO_TIME) & (following <= last + limit)
    unknown = (start == NO_TIME) | flags(pc.equal(table["outcome"], 1))  # here the outcome is still death
    return put(table, outcome=np.where(unknown, np.nan, again))


def _next_starts(patient: np.ndarray, start: np.ndarray, last: np.ndarray) -> np.ndarray:
    """When the patient's first stay after the end of each stay begins, or `NEVER`."""
    ranks = np.unique(start)
    keys = patient.astype(np.int64) * (len(ranks) + 1) + np.searchsorted(ranks, start)
    order = np.argsort(keys)
    after = patient.astype(np.int64) * (len(ranks) + 1) + np.searchsorted(ranks, last, side="right")
    following = np.append(order, -1)[np.searchsorted(keys[order], after)]
    return np.where(look_up(patient, following) == patient, start[following], NEVER)


def _keys(table: pa.Table, anchors: Anchors) -> tuple[pa.Array, pa.Array]:
    """The keys of the stays, and those of a file's rows, on the ids that the file has."""
    if anchors.patient_id is not None and (
        anchors.stay_id is None
        or table["stay_id"].equals(table["patient_id"])
        or not flags(pc.not_equal(anchors.stay_id, "")).any()
    ):
        return table["patient_id"], anchors.patient_id
    if anchors.patient_id is not None:
        return both_ids(table["patient_id"], table["stay_id"]), both_ids(anchors.patient_id, anchors.stay_id)
    if pc.count_distinct(table["stay_id"]).as_py() < len(table):
        raise InputError(f"several patients share a stay_id, so {anchors.name} needs patient_id too")
    return table["stay_id"], anchors.stay_id


def match_rows(table: pa.Table, anchors: Anchors, values: np.ndarray, what: str) -> np.ndarray:
    """The row of a file for each stay, or -1. Rows that repeat an id must agree in `values`."""
    ours, theirs = _keys(table, anchors)
    theirs = pc.if_else((values == values) & (values != NO_TIME), theirs, None)
    first = positions(theirs, theirs)
    differs = (first >= 0) & (values != values[first]) & (positions(theirs, ours) >= 0)
    if differs.any():
        key = theirs[int(differs.argmax())].as_py().replace("\x1f", ", stay ")
        raise InputError(f"{anchors.name} gives two {what} for {key}; give one row a stay, with its stay_id")
    if theirs.null_count == len(theirs):
        raise InputError(f"{anchors.name} has no {what}")
    rows = positions(ours, theirs)
    if (rows < 0).all():
        ids = "patient_id" if anchors.stay_id is None else "stay_id"
        raise InputError(
            f"{anchors.name} has no {what} for any {ids} in the data; ids are text, so 007 is not 7"
        )
    return rows


def file_outcome(table: pa.Table, outcomes: Anchors) -> tuple[pa.Table, int]:
    """`table` with a file's outcomes, and how many of the file's outcomes belong to no stay."""
    assert outcomes.outcome is not None
    rows = match_rows(table, outcomes, outcomes.outcome, "outcomes")
    ours, theirs = _keys(table, outcomes)
    unmatched = (positions(theirs, ours) < 0) & ~np.isnan(outcomes.outcome)
    return put(table, outcome=look_up(outcomes.outcome, rows, np.nan)), int(unmatched.sum())
