"""A study's design in plain words, for its report."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.cohort import Design
from phenoloom.core.durations import YEAR, in_words
from phenoloom.core.records import NO_TIME, Records
from phenoloom.prepare.columns import times
from phenoloom.prepare.plan import Plan


def design_of(table: pa.Table, unit: str, records: Records, plan: Plan) -> Design:
    """How to speak of the kept stays in `table`, of their window, and of an outcome by code."""
    options, closes = plan.options, bool(records.index and records.index.closes)
    baseline = options.timed and records.clock is None  # one visit, from which the follow-up counts
    start, last = times(table, "start"), times(table, "last")
    of_years = np.mean((start != NO_TIME) & (last > start + YEAR)) > 0.5
    people = pc.count_distinct(table["patient_id"]).as_py() == len(table) and bool(
        (records.clock != "stay" and (options.index_code or baseline or of_years)) or unit == "patient"
    )
    length = in_words(str(options.observe)).removeprefix("1 ") if plan.observe else None
    if closes:
        index = (
            f"the first code matching {quoted(options.index_code)}"
            if options.index_code
            else "the index time"
        )
        window = f"the {length} up to {index}" if length else f"all history up to {index}"
    elif length:
        window = f"the {length} from the index time" if records.index else f"the first {length}"
    else:
        window = "the baseline record" if baseline else "the whole record" if people else "the whole stay"
    outcome, endpoint = None, plan.endpoint
    if endpoint and endpoint.pattern:
        within = f" within {in_words(options.horizon)}" if options.horizon else ""
        outcome = f"a code matching {quoted(endpoint.pattern)}{within}"
    elif endpoint and endpoint.kind == "readmission" and options.timed:
        outcome = "readmission"
    comes_later = closes or plan.observe or baseline or (endpoint and endpoint.competes_with_death)
    return Design("people" if people else "stays", window, outcome, plan.predicting and not comes_later)


def quoted(pattern: str) -> str:
    """A pattern as a sentence has it."""
    return " or ".join(f"“{each.strip()}”" for each in pattern.split("|") if each.strip())
