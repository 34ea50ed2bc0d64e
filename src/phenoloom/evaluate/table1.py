"""Table 1: the cohort, and each phenotype's members, by one variable at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from phenoloom.evaluate.disclosure import SmallCellSuppressor, coarsened, complementary, partitions
from phenoloom.results.analysis import Characteristic, Summary


@dataclass(frozen=True)
class Factor:
    """A variable with levels: each stay's level, and the values that each level gathers."""

    levels: np.ndarray
    names: Sequence[Sequence[str]]

    def pooled(self, suppressor: SmallCellSuppressor, rows: np.ndarray | slice = slice(None)) -> "Factor":
        """With neighbouring levels joined as the `suppressor` of the stays `rows` joins them."""
        groups = suppressor.tally(self.levels[rows])
        if not groups:
            return Factor(0 * self.levels, [[]])
        # Levels after the last that those stays have join the last group.
        joined = np.minimum(coarsened(np.arange(len(self.names)), groups), len(groups) - 1)
        names = [
            [name for level in np.flatnonzero(joined == group).tolist() for name in self.names[level]]
            for group in range(len(groups))
        ]
        return Factor(joined[self.levels], names)

    def named_safely(self, suppressor: SmallCellSuppressor) -> "Factor":
        """A level's name is text from the data, so it is shown only if enough patients have it."""
        present = np.bincount(self.levels, minlength=len(self.names)) > 0
        names = [
            [] if not present[level] else own if suppressor.enough(self.levels == level) else ["others"]
            for level, own in enumerate(self.names)
        ]
        return replace(self, names=names)


@dataclass(frozen=True)
class Table1:
    """Makes the rows. `members` is (stays, phenotypes); only the columns that are `shown` are filled."""

    suppressor: SmallCellSuppressor
    members: np.ndarray
    shown: Sequence[bool]

    def sizes(self, variable: str) -> Characteristic:
        total = len(self.suppressor)
        cells = [
            None if column is None else Summary(stays=column.sum(), share=column.mean())
            for column in self._columns
        ]
        return Characteristic(variable=variable, overall=Summary(stays=total, share=1), members=cells)

    def factor(self, variable: str, factor: Factor) -> list[Characteristic]:
        """A row a level. A phenotype's cell is hidden where it, or that of the other stays, had to be pooled."""
        factor = factor.pooled(self.suppressor)
        totals = np.bincount(factor.levels)
        if len(totals) < 2:
            return []
        withheld = self.withheld(factor.levels)
        columns = [
            {} if r in withheld else self._by_level(factor.levels, column)
            for r, column in enumerate(self._columns)
        ]
        return [
            Characteristic(
                variable=variable,
                level="; ".join(dict.fromkeys(names)),
                overall=Summary(stays=total, share=total / totals.sum()),
                members=[cells.get(level) for cells in columns],
            )
            for level, (names, total) in enumerate(zip(factor.names, totals, strict=True))
        ]

    def flag(self, variable: str, chosen: np.ndarray) -> list[Characteristic]:
        """The row of the chosen stays."""
        return self.factor(variable, Factor(chosen.astype(int), [[], []]))[1:]

    def number(self, variable: str, values: np.ndarray) -> list[Characteristic]:
        """Among the stays that have a value. Neither their number nor a mean is given: both can yield a count."""
        measured = np.isfinite(values)
        if not self.suppressor.enough(measured):
            return []
        values, suppressor = values[measured], self.suppressor.among(measured)
        cells: list[Summary | None] = []
        for column in self._columns:
            if column is None or not all(map(suppressor.enough, (own := column[measured], ~own))):
                cells.append(None)
                continue
            inside, outside = values[own], values[~own]
            difference = _standardised(inside.mean() - outside.mean(), inside.var() + outside.var())
            cells.append(Summary(quartiles=_quartiles(inside), difference=difference))
        return [
            Characteristic(variable=variable, overall=Summary(quartiles=_quartiles(values)), members=cells)
        ]

    def withheld(self, levels: np.ndarray) -> set[int]:
        """The columns that must show no count by `levels`, or a small one would follow from the others."""
        return complementary(self.suppressor, self.members, self._partitions, levels)

    @cached_property
    def _partitions(self) -> list[list[int]]:
        return partitions(self.members)

    @cached_property
    def _columns(self) -> list[np.ndarray | None]:
        return [
            np.ascontiguousarray(column) if shown and self.suppressor.count(column) else None
            for column, shown in zip(self.members.T, self.shown, strict=True)
        ]

    def _by_level(self, levels: np.ndarray, column: np.ndarray | None) -> dict[int, Summary]:
        if column is None:
            return {}
        cells, size = {}, column.sum()
        for group in replace(self.suppressor, events=column).tally(levels):
            if len(group.levels) == 1:
                inside, outside = (
                    group.events / size,
                    (group.stays - group.events) / max(len(column) - size, 1),
                )
                variances = inside * (1 - inside) + outside * (1 - outside)
                difference = _standardised(inside - outside, variances) if size < len(column) else None
                cells[group.levels.start] = Summary(stays=group.events, share=inside, difference=difference)
        return cells


def _standardised(gap: float, variances: float) -> float | None:
    """The difference of two groups' means, in units of the root of their mean variance."""
    return round(float(gap / np.sqrt(variances / 2)), 2) + 0.0 if variances > 0 else None


def _quartiles(values: np.ndarray) -> tuple[float, float, float]:
    median, first, third = (float(f"{each:.3g}") for each in np.quantile(values, [0.5, 0.25, 0.75]))
    return median, first, third
