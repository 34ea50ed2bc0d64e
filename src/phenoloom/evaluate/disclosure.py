"""The one rule that every count in a report or model passes through.

A count is only ever published as a cell of a table that divides a published total. Neighbouring rows are
pooled until each cell holds no patient or at least `min_cell_count`. Every sum or difference within a table is then
made of whole cells, and so is every percentage.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.core.ragged import offsets_of


def pool(rows: Sequence[Sequence[set]], min_cell_count: int) -> list[range]:
    """Runs of neighbouring rows that may be published. Each cell is the set of its patients.

    There are none if even the totals are too small.
    """

    def safe(begin: int, end: int) -> bool:
        sizes = [len(set().union(*column)) for column in zip(*rows[begin:end], strict=True)]
        return any(sizes) and all(size == 0 or size >= min_cell_count for size in sizes)

    cuts = [0]
    for end in range(1, len(rows) + 1):
        if safe(cuts[-1], end):
            cuts.append(end)
    while cuts and not safe(cuts[-1], len(rows)):  # the last rows join those before them
        cuts.pop()
    return [range(*run) for run in pairwise([*cuts, len(rows)])]


def pool_counts(counts: Sequence[int], min_cell_count: int) -> list[tuple[range, int]]:
    """`pool` for the parts of a total that are known only by their sizes: each run, and its count."""
    rows = [[{(row, item) for item in range(min(count, min_cell_count))}] for row, count in enumerate(counts)]
    return [(run, int(sum(counts[run.start : run.stop]))) for run in pool(rows, min_cell_count)]


def part_of(part: int, total: int, min_cell_count: int) -> int | None:
    """`part`, if it and the rest of `total` may be published."""
    return part if part in (0, total) or len(pool_counts([part, total - part], min_cell_count)) == 2 else None


@dataclass(frozen=True)
class Group:
    """A row that may be published: the stays of one or more neighbouring levels."""

    levels: range
    stays: int
    events: int


@dataclass(frozen=True)
class SmallCellSuppressor:
    """Stays that can be counted by any level, with or without their outcome."""

    patients: np.ndarray  # a number for each stay's patient
    min_cell_count: int
    events: np.ndarray | None = None  # True where the outcome occurred

    def __len__(self) -> int:
        return len(self.patients)

    def among(self, chosen: np.ndarray, events: np.ndarray | None = None) -> Self:
        return type(self)(
            self.patients[chosen], self.min_cell_count, None if events is None else events[chosen]
        )

    def tally(self, levels: np.ndarray) -> list[Group]:
        """The stays, and events, at each level 0, 1, 2..., pooled as far as needed."""
        cells = 2 * levels.astype(np.int16) + (0 if self.events is None else self.events)
        counts = np.bincount(cells, minlength=2 * int(levels.max(initial=0)) + 2)
        parts = np.split(self.patients[np.argsort(cells, kind="stable")], offsets_of(counts)[1:-1])
        sets = [self._enough_of(part) for part in parts]
        table = counts.reshape(-1, 2)
        runs = pool(list(zip(sets[::2], sets[1::2], strict=True)), self.min_cell_count)
        return [Group(run, int(table[run].sum()), int(table[run, 1].sum())) for run in runs]

    def count(self, chosen: np.ndarray) -> int | None:
        """The number of chosen stays, if it and the rest may be published."""
        groups = self.tally(chosen)
        exact = len(groups) == 2 or (groups and chosen.all() == chosen.any())
        return int(chosen.sum()) if exact else None

    def enough(self, chosen: np.ndarray) -> bool:
        """Whether the chosen stays are of enough patients for what they share to be published."""
        return len(self._enough_of(self.patients[chosen])) >= self.min_cell_count

    def _enough_of(self, patients: np.ndarray) -> set:
        """Up to `min_cell_count` of these patients, which settles any union too."""
        some = np.unique(patients[: 20 * self.min_cell_count])
        return set(
            (some if len(some) >= self.min_cell_count else np.unique(patients))[
                : self.min_cell_count
            ].tolist()
        )


def partitions(members: np.ndarray) -> list[list[int]]:
    """Sets of columns of (stays, phenotypes) `members` that hold every stay exactly once.

    Their sizes add up to the total, so a reader can tell, and get any one's cells by subtraction.
    """
    if not members.any(axis=1).all():
        return []
    shared = members.T.astype(float) @ members
    sizes, found = shared.diagonal(), set()
    for first in np.flatnonzero(sizes):
        chosen = [first]
        for other in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]:
            if not shared[other, chosen].any():
                chosen.append(other)
        if sizes[chosen].sum() == len(members):
            found.add(tuple(sorted(map(int, chosen))))
    return [list(each) for each in sorted(found)]


def complementary(
    suppressor: SmallCellSuppressor, members: np.ndarray, parts: Sequence[list[int]], levels: np.ndarray
) -> set[int]:
    """The columns of the partitions `parts` whose counts by `levels` must all be withheld.

    They are those with a small cell, and then the smallest others, until together they have none.
    """

    def safe(columns: list[int]) -> bool:
        own = members[:, columns].any(axis=1)
        return all(suppressor.enough(own & (levels == level)) for level in np.unique(levels[own]))

    withheld = set()
    for part in parts:
        hidden = [column for column in part if not safe([column])]
        others = sorted(set(part) - set(hidden), key=lambda column: -members[:, column].sum())
        while others and not safe(hidden):
            hidden.append(others.pop())
        withheld.update(hidden)
    return withheld


def coarsened(levels: np.ndarray, groups: Sequence[Group]) -> np.ndarray:
    """The position of each stay's group."""
    return np.searchsorted([group.levels.stop for group in groups], levels, side="right")


def blurred_shares(shares: np.ndarray, total: int, min_cell_count: int) -> np.ndarray:
    """Shares of `total`, to two digits and moved away from its ends, so that none gives a small count."""
    if min_cell_count <= 1:
        return shares
    unit = 10 ** (np.floor(np.log10(np.where(shares > 0, shares, 1))) - 1)
    margin = min(min_cell_count / total, 0.5)
    blurred = np.clip(np.round(shares / unit) * unit, margin, 1 - margin)
    return np.where((shares == 0) | (shares == 1), shares, blurred).astype(shares.dtype)


def blur_counts(estimator: Any, training: Cohort, min_cell_count: int) -> None:
    """Blur those of a fitted model's numbers that are plain counts of its training stays in disguise.

    Call it before any scoring, so that a saved model scores as its study did.
    """
    suppressor, outcome = SmallCellSuppressor(training.patients, min_cell_count), training.outcome
    steps = int(training.stays["steps"].to_numpy().sum())
    if hasattr(estimator, "frequencies_"):
        estimator.frequencies_ = [
            blurred_shares(own, len(suppressor), min_cell_count) for own in estimator.frequencies_
        ]
    if hasattr(estimator, "code_rates_"):
        estimator.code_rates_ = blurred_shares(estimator.code_rates_, steps, min_cell_count)
    known = ~np.isnan(outcome)
    if hasattr(estimator, "intercept_") and suppressor.among(known).count(outcome[known] == 1) is None:
        # With little to learn, the intercept is the log odds of the few events. They place it no better.
        estimator.intercept_ = np.round(estimator.intercept_)
