"""From placed rows to each stay's steps and its events in time order."""

import numpy as np
import pyarrow as pa

from phenoloom.core.cohort import Events
from phenoloom.core.durations import YEAR
from phenoloom.core.errors import InputError
from phenoloom.core.limits import MAX_CELLS, MAX_STAY, MAX_STEPS
from phenoloom.core.ragged import offsets_of
from phenoloom.core.records import NEVER, NO_TIME
from phenoloom.prepare.columns import times
from phenoloom.prepare.plan import Plan


def step_bounds(table: pa.Table, plan: Plan, closes: bool) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most steps of each stay. They differ where only the kept events can tell.

    Nothing after the window may set a stay's length, so its last event does not.
    """
    start, end, last = (times(table, name) for name in ("start", "end", "last"))
    if closes:
        end = last = times(table, "index")
    length = np.where(start == NO_TIME, 0, np.maximum(last - start, 0))
    if not plan.step:
        return np.ones(len(table), dtype=np.int64), np.ones(len(table), dtype=np.int64)
    if plan.observe:
        length = np.where(
            (end == NO_TIME) | plan.predicting, plan.observe - 1, np.minimum(length, plan.observe - 1)
        )
    if length.max() > MAX_STAY:
        stay_id = table["stay_id"][int(length.argmax())]
        raise InputError(
            f"stay {stay_id} lasts over {MAX_STAY // YEAR} years, which is the limit; check its dates"
        )
    steps = length // plan.step + 1
    check_steps(steps, table)
    if plan.observe:
        return np.where((end == NO_TIME) & (not plan.predicting), 1, steps), steps
    return steps, np.where(end == NO_TIME, MAX_STEPS, steps)


def check_steps(steps: np.ndarray, table: pa.Table) -> None:
    fix = "give a longer --step, a window with --observe, or --max-stay"
    if steps.max() > MAX_STEPS:
        stay_id = table["stay_id"][int(steps.argmax())]
        raise InputError(f"stay {stay_id} has {steps.max():,} steps, and the limit is {MAX_STEPS:,}; {fix}")
    if steps.sum() > MAX_CELLS:
        raise InputError(
            f"the stays have {steps.sum():,} steps in all, and the limit is {MAX_CELLS:,}; {fix}"
        )


def ordered_events(
    stay: np.ndarray,
    code: np.ndarray,
    begin: np.ndarray,
    until: np.ndarray | None,
    bounds: tuple[np.ndarray, np.ndarray],
    plan: Plan,
) -> tuple[Events, np.ndarray]:
    """The events sorted by stay, time and code, and each stay's steps. `bounds` is from `step_bounds`."""
    steps, most = bounds[0].copy(), bounds[1]
    offsets = offsets_of(np.bincount(stay, minlength=len(steps)))
    order = _order(stay, begin, code)
    code = code[order]
    if not plan.options.step:
        zeros = np.zeros(len(code), dtype=np.int32)
        return Events(offsets, code, zeros, zeros), steps
    stay, begin = np.repeat(np.arange(len(steps), dtype=np.int32), np.diff(offsets)), begin[order]
    if not plan.step:  # one step for each distinct time
        moments = np.cumsum(
            (np.diff(begin, prepend=-1) != 0) | (np.diff(stay, prepend=-1) != 0), dtype=np.int32
        )
        first = moments - moments[offsets[stay]]
        np.maximum.at(steps, stay, first + np.int64(1))
        return Events(offsets, code, first, first), steps
    first = last = np.minimum(begin // plan.step, most[stay] - 1)
    if until is not None:
        until = until[order]
        last = np.where(until == NEVER, first, np.minimum(until // plan.step, most[stay] - 1))
    np.maximum.at(steps, stay, last + 1)
    if until is not None:
        if plan.observe:  # as long as an order whose stop lies after the window
            steps[stay[until == NEVER]] = most[stay[until == NEVER]]
        last = np.where(until == NEVER, steps[stay] - 1, last)
        if (cells := int((last - first + 1).sum())) > MAX_CELLS:
            raise InputError(
                f"the events cover {cells:,} steps, and the limit is {MAX_CELLS:,}; give a longer --step"
            )
    first = first.astype(np.int32)
    return Events(offsets, code, first, first if until is None else last.astype(np.int32)), steps


def _order(stay: np.ndarray, begin: np.ndarray, code: np.ndarray) -> np.ndarray:
    """`lexsort`, but through one key where the three fit in it, which is several times faster."""
    n_codes, tick = int(code.max(initial=0)) + 1, 1
    room = 2**63 // ((int(stay.max(initial=0)) + 1) * n_codes)
    if (latest := int(begin.max(initial=0))) >= room:
        tick = int(np.gcd.reduce(begin))
    if latest // tick >= room:
        return np.lexsort((code, begin, stay))
    key = stay.astype(np.int64) * (latest // tick + 1)
    key += begin // tick if tick > 1 else begin
    key *= n_codes
    key += code
    return np.argsort(key)
