"""What the solver asks of one block of stays. Each task returns sums that do not grow with the block."""

import numpy as np

from phenoloom.core.ragged import runs
from phenoloom.temporal.event_kernels import correlate, pair_table, sole_credit
from phenoloom.temporal.losses import Objective, reward_slope
from phenoloom.temporal.phenotypes import Entries
from phenoloom.temporal.sweep import fitted_events, sweep
from phenoloom.temporal.tiles import Block, Events, by_stay, empty_table, events_of

_UNCOVERED = 0.8  # the unexplained share above which an event counts as left out


def count_codes(block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each code: its summed values, its events, and its observed cells."""
    tiles = block.tiles
    stays, seen = np.bitwise_count(tiles.lanes), tiles.values > 0
    totals, events, hidden = (
        np.bincount(tiles.codes, stays * each, minlength=block.n_codes)
        for each in (tiles.values * seen, seen, ~seen)
    )
    return totals, events, np.bitwise_count(tiles.observed).sum(dtype=np.int64) - hidden


def sweep_block(
    block: Block, entries: Entries, objective: Objective, n_updates: int, sums: int
) -> tuple[np.ndarray, float]:
    return sweep(block.tiles, block.pathways, block.momentum, entries, objective, n_updates, sums)


def _fitted(block: Block, events: Events, entries: Entries) -> np.ndarray:
    return fitted_events(block.tiles, block.pathways, entries, len(events.lines))


def _around(
    block: Block, table: np.ndarray, events: Events, weights: np.ndarray, lags: range
) -> tuple[np.ndarray, np.ndarray]:
    """Weighted events around the table's starts, and the starts that have a step of their stay at each lag."""
    steps = runs(block.origins + block.layout.lead, block.lengths).astype(np.int32)
    exposure = correlate(table, steps, np.zeros_like(steps), np.ones(len(steps)), 1, lags)
    return correlate(table, events.lines, events.codes, weights, block.n_codes, lags), exposure


def pull_everywhere(block: Block, entries: Entries, loss: int) -> tuple[np.ndarray, np.ndarray]:
    """The pull on every weight, those at zero too, by row and lag; and the usage behind it."""
    table, events = by_stay(block, entries.n_rows), events_of(block)
    rewards = events.values * reward_slope(loss, _fitted(block, events, entries))
    return _around(block, table, events, rewards, range(entries.span))


def surroundings(block: Block, entries: Entries, lags: range) -> tuple[np.ndarray, np.ndarray]:
    """The events around each phenotype's occurrences that have no gap."""
    table = np.ascontiguousarray(by_stay(block, entries.n_rows)[:, :: entries.variants])
    events = events_of(block)
    return _around(block, table, events, np.ones_like(events.values), lags)


def usage(block: Block, entries: Entries) -> tuple[np.ndarray]:
    """The sum of each phenotype's starts."""
    return (by_stay(block, entries.n_rows).sum(axis=0).reshape(-1, entries.variants).sum(axis=1),)


def credit(block: Block, entries: Entries, prices: np.ndarray) -> tuple[np.ndarray]:
    table, events = by_stay(block, entries.n_rows), events_of(block)
    return (sole_credit(table, *events, _fitted(block, events, entries), entries, prices),)


def _unexplained(block: Block, events: Events, entries: Entries | None) -> np.ndarray:
    fitted = 0 if entries is None else _fitted(block, events, entries)
    return np.maximum(1 - fitted / events.values, 0)


def count_uncovered(block: Block, entries: Entries) -> tuple[np.ndarray]:
    events = events_of(block)
    left_out = events.codes[_unexplained(block, events, entries) > _UNCOVERED]
    return (np.bincount(left_out, minlength=block.n_codes),)


def mark_unexplained(block: Block, entries: Entries | None) -> tuple[np.ndarray, ...]:
    """Note what share of each event the model leaves out. Returns each code's sum of shares, and of squares."""
    events = events_of(block)
    block.unexplained = shares = _unexplained(block, events, entries)
    return tuple(np.bincount(events.codes, each, minlength=block.n_codes) for each in (shares, shares**2))


def unexplained_around(block: Block, anchors: np.ndarray, lags: range) -> tuple[np.ndarray, np.ndarray]:
    """The unexplained events around anchors: rows of a code, and a second code that must follow by a lag."""
    events = events_of(block)
    table = empty_table(block, len(anchors))
    pair_table(events.lines, events.codes, block.unexplained, block.n_codes, anchors, table)
    return _around(block, table, events, block.unexplained, lags)
