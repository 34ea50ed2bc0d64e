"""When a stay begins and ends, where only its events can tell."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from phenoloom.core.durations import DAY, YEAR
from phenoloom.core.ragged import runs
from phenoloom.core.records import NEVER, NO_TIME, RawCode, Records, Rows, latest_instant

# A code that one of these matches in full can end its stay. The list need not be complete:
# `design_checks` finds any other wording that gives the outcome away.
_DEATH = re.compile(
    r"((meds|patient|pt|hospital|in hospital|icu|discharged?|disposition|status|outcome) )*"
    r"(death|died|dead|deceased|expired|mortality)( (in hospital|in icu|event|flag))?"
)
_DISCHARGE = re.compile(
    r"((patient|hospital|icu|unit) )?discharged?"
    r"( (?!from (the )?(ear|eye|nipple|penis|wound)|of |diagnos|dx|plan|med|teach|educat|instruct).*)?"
)
# These only keep a code from being a feature. R99 and 798 are ICD's codes for death of unknown cause.
_OF_DEATH = re.compile(r"\b(death|died|deceased|expired|autopsy|post ?mortem)\b|^(outcome|r99|798 ?[129])$")
_OF_ANOTHER = re.compile(r"\b(family|history|fetal|foetal|intrauterine|risk|member|air|gas|volume|co2)\b")
GRACE = DAY // 2  # results and bills still come in after a discharge
# A code counts as a discharge only if this share of its rows are the last of their stay.
MIN_SHARE_FINAL, MIN_ROWS_TO_JUDGE = 0.25, 5
_MAX_SHORT_STAY = 180 * DAY
_MIN_PLACEHOLDER_GAP = 20 * YEAR  # from a date such as 1900-01-01


def _says(test: Callable[[str], object], codes: list[RawCode]) -> np.ndarray:
    """Whether each code, its label or its domain passes `test`, in lower case and without punctuation."""

    @cache
    def passes(text: str) -> bool:
        return bool(test(re.sub(r"[\W_]+", " ", text).strip().lower()))

    return np.array([any(map(passes, (raw.code, raw.label, raw.domain))) for raw in codes], dtype=bool)


def death_codes(codes: list[RawCode]) -> np.ndarray:
    """Which codes record a death."""
    return _says(_DEATH.fullmatch, codes)


def mentions_of_death(codes: list[RawCode]) -> np.ndarray:
    """Which codes record or mention the patient's death."""
    return _says(
        lambda text: _DEATH.fullmatch(text) or (_OF_DEATH.search(text) and not _OF_ANOTHER.search(text)),
        codes,
    )


def discharge_codes(records: Records, group_of_subject: np.ndarray, n_groups: int) -> np.ndarray:
    """Which codes record a discharge. One that stays usually outlast, as they do a wound's, does not."""
    worded = _says(_DISCHARGE.fullmatch, records.codes)
    if not worded.any():
        return worded
    last = find_spans(records, group_of_subject, n_groups).last
    n_rows, n_final = np.zeros((2, len(worded)), dtype=np.int64)
    for rows in records.batches:
        if rows.time is not None:
            at = np.flatnonzero(
                worded[rows.code] & (rows.time != NO_TIME) & (group_of_subject[rows.subject] >= 0)
            )
            final = closing(rows)[at] + GRACE >= last[group_of_subject[rows.subject[at]]]
            n_rows += np.bincount(rows.code[at], minlength=len(worded))
            n_final += np.bincount(rows.code[at[final]], minlength=len(worded))
    return worded & ((n_rows < MIN_ROWS_TO_JUDGE) | (n_final >= MIN_SHARE_FINAL * n_rows))


@dataclass(frozen=True)
class Spans:
    """The first and last time in each group of rows, or `NO_TIME`."""

    first: np.ndarray
    last: np.ndarray

    @property
    def mostly_short(self) -> bool:
        """Whether these are stays in hospital, not histories with years between visits."""
        lengths = (self.last - self.first)[self.first != NO_TIME]
        n_long = int((lengths > _MAX_SHORT_STAY).sum())
        return 2 * n_long < len(lengths) and n_long <= max(len(lengths) // 10, 2)


def _timed(
    records: Records, group_of_subject: np.ndarray, codes: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, ...]]:
    """The group, time and closing time of the rows that have a group and a time, batch by batch.

    Standing facts are left out, since they are no part of a stay's course.
    """
    standing = np.array([raw.timing == "static" for raw in records.codes], dtype=bool)
    if standing.any():
        codes = ~standing if codes is None else codes & ~standing
    for rows in records.batches:
        if rows.time is None:
            continue
        group = group_of_subject[rows.subject]
        usable = (group >= 0) & (rows.time != NO_TIME)
        if codes is not None:
            usable &= codes[rows.code]
        at = slice(None) if usable.all() else usable
        yield group[at], rows.time[at], closing(rows)[at]


def closing(rows: Rows) -> np.ndarray:
    """The latest that each row can have happened: a bare date lasts until midnight."""
    assert rows.time is not None and rows.dated is not None
    return latest_instant(rows.time, rows.dated)


def find_spans(
    records: Records, group_of_subject: np.ndarray, n_groups: int, codes: np.ndarray | None = None
) -> Spans:
    """The span of each group's rows, or only of those whose code is marked in `codes`."""
    first, last = np.full(n_groups, NEVER), np.full(n_groups, NO_TIME)
    if codes is None or codes.any():
        for group, time, until in _timed(records, group_of_subject, codes):
            np.minimum.at(first, group, time)
            np.maximum.at(last, group, until)
    return Spans(np.where(last == NO_TIME, NO_TIME, first), last)


def rows_after(records: Records, group_of_subject: np.ndarray, limit: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each group: its first time from `limit` on or `NEVER`, the rows from then on, and all its rows."""
    following, (n_after, n_rows) = np.full(len(limit), NEVER), np.zeros((2, len(limit)), dtype=np.int64)
    for group, time, _ in _timed(records, group_of_subject):
        after = time >= limit[group]
        later = group[after]
        np.minimum.at(following, later, time[after])
        np.add.at(n_after, later, 1)
        np.add.at(n_rows, group, 1)
    return following, n_after, n_rows


def without_wild_times(records: Records, group_of_subject: np.ndarray, spans: Spans, gap: int) -> Spans:
    """Spans without a first or last time that stands alone, more than `gap` from the next."""
    suspect = np.append(spans.last - spans.first > gap, False)
    if not suspect.any():
        return spans
    among_suspects = np.where(suspect[group_of_subject], group_of_subject, -1)
    group, time, until = map(np.concatenate, zip(*_timed(records, among_suspects), strict=True))
    second, last_but_one = np.full(len(spans.first), NEVER), np.full(len(spans.first), NO_TIME)
    later, earlier = time > spans.first[group], until < spans.last[group]
    np.minimum.at(second, group[later], time[later])
    np.maximum.at(last_but_one, group[earlier], until[earlier])
    n_later, n_rows = (np.bincount(each, minlength=len(second)) for each in (group[later], group))
    # Several rows at the first time are a real first day, unless decades follow it.
    min_gap = np.where(n_rows - n_later == 1, gap, max(gap, _MIN_PLACEHOLDER_GAP))
    early = suspect[:-1] & (second - spans.first > min_gap) & (2 * n_later > n_rows)
    first = np.where(early, second, spans.first)
    late = suspect[:-1] & (last_but_one >= first) & (spans.last - last_but_one > gap)
    return Spans(first, np.where(late, last_but_one, spans.last))


def overlaps(
    patient: np.ndarray, time: np.ndarray, window_patient: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of a row and a window of the same patient with `low <= time <= high`."""
    windows = np.flatnonzero(np.isin(window_patient, patient, kind="table"))
    window_patient, low, high = window_patient[windows], low[windows], high[windows]
    bounds = np.unique(np.concatenate([low, high + 1]))

    def key(patients: np.ndarray, times: np.ndarray) -> np.ndarray:
        return patients.astype(np.int64) * (len(bounds) + 1) + np.searchsorted(bounds, times, side="right")

    keys = key(patient, time)
    order = np.argsort(keys, kind="stable")
    begin, end = (np.searchsorted(keys[order], key(window_patient, edge)) for edge in (low, high + 1))
    counts = np.maximum(end - begin, 0)
    return order[runs(begin, counts)], np.repeat(windows, counts)


def latest_by(
    item: np.ndarray, owner: np.ndarray, time: np.ndarray, asker: np.ndarray, close: np.ndarray
) -> np.ndarray:
    """For each asker, its own item with the latest time up to `close`, or -1."""
    found, usable = np.full(len(asker), -1), np.flatnonzero(owner >= 0)
    if len(usable):
        row, window = overlaps(owner[usable], time[usable], asker, np.full(len(asker), NO_TIME), close)
        row, latest = usable[row], np.full(len(asker), NO_TIME)
        np.maximum.at(latest, window, time[row])
        last = time[row] == latest[window]
        np.maximum.at(found, window[last], item[row[last]])
    return found
