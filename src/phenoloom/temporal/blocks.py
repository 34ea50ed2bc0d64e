"""What the solver asks of one block of stays. Each task returns sums that do not grow with the block."""

import numpy as np

from phenoloom.temporal.cells import (
    PRESENT,
    UNEXPLAINED,
    Starts,
    anchor_starts,
    around,
    mixed_starts,
    sole_credit,
    sum_unexplained,
)
from phenoloom.temporal.losses import Objective
from phenoloom.temporal.phenotypes import Entries
from phenoloom.temporal.sweep import sweep
from phenoloom.temporal.tiles import Block, by_stay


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


def pull_everywhere(block: Block, entries: Entries, loss: int) -> tuple[np.ndarray, np.ndarray]:
    """The pull on every weight, those at zero too, by row and lag; and the usage behind it."""
    starts = Starts(block.pathways, entries.n_rows, 1, entries.span)
    return around(block.tiles, starts, range(entries.span), loss, block.pathways, entries)


def surroundings(block: Block, entries: Entries, lags: range) -> tuple[np.ndarray, np.ndarray]:
    """The events around each phenotype's occurrences that have no gap."""
    starts = Starts(block.pathways, entries.n_rows, entries.variants, entries.span)
    return around(block.tiles, starts, lags, PRESENT, block.pathways, entries)


def usage(block: Block, entries: Entries) -> tuple[np.ndarray]:
    """The sum of each phenotype's starts."""
    return (by_stay(block, entries.n_rows).sum(axis=0).reshape(-1, entries.variants).sum(axis=1),)


def credit(block: Block, entries: Entries, prices: np.ndarray) -> tuple[np.ndarray]:
    return (sole_credit(block.tiles, block.pathways, entries, prices),)


def unexplained(block: Block, entries: Entries) -> np.ndarray:
    return sum_unexplained(block.tiles, block.pathways, entries)


def unexplained_around(
    block: Block, entries: Entries, anchors: np.ndarray, lags: range
) -> tuple[np.ndarray, np.ndarray]:
    """The unexplained events around anchors: rows of a code, and a second code that must follow by a lag."""
    starts = anchor_starts(block.tiles, block.pathways, entries, anchors)
    return around(block.tiles, starts, lags, UNEXPLAINED, block.pathways, entries)


def mixed_around(
    block: Block, entries: Entries, mixing: np.ndarray, lags: range
) -> tuple[np.ndarray, np.ndarray]:
    """The same, with a (codes, rows) mixture of all codes in place of anchors."""
    starts = mixed_starts(block.tiles, block.pathways, entries, mixing)
    return around(block.tiles, starts, lags, UNEXPLAINED, block.pathways, entries)
