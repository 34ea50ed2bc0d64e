"""A forecast of the orders that start on the next step.

    chance[c] = rate[history of c, c] * by_step[step of the stay, c] + Σ_d B[d, c] x[d]

A code's history says whether it is new to the stay, ended long ago, has just ended, or is running; a running
order cannot start. x says which codes started on the last step and which are running, and B is a reduced-rank
ridge regression of what the first term leaves.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from phenoloom.core.ragged import offsets_of, owners_at
from phenoloom.core.sequences import Sequences

NEW, EARLIER, RECENT, RUNNING = range(4)
MAX_RECENT_STEPS = 2
MAX_STEP_OF_STAY = 8  # later steps share one rate
MAX_CODES = 400  # in the regression, whose cost is their cube; the others get the first term alone
MAX_RANK = 48
MAX_CUTS = 20_000  # stays cut at a random step, from which all is learnt
MAX_EVENTS = 1_000_000  # in those cuts
RIDGE = 100.0  # in steps, for a predictor of average spread
RUNNING_WEIGHT = 0.7  # beside a start, which is the fresher news
PRIOR_STARTS = 4.0  # how many starts of one code the pattern of all codes is worth
MIN_SHARE = 0.2  # of the first term, below which the regression may not take a chance


class StartForecaster(NamedTuple):
    """`rates` is (histories, codes) and `by_step` (steps, codes). B is `left @ right`, among `codes`."""

    rates: np.ndarray
    by_step: np.ndarray
    codes: np.ndarray
    centre: np.ndarray
    left: np.ndarray
    right: np.ndarray

    def predict(self, X: Sequences) -> np.ndarray:
        """(stays, codes): the chance that each code starts on the step after the last."""
        past = _Past.of(X)
        chances = np.tile(self.rates[NEW], (len(X), 1))
        chances[past.stays, past.codes] = self.rates[past.history, past.codes]
        chances *= self.by_step[past.steps]
        usual = chances[:, self.codes]
        change = (past.predictors(self.codes) @ self.left - self.centre @ self.left) @ self.right
        chances[:, self.codes] = np.maximum(usual + change, MIN_SHARE * usual) * (usual > 0)
        return np.minimum(chances, 0.99)


class _Past(NamedTuple):
    """The latest run of each code that a stay has had, and each stay's place in `by_step`."""

    stays: np.ndarray
    codes: np.ndarray
    history: np.ndarray
    fresh: np.ndarray  # it started on the last step
    steps: np.ndarray
    n_codes: int

    @classmethod
    def of(cls, X: Sequences) -> "_Past":
        X = X.starts()
        assert X.durations is not None
        stays, at = X.stays, np.flatnonzero(X.values > 0)
        at = at[np.diff(stays[at] * X.n_codes + X.codes[at], append=-1) != 0]
        since = X.lengths[stays[at]] - X.steps[at]
        idle = since - X.durations[at]
        history = np.select([idle <= 0, idle <= MAX_RECENT_STEPS], [RUNNING, RECENT], EARLIER)
        steps = np.minimum(X.lengths - 1, MAX_STEP_OF_STAY)
        return cls(stays[at], X.codes[at], history, since == 1, steps, X.n_codes)

    def table(self, values: np.ndarray) -> sparse.csr_array:
        """(stays, codes), from one value a run."""
        kept = np.flatnonzero(values)
        cells = self.stays[kept], self.codes[kept]
        return sparse.csr_array((values[kept].astype(np.float32), cells), (len(self.steps), self.n_codes))

    def predictors(self, codes: np.ndarray) -> sparse.csr_array:
        parts = self.fresh, RUNNING_WEIGHT * (self.history == RUNNING)
        return sparse.hstack([self.table(part)[:, codes] for part in parts], format="csr")


def learn_forecaster(X: Sequences, favoured: np.ndarray, rng: np.random.Generator) -> StartForecaster:
    """The regression takes the `favoured` codes (a mask) first, and then the most frequent."""
    X = X.starts()
    ends = offsets_of(X.lengths - 1)
    n_events = max(int(np.diff(X.offsets) @ (X.lengths - 1).astype(np.int64)), 1)
    n_cuts = min(ends[-1], MAX_CUTS, -(-MAX_EVENTS * int(ends[-1]) // n_events))
    cuts = np.sort(rng.choice(ends[-1], n_cuts, replace=False))
    stays = owners_at(ends, cuts)
    whole, steps = X[stays], cuts - ends[stays] + 1
    past = _Past.of(whole.first(steps))
    started = whole.by_step()[offsets_of(whole.lengths)[:-1] + steps]
    places = sparse.csr_array(np.eye(MAX_STEP_OF_STAY + 1, dtype=np.float32)[past.steps])

    rates = _rates_by_history(past, started)
    # A code's rate differs from that of a new one only in the few stays that have had it.
    beyond_new = rates[past.history, past.codes] - rates[NEW, past.codes]
    expected = np.outer(places.sum(axis=0), rates[NEW]) + (places.T @ past.table(beyond_new)).toarray()
    by_step = _shrunk_ratio((places.T @ started).toarray(), expected, 2.5 * PRIOR_STARTS)

    codes = np.sort(np.lexsort((-started.sum(axis=0), ~favoured))[:MAX_CODES])
    x = past.predictors(codes)
    centre = x.sum(axis=0) / max(n_cuts, 1)

    def covariance(table: sparse.csr_array) -> np.ndarray:
        return (x.T @ table).toarray() - np.outer(centre, table.sum(axis=0))

    unexplained = started - past.table(beyond_new * by_step[past.steps[past.stays], past.codes])
    links = covariance(unexplained[:, codes]) - covariance(places) @ (by_step * rates[NEW])[:, codes]
    gram = covariance(x).astype(np.float64)
    spreads = gram.diagonal() + PRIOR_STARTS
    weights = linalg.solve(gram + np.diag(RIDGE * np.sqrt(spreads / spreads.mean())), links, assume_a="pos")
    right = np.linalg.eigh(links.T @ weights)[1][:, -MAX_RANK:].T
    rates, by_step, centre, left, right = (
        part.astype(np.float32) for part in (rates, by_step, centre, weights @ right.T, right)
    )
    return StartForecaster(rates, by_step, codes, centre, left, right)


def _rates_by_history(past: _Past, started: sparse.csr_array) -> np.ndarray:
    def tally(weights: np.ndarray | None, to_all: np.ndarray | int) -> np.ndarray:
        cells = past.history * past.n_codes + past.codes
        counts = np.bincount(cells, weights, minlength=(RUNNING + 1) * past.n_codes).reshape(-1, past.n_codes)
        counts[NEW] = to_all - counts.sum(axis=0)
        return counts

    again = started[past.stays, past.codes] if len(past.stays) else None
    starts, chances = tally(again, started.sum(axis=0)), tally(None, len(past.steps))
    new = (starts[NEW] + 0.5) / (chances[NEW] + 1)
    rates = np.minimum(new * _shrunk_ratio(starts, chances * new, PRIOR_STARTS / 2), 1)
    rates[NEW], rates[RUNNING] = new, 0
    return rates


def _shrunk_ratio(observed: np.ndarray, expected: np.ndarray, prior: float) -> np.ndarray:
    """Observed over expected starts, each drawn towards its row's ratio by `prior` starts."""
    shared = (observed.sum(axis=1, keepdims=True) + 1) / (expected.sum(axis=1, keepdims=True) + 1)
    return (observed + prior) / (np.maximum(expected, 0) + prior / shared)
