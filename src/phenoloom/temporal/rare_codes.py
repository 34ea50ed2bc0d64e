"""The part of a sweep for codes whose weights are all small, in time that follows their events alone.

Most codes of a health record are rare. For such a code the cost of a cell is taken as linear in the starts:
`cost(b + Σ wW) ≈ cost(b) + Σ W (cost(b + w) - cost(b))`. That is exact where at most one whole occurrence reaches
the cell, and always under the Poisson loss. The push of all these codes then pools into one number a row and lag.
"""

from typing import NamedTuple

import numpy as np

from phenoloom.engine.jit import inlined, kernel
from phenoloom.engine.simd import (
    LANES,
    STRIP,
    accumulate,
    bits,
    broadcast,
    fold,
    horizontal_sum,
    load,
    load_strip,
    log,
    maximum,
    store,
    totals_of,
    where,
)
from phenoloom.temporal.losses import POISSON, SQUARED, Objective
from phenoloom.temporal.phenotypes import Entries
from phenoloom.temporal.starts import Scratch
from phenoloom.temporal.tiles import Tiles, cells_of, fitted_cell

MAX_WEIGHT = 0.25  # of one code, over all phenotypes
MAX_BACKGROUND = 0.02  # above it, so many cells hold an event that visiting all is quicker
MIN_CODES = 16  # fewer are not worth a second pass


class RareCodes(NamedTuple):
    places: np.ndarray  # for each code, its place in `Entries.codes` if it is rare, or else -1
    costs: np.ndarray  # of one whole start, for each entry
    pooled: np.ndarray  # (rows, span): those costs added up; empty if no code is rare
    # In lanes: the starts that reach an observed step, by row and lag, and last those steps.
    exposure: np.ndarray


@kernel
def find_rare_codes(entries: Entries, objective: Objective) -> RareCodes:
    places, count = np.full(len(entries.background), -1, dtype=np.int32), 0
    if objective.loss == POISSON or (objective.loss != SQUARED and objective.max_pathway <= 1):
        for place, code in enumerate(entries.codes):
            summed = entries.weights[entries.offsets[code] : entries.offsets[code + 1]].sum()
            if summed < MAX_WEIGHT * entries.variants and entries.background[code] < MAX_BACKGROUND:
                places[code], count = place, count + 1
    if count < MIN_CODES:
        places[:] = -1
    costs = np.zeros(len(entries.weights), dtype=np.float32)
    pooled = np.zeros((entries.n_rows * (count >= MIN_CODES), entries.span), dtype=np.float32)
    for code in np.flatnonzero(places >= 0):
        for entry in range(entries.offsets[code], entries.offsets[code + 1]):
            weight, level = entries.weights[entry], entries.background[code]
            costs[entry] = weight if objective.loss == POISSON else np.log1p(weight / (1 + level))
            pooled[entries.rows[entry], entries.lags[entry]] += costs[entry]
    return RareCodes(places, costs, pooled, np.zeros((pooled.size + 1) * LANES, dtype=np.float32))


@inlined
def push_everywhere(
    rare: RareCodes, pathways: np.ndarray, origin: int, length: int, sums: int, scratch: Scratch
) -> None:
    """The push of the rare codes in one tile, as if none of their cells were hidden."""
    n_rows, span = rare.pooled.shape
    for at in range(0, length * LANES, STRIP * LANES):
        seen = load_strip(scratch.observed, at)
        for row in range(n_rows):
            for lag in range(span):
                cost = rare.pooled[row, lag]
                if cost > 0:
                    start = at + (row * length + span - 1 - lag) * LANES
                    store(scratch.grad_pos, start, load_strip(scratch.grad_pos, start) + cost * seen)
                    if sums:
                        accumulate(
                            rare.exposure,
                            row * span + lag,
                            fold(load_strip(pathways, origin + start) * seen),
                        )
        if sums:
            accumulate(rare.exposure, n_rows * span, fold(seen))


@inlined
def visit_cells(
    rare: RareCodes,
    tiles: Tiles,
    tile: int,
    pathways: np.ndarray,
    entries: Entries,
    shifts: np.ndarray,
    sums: int,
    scored: bool,
    scratch: Scratch,
    pairs: np.ndarray,
) -> float:
    """Add the gradient of the rare codes' events, and subtract that of their masked cells. Returns minus the reward.

    In `pairs`, the push counts the hidden exposure until `settle`.
    """
    origin, rewards = tiles.step_offsets[tile] * entries.n_rows * LANES, broadcast(0)
    for cell in cells_of(tiles, tile):
        code = np.uint64(tiles.codes[cell])
        if rare.places[code] < 0:
            continue
        own = range(np.uint64(entries.offsets[code]), np.uint64(entries.offsets[code + np.uint64(1)]))
        at, stays, level = (
            tiles.steps[cell] * LANES,
            bits(tiles.lanes[cell]),
            len(shifts) + rare.places[code],
        )
        if tiles.values[cell] < 0:
            hidden = where(stays, load(scratch.observed, at), 0)
            for entry in own:
                start = at + shifts[entry]
                store(
                    scratch.grad_pos,
                    start,
                    maximum(load(scratch.grad_pos, start) - rare.costs[entry] * hidden, 0),
                )
                if sums:
                    accumulate(pairs, 2 * np.int64(entry) + 1, load(pathways, origin + start) * hidden)
            if sums:
                accumulate(pairs, 2 * level + 1, hidden)
            continue
        x, y = where(stays, tiles.values[cell], 0), fitted_cell(tiles, tile, cell, pathways, entries, shifts)
        reward = x / y
        for entry in own:
            start = at + shifts[entry]
            store(scratch.grad_neg, start, load(scratch.grad_neg, start) + entries.weights[entry] * reward)
            if sums:
                accumulate(pairs, 2 * np.int64(entry), load(pathways, origin + start) * reward)
        if sums:
            accumulate(pairs, 2 * level, reward)
        if scored:
            rewards += x * log(y)
    return -horizontal_sum(rewards)


@kernel
def settle(rare: RareCodes, entries: Entries, loss: int, totals: np.ndarray) -> float:
    """Put the push on the rare codes' weights and background into `totals`. Returns the cost of their cells."""
    exposure, cost = totals_of(rare.exposure, rare.pooled.size + 1), 0.0
    curved = loss != POISSON
    for code in np.flatnonzero(rare.places >= 0):
        level, own = np.float64(entries.background[code]), len(entries.rows) + rare.places[code]
        cells, slope = exposure[-1] - totals[own, 1], 1 / (1 + curved * level)
        cost += cells * (np.log1p(level) if curved else level)
        totals[own, 1] = cells * slope
        for entry in range(entries.offsets[code], entries.offsets[code + 1]):
            reached = max(
                exposure[entries.rows[entry] * entries.span + entries.lags[entry]] - totals[entry, 1], 0
            )
            totals[entry, 1] = reached / (1 + curved * (level + entries.weights[entry]))
            totals[own, 1] += totals[entry, 1] - reached * slope
            cost += reached * rare.costs[entry]
    return cost
