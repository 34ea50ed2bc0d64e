"""From placed rows to each stay's steps and its events in time order."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from phenoloom.core.cohort import Events
from phenoloom.core.durations import YEAR
from phenoloom.core.errors import InputError
from phenoloom.core.limits import MAX_CELLS, MAX_STAY, MAX_STEPS
from phenoloom.core.ragged import offsets_of
from phenoloom.core.records import NEVER, NO_TIME
from phenoloom.prepare.columns import times
from phenoloom.prepare.placement import Placed
from phenoloom.prepare.plan import Plan

EVENTS_AT_A_TIME = 250_000  # so that the 64-bit keys of all the events are never held at once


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


def stay_ranges(offsets: np.ndarray) -> np.ndarray:
    """The edges of runs of stays that have about `EVENTS_AT_A_TIME` events each."""
    size = max(EVENTS_AT_A_TIME, int(offsets[-1]) // 200)
    cuts = np.searchsorted(offsets, np.arange(size, offsets[-1], size))
    return np.unique([0, *cuts, len(offsets) - 1])


def in_pieces(events: Events) -> Iterator[Events]:
    """The events of each of `stay_ranges`, and then of no stay."""
    edges = stay_ranges(events.offsets)
    return (events.between(low, high) for low, high in zip(edges, [*edges[1:], edges[-1]], strict=True))


def ordered_events(
    pieces: list[Placed], position: np.ndarray, bounds: tuple[np.ndarray, np.ndarray], plan: Plan
) -> tuple[Events, np.ndarray]:
    """The events sorted by stay, time and code, and each stay's steps.

    `position` gives each code's place in the vocabulary, and `bounds` is from `step_bounds`.
    """
    steps, most = bounds[0].copy(), bounds[1]
    sizes = np.zeros(len(steps), dtype=np.int64)
    for piece in pieces:
        np.add.at(sizes, piece.stay, 1)
    offsets = offsets_of(sizes)
    codes, first, last = (np.zeros(offsets[-1], dtype=np.int32) for _ in range(3))
    if all(piece.until is None for piece in pieces):
        last = first
    valued = any(piece.value is not None for piece in pieces)
    values = np.full(offsets[-1], np.nan, dtype=np.float32) if valued else None
    if valued and plan.options.repeated == "last" and not any(piece.begin.any() for piece in pieces):
        raise InputError("--repeated last needs times that tell which value came last; leave it out")
    cells = 0
    for low, high, rows in _by_range(pieces, stay_ranges(offsets)):
        code, into = position[rows.code], slice(offsets[low], offsets[high])
        order = _order(rows.stay - low, rows.begin, code)
        if plan.options.repeated == "last" and rows.value is not None:
            # Of values at one time the highest is the last, whatever the order of the file.
            order = np.lexsort((rows.value, code, rows.begin, rows.stay))
        codes[into] = code[order]
        if values is not None and rows.value is not None:
            values[into] = rows.value[order]
        if not plan.options.step:
            continue
        begin, own = rows.begin[order], sizes[low:high]
        until = None if rows.until is None else rows.until[order]
        if plan.step:
            covered = _covered(begin, until, own, steps[low:high], most[low:high], plan)
        else:
            covered = _moments(begin, own, steps[low:high])
        first[into], last[into] = covered
        if until is not None:  # an event with no time of its own covers no step
            last[into] = np.where(until < 0, covered[0] - 1, covered[1])
        if plan.options.running != "starts":
            cells += int((covered[1] - covered[0]).sum())
    if cells > MAX_CELLS:
        raise InputError(
            f"the events cover {cells:,} steps, and the limit is {MAX_CELLS:,}; give a longer --step"
        )
    return Events(offsets, codes, first, last, values), steps


def _by_range(pieces: list[Placed], edges: np.ndarray) -> Iterator[tuple[int, int, Placed]]:
    """The rows of each range of stays. Empties `pieces`, so that each is freed after its last range."""
    range_of_stay = np.repeat(np.arange(len(edges) - 1, dtype=np.uint8), np.diff(edges))
    parts: list[list[Placed]] = [[] for _ in edges[1:]]
    while pieces:
        piece = pieces.pop()
        ranges = range_of_stay[piece.stay]
        if (ranges[1:] < ranges[:-1]).any():
            order = np.argsort(ranges, kind="stable")
            piece, ranges = piece.take(order), ranges[order]
        cuts = np.searchsorted(ranges, np.arange(len(edges), dtype=np.uint8))
        for i in np.flatnonzero(np.diff(cuts)):
            parts[i].append(piece.take(slice(cuts[i], cuts[i + 1])))
    for low, high, part in zip(edges[:-1].tolist(), edges[1:].tolist(), parts, strict=True):
        if part:
            yield low, high, Placed.joined(part)
            part.clear()


def _moments(begin: np.ndarray, sizes: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One step for each distinct time of a stay. `sizes` counts each stay's events; `steps` is updated."""
    starts, sizes, filled = offsets_of(sizes)[:-1][sizes > 0], sizes[sizes > 0], sizes > 0
    moments = np.cumsum(np.diff(begin, prepend=0) != 0)
    step = moments - np.repeat(moments[starts], sizes)
    steps[filled] = step[starts + sizes - 1] + 1
    return step, step


def _covered(
    begin: np.ndarray,
    until: np.ndarray | None,
    sizes: np.ndarray,
    steps: np.ndarray,
    most: np.ndarray,
    plan: Plan,
) -> tuple[np.ndarray, np.ndarray]:
    """Each event's first and last step. A stay's `steps` grow, up to `most`, to hold its events."""
    starts, filled, final = offsets_of(sizes)[:-1][sizes > 0], sizes > 0, np.repeat(most - 1, sizes)
    first = last = np.minimum(begin // plan.step, final)
    if until is not None:
        until = np.maximum(until, begin)
        # In a window, an order with no stop runs as long as one whose stop lies after it.
        last = np.where(
            until == NEVER, final if plan.observe else first, np.minimum(until // plan.step, final)
        )
    steps[filled] = np.maximum(steps[filled], np.maximum.reduceat(last, starts) + 1)
    return first, last if until is None else np.where(until == NEVER, np.repeat(steps - 1, sizes), last)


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
