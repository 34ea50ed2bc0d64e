"""Phenotypes as a list of their non-zero weights, which is all that a sweep visits."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from phenoloom.engine.jit import kernel
from phenoloom.temporal.window_geometry import WindowGeometry


class Entries(NamedTuple):
    """The kernels' form: code c owns `offsets[c]:offsets[c + 1]`, with one entry a weight and variant."""

    codes: np.ndarray  # those that have an entry
    offsets: np.ndarray
    rows: np.ndarray
    lags: np.ndarray
    weights: np.ndarray
    background: np.ndarray
    n_rows: int
    variants: int
    window: int
    span: int


@dataclass(frozen=True)
class Phenotypes:
    """Weights sorted by code, and each code's background."""

    layout: WindowGeometry
    rank: int
    codes: np.ndarray
    owners: np.ndarray
    steps: np.ndarray
    weights: np.ndarray
    background: np.ndarray

    @classmethod
    def from_dense(cls, layout: WindowGeometry, dense: np.ndarray, background: np.ndarray) -> "Phenotypes":
        """From a (rank, codes, window) array."""
        owners, codes, steps = np.unravel_index(np.flatnonzero(dense != 0), dense.shape)
        by_code = np.argsort(codes, kind="stable")
        owners, codes, steps = owners[by_code], codes[by_code], steps[by_code]
        return cls(layout, len(dense), codes, owners, steps, dense[owners, codes, steps], background)

    def to_dense(self) -> np.ndarray:
        dense = np.zeros((self.rank, len(self.background), self.layout.window), dtype=np.float32)
        dense[self.owners, self.codes, self.steps] = self.weights
        return dense

    def keep(self, kept: np.ndarray) -> "Phenotypes":
        columns = self.codes[kept], self.owners[kept], self.steps[kept], self.weights[kept]
        return Phenotypes(self.layout, self.rank, *columns, self.background)

    def reweighted(self, weights: np.ndarray, background: np.ndarray) -> "Phenotypes":
        return Phenotypes(self.layout, self.rank, self.codes, self.owners, self.steps, weights, background)

    @cached_property
    def entries(self) -> Entries:
        weights, background = (
            each.astype(np.float32, copy=False) for each in (self.weights, self.background)
        )
        return _entries(self.codes, self.owners, self.steps, weights, background, self.layout.lags, self.rank)


@kernel
def _entries(
    codes: np.ndarray,
    owners: np.ndarray,
    steps: np.ndarray,
    weights: np.ndarray,
    background: np.ndarray,
    lags_of: np.ndarray,
    rank: int,
) -> Entries:
    variants, window = lags_of.shape
    counts, size = np.zeros(len(background) + 1, dtype=np.int64), len(codes) * variants
    rows, lags, repeated = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size, np.float32)
    for at in range(len(codes)):
        counts[codes[at] + 1] += variants
        for variant in range(variants):
            entry = at * variants + variant
            rows[entry], lags[entry] = owners[at] * variants + variant, lags_of[variant, steps[at]]
            repeated[entry] = weights[at]
    sizes = rank * variants, variants, window, lags_of[-1, -1] + 1
    return Entries(np.flatnonzero(counts[1:]), np.cumsum(counts), rows, lags, repeated, background, *sizes)
