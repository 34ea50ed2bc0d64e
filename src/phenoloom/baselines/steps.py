"""Stays with their steps stacked as the rows of one matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from phenoloom.core.ragged import offsets_of, owners
from phenoloom.core.sequences import Sequences


@dataclass(frozen=True)
class Steps:
    """`events` and `hidden` are (all steps, codes). Stay i owns the rows `offsets[i]:offsets[i + 1]`."""

    events: sparse.csr_array
    hidden: sparse.csr_array  # 1 where a cell was not observed
    offsets: np.ndarray

    @classmethod
    def of(cls, X: Sequences) -> "Steps":
        offsets = offsets_of(X.lengths)
        rows, shape = (offsets[X.stays] + X.steps).astype(np.int32), (int(offsets[-1]), X.n_codes)
        seen, whole = X.values > 0, X.codes == X.WHOLE_STEP
        single = np.isnan(X.values) & ~whole
        hidden_rows = np.r_[rows[single], np.repeat(rows[whole], X.n_codes)]
        hidden_codes = np.r_[X.codes[single], np.tile(np.arange(X.n_codes, dtype=np.int32), whole.sum())]
        return cls(
            sparse.csr_array((X.values[seen], (rows[seen], X.codes[seen])), shape),
            sparse.csr_array((np.ones(len(hidden_rows), np.float32), (hidden_rows, hidden_codes)), shape),
            offsets,
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def stays(self) -> np.ndarray:
        """The stay of each row."""
        return owners(self.offsets)

    @cached_property
    def positions(self) -> np.ndarray:
        """Each row's step within its stay."""
        return np.arange(self.offsets[-1]) - self.offsets[self.stays]

    def by_stay(self, rows: np.ndarray) -> np.ndarray:
        """The sum of each stay's rows."""
        return np.add.reduceat(rows, self.offsets[:-1], axis=0)

    def split(self, rows: np.ndarray) -> list[np.ndarray]:
        """One (columns, steps) array a stay."""
        return np.split(rows.T, self.offsets[1:-1], axis=1)

    @cached_property
    def of_equal_length(self) -> list[np.ndarray]:
        """For each length, the rows of the stays that have it: (stays, length)."""
        lengths = self.lengths
        return [self.offsets[:-1][lengths == n, None] + np.arange(n) for n in np.unique(lengths)]
