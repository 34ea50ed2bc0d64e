"""New stays on fixed phenotypes (Eq. 8), and what is read from their pathways."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from phenoloom.core.ragged import owners_at
from phenoloom.core.sequences import Sequences
from phenoloom.engine.jit import kernel
from phenoloom.engine.workers import Workers
from phenoloom.temporal.blocks import sweep_block
from phenoloom.temporal.event_kernels import convolve_at, convolve_stay, match
from phenoloom.temporal.losses import Objective
from phenoloom.temporal.matching import best_matches, matched_steps
from phenoloom.temporal.phenotypes import Entries, Phenotypes
from phenoloom.temporal.sweep import NO_SUMS
from phenoloom.temporal.tiles import Block, by_stay, make_block, reset_pathways, split
from phenoloom.temporal.window_geometry import WindowGeometry

UPDATES = 30  # the same for every stay, so that none depends on its company
MIN_PATHWAY = 1e-4


class Projected(NamedTuple):
    """A block of stays with their pathways, in the table form of `tiles.by_stay`."""

    X: Sequences
    block: Block
    table: np.ndarray
    phenotypes: Phenotypes
    thresholds: np.ndarray

    @property
    def first_lines(self) -> np.ndarray:
        """The line of each stay's first step."""
        return self.block.origins + self.block.layout.lead

    def by_phenotype(self, table: np.ndarray) -> np.ndarray:
        variants = self.block.layout.variants
        return table if variants == 1 else table.reshape(len(table), -1, variants).sum(axis=2)


@dataclass(frozen=True)
class Projector:
    """Projects block by block, so that memory holds only what is read from each."""

    phenotypes: Phenotypes
    objective: Objective
    thresholds: np.ndarray  # of the outcome phenotypes, which come first
    n_jobs: int | None

    @property
    def active_codes(self) -> np.ndarray:
        return self.phenotypes.entries.codes

    def last_and_next(self, X: Sequences) -> np.ndarray:
        """For `prediction.Forecaster`. The stays are not over, so an occurrence may still be running."""
        running = replace(self.phenotypes, layout=replace(self.phenotypes.layout, open_end=True))
        return np.minimum(
            replace(self, phenotypes=running).stack(_last_and_next, X), self.objective.max_weight
        )

    def map(self, read: Callable[..., Any], X: Sequences, *shared: Any) -> tuple[np.ndarray, list[Any]]:
        """The stays in block order, and `read(projected, rows, *shared)` for each block."""
        groups = split(X, UPDATES * self.phenotypes.rank)
        with Workers(self.n_jobs) as workers:
            return np.concatenate(groups), workers.map(self._read, groups, read, X, shared)

    def stack(self, read: Callable[..., np.ndarray], X: Sequences, *shared: Any) -> np.ndarray:
        """For a `read` that gives an array with one row a stay."""
        order, parts = self.map(read, X, *shared)
        return np.concatenate(parts)[np.argsort(order)]

    def each(self, read: Callable[..., list[np.ndarray]], X: Sequences) -> list[np.ndarray]:
        """For a `read` that gives one array a stay."""
        order, parts = self.map(read, X)
        joined = [array for part in parts for array in part]
        return [joined[place] for place in np.argsort(order)]

    def at_entries(self, X: Sequences) -> np.ndarray:
        """The convolution at each entry, capped at the largest weight."""
        return np.minimum(np.concatenate(self.each(_at_entries, X)), self.objective.max_weight)

    def _read(self, rows: np.ndarray, read: Callable[..., Any], X: Sequences, shared: Any) -> Any:
        X = X[rows]
        block, entries = make_block(X, self.phenotypes.layout), self.phenotypes.entries
        reset_pathways(block, self.phenotypes.rank)
        sweep_block(block, entries, self.objective, UPDATES, NO_SUMS)
        block.pathways *= block.pathways >= MIN_PATHWAY
        return read(
            Projected(X, block, by_stay(block, entries.n_rows), self.phenotypes, self.thresholds),
            rows,
            *shared,
        )


def _complete_starts(projected: Projected) -> np.ndarray:
    """Each start, times the square of the share of its phenotype that the record holds.

    The loss starts a phenotype in full for half of its events, so the pathway alone overstates membership.
    """
    X, phenotypes, shares = projected.X, projected.phenotypes, np.zeros_like(projected.table)
    match(X.offsets, X.codes, X.steps, X.values, projected.first_lines, phenotypes.entries, shares)
    squares = np.bincount(phenotypes.owners, phenotypes.weights**2, minlength=phenotypes.rank)
    shares /= np.repeat(np.maximum(squares, 1e-12), phenotypes.layout.variants).astype(np.float32)
    np.minimum(shares, 1, out=shares)
    shares *= shares
    shares *= projected.table
    return shares


def memberships(projected: Projected, rows: np.ndarray) -> np.ndarray:
    counted = projected.by_phenotype(_complete_starts(projected))
    sums = _sum_by_stay(counted, projected.block.origins, projected.block.starts[:, 0].copy())
    if len(projected.thresholds):
        pairs = projected.phenotypes.to_dense()[: len(projected.thresholds)]
        scores = best_matches(projected.X, projected.block.layout, pairs).scores
        sums[:, : len(projected.thresholds)] = np.maximum(scores - projected.thresholds, 0)
    return sums


@kernel
def _sum_by_stay(table: np.ndarray, origins: np.ndarray, counts: np.ndarray) -> np.ndarray:
    sums = np.zeros((len(origins), table.shape[1]), dtype=np.float32)
    for stay in range(len(origins)):
        for line in range(origins[stay], origins[stay] + counts[stay]):
            for column in range(table.shape[1]):
                sums[stay, column] += table[line, column]
    return sums


def pathways(projected: Projected, rows: np.ndarray) -> list[np.ndarray]:
    table, block = projected.by_phenotype(projected.table), projected.block
    return [
        table[first : first + count].T.copy()
        for first, count in zip(block.origins, block.starts[:, 0], strict=True)
    ]


def occurrences(projected: Projected, rows: np.ndarray, least: float) -> tuple[np.ndarray, ...]:
    """The stay, phenotype, weight and steps of each start that weighs `least` or more, by its best variant."""
    layout, counted = projected.block.layout, _complete_starts(projected)
    weights = projected.by_phenotype(counted)
    weights[:, : len(projected.thresholds)] = 0
    lines, phenotypes = np.nonzero((weights >= least) & (weights > 0))
    variants = counted.reshape(len(counted), -1, layout.variants)[lines, phenotypes].argmax(axis=1)
    stays = owners_at(projected.block.origins, lines)
    steps = (lines - projected.first_lines[stays])[:, None] + layout.lags[variants]
    found = rows[stays], phenotypes, weights[lines, phenotypes], steps
    if not len(projected.thresholds):
        return found
    pairs = projected.phenotypes.to_dense()[: len(projected.thresholds)]
    stays, *best = best_occurrences(projected.X, layout, pairs, projected.thresholds, least)
    return tuple(np.concatenate(pair) for pair in zip((rows[stays], *best), found, strict=True))


def best_occurrences(
    X: Sequences, layout: WindowGeometry, components: np.ndarray, thresholds: np.ndarray, least: float
) -> tuple[np.ndarray, ...]:
    """As `occurrences`, for phenotypes whose membership is their best match in a stay, less a threshold."""
    scores, places = best_matches(X, layout, components)
    scores = scores - thresholds
    met = np.nonzero((scores >= least) & (scores > 0))
    return *met, scores[met], matched_steps(layout, places[met])


def reconstructions(projected: Projected, rows: np.ndarray) -> list[np.ndarray]:
    X = projected.X
    arrays = [np.zeros((X.n_codes, length), dtype=np.float32) for length in X.lengths]
    for line, array in zip(projected.first_lines, arrays, strict=True):
        convolve_stay(projected.table, line, projected.phenotypes.entries, array)
    return arrays


def error_norms(projected: Projected, rows: np.ndarray, cap: float) -> np.ndarray:
    """(stays, 2): the norm of each stay's error, with the convolution capped, and of the stay itself."""
    X, entries = projected.X, projected.phenotypes.entries
    return _error_norms(
        X.offsets, X.codes, X.steps, X.values, X.lengths, projected.table, projected.first_lines, entries, cap
    )


@kernel
def _error_norms(
    offsets: np.ndarray,
    codes: np.ndarray,
    steps: np.ndarray,
    values: np.ndarray,
    lengths: np.ndarray,
    table: np.ndarray,
    first_lines: np.ndarray,
    entries: Entries,
    cap: float,
) -> np.ndarray:
    squares = np.zeros((len(lengths), 2))
    n_codes = len(entries.background)
    spare = np.zeros(n_codes * lengths.max(), dtype=np.float32)
    for stay in range(len(lengths)):
        fitted = spare[: n_codes * lengths[stay]].reshape(n_codes, np.int64(lengths[stay]))
        convolve_stay(table, first_lines[stay], entries, fitted)
        for at in range(offsets[stay], offsets[stay + 1]):
            if codes[at] < 0:
                fitted[:, steps[at]] = 0
                continue
            if not np.isnan(values[at]):
                squares[stay, 0] += (values[at] - min(fitted[codes[at], steps[at]], cap)) ** 2
                squares[stay, 1] += values[at] ** 2
            fitted[codes[at], steps[at]] = 0
        for code in entries.codes:
            for step in range(lengths[stay]):
                squares[stay, 0] += min(fitted[code, step], cap) ** 2
                fitted[code, step] = 0
    return np.sqrt(squares)


def _last_and_next(projected: Projected, rows: np.ndarray) -> np.ndarray:
    """(stays, codes that have entries, 2): the convolution at each stay's last step and at the one after."""
    entries = projected.phenotypes.entries
    last = projected.first_lines + projected.X.lengths - 1
    lines, codes = np.broadcast_arrays(
        last[:, None, None] + np.arange(2), entries.codes[:, None].astype(np.int32)
    )
    return convolve_at(projected.table, lines.flatten(), codes.flatten(), entries).reshape(lines.shape)


def _at_entries(projected: Projected, rows: np.ndarray) -> list[np.ndarray]:
    """For each stay, the convolution at each of its entries."""
    X = projected.X
    lines = projected.first_lines[X.stays] + X.steps
    fitted = convolve_at(projected.table, lines, np.maximum(X.codes, 0), projected.phenotypes.entries)
    return np.split(fitted * (X.codes >= 0), X.offsets[1:-1])
