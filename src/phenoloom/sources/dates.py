"""Times that are not what they seem: placeholders for no date, and dates that were stored as midnights."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from phenoloom.core.durations import DAY, SECOND, YEAR
from phenoloom.core.records import NEVER, NO_TIME


def _moments(*days: str) -> list[int]:
    return np.array(days, "datetime64[us]").astype(np.int64).tolist()


# Beyond these lie the least and greatest dates of databases, such as 1753-01-01 and 9999-12-31, and pandas'.
_MIN_TIME, _MAX_TIME = _moments("1754-01-01", "2262-04-11")
# Day 0 of spreadsheets, SQL Server, SAS and Unix, and OMOP's "no end". Each is also a real day.
_STAND_INS = _moments("1899-12-30", "1899-12-31", "1900-01-01", "1960-01-01", "1970-01-01", "2099-12-31")
# In a column that also has times of day, midnights are dates if there are this many, and if they are this
# many times as common as any other minute. Charting by the hour or by the shift stays well below that.
_MIN_MIDNIGHTS, _MIN_MIDNIGHT_EXCESS = 30, 3
_MINUTE = 60 * SECOND


def blank_placeholders(
    columns: Mapping[str, Sequence[np.ndarray]], births: Collection[str], named: Collection[int]
) -> int:
    """Turn the placeholders among one table's times into `NO_TIME`, and count them.

    A stand-in is one if the table has other times, but none within a year of it. `named` are the user's own.
    """
    count = 0
    events = []
    for column, batches in columns.items():
        for values in batches:
            # Less 1, `NO_TIME` wraps around to the greatest number.
            first, last = int((values - 1).min(initial=NEVER)) + 1, values.max(initial=NO_TIME)
            if first < _MIN_TIME or last >= _MAX_TIME:
                count += _blank(values, (values != NO_TIME) & ((values < _MIN_TIME) | (values >= _MAX_TIME)))
            count += sum(_blank(values, values == moment) for moment in named)
            if column not in births:
                events.append((values, first, last))
    for day in _STAND_INS:
        holding = [values for values, first, last in events if first < day + DAY and day <= last]
        if not any(_within(values, day, day + DAY).any() for values in holding):
            continue
        others = [values[(values != NO_TIME) & ~_within(values, day, day + DAY)] for values, _, _ in events]
        if any(map(len, others)) and not any(_within(each, day - YEAR, day + YEAR).any() for each in others):
            count += sum(_blank(values, _within(values, day, day + DAY)) for values in holding)
    return count


def _within(values: np.ndarray, start: int, end: int) -> np.ndarray:
    return (values >= start) & (values < end)


def _blank(values: np.ndarray, chosen: np.ndarray) -> int:
    values[chosen] = NO_TIME
    return int(np.count_nonzero(chosen))


def mark_midnights(
    batches: Sequence[np.ndarray],
    dated: Sequence[np.ndarray],
    groups: Callable[[int], np.ndarray] | None = None,
    *,
    always: bool = False,
) -> None:
    """Mark in `dated` the midnights of one column that stand for dates.

    They do where they are far too common for times of day, and where a group of rows has no other times.
    `groups` numbers the rows of the nth batch.
    """
    midnights = [(values // DAY * DAY == values) & ~own for values, own in zip(batches, dated, strict=True)]
    count = sum(map(np.count_nonzero, midnights))
    if not count:
        return
    if not always:
        timed = [
            (values != NO_TIME) & ~(midnight | own)
            for values, midnight, own in zip(batches, midnights, dated, strict=True)
        ]
        always = not any(each.any() for each in timed) or _far_too_common(count, batches, timed)
    if not always:
        if groups is None:
            return
        with_times = np.concatenate(
            [np.flatnonzero(np.bincount(groups(i)[own])) for i, own in enumerate(timed)]
        )
        for i, midnight in enumerate(midnights):
            midnight[midnight] = ~np.isin(groups(i)[midnight], with_times)
    for own, midnight in zip(dated, midnights, strict=True):
        own |= midnight


def _far_too_common(midnights: int, batches: Sequence[np.ndarray], timed: Sequence[np.ndarray]) -> bool:
    minutes_a_day = DAY // _MINUTE
    if midnights < max(
        _MIN_MIDNIGHTS, _MIN_MIDNIGHT_EXCESS * sum(map(np.count_nonzero, timed)) / minutes_a_day
    ):
        return False
    counts = np.zeros(minutes_a_day, np.int64)
    for values, own in zip(batches, timed, strict=True):
        counts += np.bincount(
            (values // _MINUTE - values // DAY * minutes_a_day)[own], minlength=minutes_a_day
        )
    return bool(midnights >= _MIN_MIDNIGHT_EXCESS * counts.max())
