"""Days and times of day as people and programs write them, each distinct text parsed once."""

import datetime
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.durations import DAY, HOUR, SECOND
from phenoloom.core.records import NO_TIME

# Layouts that are first put into the usual order: 20240131T1430, and Wed Jan 31 14:30:00 UTC 2024.
_REWRITES = {
    r"^(\d{8}|\d{4}-\d\d-\d\d)[T _]?(\d\d)(\d\d)(\d\d)?": r"\1 \2:\3:\4",
    r"^([A-Za-z]{3} [A-Za-z]{3} +\d+) (\d+:.*) (\d{4})$": r"\1 \3 \2",
}
_CLOCK = r"\d{1,2}(?:[:h]\d\d.*|\.\d\d(?:[. ].*)?| ?[ap]\.?m.*)"
_DAY_AND_TIME = rf"(?is)^(?P<day>\D*(?:\d.*?)?)(?:(?:t|[ ,_:-]+|,? at )(?P<time>{_CLOCK}))?$"
_YEAR_FIRST = re.compile(r"(\d{4})[-/.年년] ?(\d{1,2})[-/.月월] ?(\d{1,2})[.日일]?|(\d{4})(\d\d)(\d\d)")
_YEAR_LAST = re.compile(r"(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(\d{4}|\d\d)")
_WITH_A_MONTH_NAME = [
    order.format(month=month, year=year)
    for order in ("%d {month} {year}", "{month} %d {year}", "%d{month}{year}")
    for month in ("%b", "%B")
    for year in ("%Y", "%y")
] + ["%Y %b %d", "%Y %B %d", "%Y%b%d"]
_TIME_OF_DAY = re.compile(
    r"(\d{1,2})(?:[:.h](\d\d))?(?:[:.](\d\d(?:[.,:]\d+)?)?)?\s*(?:([ap])\.?m\.?)?"
    r"\s*(?:z|utc|gmt)?\s*(?:([-+])(\d\d?):?(\d\d)?)?(?:\s*utc|\[.*\])?"
)
# Hours ahead of UTC. CST, IST and BST each name several zones.
_ZONES = {
    "est": -5,
    "edt": -4,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
    "cet": 1,
    "cest": 2,
    "jst": 9,
    "kst": 9,
}
_UNIX_ORIGIN = datetime.datetime(1970, 1, 1)


class Spellings:
    """The distinct texts of a column, each split into a day and perhaps a time of day.

    `whole` says that the column has no other times. `past` puts a year of two digits before today.
    """

    def __init__(self, texts: pa.Array, *, whole: bool = False, past: bool = False) -> None:
        for layout, usual in _REWRITES.items():
            texts = pc.replace_substring_regex(texts, layout, usual)
        parts = pc.extract_regex(texts, _DAY_AND_TIME)
        self._days, self._past = pc.struct_field(parts, "day").dictionary_encode(), past
        clocks = pc.struct_field(parts, "time").dictionary_encode()
        read = np.array(list(map(_time_of_day, clocks.dictionary.to_pylist())), dtype=np.int64)
        local, zone = read.reshape(-1, 2).T
        # Midnights in any zone are dates, which UTC would move to the evening before.
        times = local if whole and not local.any() else local - zone
        self._times = times[clocks.indices.to_numpy()]
        self.dated = pc.equal(pc.struct_field(parts, "time"), "").to_numpy(zero_copy_only=False)

    def read(self, order: str) -> np.ndarray:
        """Microseconds, or `NO_TIME`. `order` is "dmy" or "mdy", and matters only for 01/02/2024."""
        distinct = [_day(text, order, self._past) for text in self._days.dictionary.to_pylist()]
        days = np.array(distinct, dtype=np.int64)[self._days.indices.to_numpy()]
        return np.where((days == NO_TIME) | (self._times == NO_TIME), NO_TIME, days + self._times)


def _day(text: str, order: str, past: bool) -> int:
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
            day = datetime.datetime.strptime(spelt, layout)
            if past and "%y" in layout and day > datetime.datetime.now():
                day = day.replace(year=day.year - 100)
            return (day - _UNIX_ORIGIN).days * DAY
    return NO_TIME


def _time_of_day(text: str) -> tuple[int, int]:
    """The local time or `NO_TIME`, and how far its zone is ahead of UTC."""
    clock, _, named = text.lower().rpartition(" ")
    match = _TIME_OF_DAY.fullmatch(f"{clock}{_ZONES[named]:+}" if named in _ZONES else text.lower())
    if not match:
        return NO_TIME if text else 0, 0
    hour, minute, second = int(match[1]), int(match[2] or 0), float(re.sub("[,:]", ".", match[3] or "0"))
    if hour > (12 if match[4] else 24) or minute > 59 or second >= 61:
        return NO_TIME, 0
    if match[4]:
        hour = hour % 12 + 12 * (match[4] == "p")
    zone = int(f"{match[5]}1") * (int(match[6]) * 60 + int(match[7] or 0)) if match[5] else 0
    return hour * HOUR + minute * 60 * SECOND + round(second * SECOND), zone * 60 * SECOND
