"""Phenotypes as plain arrays: their scale, their order, and the user's own code lists."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from phenoloom.core.errors import InputError


@dataclass
class Solution:
    """The end of one start. `components` has one (rank, codes) array a mode, with rows of length 1 or 0."""

    components: list[np.ndarray]
    weights: np.ndarray
    losses: list[float]
    converged: bool


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Rows of length 1 in float64. Empty rows stay empty."""
    rows = np.asarray(rows, dtype=np.float64)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)


@dataclass(frozen=True)
class KnownCodes:
    """The user's code lists as (rank, all codes) masks. The first `count` phenotypes are theirs."""

    listed: np.ndarray
    pinned: np.ndarray
    allowed: np.ndarray
    count: int

    def with_free(self, extra: int) -> "KnownCodes":
        """The same, followed by `extra` phenotypes that may take any code."""
        none = np.zeros((extra, self.listed.shape[1]), dtype=bool)
        masks = (
            np.vstack([self.listed, none]),
            np.vstack([self.pinned, none]),
            np.vstack([self.allowed, ~none]),
        )
        return KnownCodes(*masks, self.count)


def known_codes(pinned: Any, seeds: Any, rank: int, sizes: Sequence[int]) -> KnownCodes:
    """Read `pinned` and then `seeds`: each has one entry a phenotype, of one list of codes a mode."""
    pinned, seeds = ([] if lists is None else list(lists) for lists in (pinned, seeds))
    count = len(pinned) + len(seeds)
    if count > rank:
        raise InputError(f"{count} phenotypes are pinned or seeded, but n_components is {rank}")
    listed = np.zeros((rank, sum(sizes)), dtype=bool)
    for r, lists in enumerate(pinned + seeds):
        if not isinstance(lists, list | tuple) or [np.ndim(codes) for codes in lists] != [1] * len(sizes):
            raise InputError(f"known phenotype {r} must be {len(sizes)} lists of code positions, one a mode")
        for mode, (codes, mask) in enumerate(zip(lists, split_modes(listed, sizes), strict=True)):
            for code in codes:
                if not isinstance(code, int | np.integer) or not 0 <= code < sizes[mode]:
                    raise InputError(
                        f"known phenotype {r} lists code {code!r} in mode {mode}, "
                        f"whose codes are the positions 0 to {sizes[mode] - 1}"
                    )
                mask[r, code] = True
        if not listed[r].any():
            raise InputError(f"known phenotype {r} lists no code")
    allowed = np.ones_like(listed)
    for named, mask in zip(split_modes(listed, sizes), split_modes(allowed, sizes), strict=True):
        fixed = np.flatnonzero(named[: len(pinned)].any(axis=1))
        mask[fixed] = named[fixed]
    return KnownCodes(listed, listed & (np.arange(rank) < len(pinned))[:, None], allowed, count)


def split_modes(joined: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    """Views of each mode's codes along the last axis."""
    return np.split(joined, np.cumsum(sizes)[:-1], axis=-1)


def heaviest_first(weights: np.ndarray, n_known: int) -> np.ndarray:
    """The order of the phenotypes: the user's own as given, then the others by falling weight."""
    return np.r_[np.arange(n_known), n_known + np.argsort(-weights[n_known:], kind="stable")]
