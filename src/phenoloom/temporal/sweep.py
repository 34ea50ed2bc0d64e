"""The sweep: multiplicative updates of a block's pathways, then the sums that update the phenotypes.

Every gradient is `push - pull`, both non-negative, and a value is multiplied by `pull / push`. Positions count
floats, so neighbouring steps lie `LANES` apart.
"""

from typing import NamedTuple

import numpy as np

from phenoloom.engine.jit import inlined, kernel
from phenoloom.engine.lanes import (
    LANES,
    Lanes,
    any_lane,
    bits,
    load,
    log,
    maximum,
    minimum,
    spread,
    store,
    total,
    where,
)
from phenoloom.temporal.losses import GAP_COST, POISSON, SATURATED, SQUARED, Objective
from phenoloom.temporal.phenotypes import Entries
from phenoloom.temporal.tiles import Tiles

LEAST_PATHWAY = 1e-6  # a start at exactly zero could never grow again
INERTIA = 0.75  # the share of a value's last change that it repeats, while the direction holds
MOST_GROWTH = 4.0  # in one update, beyond the plain step


class Sums(NamedTuple):
    """For each entry and then each code's background; the loss of each code that has entries; the penalties."""

    pull: np.ndarray
    push: np.ndarray
    losses: np.ndarray
    penalty: float


class _Scratch(NamedTuple):
    fitted: np.ndarray  # one code's reconstruction, by step
    slopes: np.ndarray  # of its cost, by step
    rewards: np.ndarray  # the slope of its reward, by cell
    pull: np.ndarray  # in the form of a tile's pathways
    push: np.ndarray
    usage: np.ndarray  # one phenotype's starts, summed over its variants
    shares: np.ndarray
    crowding: np.ndarray


@kernel
def sweep(
    tiles: Tiles,
    pathways: np.ndarray,
    momentum: np.ndarray,
    entries: Entries,
    objective: Objective,
    n_updates: int,
    with_sums: bool,
    with_loss: bool,
) -> Sums:
    """Update the pathways `n_updates` times in place. No stay's result depends on any other stay."""
    longest = np.diff(tiles.step_offsets).max()
    by_step, by_start = (
        (longest + 2 * entries.window) * LANES,
        (entries.n_rows * longest + entries.span) * LANES,
    )
    scratch = _Scratch(
        _zeros(by_step),
        _zeros(by_step),
        _zeros(by_step * LANES),
        _zeros(by_start),
        _zeros(by_start),
        _zeros(by_step),
        _zeros(by_step),
        _zeros(by_step),
    )
    n_sums = (len(entries.rows) + len(entries.codes)) * with_sums
    pull, push = _zeros(n_sums * LANES), _zeros(n_sums * LANES)
    losses, penalties = np.zeros(len(entries.codes)), 0.0
    for tile in range(len(tiles.step_offsets) - 1):
        length = tiles.step_offsets[tile + 1] - tiles.step_offsets[tile]
        origin = tiles.step_offsets[tile] * entries.n_rows * LANES
        for update in range(n_updates + with_sums):
            summing = update == n_updates
            scoring = summing and with_loss
            end = tiles.cell_offsets[tile]
            for place, code in enumerate(entries.codes):
                begin, end = _cells_of(tiles, tile, code, end)
                _convolve(pathways, origin, length, entries, code, scratch.fitted)
                _differentiate(tiles, tile, begin, end, objective.loss, scratch)
                if scoring:
                    losses[place] += _code_loss(tiles, tile, begin, end, objective.loss, scratch)
                if summing:
                    _gather(tiles, begin, end, pathways, origin, length, entries, place, scratch, pull, push)
                else:
                    _scatter(tiles, begin, end, length, entries, code, scratch)
            if scoring or not summing:
                for r in range(entries.n_rows // entries.variants):
                    row = (r * entries.variants * length + entries.span - 1) * LANES
                    penalty = _penalise(pathways, origin + row, length, entries, objective.beta, scratch)
                    if scoring:
                        penalties += total(penalty)
                    else:
                        _update(pathways, momentum, origin, row, length, entries, objective, scratch)
    sums = Sums(np.empty(n_sums), np.empty(n_sums), losses, penalties)
    for at in range(n_sums):
        sums.pull[at], sums.push[at] = total(load(pull, at * LANES)), total(load(push, at * LANES))
    return sums


@inlined
def _zeros(size: int) -> np.ndarray:
    spare = np.zeros(size + LANES, dtype=np.float32)
    return spare[-np.int64(spare.ctypes.data) % (4 * LANES) // 4 :]


@inlined
def _cells_of(tiles: Tiles, tile: int, code: int, begin: int) -> tuple[int, int]:
    last = tiles.cell_offsets[tile + 1]
    while begin < last and tiles.codes[begin] < code:
        begin += 1
    end = begin
    while end < last and tiles.codes[end] == code:
        end += 1
    return begin, end


@inlined
def _convolve(
    pathways: np.ndarray, origin: int, length: int, entries: Entries, code: int, fitted: np.ndarray
) -> None:
    """Four steps at a time, in registers; the steps past the tile's end are never read."""
    for step in range(0, length * LANES, 4 * LANES):
        a = b = c = d = spread(entries.background[code])
        second, third, fourth = _next_three(step, length * LANES)
        for entry in range(entries.offsets[code], entries.offsets[code + 1]):
            at, weight = origin + _shift(entries, entry, length), entries.weights[np.uint64(entry)]
            a += weight * load(pathways, at + step)
            b += weight * load(pathways, at + second)
            c += weight * load(pathways, at + third)
            d += weight * load(pathways, at + fourth)
        store(fitted, step, a)
        store(fitted, second, b)
        store(fitted, third, c)
        store(fitted, fourth, d)


@inlined
def _next_three(step: int, end: int) -> tuple[int, int, int]:
    last = end - LANES
    return min(step + LANES, last), min(step + 2 * LANES, last), min(step + 3 * LANES, last)


@inlined
def _shift(entries: Entries, entry: int, length: int) -> int:
    """From a step to the start that reaches it through this entry, within a tile's pathways."""
    at = np.uint64(entry)
    return (entries.rows[at] * length + entries.span - 1 - entries.lags[at]) * LANES


@inlined
def _differentiate(tiles: Tiles, tile: int, begin: int, end: int, loss: int, scratch: _Scratch) -> None:
    first = tiles.step_offsets[tile]
    for step in range(tiles.step_offsets[tile + 1] - first):
        y = load(scratch.fitted, step * LANES)
        slope = 1 / (1 + y) if loss < POISSON else spread(1) if loss == POISSON else 2 * y
        store(scratch.slopes, step * LANES, where(bits(tiles.observed[np.uint64(first + step)]), slope, 0))
    for cell in range(begin, end):
        at, value = tiles.steps[np.uint64(cell)] * LANES, tiles.values[np.uint64(cell)]
        stays = bits(tiles.lanes[np.uint64(cell)])
        if value < 0:
            store(scratch.slopes, at, where(stays, 0, load(scratch.slopes, at)))
            value = np.float32(0)
        y = load(scratch.fitted, at)
        if loss == SATURATED:
            y = where(y > 1, y + 1, y)
        reward = spread(2 * value) if loss == SQUARED else value / y
        store(scratch.rewards, (cell - begin) * LANES, where(stays, reward, 0))


@inlined
def _code_loss(tiles: Tiles, tile: int, begin: int, end: int, loss: int, scratch: _Scratch) -> float:
    summed = spread(0)
    for step in range(tiles.step_offsets[tile + 1] - tiles.step_offsets[tile]):
        y = load(scratch.fitted, step * LANES)
        cost = log(1 + y) if loss < POISSON else y if loss == POISSON else y * y
        summed += where(load(scratch.slopes, step * LANES) > 0, cost, 0)
    for cell in range(begin, end):
        y = load(scratch.fitted, tiles.steps[cell] * LANES)
        reward = 2 * y if loss == SQUARED else log(minimum(y, (1 + y) / 2) if loss == SATURATED else y)
        summed -= where(bits(tiles.lanes[cell]), max(tiles.values[cell], 0) * reward, 0)
    return total(summed)


@inlined
def _scatter(
    tiles: Tiles, begin: int, end: int, length: int, entries: Entries, code: int, scratch: _Scratch
) -> None:
    """Add one code's part to the pull and push on each start."""
    for entry in range(entries.offsets[code], entries.offsets[code + 1]):
        shift, weight = _shift(entries, entry, length), entries.weights[np.uint64(entry)]
        step = entries.lags[np.uint64(entry)] * LANES
        for at in range(step, step + (length - entries.span + 1) * LANES, LANES):
            store(
                scratch.push, shift + at, load(scratch.push, shift + at) + weight * load(scratch.slopes, at)
            )
        for cell in range(begin, end):
            at = shift + tiles.steps[np.uint64(cell)] * LANES
            reward = load(scratch.rewards, (cell - begin) * LANES)
            store(scratch.pull, at, load(scratch.pull, at) + weight * reward)


@inlined
def _gather(
    tiles: Tiles,
    begin: int,
    end: int,
    pathways: np.ndarray,
    origin: int,
    length: int,
    entries: Entries,
    place: int,
    scratch: _Scratch,
    pull: np.ndarray,
    push: np.ndarray,
) -> None:
    """Add this tile's part to the pull and push on one code's entries and background."""
    code = entries.codes[place]
    for entry in range(entries.offsets[code], entries.offsets[code + 1]):
        shift = origin + _shift(entries, entry, length)
        step = entries.lags[np.uint64(entry)] * LANES
        pulled, pushed = load(pull, entry * LANES), load(push, entry * LANES)
        for at in range(step, step + (length - entries.span + 1) * LANES, LANES):
            pushed += load(pathways, shift + at) * load(scratch.slopes, at)
        for cell in range(begin, end):
            at = shift + tiles.steps[np.uint64(cell)] * LANES
            pulled += load(pathways, at) * load(scratch.rewards, (cell - begin) * LANES)
        store(pull, entry * LANES, pulled)
        store(push, entry * LANES, pushed)
    at = (len(entries.rows) + place) * LANES
    store(pull, at, load(pull, at) + _add_up(scratch.rewards, 0, end - begin, LANES))
    store(push, at, load(push, at) + _add_up(scratch.slopes, 0, length, LANES))


@inlined
def _add_up(array: np.ndarray, first: int, count: int, stride: int) -> Lanes:
    summed = spread(0)
    for index in range(count):
        summed += load(array, first + index * stride)
    return summed


@inlined
def _penalise(
    pathways: np.ndarray, first: int, length: int, entries: Entries, beta: float, scratch: _Scratch
) -> Lanes:
    """One phenotype's cost of succession (Eq. 5) and of gaps. The slope of the first goes to `crowding`."""
    n_starts, reach = length - entries.span + 1, entries.window
    penalty = spread(0)
    for start in range(n_starts):
        at = first + start * LANES
        paused = _add_up(pathways, at + length * LANES, entries.variants - 1, length * LANES)
        penalty += GAP_COST * paused
        store(scratch.usage, start * LANES, load(pathways, at) + paused)
        store(scratch.crowding, start * LANES, 0)
    if beta == 0:
        return penalty
    crowded = False
    nearby = _add_up(scratch.usage, 0, min(reach, n_starts), LANES)
    for start in range(n_starts):
        nearby = _slide(nearby, scratch.usage, start, reach, n_starts)
        share = spread(0)
        if any_lane(nearby > 1):
            crowded = True
            usage, excess = load(scratch.usage, start * LANES), maximum(nearby, 1)
            share, slope = where(nearby > 1, beta * usage / excess, 0), beta * log(excess)
            store(scratch.crowding, start * LANES, slope)
            penalty += usage * slope
        store(scratch.shares, start * LANES, share)
    if crowded:
        nearby = _add_up(scratch.shares, 0, min(reach, n_starts), LANES)
        for start in range(n_starts):
            nearby = _slide(nearby, scratch.shares, start, reach, n_starts)
            store(scratch.crowding, start * LANES, load(scratch.crowding, start * LANES) + maximum(nearby, 0))
    return penalty


@inlined
def _slide(nearby: Lanes, array: np.ndarray, start: int, reach: int, n_starts: int) -> Lanes:
    """The sum within `reach` of a start, from that of the start before."""
    if start + reach < n_starts:
        nearby += load(array, (start + reach) * LANES)
    if start > reach:
        nearby -= load(array, (start - reach - 1) * LANES)
    return nearby


@inlined
def _update(
    pathways: np.ndarray,
    momentum: np.ndarray,
    origin: int,
    row: int,
    length: int,
    entries: Entries,
    objective: Objective,
    scratch: _Scratch,
) -> None:
    """Step one phenotype's starts, and clear their pull and push. Impossible starts are zero, and stay so."""
    most, stride = objective.most_pathway, length * LANES
    for start in range(length - entries.span + 1):
        first, usage = row + start * LANES, spread(0)
        for variant in range(entries.variants):
            at = first + variant * stride
            penalty = load(scratch.crowding, start * LANES) + (GAP_COST if variant else 1e-12)
            ratio = load(scratch.pull, at) / (load(scratch.push, at) + penalty)
            carried = INERTIA * (minimum(load(momentum, origin + at), MOST_GROWTH) - 1)
            change = ratio * (1 + where(carried * (ratio - 1) > 0, carried, 0))
            before = load(pathways, origin + at)
            after = where(before > 0, minimum(maximum(before * change, LEAST_PATHWAY), most), 0)
            store(momentum, origin + at, change)
            store(pathways, origin + at, after)
            usage += after
        if entries.variants > 1:
            scale = minimum(most / maximum(usage, LEAST_PATHWAY), 1)
            for at in range(origin + first, origin + first + entries.variants * stride, stride):
                store(pathways, at, load(pathways, at) * scale)
    for at in range(row - (entries.span - 1) * LANES, row + entries.variants * stride, LANES):
        store(scratch.pull, at, 0)
        store(scratch.push, at, 0)
