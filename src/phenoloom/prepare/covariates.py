"""The further columns of the data that a study names: its covariates, and its follow-up."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.errors import InputError
from phenoloom.core.options import STANDARD_COVARIATES
from phenoloom.core.records import NO_TIME, Records
from phenoloom.prepare.columns import flags, pick, positions, times
from phenoloom.prepare.outcomes import label_rows
from phenoloom.prepare.people import sexes
from phenoloom.prepare.plan import Plan
from phenoloom.prepare.spans import closing, latest_by
from phenoloom.prepare.stays import Stays, window_closes

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_GROUPED = (
    r"^[-+]?([1-9]\d{{0,2}}([ {0}]\d{{3}})+|\d+)([{1}]\d+)?$"  # with marks of thousands and of decimals
)
_FIGURES = r"^[-+\d., ]+$"
# With more distinct words than this, a column is an id, a date or free text. Sites may be as many as they are.
MAX_LEVELS = 100
MIN_STAYS_A_LEVEL = 10  # with fewer, levels or outcomes could part the stays exactly by chance


def covariates_of(stays: Stays, kept: np.ndarray, records: Records, plan: Plan) -> pa.Table | None:
    """The columns of `--covariates` for the kept stays, as they were known when each window closed."""
    if not plan.options.covariates:
        return None
    columns = {}
    for name in plan.options.covariates:
        if name.lower() in STANDARD_COVARIATES:
            column = stays.table[name.lower()].filter(kept)
            column = sexes(column) if name.lower() == "sex" else column
        else:
            closes = window_closes(stays, records, plan) if plan.observe or records.index else None
            column = _typed(name, extra_column(name, "--covariates", stays, records, closes).filter(kept))
        if column.null_count == len(column):
            raise InputError(
                f"--covariates: the data gives no {name} for any stay by the time its window closed"
            )
        columns[name] = column
    table = pa.table(columns).combine_chunks()
    if not plan.settled:
        _refuse_the_outcome(table, stays.table["outcome"].to_numpy()[kept], plan)
    return table


def _typed(name: str, cells: pa.Array) -> pa.Array:
    """Numbers if every cell is one, and text if few are. Anything between is a fault in the column."""
    if (numbers := as_numbers(cells)) is not None:
        return numbers
    distinct = cells.unique().drop_null()
    n_figures = int(flags(pc.match_substring_regex(distinct, _FIGURES)).sum())
    if 2 * n_figures > len(distinct) > MAX_LEVELS // 10:
        raise InputError(
            f"the covariate {name} holds numbers, but also {unreadable(cells)!r}; if that means no value, "
            "name it with --missing"
        )
    if len(distinct) > MAX_LEVELS:
        raise InputError(f"the covariate {name} has {len(distinct):,} levels, and the limit is {MAX_LEVELS}")
    return cells


def _refuse_the_outcome(covariates: pa.Table, outcome: np.ndarray, plan: Plan) -> None:
    """Refuse the outcome's column and its follow-up, also under another name."""
    options, endpoint = plan.options, plan.endpoint
    if endpoint is None:
        return
    own = [endpoint.name or options.columns.get("outcome", "outcome"), options.follow_up_column]
    for name in covariates.column_names:
        known = flags(covariates[name].is_valid()) & ~np.isnan(outcome)
        level = covariates[name].filter(known).combine_chunks().dictionary_encode().indices.to_numpy()
        sizes, cases = np.bincount(level), np.bincount(level, weights=outcome[known])
        restates = (
            min(cases.sum(), (sizes - cases).sum()) >= MIN_STAYS_A_LEVEL
            and np.median(sizes) >= MIN_STAYS_A_LEVEL
            and ((cases == 0) | (cases == sizes)).all()
        )
        if restates or _plain(name) in map(_plain, own):
            raise InputError(
                f"--covariates: {name} gives the outcome or its time, so it cannot adjust the risk"
            )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


def as_numbers(cells: pa.Array) -> pa.Array | None:
    """Text as numbers, or None unless the whole column is numbers in just one way of writing them."""

    def fits(pattern: str) -> bool:
        return bool(pc.all(pc.match_substring_regex(cells, pattern), min_count=0).as_py())

    cells = pc.utf8_normalize(cells, "NFKC")
    if not fits(_NUMBER):
        ways = [marks for marks in ((",", "."), (".", ",")) if fits(_GROUPED.format(*marks))]
        if not ways or (len(ways) > 1 and not fits("^[^.,]*$")):
            return None
        thousands, decimal = ways[0]
        cells = pc.replace_substring(pc.replace_substring_regex(cells, f"[ {thousands}]", ""), decimal, ".")
    return pc.utf8_ltrim(cells, "+").cast(pa.float64())


def unreadable(cells: pa.Array) -> str:
    """A cell that keeps a column from being numbers: a word, or else a figure such as 1,200."""
    distinct = cells.unique().drop_null()
    odd = distinct.filter(pc.invert(pc.match_substring_regex(distinct, _NUMBER)))
    return str(odd.take(pc.sort_indices(pc.match_substring_regex(odd, _FIGURES)))[0])


def extra_column(
    name: str, option: str, stays: Stays, records: Records, closes: np.ndarray | None
) -> pa.Array:
    """Each stay's cell of a further column, as text: from an outcome file, the stays, the rows or the patients.

    Where rows differ, the last one by `closes` counts. With no `closes`, the last of all does.
    """
    key, table, found = f"extra:{name}", stays.table, []

    def cells(holder: pa.Table | None) -> pa.Array | None:
        if holder is None or key not in holder.column_names:
            return None
        column = holder[key].cast(pa.string()).combine_chunks()
        return pc.if_else(pc.equal(column, ""), None, column)

    if (labels := records.outcomes) and (column := cells(labels.details)) is not None:
        found.append(pick(column, label_rows(table, labels)))
    if (column := cells(records.stays)) is not None:
        found.append(pick(column, _listed_stay(stays, records)))
    if (column := cells(records.subjects)) is not None:
        found.append(pick(column, _last_subject(flags(column.is_valid()), stays, records, closes)))
    if records.patients is not None and (column := cells(records.patients)) is not None:
        found.append(pick(column, positions(table["patient_id"], records.patients["patient_id"])))
    if not found:
        raise InputError(f"{option}: neither the data nor the outcome file has a column {name}")
    return pc.coalesce(*found)


def _listed_stay(stays: Stays, records: Records) -> np.ndarray:
    """Each unit's row in the source's stays. One that is no stay has the last that began by its index."""
    listed, table = records.stays, stays.table
    assert listed is not None
    if stays.unit == "stay" and not (records.index and records.index.stay_id is None):
        return positions(table["stay_id"], listed["stay_id"])
    patient, start = positions(listed["patient_id"], stays.patient_ids), times(listed, "start")
    index = times(table, "index")
    moment = np.where(index == NO_TIME, times(table, "start"), index)
    return latest_by(np.arange(len(listed)), patient, start, stays.patient, moment)


def _last_subject(
    filled: np.ndarray, stays: Stays, records: Records, closes: np.ndarray | None
) -> np.ndarray:
    """For each stay, the subject of its last row that is `filled` and came by `closes`; or -1.

    A subject with no timed row, such as a line in a table of people, holds at all times.
    """
    own, patient = stays.stay_of_subject, stays.patient_of_subject
    subjects, moments, timed = [], [], np.zeros(len(filled), dtype=bool)
    for rows in records.batches:
        if rows.time is not None:
            at = np.flatnonzero(filled[rows.subject] & (rows.time != NO_TIME))
            known = closing(rows)[at]
            timed[rows.subject[at]] = True
            subjects.append(rows.subject[at])
            moments.append(known if rows.known is None else np.maximum(known, rows.known[at]))
    standing = np.flatnonzero(filled & ~timed)
    subject = np.concatenate([standing, *subjects])
    moment = np.concatenate([np.full(len(standing), NO_TIME), *moments])
    closes = np.full(len(stays), -(NO_TIME + 2)) if closes is None else closes
    named = own[subject] >= 0
    of_stay = latest_by(subject[named], own[subject[named]], moment[named], np.arange(len(stays)), closes)
    of_patient = latest_by(subject[~named], patient[subject[~named]], moment[~named], stays.patient, closes)
    return np.where(of_stay >= 0, of_stay, of_patient)
