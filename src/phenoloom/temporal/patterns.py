"""From the solver's phenotypes to short patterns that have an order, with weights that are shares."""

import numpy as np
from scipy import sparse

from phenoloom.core.ragged import offsets_of, runs
from phenoloom.core.sequences import Sequences
from phenoloom.temporal.layout import Layout
from phenoloom.temporal.lengths import trim
from phenoloom.temporal.matching import best_matches, matched_steps
from phenoloom.temporal.merit import twins
from phenoloom.temporal.next_starts import MAX_STEP_OF_STAY
from phenoloom.temporal.order_test import following, order_z

MIN_TRAINING_Z = 3.0  # of a pattern's order; dozens are tried, and each was fitted to these stays
MIN_CODE_Z = 4.0  # of a code's excess on a step of a pattern; every code is tried on every step
MIN_RELATIVE_WEIGHT = 0.25  # of a pattern's largest; a lighter code is a companion, not a part


def ordered_patterns(X: Sequences, layout: Layout, candidates: np.ndarray, size: int) -> np.ndarray:
    """The distinct candidates that have an order, the surest first: (patterns, codes, window).

    Each begins at step 0 and holds at most `size` codes.
    """
    patterns = candidates[order_z(following(X, candidates)) >= MIN_TRAINING_Z]
    if not len(patterns):
        return patterns
    patterns = trim(_shorten(excess_shares(X, layout, _shorten(patterns, size)), size))
    z = order_z(following(X, patterns))
    patterns = patterns[np.argsort(-z, kind="stable")[: np.count_nonzero(z >= MIN_TRAINING_Z)]]
    return patterns[~twins(patterns)] if len(patterns) else patterns


def half_matches(patterns: np.ndarray) -> np.ndarray:
    """Half the weight that an occurrence is expected to meet, if each weight is the chance of its code."""
    return np.square(patterns.max(axis=2)).sum(axis=1) / 2


def step_of_stay(X: Sequences) -> sparse.csr_array:
    """(all steps of all stays, MAX_STEP_OF_STAY + 1): 1 for each step's place in its stay."""
    places = np.minimum(runs(np.zeros_like(X.lengths), X.lengths), MAX_STEP_OF_STAY)
    ones = np.ones(len(places), dtype=np.float32)
    return sparse.csr_array((ones, places, np.arange(len(places) + 1)), (len(places), MAX_STEP_OF_STAY + 1))


def excess_shares(X: Sequences, layout: Layout, patterns: np.ndarray) -> np.ndarray:
    """For each pattern, code and step: the share of members who have it there, of those who would not anyway.

    "Anyway" is the code's rate on that step of the stay, so that orders of admission do not join every
    pattern that begins on admission. A share that chance could give is 0.
    """
    rank, window = len(patterns), layout.window
    scores, places = best_matches(X, layout, patterns.transpose(1, 2, 0))
    stays, members_of = np.nonzero(scores > half_matches(patterns))
    steps = matched_steps(layout, places[stays, members_of])
    member, lag = np.nonzero((steps >= 0) & (steps < X.lengths[stays, None]))
    events, positions = X.by_step(), step_of_stay(X)
    cells = members_of[member] * window + lag, offsets_of(X.lengths)[stays[member]] + steps[member, lag]
    met = sparse.csr_array((np.ones(len(lag), np.float32), cells), (rank * window, events.shape[0]))
    rates = (positions.T @ events).toarray() / np.maximum(positions.sum(axis=0), 1)[:, None]
    expected = (met @ positions).toarray() @ rates
    excess = (met @ events).toarray() - expected
    spare = np.maximum(met.sum(axis=1)[:, None] - expected, 0)
    excess *= excess > MIN_CODE_Z * np.sqrt(expected * spare / (expected + spare + 1) + 1)
    return (excess / (spare + 1)).reshape(rank, window, -1).transpose(0, 2, 1).astype(np.float32)


def _shorten(patterns: np.ndarray, size: int) -> np.ndarray:
    """Keep `size` codes of each: the heaviest of each step, and then the heaviest of all."""
    patterns = patterns * (patterns >= MIN_RELATIVE_WEIGHT * patterns.max(axis=(1, 2), keepdims=True))
    for pattern in patterns:
        peaks = pattern.max(axis=1)
        peaks[pattern.argmax(axis=0)[pattern.any(axis=0)]] += peaks.max()
        pattern[np.argsort(-peaks, kind="stable")[size:]] = 0
    return patterns
