"""Which files are parts of one table, such as a month each, and so make one domain."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.records import NO_TIME, RawCode, Rows
from phenoloom.sources.event_codes import (
    ONE_DOMAIN,
)

MIN_SHARE = 0.5  # of one file's rows, patients or time, to be in common with another's


@dataclass
class _Contents:
    rows_by_code: dict[str, int]
    patients: np.ndarray
    period: tuple[float, float] | None  # without the earliest and the latest twentieth of the rows


def joined_domains(
    codes: list[RawCode], batches: list[Rows], subjects: pa.Table, names: Collection[str]
) -> dict[str, str]:
    """The domain for each of these `names` of files that shares its codes with another.

    Plain numbers are shared by chance, as 3893 is by a diagnosis and a procedure. Files of those are one
    table only if they also divide the patients or the time between them.
    """
    if len(names) < 2:
        return {}
    texts = {name: {raw.code for raw in codes if raw.domain == name} for name in sorted(names)}
    pairs = [(one, other) for one, other in combinations(texts, 2) if texts[one] & texts[other]]
    contents = {
        name: _contents(name, codes, batches, subjects) for name in {each for pair in pairs for each in pair}
    }
    tables = {name: frozenset([name]) for name in texts}
    for one, other in pairs:
        if tables[one] != tables[other] and _belong_together(contents[one], contents[other]):
            both = tables[one] | tables[other]
            tables |= dict.fromkeys(both, both)
    found = {raw.domain for raw in codes}
    joined: dict[str, str] = {}
    for table in sorted({each for each in tables.values() if len(each) > 1}, key=min):
        words = [word for word in min(table).split("_") if all(word in name.split("_") for name in table)]
        name = ONE_DOMAIN if found <= table else "_".join(words)
        taken = (found - table) | set(joined.values())
        joined |= dict.fromkeys(table, name if name and name not in taken else min(table))
    return joined


def _contents(name: str, codes: list[RawCode], batches: list[Rows], subjects: pa.Table) -> _Contents:
    own = np.array([raw.domain == name for raw in codes])
    batches = [rows for rows in batches if len(rows.code) and own[rows.code[0]]]  # each is from one file
    counts = sum(
        (np.bincount(rows.code, minlength=len(codes)) for rows in batches), np.zeros(len(codes), int)
    )
    rows_by_code: dict[str, int] = {}
    for i in np.flatnonzero(own):
        rows_by_code[codes[i].code] = rows_by_code.get(codes[i].code, 0) + int(counts[i])
    patient = pc.index_in(subjects["patient_id"], subjects["patient_id"]).to_numpy()
    present = np.zeros(len(subjects), dtype=bool)
    for rows in batches:
        present[patient[rows.subject]] = True
    times = [rows.time[rows.time != NO_TIME] for rows in batches if rows.time is not None]
    period = np.percentile(np.concatenate(times), [5, 95]) if sum(map(len, times)) else None
    return _Contents(rows_by_code, present, None if period is None else (period[0], period[1]))


def _belong_together(one: _Contents, other: _Contents) -> bool:
    shared = one.rows_by_code.keys() & other.rows_by_code.keys()
    smaller = min(one, other, key=lambda each: len(each.rows_by_code)).rows_by_code
    if sum(smaller[code] for code in shared) <= MIN_SHARE * sum(smaller.values()):
        return False
    if not all(code.replace(".", "").isdigit() for code in shared):
        return True
    if (one.patients & other.patients).sum() < MIN_SHARE * min(one.patients.sum(), other.patients.sum()):
        return True
    if one.period is None or other.period is None:
        return False
    return min(one.period[1], other.period[1]) < max(one.period[0], other.period[0])
