"""Rows of unequal length, stored as one flat array and the offsets at which rows begin."""

import numpy as np
from numpy.typing import ArrayLike


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def owners(offsets: np.ndarray) -> np.ndarray:
    """The row of each flat entry."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def owners_at(offsets: np.ndarray, positions: ArrayLike) -> np.ndarray:
    """The row of some flat entries."""
    return np.searchsorted(offsets, positions, side="right") - 1


def runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, joined."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def take_rows(offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of the chosen rows, and the flat positions of their entries."""
    lengths = offsets[rows + 1] - offsets[rows]
    return offsets_of(lengths), runs(offsets[rows], lengths)


def as_rows(key: object, n_rows: int) -> np.ndarray:
    """Row numbers from an integer, slice, mask or list, or scikit-learn's `X[rows, ...]`."""
    if isinstance(key, tuple):
        if key[1:] != (Ellipsis,):
            raise IndexError("only patients can be indexed: use X[rows]")
        key = key[0]
    return np.atleast_1d(np.arange(n_rows)[key])  # type: ignore[call-overload]
