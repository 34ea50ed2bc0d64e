"""The update of one phenotype's starts in one tile, with its costs of succession and of gaps."""

from typing import NamedTuple

import numpy as np

from phenoloom.engine.jit import inlined
from phenoloom.engine.simd import LANES, Lanes, any_lane, broadcast, load, log, maximum, minimum, store, where
from phenoloom.temporal.losses import GAP_COST, Objective
from phenoloom.temporal.phenotypes import Entries

MIN_PATHWAY = 1e-6  # a start at exactly zero could never grow again
INERTIA = 0.75  # the share of a value's last change that it repeats, while the direction holds
MAX_GROWTH = 4.0  # in one update, beyond the plain step


class Scratch(NamedTuple):
    """By step, except for `grad_neg` and `grad_pos`, which have the form of a tile's pathways."""

    observed: np.ndarray
    values: np.ndarray  # of one code
    grad_neg: np.ndarray
    grad_pos: np.ndarray
    usage: np.ndarray  # one phenotype's starts, summed over its variants
    shares: np.ndarray
    crowding: np.ndarray


@inlined
def _add_up(array: np.ndarray, first: int, count: int, stride: int) -> Lanes:
    summed = broadcast(0)
    for index in range(count):
        summed += load(array, first + index * stride)
    return summed


@inlined
def penalise(
    pathways: np.ndarray, first: int, length: int, entries: Entries, beta: float, scratch: Scratch
) -> Lanes:
    """One phenotype's cost of succession (Eq. 5) and of gaps. The slope of the first goes to `crowding`."""
    n_starts, reach = length - entries.span + 1, entries.window
    penalty = broadcast(0)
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
        share = broadcast(0)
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
def update(
    pathways: np.ndarray,
    momentum: np.ndarray,
    origin: int,
    row: int,
    length: int,
    entries: Entries,
    objective: Objective,
    scratch: Scratch,
) -> tuple[Lanes, Lanes]:
    """Step the starts, and clear their pull and push. Returns their sums before and after, weighted by push.

    Impossible starts are zero, and stay so.
    """
    most, stride = objective.max_pathway, length * LANES
    pushed_before = pushed_after = broadcast(0)
    for start in range(length - entries.span + 1):
        first, crowding = row + start * LANES, load(scratch.crowding, start * LANES)
        usage = pushed = broadcast(0)
        for variant in range(entries.variants):
            at, cost = first + variant * stride, np.float32(GAP_COST if variant else 1e-12)
            grad_pos, before = load(scratch.grad_pos, at), load(pathways, origin + at)
            ratio = load(scratch.grad_neg, at) / (grad_pos + crowding + cost)
            carried = INERTIA * (minimum(load(momentum, origin + at), MAX_GROWTH) - 1)
            change = where(carried * (ratio - 1) > 0, ratio + ratio * carried, ratio)
            after = where(before > 0, maximum(before * change, MIN_PATHWAY), 0)
            after = minimum(after, most) if entries.variants == 1 else after
            store(momentum, origin + at, change)
            store(pathways, origin + at, after)
            store(scratch.grad_neg, at, 0)
            store(scratch.grad_pos, at, 0)
            usage += after
            pushed_before += grad_pos * before
            pushed += grad_pos * after
        if entries.variants > 1:  # they share one bound
            scale = most / maximum(usage, most)
            pushed *= scale
            for at in range(origin + first, origin + first + entries.variants * stride, stride):
                store(pathways, at, load(pathways, at) * scale)
        pushed_after += pushed
    return pushed_before, pushed_after
