"""Dates and times that are not written the ISO way. Each distinct day and time of day is parsed once."""

import datetime
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.durations import DAY, HOUR, SECOND
from phenoloom.core.records import NO_TIME

_DAY_AND_TIME = r"(?is)^(?P<day>.*?)(?:(?:t|[ ,_]+|,? at )(?P<time>\d{1,2}:\d\d.*))?$"
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})|(\d{4})(\d\d)(\d\d)")
_YEAR_LAST = re.compile(r"(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(\d{4}|\d\d)")
_WITH_A_MONTH_NAME = [
    order.format(month=month, year=year)
    for order in ("%d {month} {year}", "{month} %d {year}", "%d{month}{year}")
    for month in ("%b", "%B")
    for year in ("%Y", "%y")
] + ["%Y %b %d"]
_TIME_OF_DAY = re.compile(
    r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*(?:([ap])\.?m\.?)?\s*(?:z|utc|gmt)?\s*(?:([-+])(\d\d):?(\d\d)?)?"
)


class Spellings:
    """Distinct texts, each split into a day and perhaps a time of day."""

    def __init__(self, texts: pa.Array) -> None:
        parts = pc.extract_regex(texts, _DAY_AND_TIME)
        self._days = pc.struct_field(parts, "day").dictionary_encode()
        self._times = pc.struct_field(parts, "time").dictionary_encode()
        self.dated = pc.equal(pc.struct_field(parts, "time"), "").to_numpy(zero_copy_only=False)

    def read(self, order: str) -> np.ndarray:
        """Microseconds, or `NO_TIME`. `order` is "dmy" or "mdy", and matters only for 01/02/2024."""
        days = np.array([_day(text, order) for text in self._days.dictionary.to_pylist()], dtype=np.int64)
        times = np.array(list(map(_time_of_day, self._times.dictionary.to_pylist())), dtype=np.int64)
        days, times = days[self._days.indices.to_numpy()], times[self._times.indices.to_numpy()]
        return np.where((days == NO_TIME) | (times == NO_TIME), NO_TIME, days + times)


def _day(text: str, order: str) -> int:
    spelt, layouts = text, []
    if match := _YEAR_FIRST.fullmatch(text):
        spelt, layouts = " ".join(filter(None, match.groups())), ["%Y %m %d"]
    elif match := _YEAR_LAST.fullmatch(text):
        year = "%Y" if len(match[3]) == 4 else "%y"
        spelt, layouts = " ".join(match.groups()), [f"%d %m {year}" if order == "dmy" else f"%m %d {year}"]
    elif re.search("[A-Za-z]{3}", text):
        spelt = re.sub(
            r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|(?<=sep)t\b", "", text.lower()
        )
        spelt, layouts = re.sub(r"[-/., ]+", " ", spelt).strip(), _WITH_A_MONTH_NAME
    for layout in layouts:
        with suppress(ValueError):
            return (datetime.datetime.strptime(spelt, layout) - datetime.datetime(1970, 1, 1)).days * DAY
    return NO_TIME


def _time_of_day(text: str) -> int:
    match = _TIME_OF_DAY.fullmatch(text.lower())
    if not match:
        return NO_TIME if text else 0
    hour, minute, second = int(match[1]), int(match[2]), float((match[3] or "0").replace(",", "."))
    if hour > (12 if match[4] else 24) or minute > 59 or second >= 61:
        return NO_TIME
    if match[4]:
        hour = hour % 12 + 12 * (match[4] == "p")
    zone = int(f"{match[5]}1") * (int(match[6]) * 60 + int(match[7] or 0)) if match[5] else 0
    return hour * HOUR + (minute - zone) * 60 * SECOND + round(second * SECOND)
