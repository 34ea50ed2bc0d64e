"""Where an occurrence may begin, and on which steps its own steps may fall."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np


@dataclass(frozen=True)
class WindowGeometry:
    """The geometry of the convolution.

    A *variant* is one way to place idle steps inside an occurrence; the first has none. Each variant of each
    phenotype has its own *row* of starts, and all variants of a phenotype share its weights.
    """

    window: int
    max_gap: int = 0
    open_start: bool = False  # an occurrence may have begun before admission
    open_end: bool = False  # or may still be running at the last step

    @cached_property
    def lags(self) -> np.ndarray:
        """(variants, window): how long after the start each step of the phenotype falls."""
        steps = np.arange(self.window)
        return np.array(
            [
                steps + np.searchsorted(pauses, steps, side="right")
                for idle in range(self.max_gap + 1)
                for pauses in combinations_with_replacement(range(1, self.window), idle)
            ]
        )

    @cached_property
    def variants(self) -> int:
        return len(self.lags)

    @cached_property
    def span(self) -> int:
        """The most steps that one occurrence covers."""
        return int(self.lags[-1, -1]) + 1

    @property
    def lead(self) -> int:
        """How many starts lie before the first step."""
        return self.span - 1 if self.open_start else 0

    def count_starts(self, lengths: np.ndarray) -> np.ndarray:
        """(stays, variants). A stay shorter than the window has one start, and its occurrence is cut off."""
        overhang = np.zeros(self.variants, dtype=int) if self.open_end else self.lags[:, -1]
        counts = lengths[:, None] - overhang
        counts[:, 0] = np.maximum(counts[:, 0], 1)
        return np.maximum(counts, 0) + self.lead
