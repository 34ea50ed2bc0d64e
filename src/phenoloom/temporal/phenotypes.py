"""Phenotypes as a list of their non-zero weights, which is all that a sweep visits."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from phenoloom.core.ragged import offsets_of
from phenoloom.temporal.layout import Layout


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

    layout: Layout
    rank: int
    codes: np.ndarray
    owners: np.ndarray
    steps: np.ndarray
    weights: np.ndarray
    background: np.ndarray

    @classmethod
    def from_dense(cls, layout: Layout, dense: np.ndarray, background: np.ndarray) -> "Phenotypes":
        """From a (rank, codes, window) array."""
        codes, owners, steps = np.nonzero(dense.transpose(1, 0, 2))
        return cls(layout, len(dense), codes, owners, steps, dense[owners, codes, steps], background)

    def to_dense(self) -> np.ndarray:
        dense = np.zeros((self.rank, len(self.background), self.layout.window), dtype=np.float32)
        dense[self.owners, self.codes, self.steps] = self.weights
        return dense

    def keep(self, kept: np.ndarray) -> "Phenotypes":
        columns = ("codes", "owners", "steps", "weights")
        return replace(self, **{name: getattr(self, name)[kept] for name in columns})

    def reweighted(self, weights: np.ndarray, background: np.ndarray) -> "Phenotypes":
        """The same entries with new values; their indices are not worked out again."""
        changed = Phenotypes(self.layout, self.rank, self.codes, self.owners, self.steps, weights, background)
        changed.__dict__["_indices"] = self._indices
        return changed

    @cached_property
    def _indices(self) -> tuple[np.ndarray, ...]:
        variants = self.layout.variants
        counts = np.bincount(self.codes, minlength=len(self.background))
        rows = self.owners[:, None] * variants + np.arange(variants)
        lags = self.layout.lags.T[self.steps]
        return np.flatnonzero(counts), offsets_of(counts * variants), rows.ravel(), lags.ravel()

    @cached_property
    def entries(self) -> Entries:
        layout = self.layout
        codes, offsets, rows, lags = self._indices
        weights = self.weights.astype(np.float32, copy=False).repeat(layout.variants)
        sizes = self.rank * layout.variants, layout.variants, layout.window, layout.span
        return Entries(
            codes, offsets, rows, lags, weights, self.background.astype(np.float32, copy=False), *sizes
        )
