"""Stays side by side, sixteen to a tile, so that every instruction of a sweep serves sixteen stays.

A tile of T steps has T - span + 1 starts. Its pathways take `rows * T` vectors, row after row; each row begins
with span - 1 zeros, so that an index that falls before the first start or after the last reads a zero.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from phenoloom.core.ragged import offsets_of
from phenoloom.core.sequences import Sequences
from phenoloom.engine.jit import inlined, kernel
from phenoloom.engine.simd import LANES, STRIP, Lanes, aligned_zeros, bits, broadcast, load, store, where
from phenoloom.temporal.phenotypes import Entries
from phenoloom.temporal.window_geometry import WindowGeometry

HIDDEN = -1.0  # the value of a cell that was not observed
_FIRST_PATHWAY = 0.1
MIN_WORK = 80_000  # below this, handing a block to a thread costs as much as sweeping it
MAX_STEPS = 50_000  # in a block


class Tiles(NamedTuple):
    """A cell is a code, a step and a value, with one bit for each stay of the tile that has them."""

    step_offsets: np.ndarray
    observed: np.ndarray  # for each step, the stays that were observed
    cell_offsets: np.ndarray
    codes: np.ndarray  # ascending within a tile
    steps: np.ndarray
    lanes: np.ndarray
    values: np.ndarray


@dataclass
class Block:
    """Some stays, in order of length, with their pathways."""

    lengths: np.ndarray
    n_codes: int
    layout: WindowGeometry
    tiles: Tiles
    starts: np.ndarray  # (stays, variants)
    origins: np.ndarray  # the line of each stay's first start in the table of `by_stay`
    pathways: np.ndarray = field(default_factory=lambda: aligned_zeros(0))
    momentum: np.ndarray = field(default_factory=lambda: aligned_zeros(0))


def split(X: Sequences, weights_a_step: int) -> list[np.ndarray]:
    """The stays of each block. Stays of like length share a tile, so that little of it is padding.

    More work gives both more blocks and larger ones, in an even number so that two threads finish together.
    """
    order = np.argsort(X.lengths, kind="stable")
    before = offsets_of(X.lengths[order])[:-1:LANES]
    total = int(X.lengths.sum())
    worthwhile = np.sqrt(total * (weights_a_step + X.n_codes) / MIN_WORK)
    # A block returns sums for every code, which its own events must outweigh.
    count = int(max(min(worthwhile, 2 + len(X.codes) / (2 * LANES * X.n_codes)), total / MAX_STEPS))
    count = max(1, count - count % 2)
    return np.split(order, LANES * (1 + np.flatnonzero(np.diff(before * count // total))))


def make_block(X: Sequences, layout: WindowGeometry) -> Block:
    starts = layout.count_starts(X.lengths)
    longest = np.maximum.reduceat(starts[:, 0], np.arange(0, len(X), LANES))
    step_offsets = offsets_of(longest + layout.span - 1)
    cells = _pack(X.offsets, X.codes, X.steps, X.values, X.lengths, step_offsets, layout.lead)
    origins = layout.span + offsets_of(starts[:, 0] + layout.span)[:-1]
    return Block(X.lengths, X.n_codes, layout, Tiles(step_offsets, *cells), starts, origins)


def reset_pathways(block: Block, rank: int) -> None:
    """Give each possible start of `rank` phenotypes the same small value."""
    layout = block.layout
    size = (block.tiles.step_offsets[-1] * rank * layout.variants + layout.span + STRIP) * LANES
    if len(block.pathways) != size:
        block.pathways, block.momentum = aligned_zeros(size), aligned_zeros(size)
    block.momentum[:] = 1
    _fill(block.tiles.step_offsets, block.starts, layout.span, rank, block.pathways)


def by_stay(block: Block, n_rows: int) -> np.ndarray:
    """The pathways as a table with one line a start and one column a row. Empty lines keep the stays apart."""
    span = block.layout.span
    table = np.zeros((block.origins[-1] + block.starts[-1, 0] + span, n_rows), dtype=np.float32)
    _untile(block.tiles.step_offsets, block.starts, span, block.pathways, block.origins, table)
    return table


@inlined
def cells_of(tiles: Tiles, tile: int) -> Any:
    return range(np.uint64(tiles.cell_offsets[tile]), np.uint64(tiles.cell_offsets[tile + 1]))


@inlined
def find_shifts(tiles: Tiles, tile: int, entries: Entries, shifts: np.ndarray) -> None:
    """For each entry, the way from a step to the start that reaches it, within the tile's pathways."""
    length = tiles.step_offsets[tile + 1] - tiles.step_offsets[tile]
    for entry in range(len(shifts)):
        shifts[entry] = (entries.rows[entry] * length + entries.span - 1 - entries.lags[entry]) * LANES


@inlined
def fitted_cell(
    tiles: Tiles, tile: int, cell: np.uint64, pathways: np.ndarray, entries: Entries, shifts: np.ndarray
) -> Lanes:
    """The reconstruction of a cell's code and step, for every stay of the tile."""
    code, at = (
        np.uint64(tiles.codes[cell]),
        (tiles.step_offsets[tile] * entries.n_rows + tiles.steps[cell]) * LANES,
    )
    y = broadcast(entries.background[code])
    for entry in range(np.uint64(entries.offsets[code]), np.uint64(entries.offsets[code + np.uint64(1)])):
        y += entries.weights[entry] * load(pathways, at + shifts[entry])
    return y


@kernel
def _pack(
    offsets: np.ndarray,
    codes: np.ndarray,
    steps: np.ndarray,
    values: np.ndarray,
    lengths: np.ndarray,
    step_offsets: np.ndarray,
    lead: int,
) -> tuple[np.ndarray, ...]:
    n_tiles = len(step_offsets) - 1
    observed = np.zeros(step_offsets[-1], dtype=np.uint16)
    latest = np.full(step_offsets[-1], -1)  # the newest cell of each step
    cell_offsets = np.zeros(n_tiles + 1, dtype=np.int64)
    cell_codes, cell_steps = np.empty_like(codes), np.empty_like(steps)
    cell_lanes, cell_values = np.zeros(len(codes), dtype=np.uint16), np.empty_like(values)
    cursors = offsets.copy()
    finished = np.iinfo(np.int32).max
    n_cells = 0
    for tile in range(n_tiles):
        first, last, origin = tile * LANES, min((tile + 1) * LANES, len(lengths)), step_offsets[tile]
        for stay in range(first, last):
            for step in range(lengths[stay]):
                observed[origin + lead + step] |= 1 << (stay - first)
        code = -1  # whole hidden steps come first
        while code != finished:
            first_cell, next_code = n_cells, finished
            for stay in range(first, last):
                at, bit = cursors[stay], 1 << (stay - first)
                while at < offsets[stay + 1] and codes[at] == code:
                    step, value = steps[at] + lead, HIDDEN if np.isnan(values[at]) else values[at]
                    at += 1
                    if code < 0:
                        observed[origin + step] ^= bit
                        continue
                    cell = latest[origin + step]
                    if cell < first_cell or cell_values[cell] != value:
                        cell = latest[origin + step] = n_cells
                        cell_codes[cell], cell_steps[cell], cell_values[cell] = code, step, value
                        n_cells += 1
                    cell_lanes[cell] |= bit
                cursors[stay] = at
                if at < offsets[stay + 1]:
                    next_code = min(next_code, codes[at])
            code = next_code
        cell_offsets[tile + 1] = n_cells
    return (
        observed,
        cell_offsets,
        cell_codes[:n_cells].copy(),
        cell_steps[:n_cells].copy(),
        cell_lanes[:n_cells].copy(),
        cell_values[:n_cells].copy(),
    )


@kernel
def _fill(step_offsets: np.ndarray, starts: np.ndarray, span: int, rank: int, out: np.ndarray) -> None:
    variants = starts.shape[1]
    for tile in range(len(step_offsets) - 1):
        length, counts = step_offsets[tile + 1] - step_offsets[tile], starts[tile * LANES :][:LANES]
        for variant in range(variants):
            for start in range(length - span + 1):
                possible = 0
                for lane in range(len(counts)):
                    possible |= (start < counts[lane, variant]) << lane
                level = where(bits(possible), _FIRST_PATHWAY / variants, 0)
                first = step_offsets[tile] * rank * variants + span - 1 + start
                for row in range(variant, rank * variants, variants):
                    store(out, (first + row * length) * LANES, level)


@kernel
def _untile(
    step_offsets: np.ndarray,
    starts: np.ndarray,
    span: int,
    pathways: np.ndarray,
    origins: np.ndarray,
    table: np.ndarray,
) -> None:
    n_rows = table.shape[1]
    for stay in range(len(starts)):
        tile, lane = divmod(stay, LANES)
        length = step_offsets[tile + 1] - step_offsets[tile]
        for start in range(starts[stay, 0]):
            at = (step_offsets[tile] * n_rows + span - 1 + start) * LANES + lane
            for row in range(n_rows):
                table[origins[stay] + start, row] = pathways[np.uint64(at + row * length * LANES)]
