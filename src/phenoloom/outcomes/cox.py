"""Cox regression with Efron's ties, and Fine and Gray's extension to a competing event.

statsmodels' `PHReg` loops over the distinct times in Python, takes no sparse design and has no competing event.
Here every sum over risk sets is one cumulative sum. `benchmarks/time_to_event.py speed` compares the two.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

MAX_NEWTON_STEPS = 60


def censoring_survival(times: np.ndarray, censored: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Kaplan and Meier's chance of not being censored before each time `at`. At a tie, events come first."""
    from statsmodels.duration.survfunc import SurvfuncRight

    distinct, rank = np.unique(times, return_inverse=True)
    with np.errstate(all="ignore"):  # in standard errors that are not used
        curve = SurvfuncRight(2 * rank + censored, censored)
    return np.r_[1.0, curve.surv_prob][np.searchsorted(curve.surv_times, 2 * np.searchsorted(distinct, at))]


class RiskSets:
    """Who is at risk at each event. All arrays of stays are in the caller's order.

    A stay is at risk up to its time. One with a `competing` event stays at risk afterwards, weighted by its
    chance of not having been censored since, which makes the hazard that of the cumulative incidence.
    """

    def __init__(self, times: np.ndarray, events: np.ndarray, competing: np.ndarray | None = None) -> None:
        self.order = np.argsort(times, kind="stable")
        self.cases = self.order[events[self.order]]  # the stay of each event, by time
        self.event_times = times[self.cases]
        self.first = np.searchsorted(times[self.order], self.event_times)  # of each risk set, in `order`
        self.passed = np.searchsorted(self.event_times, times, side="right")  # events up to each stay's time
        _, self.tie_starts, self.tie, self.tie_sizes = np.unique(self.event_times, True, True, True)
        # Efron: the k-th of d tied events sees the d stays at a weight of 1 - k / d.
        self.gone = ((np.arange(len(self.cases)) - self.tie_starts[self.tie]) / self.tie_sizes[self.tie])[
            :, None
        ]
        self.lingering = self.uncensored = None
        if competing is not None and competing.any():
            uncensored = censoring_survival(times, ~events & ~competing, times)
            self.lingering, self.uncensored = (competing / uncensored)[:, None], uncensored[self.cases, None]

    def sums(self, values: np.ndarray) -> np.ndarray:
        """From (stays, k) to (events, k): the weighted sum over each event's risk set."""
        sums = _from_here(values[self.order])[self.first] - self.gone * self._tied(values[self.cases])
        if self.lingering is not None:
            sums += self.uncensored * _before((values * self.lingering)[self.order])[self.first]
        return sums

    def spread(self, values: np.ndarray) -> np.ndarray:
        """The transpose of `sums`: for each stay, the weighted sum over the events at which it is at risk."""
        totals = _before(values)[self.passed]
        totals[self.cases] -= self._tied(self.gone * values)
        if self.lingering is not None:
            totals += self.lingering * _from_here(values * self.uncensored)[self.passed]
        return totals

    def evaluate(self, log_hazards: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log partial likelihood, and each stay's expected number of events."""
        hazards, totals = self._hazards(log_hazards)
        loss = np.log(totals / hazards[self.cases]).sum()
        return float(loss), (hazards * self.spread(1 / totals))[:, 0]

    def log_baseline(self, log_hazards: np.ndarray, time: float) -> float:
        """The log cumulative hazard by `time`, at a log hazard of 0. It is that of half an event if none came."""
        hazards, totals = self._hazards(log_hazards)
        cumulative = (1 / totals[self.event_times <= time]).sum() or 0.5 / hazards.sum()
        return float(np.log(cumulative) - log_hazards.max())

    def newton(
        self, design: np.ndarray, centre: np.ndarray, precision: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """The mode, Hessian and penalised loss of a regression with independent normal priors."""
        coef, step, lowest = centre, np.zeros_like(centre), np.inf
        for _ in range(MAX_NEWTON_STEPS):
            trial = coef - step
            loss, expected = self.evaluate(log_hazards := design @ trial)
            loss += precision @ np.square(trial - centre) / 2
            if not loss <= lowest:
                step = step / 2
                continue
            means = self._means(design, log_hazards)
            gradient = expected @ design - design[self.cases].sum(axis=0) + precision * (trial - centre)
            hessian = (design.T * expected) @ design - means.T @ means + np.diag(precision)
            coef, lowest, step = trial, loss, np.linalg.solve(hessian, gradient)
            if step @ gradient < 1e-8:
                break
        return coef, hessian, float(lowest)

    def scores(self, design: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """(stays, columns): each stay's part of the gradient of the log partial likelihood."""
        hazards, totals = self._hazards(log_hazards := design @ coef)
        means = self._means(design, log_hazards)
        scores = hazards * (self.spread(means / totals) - design * self.spread(1 / totals))
        scores[self.cases] += design[self.cases] - self._tied(means) / self.tie_sizes[self.tie, None]
        return scores

    def ridge(self, codes: Any, variance: float, start: np.ndarray) -> np.ndarray:
        """The coefficients of a wide, sparse design under one normal prior, by L-BFGS."""
        codes = sparse.csr_array(codes)
        observed, n = codes[self.cases].sum(axis=0), codes.shape[0]
        spreads = codes.power(2).sum(axis=0) / n - np.square(codes.sum(axis=0) / n)
        unit = (len(self.cases) * spreads + 1 / variance) ** -0.5  # gives every direction a like curvature

        def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            coef = scaled * unit
            loss, expected = self.evaluate(codes @ coef)
            return loss + coef @ coef / variance / 2, (expected @ codes - observed + coef / variance) * unit

        return minimize(objective, start / unit, jac=True, method="L-BFGS-B", options={"gtol": 1e-2}).x * unit

    def _hazards(self, log_hazards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As columns: the hazards relative to the largest, and their total in each risk set."""
        hazards = np.exp(np.maximum(log_hazards - log_hazards.max(), -300))[:, None]
        return hazards, self.sums(hazards)

    def _means(self, design: np.ndarray, log_hazards: np.ndarray) -> np.ndarray:
        hazards, totals = self._hazards(log_hazards)
        return self.sums(design * hazards) / totals

    def _tied(self, values: np.ndarray) -> np.ndarray:
        """For each event, the sum over all events at its time."""
        return np.add.reduceat(values, self.tie_starts)[self.tie]


def _before(values: np.ndarray) -> np.ndarray:
    """Row i is the sum of the rows before i; there is one row more."""
    sums = np.zeros((len(values) + 1, values.shape[1]))
    np.cumsum(values, axis=0, out=sums[1:])
    return sums


def _from_here(values: np.ndarray) -> np.ndarray:
    return _before(values[::-1])[::-1]
