"""What the solver asks of one block of stays. Each task returns sums that do not grow with the block."""

from typing import NamedTuple

import numpy as np

from phenoloom.core.ragged import runs
from phenoloom.temporal.event_kernels import convolve_at, correlate, sole_credit
from phenoloom.temporal.losses import Objective, reward_slope
from phenoloom.temporal.phenotypes import Entries
from phenoloom.temporal.sweep import Sums, sweep
from phenoloom.temporal.tiles import Block, by_stay, empty_table


class Events(NamedTuple):
    """A block's observed events. `lines` places them in the table of `tiles.by_stay`."""

    lines: np.ndarray
    codes: np.ndarray
    values: np.ndarray


def events_of(block: Block) -> Events:
    if block.events is None:
        X, seen = block.X, block.X.values > 0
        lines = np.repeat(block.origins + block.layout.lead, np.diff(X.offsets)) + X.steps
        block.events = Events(lines[seen], X.codes[seen], X.values[seen])
    return block.events


def count_codes(block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each code: its summed values, its events, and its observed cells."""
    X, hidden = block.X, np.isnan(block.X.values)
    missing = np.bincount(X.codes[hidden] + 1, minlength=X.n_codes + 1)
    codes = X.codes[~hidden]
    return (
        np.bincount(codes, X.values[~hidden], minlength=X.n_codes),
        np.bincount(codes, minlength=X.n_codes),
        X.lengths.sum() - missing[0] - missing[1:],
    )


def sweep_block(
    block: Block, entries: Entries, objective: Objective, n_updates: int, with_sums: bool, with_loss: bool
) -> Sums:
    return sweep(
        block.tiles, block.pathways, block.momentum, entries, objective, n_updates, with_sums, with_loss
    )


def _fitted(table: np.ndarray, events: Events, entries: Entries) -> np.ndarray:
    return convolve_at(table, events.lines, events.codes, entries) + entries.background[events.codes]


def _around(
    block: Block, table: np.ndarray, weights: np.ndarray, lags: range
) -> tuple[np.ndarray, np.ndarray]:
    """Weighted events around the table's starts, and the starts that have a step of their stay at each lag."""
    events = events_of(block)
    steps = runs(block.origins + block.layout.lead, block.X.lengths)
    exposure = correlate(table, steps, np.zeros(len(steps), dtype=np.int32), np.ones(len(steps)), 1, lags)
    return correlate(table, events.lines, events.codes, weights, block.X.n_codes, lags), exposure


def pull_everywhere(block: Block, entries: Entries, loss: int) -> tuple[np.ndarray, np.ndarray]:
    """The pull on every weight, those at zero too, by row and lag; and the usage behind it."""
    table, events = by_stay(block, entries.n_rows), events_of(block)
    rewards = events.values * reward_slope(loss, _fitted(table, events, entries))
    return _around(block, table, rewards, range(entries.span))


def surroundings(block: Block, entries: Entries, lags: range) -> tuple[np.ndarray, np.ndarray]:
    """The events around each phenotype's occurrences that have no gap."""
    table = np.ascontiguousarray(by_stay(block, entries.n_rows)[:, :: entries.variants])
    return _around(block, table, np.ones(len(events_of(block).lines)), lags)


def credit(block: Block, entries: Entries, prices: np.ndarray) -> tuple[np.ndarray]:
    table, events = by_stay(block, entries.n_rows), events_of(block)
    return (sole_credit(table, *events, _fitted(table, events, entries), entries, prices),)


def mark_unexplained(block: Block, entries: Entries | None) -> tuple[np.ndarray, np.ndarray]:
    """Note what share of each event the model leaves out. Returns each code's sum of shares, and of squares."""
    events = events_of(block)
    fitted = 0 if entries is None else _fitted(by_stay(block, entries.n_rows), events, entries)
    block.unexplained = np.maximum(1 - fitted / events.values, 0)
    shares = block.unexplained
    return tuple(
        np.bincount(events.codes, weights, minlength=block.X.n_codes) for weights in (shares, shares**2, shares > 0.8))


def unexplained_around(block: Block, anchors: np.ndarray, lags: range) -> tuple[np.ndarray, np.ndarray]:
    """The unexplained events around anchors: rows of a code, and a second code that must follow by a lag."""
    events = events_of(block)
    codes, columns = np.unique(anchors[:, :2], return_inverse=True)
    column_of = np.full(block.X.n_codes, len(codes))
    column_of[codes] = np.arange(len(codes))
    present = empty_table(block, len(codes) + 1).T.copy()
    present[column_of[events.codes], events.lines] = block.unexplained
    table = empty_table(block, len(anchors))
    for row, ((first, second), lag) in enumerate(zip(columns.reshape(-1, 2), anchors[:, 2], strict=True)):
        table[:, row] = np.minimum(present[first], np.roll(present[second], -lag))
    return _around(block, table, block.unexplained, lags)
