"""What is known of the person in a stay: sex, the side of a fixed split, and age at the window."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.durations import YEAR
from phenoloom.core.errors import InputError
from phenoloom.core.records import NEVER, NO_TIME, Records
from phenoloom.prepare.columns import look_up, put, times
from phenoloom.prepare.plan import Plan
from phenoloom.prepare.spans import find_spans

_SEXES = {"f": "F", "female": "F", "m": "M", "male": "M"}
_SIDES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("tuning", "tune", "val", "valid", "validate", "validation", "dev"), "tuning"),
    **dict.fromkeys(("heldout", "holdout", "test", "testing"), "held_out"),
}
MAX_AGE = 150  # MIMIC-III hides ages over 89 by moving the birth three centuries back


def sexes(words: pa.ChunkedArray) -> pa.ChunkedArray:
    """F for female and M for male. Any other word stays as it is written."""
    known = pc.index_in(pc.utf8_lower(words), pa.array(list(_SEXES)))
    return pc.coalesce(pa.array(list(_SEXES.values())).take(known), words)


def with_sides(table: pa.Table, plan: Plan) -> pa.Table:
    """`table` with its `split` as train, tuning or held_out. A saved model is applied to all sides alike."""
    words = pc.unique(table["split"]).drop_null()
    sides = [_SIDES.get(re.sub(r"[\W_]+", "", word.lower())) for word in words.to_pylist()]
    if None in sides and not plan.settled:
        raise InputError(
            f"the split {words[sides.index(None)].as_py()!r} is not train, validation or test; "
            "rename it, or leave the column aside with --columns split="
        )
    return put(table, split=pa.array(sides, pa.string()).take(pc.index_in(table["split"], words)))


def final_sides(sides: pa.ChunkedArray) -> pa.ChunkedArray:
    """Where there are no test patients, those for validation are the ones held out."""
    if "held_out" in pc.unique(sides).to_pylist():
        return sides
    return pc.replace_substring(sides, "tuning", "held_out")


def with_births(
    table: pa.Table, subjects: pa.Table, stay_of_subject: np.ndarray, records: Records
) -> pa.Table:
    """`table` with a birth for each record whose age grows from row to row, since each holds at its time."""
    age = subjects["age"].to_numpy()
    usable = (stay_of_subject >= 0) & (age <= MAX_AGE)
    older = usable & (age > look_up(table["age"].to_numpy(), stay_of_subject, np.nan))
    if not older.any():
        return table
    usable &= np.isin(stay_of_subject, stay_of_subject[older])
    first = find_spans(records, np.where(usable, np.arange(len(subjects)), -1), len(subjects)).first
    usable &= first != NO_TIME
    # Ages are rounded down, so the earliest birth that a row implies is the nearest to the truth.
    birth = np.full(len(table), NEVER)
    np.minimum.at(birth, stay_of_subject[usable], first[usable] - (age[usable] * YEAR).astype(np.int64))
    return put(table, birth=pc.coalesce(table["birth"], pa.array(birth, mask=birth == NEVER)))


def with_ages(table: pa.Table, plan: Plan) -> pa.Table:
    """`table` with the age at the window: at its index time, or else at its start.

    A whole record of more than a year has the age at its end. A stated age holds at `aged_at`, where that
    is known, and otherwise at any time. The birth is used where it is over a year off.
    """
    start, last, index, birth, aged_at = (
        times(table, name) for name in ("start", "last", "index", "birth", "aged_at")
    )
    lifelong = (start != NO_TIME) & (last - start > YEAR) & (plan.observe is None)
    moment = np.where(index != NO_TIME, index, np.where(lifelong, last, start))

    def years_since(time: np.ndarray) -> np.ndarray:
        years = np.where((time == NO_TIME) | (moment == NO_TIME), np.nan, (moment - time) / YEAR)
        return np.trunc(years + 0.003)  # a year of 365 days is a year too

    stated, lived = table["age"].to_numpy() + np.nan_to_num(years_since(aged_at)), years_since(birth)
    lived = np.where(lived > MAX_AGE, 90, lived)
    return put(table, age=np.where(np.isnan(stated) | (lived - stated >= 1), lived, stated))
