"""What may be published about held-out risks and memberships. Every count comes from a `SmallCellSuppressor`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from phenoloom.evaluate.disclosure import Group, SmallCellSuppressor, coarsened
from phenoloom.outcomes import binary_scores

MEMBER, STRONG = 0.25, 0.75  # shares of a typical member's membership
_BANDS = ("Not a member", "Partial member", "Strong member")
_JOINED_BANDS = {range(2): "Not, or partial", range(1, 3): "Member"}
_THIRDS = ("low", "middle", "high")
_RISK_BINS = 20


class OutcomeTables:
    """Scores and tables on the stays that have both an outcome and a risk from a model that never saw it.

    If the other stays are too few to be counted apart, they are counted here as stays without an event.
    They never enter a score.
    """

    def __init__(
        self, suppressor: SmallCellSuppressor, outcome: np.ndarray, risk: np.ndarray, true_rate: float | None
    ) -> None:
        scored = ~np.isnan(outcome) & ~np.isnan(risk)
        self.absorbed = suppressor.count(scored) is None and scored.mean() > 0.5
        self.counted = scored | self.absorbed
        self._scored = scored[self.counted]
        self._suppressor = suppressor.among(self.counted, scored & (outcome == 1))
        self._outcome, self._patients, self._risk = outcome[scored], suppressor.patients[scored], risk[scored]
        totals = self._suppressor.tally(np.zeros(len(self._suppressor), dtype=int))
        self.estimable = bool(totals) and binary_scores.has_both_classes(self._outcome)
        self._weights = binary_scores.sampling_weights(self._outcome, true_rate if self.estimable else None)

    def totals(self) -> dict[str, Any]:
        (everyone,) = self._suppressor.tally(np.zeros(len(self._suppressor), dtype=int))
        return self._row(everyone, np.ones(len(self._outcome), dtype=bool))

    def scores(self, risk: np.ndarray) -> dict[str, Any]:
        """AUC, Brier score and calibration of one risk a stay. `bins` draws both curves."""
        risk = self._of_scored(risk)
        levels = np.zeros(len(self._suppressor), dtype=int)
        edges = np.quantile(risk, np.arange(1, _RISK_BINS) / _RISK_BINS)
        levels[self._scored] = np.searchsorted(edges, risk)
        return {
            "auc": self._auc(risk, self._outcome, self._patients),
            "brier": binary_scores.brier(risk, self._outcome, self._patients, self._weights),
            "slope": binary_scores.calibration_slope(risk, self._outcome),
            "predicted": float(np.average(risk, weights=self._weights)),
            "bins": [self._row(group, rows, risk) for group, rows in self._groups(levels)],
        }

    def auc_gap(self, other: np.ndarray) -> binary_scores.Estimate:
        gap = binary_scores.auc_difference(self._risk, self._of_scored(other), self._outcome, self._patients)
        return self._blurred(gap)

    def subgroups(self, levels: np.ndarray, names: Sequence[str]) -> list[dict[str, Any]]:
        """A row for each level, or run of pooled levels. Nothing if all had to be pooled.

        A level's name is text from the data, so it is shown only if enough patients have it.
        """
        table, counted = [], levels[self.counted]
        names = [
            name if self._suppressor.enough(counted == level) else "others"
            for level, name in enumerate(names)
        ]
        for group, rows in self._groups(levels[self.counted]):
            risk, outcome = self._risk[rows], self._outcome[rows]
            both = binary_scores.has_both_classes(outcome)
            table.append(
                self._row(group, rows)
                | {
                    "levels": list(dict.fromkeys(names[level] for level in group.levels)),
                    "auc": self._auc(risk, outcome, self._patients[rows]) if both else None,
                }
            )
        return table if len(table) > 1 else []

    def keeps_apart(self, levels: np.ndarray) -> bool:
        """Whether the stays of each level could be counted alone."""
        _, levels = np.unique(levels[self.counted], return_inverse=True)
        return len(self._suppressor.tally(levels)) > levels.max()

    def odds_ratios(self, strengths: np.ndarray) -> list[binary_scores.Estimate]:
        """Of a typical member against a stay with no membership.

        `strengths` is (stays, phenotypes). Stays with NaN get an intercept of their own, so that the members
        among them are not taken for non-members.
        """
        features = np.minimum(self._of_scored(strengths), 1)
        gaps = {column.tobytes(): column for column in np.isnan(features).T if column.any()}
        design = np.column_stack([np.nan_to_num(features), *gaps.values()])
        return binary_scores.odds_ratios(design, self._outcome, self._patients)[: features.shape[1]]

    def by_membership(self, strength: np.ndarray) -> list[dict[str, Any]]:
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
        return [self._row(group, rows) | {"band": names[group.levels]} for group, rows in groups]

    def by_third(self, score: np.ndarray) -> list[dict[str, Any]]:
        """The outcome by thirds of a score that nearly every stay has some of."""
        score = np.nan_to_num(score[self.counted])
        groups = self._groups(np.searchsorted(np.quantile(score, [1 / 3, 2 / 3]), score))
        names = (" or ".join(_THIRDS[level] for level in group.levels) for group, _ in groups)
        table = [
            self._row(*group) | {"band": f"{name.capitalize()} score"}
            for group, name in zip(groups, names, strict=True)
        ]
        return table if len(table) > 1 else []

    def _auc(self, risk: np.ndarray, outcome: np.ndarray, patients: np.ndarray) -> binary_scores.Estimate:
        return self._blurred(binary_scores.auc(risk, outcome, patients))

    def _blurred(self, estimate: binary_scores.Estimate) -> binary_scores.Estimate:
        """An exact AUC is a fraction of the scored pairs, and would tell how many stays were absorbed."""
        return binary_scores.Estimate(*(round(each, 2) for each in estimate)) if self.absorbed else estimate

    def _of_scored(self, values: np.ndarray) -> np.ndarray:
        return values[self.counted][self._scored]

    def _groups(self, levels: np.ndarray) -> list[tuple[Group, np.ndarray]]:
        """Each group that may be published, and which of the scored stays it holds."""
        groups = self._suppressor.tally(levels)
        positions = coarsened(levels[self._scored], groups)
        return [(group, positions == position) for position, group in enumerate(groups)]

    def _row(self, group: Group, rows: np.ndarray, risk: np.ndarray | None = None) -> dict[str, Any]:
        """The rate is worked out from the published counts, so it adds nothing to them."""
        event, other = (self._weights[np.argmax(self._outcome == label)] for label in (1, 0))
        events = event * group.events
        predicted = (self._risk if risk is None else risk)[rows]
        return {
            "stays": group.stays,
            "events": group.events,
            "rate": float(events / (events + other * (group.stays - group.events))),
            "predicted": float(np.average(predicted, weights=self._weights[rows])) if rows.any() else None,
        }
