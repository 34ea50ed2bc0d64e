"""Kernels that visit only the cells that hold an event, for the moves of the search."""

from typing import NamedTuple

import numpy as np

from phenoloom.engine.jit import inlined, kernel
from phenoloom.engine.simd import (
    LANES,
    STRIP,
    Lanes,
    accumulate,
    bits,
    broadcast,
    load,
    load_strip,
    lowest_bit,
    maximum,
    minimum,
    store,
    totals_of,
    where,
)
from phenoloom.temporal.losses import SATURATED, SQUARED
from phenoloom.temporal.phenotypes import Entries
from phenoloom.temporal.tiles import Tiles, cells_of, find_shifts, fitted_cell

# What an event weighs: 1, or the share of it that is unexplained. Given a loss, it weighs the slope of its reward.
PRESENT, UNEXPLAINED = -1, -2
_LEFT_OUT = 0.8  # the unexplained share above which an event counts as left out


class Starts(NamedTuple):
    """Values in the form of a block's pathways, of which each `every`-th row is meant."""

    values: np.ndarray
    n_rows: int
    every: int
    span: int


@inlined
def _stays(tiles: Tiles, cell: np.uint64) -> np.int64:
    return np.int64(tiles.lanes[cell]) * (tiles.values[cell] > 0)


@inlined
def _weigh(
    kind: int,
    tiles: Tiles,
    tile: int,
    cell: np.uint64,
    pathways: np.ndarray,
    entries: Entries,
    shifts: np.ndarray,
) -> Lanes:
    x, weights = tiles.values[cell], broadcast(1)
    if kind == SQUARED:
        weights = broadcast(2 * x)
    elif kind != PRESENT:
        y = fitted_cell(tiles, tile, cell, pathways, entries, shifts)
        if kind == UNEXPLAINED:
            weights = maximum(1 - y * (1 / x), 0)
        else:
            weights = x / (where(y > 1, 1 + y, y) if kind == SATURATED else y)
    return where(bits(_stays(tiles, cell)), weights, 0)


@kernel
def sum_unexplained(tiles: Tiles, pathways: np.ndarray, entries: Entries) -> np.ndarray:
    """(3, codes): the sums of the events' unexplained shares and of their squares, and the events left out."""
    n_codes = len(entries.background)
    sums, shifts = np.zeros(3 * n_codes * LANES, dtype=np.float32), np.empty_like(entries.rows)
    for tile in range(len(tiles.step_offsets) - 1):
        find_shifts(tiles, tile, entries, shifts)
        for cell in cells_of(tiles, tile):
            shares, first = (
                _weigh(UNEXPLAINED, tiles, tile, cell, pathways, entries, shifts),
                3 * tiles.codes[cell],
            )
            accumulate(sums, first, shares)
            accumulate(sums, first + 1, shares * shares)
            accumulate(sums, first + 2, where(shares > _LEFT_OUT, 1, 0))
    return totals_of(sums, 3 * n_codes).reshape(-1, 3).T


@kernel
def sole_credit(tiles: Tiles, pathways: np.ndarray, entries: Entries, prices: np.ndarray) -> np.ndarray:
    """For each phenotype, the shares of events that would go unexplained without it, at each code's price."""
    rank, owners = entries.n_rows // entries.variants, entries.rows // entries.variants
    credit, shifts = np.zeros(rank * LANES, dtype=np.float32), np.empty_like(entries.rows)
    for tile in range(len(tiles.step_offsets) - 1):
        find_shifts(tiles, tile, entries, shifts)
        for cell in cells_of(tiles, tile):
            code, x = tiles.codes[cell], tiles.values[cell]
            at = (tiles.step_offsets[tile] * entries.n_rows + tiles.steps[cell]) * LANES
            spare = maximum(fitted_cell(tiles, tile, cell, pathways, entries, shifts) - x, 0)
            price, given = where(bits(_stays(tiles, cell)), prices[code] / x, 0), broadcast(0)
            end = np.uint64(entries.offsets[code + 1])
            for entry in range(np.uint64(entries.offsets[code]), end):
                given += entries.weights[entry] * load(pathways, at + shifts[entry])
                if entry + np.uint64(1) == end or owners[entry + np.uint64(1)] != owners[entry]:
                    accumulate(credit, owners[entry], price * maximum(given - spare, 0))
                    given = broadcast(0)
    return totals_of(credit, rank)


@kernel
def anchor_starts(tiles: Tiles, pathways: np.ndarray, entries: Entries, anchors: np.ndarray) -> Starts:
    """A row for each anchor (first code, second code, lag), with the lesser of the two unexplained shares."""
    places, count = np.full(len(entries.background), -1), 0
    for code in anchors[:, :2].flat:
        if places[code] < 0:
            places[code], count = count, count + 1
    starts = np.empty(tiles.step_offsets[-1] * len(anchors) * LANES, dtype=np.float32)
    shifts = np.empty_like(entries.rows)
    for tile in range(len(tiles.step_offsets) - 1):
        find_shifts(tiles, tile, entries, shifts)
        length = tiles.step_offsets[tile + 1] - tiles.step_offsets[tile]
        stride = length + entries.span  # with empty steps, so that no lag reaches another code
        shares = np.zeros((count * stride + entries.span) * LANES, dtype=np.float32)
        for cell in cells_of(tiles, tile):
            if places[tiles.codes[cell]] >= 0:
                at = places[tiles.codes[cell]] * stride + entries.span + tiles.steps[cell]
                accumulate(shares, at, _weigh(UNEXPLAINED, tiles, tile, cell, pathways, entries, shifts))
        for row in range(len(anchors)):
            first = places[anchors[row, 0]] * stride + entries.span
            second = places[anchors[row, 1]] * stride + entries.span + anchors[row, 2]
            origin = tiles.step_offsets[tile] * len(anchors) + row * length
            for step in range(length):
                both = minimum(load(shares, (first + step) * LANES), load(shares, (second + step) * LANES))
                store(starts, (origin + step) * LANES, both)
    return Starts(starts, len(anchors), 1, 1)


@kernel
def mixed_starts(tiles: Tiles, pathways: np.ndarray, entries: Entries, mixing: np.ndarray) -> Starts:
    """On each step, the unexplained shares times a (codes, rows) matrix."""
    n_rows, shifts = mixing.shape[1], np.empty_like(entries.rows)
    starts = np.zeros(tiles.step_offsets[-1] * n_rows * LANES, dtype=np.float32)
    for tile in range(len(tiles.step_offsets) - 1):
        find_shifts(tiles, tile, entries, shifts)
        first, end = tiles.step_offsets[tile], tiles.step_offsets[tile + 1]
        for cell in cells_of(tiles, tile):
            shares = _weigh(UNEXPLAINED, tiles, tile, cell, pathways, entries, shifts)
            for row in range(n_rows):
                at = first * n_rows + row * (end - first) + tiles.steps[cell]
                accumulate(starts, at, shares * mixing[tiles.codes[cell], row])
    return Starts(starts, n_rows, 1, 1)


class _Table(NamedTuple):
    """One tile's starts as (stays, starts, columns), with a strip of zeros after each stay."""

    values: np.ndarray
    n_starts: int
    n_columns: int
    lanes: np.ndarray  # room for one cell's weights
    weights: np.ndarray  # and for those that are not zero,
    sources: np.ndarray  # with the beginnings of their stays


def around(
    tiles: Tiles, starts: Starts, lags: range, kind: int, pathways: np.ndarray, entries: Entries
) -> tuple[np.ndarray, np.ndarray]:
    """The sums, over weighted events, of the start that lies `lag` steps earlier: (rows, codes, lags).

    With them come the same sums over the observed steps: (rows, 1, lags).
    """
    n_columns = starts.n_rows // starts.every
    width = len(lags) * n_columns
    sums = np.zeros((len(entries.background) + 1, width + STRIP * LANES), dtype=np.float32)
    _sum_around(tiles, starts, (lags[0], lags[-1]), kind, pathways, entries, sums)
    by_row = sums[:, :width].reshape(len(sums), len(lags), n_columns).transpose(2, 0, 1)[:, :, ::-1]
    return by_row[:, :-1], by_row[:, -1:]


@kernel
def _sum_around(
    tiles: Tiles,
    starts: Starts,
    lags: tuple[int, int],
    kind: int,
    pathways: np.ndarray,
    entries: Entries,
    sums: np.ndarray,
) -> None:
    n_columns, shifts = starts.n_rows // starts.every, np.empty_like(entries.rows)
    room = np.empty(LANES, np.float32), np.empty(LANES, np.float32), np.empty(LANES, np.int64)
    for tile in range(len(tiles.step_offsets) - 1):
        find_shifts(tiles, tile, entries, shifts)
        first, end = tiles.step_offsets[tile], tiles.step_offsets[tile + 1]
        n_starts = end - first - starts.span + 1
        values = np.zeros((LANES, n_starts * n_columns + STRIP * LANES), dtype=np.float32)
        for start in range(n_starts):
            for column in range(n_columns):
                at = first * starts.n_rows + column * starts.every * (end - first) + starts.span - 1 + start
                for lane in range(LANES):
                    values[lane, np.uint64(start * n_columns + column)] = starts.values[
                        np.uint64(at * LANES + lane)
                    ]
        table = _Table(values, n_starts, n_columns, *room)
        for cell in cells_of(tiles, tile):
            weights = _weigh(kind, tiles, tile, cell, pathways, entries, shifts)
            _add_starts(table, _stays(tiles, cell), weights, tiles.steps[cell], lags, sums, tiles.codes[cell])
        for step in range(end - first):
            _add_starts(
                table, np.int64(tiles.observed[first + step]), broadcast(1), step, lags, sums, len(sums) - 1
            )


@inlined
def _add_starts(
    table: _Table,
    stays: np.int64,
    weights: Lanes,
    step: int,
    lags: tuple[int, int],
    sums: np.ndarray,
    code: int,
) -> None:
    store(table.lanes, 0, weights)
    count = np.uint64(0)
    while stays:
        lane = np.uint64(lowest_bit(stays))
        table.weights[count], table.sources[count] = table.lanes[lane], np.int64(lane) * table.values.shape[1]
        count += np.uint64(table.lanes[lane] > 0)
        stays &= stays - 1
    if count:
        earliest, end = step - lags[1], min(step - lags[0] + 1, table.n_starts)
        target = code * sums.shape[1] - earliest * table.n_columns
        for at in range(max(earliest, 0) * table.n_columns, end * table.n_columns, STRIP * LANES):
            summed = load_strip(sums, target + at)
            for event in range(count):
                summed += table.weights[event] * load_strip(table.values, table.sources[event] + at)
            store(sums, target + at, summed)
