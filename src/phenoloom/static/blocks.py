"""Cut patients into blocks whose sizes depend on the data alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from scipy import sparse

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.ragged import offsets_of
from phenoloom.engine.workers import Workers

# In units of work. Below the first, calling a task costs too large a share of running it.
_SMALLEST, _LARGEST = 150_000, 1_000_000
_PER_TERM = 24  # a term's dense row costs about as much as this many stored values
_PER_CODE = 128  # each block returns a row for every code, which its own work must outweigh


def block_slices(X: Cooccurrence) -> list[slice]:
    """Runs of patients of about equal work, in an even number so that two threads finish together."""
    work = np.arange(len(X) + 1) + _PER_TERM * X.offsets
    for matrix in X.modes:
        work += matrix.indptr[X.offsets]
    size = max(np.clip(work[-1] // 16, _SMALLEST, _LARGEST), _PER_CODE * sum(X.shape[1:]))
    count = int(work[-1] // size)
    cuts = np.searchsorted(work, np.linspace(0, work[-1], max(1, count - count % 2) + 1))
    return [slice(begin, end) for begin, end in pairwise(np.unique(cuts).tolist())]


def parts_of(X: Cooccurrence) -> list[Cooccurrence]:
    """The blocks of a single pass. They share the tensor's memory."""
    return [X[rows] for rows in block_slices(X)]


def unset() -> np.ndarray:
    return np.empty((0, 0), dtype=np.float32)


@dataclass
class Patients:
    """One block's slices of the tensor, and its rows of the patient factor.

    Patient i owns the terms `offsets[i]:offsets[i + 1]`. Mode m of term t owns the entries from `bounds[k]`
    to `bounds[k + 1]`, where `k = t * modes + m`. Codes are numbered with the modes side by side.
    """

    offsets: np.ndarray
    bounds: np.ndarray
    codes: np.ndarray
    counts: np.ndarray
    sizes: tuple[int, ...]
    y: np.ndarray | None = None
    loadings: np.ndarray = field(default_factory=unset)

    @classmethod
    def of(cls, X: Cooccurrence, y: np.ndarray | None = None) -> "Patients":
        joined = sparse.hstack(X.modes, format="csr")
        bounds = offsets_of(np.column_stack([np.diff(matrix.indptr) for matrix in X.modes]).ravel())
        codes = joined.indices.astype(np.int32, copy=False)
        return cls(X.offsets, bounds.astype(np.int32), codes, joined.data, X.shape[1:], y)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def terms(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
        """The first arguments of the kernels."""
        return self.offsets, self.bounds, self.codes, self.counts, len(self.sizes)


def filled_rows(X: Cooccurrence) -> np.ndarray:
    """The patients whose slice is not empty. The others have no membership, so no solver visits them."""
    filled_terms = np.all([np.diff(matrix.indptr) for matrix in X.modes], axis=0)
    return np.flatnonzero(np.diff(offsets_of(filled_terms)[X.offsets]))


def hold_patients(workers: Workers, X: Cooccurrence, y: np.ndarray | None = None) -> Sequence[Patients]:
    """The filled slices in blocks. Patients with as many codes are put together, which makes loops predictable."""

    def make(rows: slice) -> Patients:
        part = X[rows]
        filled = filled_rows(part)
        order = filled[
            np.lexsort([np.diff(matrix.indptr[part.offsets])[filled] for matrix in part.modes[::-1]])
        ]
        return Patients.of(part[order], None if y is None else y[rows][order])

    return workers.hold(block_slices(X), make)
