"""Odds or hazard ratios of membership, and of a treatment among members. They are associations, not causes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from phenoloom.evaluate.disclosure import SmallCellSuppressor
from phenoloom.outcomes.base import Outcome
from phenoloom.outcomes.folds import sample_patients
from phenoloom.results.analysis import Effect, TreatmentEffect
from phenoloom.results.base import Estimate

MAX_STAYS_FOR_EFFECTS = 200_000  # a few regressions a phenotype then take about as long as its fit


class Effects:
    """Regressions on stays whose `members` (stays, phenotypes) never saw their outcome.

    `covariates` is a (stays, columns) design, and `numbers` names the phenotypes. A ratio that is adjusted for
    little or nothing gives its table away, so it is published only where every cell of that table could be.
    """

    def __init__(
        self,
        suppressor: SmallCellSuppressor,
        outcome: Outcome,
        members: np.ndarray,
        numbers: Sequence[int],
        covariates: np.ndarray,
        seed: int = 0,
    ) -> None:
        self._suppressor, self._events = suppressor, outcome.events
        self._members, self._numbers = members, numbers
        known = np.flatnonzero(outcome.known)
        self._rows = rows = known[sample_patients(suppressor.patients[known], MAX_STAYS_FOR_EFFECTS, seed)]
        self.sampled = len(rows) < len(known)
        self._outcome, self._patients = outcome.take(rows), suppressor.patients[rows]
        self._features, self._covariates = members[rows].astype(float), covariates[rows]
        self._blends = len(numbers) > 1 or covariates.shape[1] > 0

    def of_membership(self, others: Mapping[int, np.ndarray] | None = None) -> list[Effect]:
        """Each phenotype's members against all other stays.

        `others` has the members of further phenotypes, by number, which stay out of the joint regression.
        """
        joint = self._ratios(self._features, self._covariates) if self._numbers else []
        adjusted = dict(zip(self._numbers, joint, strict=False))
        effects, columns = [], dict(zip(self._numbers, self._members.T, strict=True)) | dict(others or {})
        for number, member in sorted(columns.items()):
            whole, own = self._every_cell(member, 2, self._events), member[self._rows].astype(float)
            covariates = self._covariates if whole and self._covariates.size else None
            effects.append(
                Effect(
                    phenotype=number,
                    stays=member.sum(),
                    events=self._events[member].sum() if whole else None,
                    crude=self._ratios(own)[0] if whole else None,
                    covariate_adjusted=None if covariates is None else self._ratios(own, covariates)[0],
                    adjusted=adjusted.get(number) if whole or self._blends else None,
                )
            )
        return effects

    def of_treatment(self, treated: np.ndarray) -> list[TreatmentEffect]:
        """Treated against untreated members of each phenotype, and whether the other stays' ratio differs.

        The p-values are Wald's, corrected for the number of phenotypes that have enough stays to be tested.
        """
        effects, given = [], treated[self._rows].astype(float)
        for r, number in enumerate(self._numbers):
            member, own = self._members[:, r], self._features[:, r]
            cells, exposed = 2 * member + treated, member & treated
            whole = self._every_cell(cells, 4, self._events)
            if not (whole or (self._blends and self._every_cell(cells, 4))):
                continue
            # Coded so, the first ratio is that among members, and the second the others' ratio over it.
            terms = np.column_stack([given, given * (1 - own)])
            adjusted, inverse = self._ratios(terms, self._features, self._covariates)[:2]
            if not 0 < inverse.low < inverse.high < np.inf:
                continue
            effects.append(
                TreatmentEffect(
                    phenotype=number,
                    stays=exposed.sum(),
                    events=self._events[exposed].sum() if whole else None,
                    crude=self._ratios(terms, own)[0] if whole else None,
                    adjusted=adjusted,
                    interaction=_rounded(1 / inverse.value, 1 / inverse.high, 1 / inverse.low),
                    p_value=p_value(inverse),
                    corrected_p_value=1,
                )
            )
        corrected = holm([effect.p_value for effect in effects])
        return [effect.replace(corrected_p_value=p) for effect, p in zip(effects, corrected, strict=True)]

    def _ratios(self, *columns: np.ndarray) -> list[Estimate]:
        ratios = self._outcome.effects(np.column_stack(columns), self._patients)
        return [_rounded(*ratio) for ratio in ratios]

    def _every_cell(self, levels: np.ndarray, n_levels: int, events: np.ndarray | None = None) -> bool:
        return len(replace(self._suppressor, events=events).tally(levels)) == n_levels


def _rounded(*bounds: float) -> Estimate:
    """To four digits, since further ones say more of single patients than of the ratio."""
    return Estimate(*(float(f"{each:.4g}") for each in bounds))


def p_value(ratio: Estimate) -> float:
    """Wald's two-sided p-value for a ratio of 1, from its 95% interval."""
    error = np.log(ratio.high / ratio.low) / (2 * ndtri(0.975))
    return float(2 * ndtr(-abs(np.log(ratio.value)) / error))


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's corrected p-values, which bound the chance of any false finding among them."""
    order, corrected = np.argsort(p_values, kind="stable"), np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1)
