"""The sweep: one pass over a block, which updates its pathways and adds up what updates the phenotypes.

Every gradient is `grad_pos - grad_neg`, both non-negative: a push down and a pull up. A value is multiplied by
`grad_neg / grad_pos`. Positions count floats,
so neighbouring steps lie `LANES` apart. A strip may reach past its tile, where no step is observed.
"""

import numpy as np

from phenoloom.engine.jit import inlined, kernel
from phenoloom.engine.simd import (
    LANES,
    STRIP,
    Lanes,
    accumulate,
    bits,
    fold,
    horizontal_sum,
    load,
    load_strip,
    log,
    maximum,
    minimum,
    spread_strip,
    store,
    totals_of,
    where,
)
from phenoloom.temporal.losses import POISSON, SATURATED, SQUARED, Objective
from phenoloom.temporal.phenotypes import Entries
from phenoloom.temporal.rare_codes import RareCodes, find_rare_codes, push_everywhere, settle, visit_cells
from phenoloom.temporal.starts import Scratch, penalise, update
from phenoloom.temporal.tiles import Tiles, find_shifts

# What a sweep adds up: nothing, the pull and push on the phenotypes, or those and the objective.
NO_SUMS, GRADIENTS, SCORED = range(3)


@kernel
def sweep(
    tiles: Tiles,
    pathways: np.ndarray,
    momentum: np.ndarray,
    entries: Entries,
    objective: Objective,
    n_updates: int,
    sums: int,
) -> tuple[np.ndarray, float]:
    """Update the pathways `n_updates` times in place. No stay's result depends on any other stay.

    Returns pairs of sums from just before the last update: the pull and push on each entry, and then on the
    background of each code that has entries, and last `starts.update`'s for each phenotype. With them comes
    the loss of those codes plus the penalties on the pathways.
    """
    longest = np.diff(tiles.step_offsets).max()
    by_step = (longest + STRIP) * LANES
    by_start = (entries.n_rows * longest + entries.span + STRIP) * LANES
    scratch = Scratch(
        _zeros(by_step),
        _zeros(by_step),
        _zeros(by_start),
        _zeros(by_start),
        _zeros(by_step),
        _zeros(by_step),
        _zeros(by_step),
    )
    n_pairs = len(entries.rows) + len(entries.codes) + entries.n_rows // entries.variants
    pairs, shifts = _zeros(2 * n_pairs * LANES), np.empty(len(entries.rows), dtype=np.int64)
    value, length, rare = 0.0, 0, find_rare_codes(entries, objective)
    for tile in range(len(tiles.step_offsets) - 1):
        first, end = tiles.step_offsets[tile], tiles.step_offsets[tile + 1]
        if end - first != length:
            length = end - first
            find_shifts(tiles, tile, entries, shifts)
            scratch.grad_neg[:] = scratch.grad_pos[:] = (
                0  # what gathered between the rows may now lie inside one
            )
        for step in range(length + STRIP):
            stays = tiles.observed[first + step] if step < length else 0
            store(scratch.observed, step * LANES, where(bits(stays), 1, 0))
        for remaining in range(n_updates - 1, -1, -1):
            now = NO_SUMS if remaining else sums
            if len(rare.pooled):
                push_everywhere(rare, pathways, first * entries.n_rows * LANES, length, now, scratch)
                value += visit_cells(
                    rare, tiles, tile, pathways, entries, shifts, now, now == SCORED, scratch, pairs
                )
            value += _sweep_tile(
                tiles, tile, pathways, momentum, entries, rare, shifts, objective, now, scratch, pairs
            )
    totals = totals_of(pairs, 2 * n_pairs).reshape(-1, 2)
    if sums and len(rare.pooled):
        value += settle(rare, entries, objective.loss, totals)
    return totals, value


@kernel
def _zeros(size: int) -> np.ndarray:
    spare = np.zeros(size + LANES, dtype=np.float32)
    return spare[-np.int64(spare.ctypes.data) % (4 * LANES) // 4 :]


@inlined
def _sweep_tile(
    tiles: Tiles,
    tile: int,
    pathways: np.ndarray,
    momentum: np.ndarray,
    entries: Entries,
    rare: RareCodes,
    shifts: np.ndarray,
    objective: Objective,
    sums: int,
    scratch: Scratch,
    pairs: np.ndarray,
) -> float:
    length = tiles.step_offsets[tile + 1] - tiles.step_offsets[tile]
    origin = tiles.step_offsets[tile] * entries.n_rows * LANES
    cell, last_cell = np.uint64(tiles.cell_offsets[tile]), np.uint64(tiles.cell_offsets[tile + 1])
    value = 0.0
    for place in range(len(entries.codes)):
        code = np.uint64(entries.codes[place])
        if rare.places[code] >= 0:
            continue
        while cell < last_cell and np.uint64(tiles.codes[cell]) <= code:
            if np.uint64(tiles.codes[cell]) == code:
                at = tiles.steps[cell] * LANES
                store(
                    scratch.values,
                    at,
                    where(bits(tiles.lanes[cell]), tiles.values[cell], load(scratch.values, at)),
                )
            cell += np.uint64(1)
        begin, end = np.uint64(entries.offsets[code]), np.uint64(entries.offsets[code + np.uint64(1)])
        for at in range(0, length * LANES, STRIP * LANES):
            y = _convolve(
                pathways, origin + at, entries.weights, shifts, begin, end, entries.background[code]
            )
            x = load_strip(scratch.values, at)
            store(scratch.values, at, spread_strip(0))
            seen, x = where(x < 0, 0, load_strip(scratch.observed, at)), maximum(x, 0)
            reward, slope = _slopes(objective.loss, x, y, seen)
            for entry in range(begin, end):
                start, weight = at + shifts[entry], entries.weights[entry]
                store(scratch.grad_neg, start, load_strip(scratch.grad_neg, start) + weight * reward)
                store(scratch.grad_pos, start, load_strip(scratch.grad_pos, start) + weight * slope)
                if sums:
                    starts = load_strip(pathways, origin + start)
                    _add(pairs, np.int64(entry), fold(starts * reward), fold(starts * slope))
            if sums and objective.background:
                _add(pairs, len(shifts) + place, fold(reward), fold(slope))
            if sums == SCORED:
                value += horizontal_sum(fold(_losses(objective.loss, x, y, seen)))
    for r in range(entries.n_rows // entries.variants):
        row = (r * entries.variants * length + entries.span - 1) * LANES
        if objective.beta > 0 or entries.variants > 1:
            penalty = penalise(pathways, origin + row, length, entries, objective.beta, scratch)
            if sums == SCORED:
                value += horizontal_sum(penalty)
        before, after = update(pathways, momentum, origin, row, length, entries, objective, scratch)
        if sums:
            _add(pairs, len(shifts) + len(entries.codes) + r, before, after)
    return value


@inlined
def _convolve(
    pathways: np.ndarray,
    at: int,
    weights: np.ndarray,
    shifts: np.ndarray,
    begin: np.uint64,
    end: np.uint64,
    level: float,
) -> Lanes:
    y = spread_strip(level)
    for entry in range(begin, end):
        y += weights[entry] * load_strip(pathways, at + shifts[entry])
    return y


@inlined
def _slopes(loss: int, x: Lanes, y: Lanes, seen: Lanes) -> tuple[Lanes, Lanes]:
    """The slopes of each cell's reward and cost."""
    if loss == SQUARED:
        return 2 * x, 2 * y * seen
    if loss == POISSON:
        return x / y, seen
    above = 1 + y
    if loss == SATURATED:
        y = where(y > 1, above, y)
    inverse = 1 / (y * above)  # one division serves both
    return x * above * inverse, seen * y * inverse


@inlined
def _losses(loss: int, x: Lanes, y: Lanes, seen: Lanes) -> Lanes:
    if loss == SQUARED:
        return y * (seen * y - 2 * x)
    if loss == POISSON:
        return seen * y - x * log(y)
    rewarded = minimum(y, (1 + y) / 2) if loss == SATURATED else y
    return seen * log((1 + y) / where(x > 0, rewarded, 1))


@inlined
def _add(pairs: np.ndarray, pair: int | np.int64, first: Lanes, second: Lanes) -> None:
    accumulate(pairs, 2 * pair, first)
    accumulate(pairs, 2 * pair + 1, second)
