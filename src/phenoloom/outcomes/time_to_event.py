"""A time to an event, with censoring: Cox risks at a horizon, concordance and hazard ratios."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.outcomes import intervals
from phenoloom.outcomes.base import Outcome, Posterior, Predictor
from phenoloom.outcomes.cox import RiskSets, censoring_survival
from phenoloom.outcomes.formula import apply_link
from phenoloom.outcomes.horizon import horizon_of, horizon_text
from phenoloom.outcomes.reference_model import choose_variance, inner_folds
from phenoloom.results.base import Estimate
from phenoloom.results.performance import Terms


@dataclass(frozen=True)
class TimeToEvent(Outcome):
    """Where death competes, risks come from Fine and Gray's model, and hazard ratios are cause-specific."""

    labels: np.ndarray  # 1 if follow-up ended in the event, 0 if not, NaN where unknown
    times: np.ndarray  # of follow-up, in days
    competing: np.ndarray  # whether death ended it first
    horizon_days: float
    covariate_names: tuple[str, ...] = ()

    link = "cloglog"

    @classmethod
    def of(cls, cohort: Cohort) -> Self:
        if cohort.true_rate is not None:
            raise InputError("a time to an event needs all stays, but this preset samples them by outcome")
        stays = cohort.stays
        times, competing = stays["follow_up"].to_numpy(), stays["competing"].fill_null(False).to_numpy()
        return cls(cohort.outcome, times, competing, horizon_of(cohort), cohort.options.covariates)

    @property
    def terms(self) -> Terms:
        return Terms(
            key="concordance",
            score="Concordance",
            effect="Hazard ratio",
            horizon=horizon_text(self.horizon_days),
            competing=bool(self.competing.any()),
            covariates=list(self.covariate_names),
        )

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, labels=self.labels[rows], times=self.times[rows], competing=self.competing[rows])

    def check(self) -> None:
        horizon, times = horizon_text(self.horizon_days), self.times[self.known]
        if not len(times):
            raise InputError("no patient has a known outcome; leave the outcome out to fit without one")
        if not self.informative:
            which = "every" if self.events.any() else "no"
            raise InputError(
                f"{which} follow-up ends in the event; a study needs some that do and some that do not"
            )
        if times.max() < self.horizon_days:
            raise InputError(f"nobody is followed for {horizon}; give a shorter --horizon")
        if self.times[self.events].min() > self.horizon_days:
            raise InputError(f"no event comes within {horizon}; give a longer --horizon")

    @property
    def strata(self) -> np.ndarray:
        return self.labels

    def posterior(self, design: np.ndarray, centre: np.ndarray, precision: np.ndarray) -> Posterior:
        coef, hessian, loss = self._risk_sets.newton(design, centre, precision)
        return Posterior(coef, self._risk_sets.log_baseline(design @ coef, self.horizon_days), hessian, loss)

    def expected(self, linear_predictor: np.ndarray) -> np.ndarray:
        return self._risk_sets.evaluate(linear_predictor)[1]

    def reference_model(self, codes: Any, patients: np.ndarray, seed: int) -> Predictor:
        own, codes = self.take(self.known), codes[np.flatnonzero(self.known)]
        folds = [
            (own.take(train)._risk_sets, codes[train], own.take(test), codes[test], np.zeros(codes.shape[1]))
            for train, test in inner_folds(patients[self.known], own.labels, seed)
        ]

        def held_out_loss(variance: float) -> float:
            for risk_sets, X, _, _, coef in folds:
                coef[:] = risk_sets.ridge(X, variance, coef)
            return sum(tested.loss(X_test @ coef) for _, _, tested, X_test, coef in folds)

        coef = own._risk_sets.ridge(codes, choose_variance(held_out_loss), np.zeros(codes.shape[1]))
        intercept = own._risk_sets.log_baseline(codes @ coef, self.horizon_days)
        return lambda codes: codes @ coef + intercept

    def loss(self, linear_predictor: np.ndarray) -> float:
        return self._risk_sets.evaluate(linear_predictor[self.known])[0] if self.events.any() else 0.0

    def discrimination_influence(self, risk: np.ndarray) -> intervals.Influence:
        """Over all of follow-up. A stay that died first never has the event, so it is every event's control."""
        from phenoloom.outcomes.concordance import concordance_influence

        return concordance_influence(risk, np.where(self.competing, np.inf, self.times), self.events)

    def brier(self, risk: np.ndarray, patients: np.ndarray) -> Estimate:
        """At the horizon. The stays whose state is known then stand in for those censored before."""
        from phenoloom.outcomes.binary_scores import brier

        if not self._reaches_horizon:
            return Estimate(np.nan, np.nan, np.nan)
        censored = ~self.events & ~self.competing
        followed = censoring_survival(self.times, censored, np.minimum(self.times, self.horizon_days))
        weights = (~censored | (self.times >= self.horizon_days)) / followed
        return brier(risk, self._in_time, patients, weights)

    def calibration_slope(self, risk: np.ndarray) -> float:
        """Of the hazard up to the horizon, on the predicted log hazard."""
        if not self._in_time.any():
            return np.nan
        risk_sets = replace(
            self, labels=self._in_time * 1.0, competing=self.competing & ~self._late
        )._risk_sets
        return float(
            risk_sets.newton(apply_link(risk, self.link)[:, None], np.zeros(1), np.full(1, 1e-3))[0][0]
        )

    def effects(self, features: np.ndarray, patients: np.ndarray) -> list[Estimate]:
        risk_sets, design = RiskSets(self.times, self.events), features - features.mean(axis=0, dtype=float)
        prior = np.zeros(design.shape[1]), np.full(design.shape[1], intervals.EFFECT_PRECISION)
        coef, hessian, _ = risk_sets.newton(design, *prior)
        return intervals.ratio_intervals(coef, hessian, risk_sets.scores(design, coef), patients)

    @property
    def weights(self) -> np.ndarray:
        return np.ones(len(self.labels))

    def rate(self, rows: np.ndarray, stays: int, events: int) -> float:
        """The cumulative incidence at the horizon. It is rounded, since its exact value tells an order of times."""
        own = self.take(rows)
        return round(float(own.incidence(self.horizon_days)), 3) if own._reaches_horizon else np.nan

    def incidence(self, days: Any) -> np.ndarray:
        """Aalen and Johansen's chance of the event by these times; with no competing event, 1 - Kaplan-Meier."""
        from statsmodels.duration.survfunc import CumIncidenceRight

        if not self.events.any():
            return np.zeros(np.shape(days))
        with np.errstate(all="ignore"):  # in standard errors that are not used
            curve = CumIncidenceRight(self.times[self.known], (self.events + 2 * self.competing)[self.known])
        return np.r_[0.0, curve.cinc[0]][np.searchsorted(curve.times, days, side="right")]

    @property
    def _late(self) -> np.ndarray:
        return self.times > self.horizon_days

    @property
    def _in_time(self) -> np.ndarray:
        return self.events & ~self._late

    @property
    def _reaches_horizon(self) -> bool:
        """False if the last stays were censored before the horizon, so that nothing is known of it."""
        last = self.times.max(initial=0)
        return last >= self.horizon_days or bool(
            last and (self.events | self.competing)[self.times == last].all()
        )

    @cached_property
    def _risk_sets(self) -> RiskSets:
        return RiskSets(self.times[self.known], self.events[self.known], self.competing[self.known])
