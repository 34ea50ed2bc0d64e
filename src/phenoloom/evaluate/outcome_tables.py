"""What may be published about held-out risks and memberships. Every count comes from a `SmallCellSuppressor`."""

from collections.abc import Sequence

import numpy as np

from phenoloom.evaluate.disclosure import Group, SmallCellSuppressor, coarsened
from phenoloom.outcomes.base import Outcome
from phenoloom.results.base import Estimate
from phenoloom.results.performance import Band, Cell, RiskScores, Subgroup

MEMBER, STRONG = 0.25, 0.75  # strengths, on which a typical member has 1
_BANDS = ("Not a member", "Partial member", "Strong member")
_JOINED_BANDS = {range(2): "Not, or partial", range(1, 3): "Member"}
_RISK_BINS = 20


class OutcomeTables:
    """Scores and tables on the stays that have both an outcome and a risk from a model that never saw it.

    If the other stays are too few to be counted apart, they are counted here as stays without an event.
    They never enter a score.
    """

    def __init__(self, suppressor: SmallCellSuppressor, outcome: Outcome, risk: np.ndarray) -> None:
        scored = outcome.known & ~np.isnan(risk)
        self.absorbed = suppressor.count(scored) is None and scored.mean() > 0.5
        self.counted = scored | self.absorbed
        self._scored = scored[self.counted]
        self._suppressor = suppressor.among(self.counted, scored & outcome.events)
        self._outcome, self._patients = outcome.take(scored), suppressor.patients[scored]
        self._risk = risk[scored]
        self._totals = self._groups(np.zeros(len(self._suppressor), dtype=int))
        self.estimable = bool(self._totals) and self._outcome.informative

    def totals(self) -> Cell:
        return self._cell(*self._totals[0])

    def scores(self, risk: np.ndarray) -> RiskScores:
        """Discrimination, Brier score and calibration of one risk a stay."""
        risk = self._of_scored(risk)
        levels = np.zeros(len(self._suppressor), dtype=int)
        edges = np.quantile(risk, np.arange(1, _RISK_BINS) / _RISK_BINS)
        levels[self._scored] = np.searchsorted(edges, risk)
        return RiskScores(
            auc=self._blurred(self._outcome.discrimination(risk, self._patients)),
            brier=self._outcome.brier(risk, self._patients),
            slope=self._outcome.calibration_slope(risk),
            predicted=float(np.average(risk, weights=self._outcome.weights)),
            bins=[self._cell(group, rows, risk) for group, rows in self._groups(levels)],
        )

    def gap(self, other: np.ndarray) -> Estimate:
        """The discrimination of the model's risks, less that of `other`."""
        return self._blurred(
            self._outcome.discrimination_gap(self._risk, self._of_scored(other), self._patients)
        )

    def subgroups(self, levels: np.ndarray, names: Sequence[str]) -> list[Subgroup]:
        """A row for each level, or run of pooled levels. Nothing if all had to be pooled.

        A level's name is text from the data, so it is shown only if enough patients have it.
        """
        table, counted = [], levels[self.counted]
        names = [
            name if self._suppressor.enough(counted == level) else "others"
            for level, name in enumerate(names)
        ]
        for group, rows in self._groups(levels[self.counted]):
            outcome, score = self._outcome.take(rows), None
            if outcome.informative:
                score = self._blurred(outcome.discrimination(self._risk[rows], self._patients[rows]))
            shown = list(dict.fromkeys(names[level] for level in group.levels))
            table.append(Subgroup(**dict(self._cell(group, rows)), levels=shown, auc=score))
        return table if len(table) > 1 else []

    def by_membership(self, strength: np.ndarray) -> list[Band]:
        """The outcome among non-members, partial members and strong members of one phenotype."""
        levels = np.searchsorted([MEMBER, STRONG], np.nan_to_num(strength[self.counted]), side="right")
        # The number of members is published too, so both bands must be safe before either joins another.
        if (
            len(SmallCellSuppressor(self._suppressor.patients, self._suppressor.min_cell_count).tally(levels))
            < 3
        ):
            levels = np.where(levels > 0, 2, 0)
            names = {range(1): _BANDS[0], range(1, 3): "Member"}
        else:
            names = _JOINED_BANDS | {range(level, level + 1): name for level, name in enumerate(_BANDS)}
        groups = self._groups(levels)
        if len(groups) < 2:
            return []
        return [Band(**dict(self._cell(group, rows)), band=names[group.levels]) for group, rows in groups]

    def _blurred(self, estimate: Estimate) -> Estimate:
        """An exact AUC is a fraction of the scored pairs, and would tell how many stays were absorbed."""
        return Estimate(*(round(each, 2) for each in estimate)) if self.absorbed else estimate

    def _of_scored(self, values: np.ndarray) -> np.ndarray:
        return values[self.counted][self._scored]

    def _groups(self, levels: np.ndarray) -> list[tuple[Group, np.ndarray]]:
        """Each group that may be published, and which of the scored stays it holds."""
        groups = self._suppressor.tally(levels)
        positions = coarsened(levels[self._scored], groups)
        return [(group, positions == position) for position, group in enumerate(groups)]

    def _cell(self, group: Group, rows: np.ndarray, risk: np.ndarray | None = None) -> Cell:
        predicted, weights = (self._risk if risk is None else risk)[rows], self._outcome.weights[rows]
        return Cell(
            stays=group.stays,
            events=group.events,
            rate=self._outcome.rate(rows, group.stays, group.events),
            predicted=float(np.average(predicted, weights=weights)) if rows.any() else None,
        )


def discrimination_by_step(
    risks: np.ndarray, outcome: Outcome, suppressor: SmallCellSuppressor
) -> list[Estimate]:
    """Among the stays that last to each step of (stays, steps) `risks`, for as long as enough do.

    Their numbers are not published.
    """
    estimates = []
    for risk in risks.T:
        present = ~np.isnan(risk) & outcome.known
        own, counted = outcome.take(present), suppressor.among(present)
        if not own.informative or not counted.count(own.events):
            break
        estimates.append(own.discrimination(risk[present], counted.patients))
    return estimates
