"""Codes that the user names by a pattern: those to drop, and those whose time of knowing is declared."""

import fnmatch
import glob
import re
import shlex
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions
from phenoloom.core.records import RawCode, Records

# For each word that `--known` takes, the `RawCode.timing` that it gives.
TIMINGS = {"before": "static", "time": "declared", "discharge": "discharge"}


def matches(pattern: str, codes: Iterable[tuple[str, str, str]]) -> np.ndarray:
    """Which of these (domain, code, label) fit a glob, or one of several that are joined by "|".

    Letter case does not matter. A glob fits the code or the label, and `domain:` narrows it.
    """
    globs = [each.strip() for each in pattern.split("|") if each.strip()]
    plain, narrowed = (
        re.compile("|".join(map(fnmatch.translate, chosen)) or "(?!)", re.IGNORECASE).match
        for chosen in (globs, [each for each in globs if ":" in each])
    )
    return np.array(
        [
            any(plain(text) or narrowed(f"{domain}:{text}") for text in (code, label) if text)
            for domain, code, label in codes
        ],
        dtype=bool,
    )


def raw_matches(pattern: str, codes: list[RawCode]) -> np.ndarray:
    return matches(pattern, ((raw.domain, raw.code, raw.label) for raw in codes))


def pattern_for(codes: Iterable[tuple[str, str]]) -> str:
    """A pattern for just these (domain, code), as it is typed in a shell."""
    return shlex.quote("|".join(glob.escape(f"{domain}:{code}").replace("|", "?") for domain, code in codes))


def with_declared_timing(records: Records, options: DataOptions) -> Records:
    """`records` with the timing of `--known` on its codes. Of two patterns that fit, the later counts."""
    codes = list(records.codes)
    for pattern, when in options.known.items():
        found = np.flatnonzero(raw_matches(pattern, codes))
        if not len(found) and not options.settled:
            raise InputError(f"--known: no code fits {pattern!r}; write DOMAIN:* for a whole domain")
        for i in found:
            codes[i] = codes[i]._replace(timing=TIMINGS[when.lower()])
    return replace(records, codes=codes)
