"""Short patterns that have an order, with weights that are shares.

A candidate is a set of occurrences: those of one of the solver's phenotypes, or the starts of one code. Its
weights are what happens around them beyond the routine. It is kept if the stays follow its order.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from phenoloom.core.ragged import offsets_of, owners_at, runs
from phenoloom.core.sequences import Sequences
from phenoloom.temporal.lengths import trim
from phenoloom.temporal.marginal_gain import twins
from phenoloom.temporal.matching import best_matches, matched_steps
from phenoloom.temporal.next_starts import MAX_STEP_OF_STAY
from phenoloom.temporal.order_test import following, order_z
from phenoloom.temporal.window_geometry import WindowGeometry

MIN_TRAINING_Z = 3.0  # of a pattern's order; dozens are tried, and each was fitted to these stays
MIN_CANDIDATE_Z = 1.0  # for one that gets no place, but may stand for a phenotype of another fit
MIN_CODE_Z = 3.5  # of a code's excess on a step of a pattern; every code is tried on every step
MIN_RELATIVE_WEIGHT = 0.1  # of a pattern's largest
MIN_STEP_WEIGHT = 0.25  # of the largest on its step; a lighter code is a companion, not a part
MAX_COSINE = 0.6  # between two patterns; above it they are one course of care, seen from two sides
SEEDS_A_BATCH = 64
SEEDS_A_PLACE = 4


def find_patterns(
    X: Sequences,
    layout: WindowGeometry,
    components: np.ndarray,
    places: int,
    size: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct patterns that `X` follows, the surest first; and all candidates that show some order.

    Both are (any, codes, window), begin at step 0, and hold at most `size` codes each. The solver's
    `components` are tried first. Then single codes that no pattern holds are, more of them for more `places`.
    """
    routine, patterns, candidates, sureness = _Routine.of(X), components[:0], [], np.zeros(0)
    counts = routine.events.sum(axis=0)
    seeds = np.argsort(-counts / rng.exponential(size=X.n_codes))[: np.count_nonzero(counts)]
    shares = _around_components(routine, layout, components, size)
    for batches_left in range(1 + -(-SEEDS_A_PLACE * places // SEEDS_A_BATCH), -1, -1):
        shares = shares[shares.any(axis=1).sum(axis=1) > 1]
        drafts = trim(shorten(shares, size), min_share=0)
        unfolding = _unfold(drafts)
        shares, drafts = shares[unfolding], drafts[unfolding]
        z = order_z(following(X, drafts))
        surest = np.argsort(-z, kind="stable")[: np.count_nonzero(z >= MIN_CANDIDATE_Z)]
        candidates.append(drafts[surest[~twins(drafts[surest])]])
        passed = surest[z[surest] >= MIN_TRAINING_Z]
        new = passed[~twins(np.concatenate([patterns, drafts[passed]]), MAX_COSINE)[len(patterns) :]]
        patterns, sureness = np.concatenate([patterns, drafts[new]]), np.r_[sureness, z[new]]
        seeds = seeds[(shares[passed] < MIN_STEP_WEIGHT).all(axis=(0, 2))[seeds]]
        if not batches_left or not len(seeds):
            break
        shares, seeds = _around_codes(routine, layout.window, seeds[:SEEDS_A_BATCH]), seeds[SEEDS_A_BATCH:]
    return patterns[np.argsort(-sureness, kind="stable")], np.concatenate(candidates)


def _unfold(patterns: np.ndarray) -> np.ndarray:
    """Whether each has codes that peak on different steps. An order that is only renewed is no sequence."""
    steps = (
        pattern[np.flatnonzero(peaks)].argmax(axis=1)
        for pattern, peaks in zip(patterns, peaks_of(patterns), strict=True)
    )
    return np.array([len(set(each)) > 1 for each in steps], dtype=bool)


def half_matches(patterns: np.ndarray) -> np.ndarray:
    """Half the weight that an occurrence is expected to meet, if each weight is the chance of its code."""
    return np.square(peaks_of(patterns)).sum(axis=1) / 2


def peaks_of(patterns: np.ndarray) -> np.ndarray:
    """`max(axis=2)`, which NumPy is slow to take over so short an axis."""
    return np.maximum.reduce(np.ascontiguousarray(patterns.transpose(2, 0, 1)))


@dataclass(frozen=True)
class _Routine:
    """The background: each code's share of the events on each step of the stay."""

    X: Sequences
    events: sparse.csr_array  # (all steps of all stays, codes)
    activity: sparse.csr_array  # each step's number of events, in the column of its place in the stay
    rates: np.ndarray

    @classmethod
    def of(cls, X: Sequences) -> Self:
        events = X.by_step()
        places = np.minimum(runs(np.zeros_like(X.lengths), X.lengths), MAX_STEP_OF_STAY)
        cells, shape = (np.arange(len(places)), places), (len(places), MAX_STEP_OF_STAY + 1)
        activity = sparse.csr_array((events.sum(axis=1), cells), shape)
        counts = (activity.sign().T @ events).toarray()
        return cls(X, events, activity, counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))

    def excess_shares(
        self, owners: np.ndarray, stays: np.ndarray, steps: np.ndarray, count: int
    ) -> np.ndarray:
        """(count, codes, lags): the share of occurrences that have each code, of those that would not anyway.

        Occurrence i belongs to candidate `owners[i]`, and its lags fall on `steps[i]`. "Anyway" is the code's
        rate on that step of the stay, for a step as busy, so that routine orders do not join every pattern
        that begins on admission. A share that chance could give is 0.
        """
        X, n_lags = self.X, steps.shape[1]
        which, lag = np.nonzero((steps >= 0) & (steps < X.lengths[stays, None]))
        cells = owners[which] * n_lags + lag, offsets_of(X.lengths)[stays[which]] + steps[which, lag]
        met = sparse.csr_array((np.ones(len(lag), np.float32), cells), (count * n_lags, self.events.shape[0]))
        seen = (met @ self.events).tocoo()
        rows, codes, counts = (part[seen.data > MIN_CODE_Z] for part in (seen.row, seen.col, seen.data))
        expected = ((met @ self.activity).toarray()[rows] * self.rates.T[codes]).sum(axis=1)
        excess = np.maximum(counts - expected, 0)
        spare = np.maximum(met.sum(axis=1)[rows] - expected, excess)
        excess *= excess > MIN_CODE_Z * np.sqrt(expected * spare / (expected + spare + 1) + 1)
        shares = np.zeros((count, n_lags, X.n_codes), dtype=np.float32)
        shares[rows // n_lags, rows % n_lags, codes] = excess / (spare + 1)
        return shares.transpose(0, 2, 1)


def _around_components(
    routine: _Routine, layout: WindowGeometry, components: np.ndarray, size: int
) -> np.ndarray:
    """Each is also tried from its heaviest step alone: the solver leaves out a sequel that only some have."""
    leads = np.zeros_like(components)
    leads[:, :, 0] = components[
        np.arange(len(components)), :, np.square(components).sum(axis=1).argmax(axis=1)
    ]
    drafts = shorten(np.concatenate([components[components.any(axis=1).sum(axis=1) > 1], leads]), size)
    scores, places = best_matches(routine.X, layout, drafts)
    stays, owners = np.nonzero(scores > half_matches(drafts))
    return routine.excess_shares(owners, stays, matched_steps(layout, places[stays, owners]), len(drafts))


def _around_codes(routine: _Routine, window: int, codes: np.ndarray) -> np.ndarray:
    """The weightiest window around the events of each code."""
    X, owner_of = routine.X, np.full(routine.X.n_codes, -1)
    owner_of[codes] = np.arange(len(codes))
    at = np.flatnonzero((owner_of[X.codes] >= 0) & (X.values > 0))
    steps = X.steps[at, None] + np.arange(1 - window, window)
    shares = routine.excess_shares(owner_of[X.codes[at]], owners_at(X.offsets, at), steps, len(codes))
    first = sliding_window_view(np.square(shares).sum(axis=1), window, axis=1).sum(axis=2).argmax(axis=1)
    lags = first[:, None] + np.arange(window)
    return shares[np.arange(len(codes))[:, None], :, lags].transpose(0, 2, 1)


def shorten(patterns: np.ndarray, size: int) -> np.ndarray:
    """Keep `size` codes of each, judged by their weight within their step, so that a sequel keeps its place."""
    short = np.zeros_like(patterns)
    for r, peaks in enumerate(peaks_of(patterns)):
        codes = np.flatnonzero(peaks)
        weights = patterns[r, codes] * (patterns[r, codes] >= MIN_RELATIVE_WEIGHT * peaks.max())
        within = weights / np.maximum(weights.max(axis=0, initial=0), 1e-9)
        kept = np.argsort(-within.max(axis=1), kind="stable")[:size]
        short[r, codes[kept]] = (weights * (within >= MIN_STEP_WEIGHT))[kept]
    return short
