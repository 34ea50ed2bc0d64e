"""What `--outcome` asks for, as a typed value. Standard library only."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from phenoloom.core.durations import duration
from phenoloom.core.errors import InputError

DEATH_OUTCOMES = ("mortality", "death")  # which an event table may hold as a code


@dataclass(frozen=True)
class Endpoint:
    """An outcome that is recorded in the source or in a `file`, or one that follows from its times or codes."""

    kind: Literal["recorded", "readmission", "long_stay", "code"] = "recorded"
    name: str | None = None  # a source's own outcome, or a column; None for a file's usual column
    event: str | None = None  # the column's values that mean the event, joined by "|"
    file: str | None = None
    limit: int = 0  # of a readmission or a long stay, in microseconds; 0 for the time to a readmission
    pattern: str | None = None  # of an outcome by code

    @property
    def competes_with_death(self) -> bool:
        """Whether a death can come first, so that deaths and their times are read too."""
        return self.kind in ("readmission", "code")

    def is_timed(self, follow_up: str | None, horizon: str | None) -> bool:
        """Whether the study is of the time to this outcome, and not of a yes or no."""
        if self.kind == "recorded":
            return bool(follow_up)
        return not horizon if self.kind == "code" else not self.limit

    @property
    def is_death(self) -> bool:
        return not self.file and not self.event and (self.name or "").lower() in DEATH_OUTCOMES


def parse_endpoint(text: str) -> Endpoint:
    """Read `readmission:30d|time`, `long_stay:7d`, `code:PATTERN`, `NAME`, `FILE` or `[FILE:]COLUMN=VALUE`."""
    if text.lower().startswith("code:"):
        if not (pattern := text.partition(":")[2].strip()):
            raise InputError("--outcome code: takes a pattern, such as 'code:*hemorrhage*'")
        return Endpoint("code", pattern=pattern)
    if text.lower() == "readmission:time":
        return Endpoint("readmission")
    if computed := re.fullmatch(r"(?i)(readmission|long[-_]stay)(?::(.*))?", text):
        readmission = computed[1].lower() == "readmission"
        length = computed[2] or ("30d" if readmission else "7d")
        limit = duration(f"{length}d" if length.isdigit() else length, f"--outcome {computed[1]}")
        return Endpoint("readmission" if readmission else "long_stay", limit=limit)
    if text.lower() not in DEATH_OUTCOMES and Path(text).exists():
        return Endpoint(file=text)
    place, equals, value = text.rpartition("=")
    place, event = (place, value.strip()) if equals else (text, None)
    if event == "" or not place:
        raise InputError(f"--outcome takes COLUMN=VALUE, such as status=dead, not {text!r}")
    file, _, column = place.rpartition(":")
    if Path(place).is_file():
        return Endpoint(event=event, file=place)
    if file and Path(file).exists():
        return Endpoint(name=column, event=event, file=file)
    if re.search(r"[/\\]|\.\w+:" if event else r"[./\\]", place):
        return Endpoint(file=text)  # which the reader will not find
    return Endpoint(name=place, event=event)
