"""Lengths of time as users type them. Every time in phenoloom is a whole number of microseconds."""

import re

from phenoloom.core.errors import InputError

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
YEAR = 365 * DAY + 6 * HOUR

_UNITS = {
    **dict.fromkeys(("ms", "millisecond"), SECOND // 1000),
    **dict.fromkeys(("s", "sec", "second"), SECOND),
    **dict.fromkeys(("min", "minute"), 60 * SECOND),
    **dict.fromkeys(("h", "hr", "hour"), HOUR),
    **dict.fromkeys(("d", "day"), DAY),
    **dict.fromkeys(("w", "week"), 7 * DAY),
    **dict.fromkeys(("mo", "month"), YEAR // 12),
    **dict.fromkeys(("y", "year"), YEAR),
}


def duration(text: str, option: str) -> int:
    """Microseconds in a text such as "24h" or "2 days". `option` is named if the text is no duration."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)?\s*([a-z]+?)s?", str(text).strip().lower())
    unit = match and (_UNITS["ms"] if match[0].endswith("ms") else _UNITS.get(match[2]))
    length = round(float(match[1] or 1) * unit) if match and unit else 0
    if not 0 < length <= 1000 * YEAR:
        raise InputError(f"{option} takes a length of time such as 30min, 6h, 2d, 4w or 1y, not {text!r}")
    return length


def in_words(text: str) -> str:
    """A valid duration as a sentence has it: "24 hours" for "24h"."""
    number = re.match(r"[\d.]*", text.strip())
    count = float(number[0] or 1) if number else 1.0
    unit = duration(text.strip().lstrip("0123456789."), "a duration")
    name = max((name for name, length in _UNITS.items() if length == unit), key=len)
    return f"{count:g} {name}{'s' * (count != 1)}"
