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
MIN_CODE_Z = 3.5  # of a code's excess on a step of a pattern; every code is tried on every step
MIN_RELATIVE_WEIGHT = 0.1  # of a pattern's largest
MIN_STEP_WEIGHT = 0.25  # of the largest on its step; a lighter code is a companion, not a part
MAX_COSINE = 0.6  # between two patterns; above it they are one course of care, seen from two sides


def candidate_patterns(X: Sequences, layout: Layout, components: np.ndarray, size: int) -> np.ndarray:
    """The solver's phenotypes with `excess_shares` for weights: those that span two steps or more.

    Each is also tried from its heaviest step alone, since the solver leaves out a sequel that only some
    patients have. Each begins at step 0 and holds at most `size` codes.
    """
    squares = np.square(components).sum(axis=1)
    leads = np.zeros_like(components)
    leads[:, :, 0] = components[np.arange(len(components)), :, squares.argmax(axis=1)]
    patterns = shorten(np.concatenate([components[_spans_steps(components)], leads]), size)
    patterns = shorten(excess_shares(X, layout, patterns), size)
    return trim(patterns[_spans_steps(patterns)], faint=0)


def ordered_patterns(X: Sequences, candidates: np.ndarray, min_z: float = MIN_TRAINING_Z) -> np.ndarray:
    """The distinct candidates that these stays follow, the surest first."""
    z = order_z(following(X, candidates))
    patterns = candidates[np.argsort(-z, kind="stable")[: np.count_nonzero(z >= min_z)]]
    return patterns[~twins(patterns, MAX_COSINE)] if len(patterns) else patterns


def _spans_steps(patterns: np.ndarray) -> np.ndarray:
    return patterns.any(axis=1).sum(axis=1) > 1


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

    "Anyway" is the code's rate on that step of the stay, for a step as busy, so that routine orders do not
    join every pattern that begins on admission. A share that chance could give is 0.
    """
    rank, window = len(patterns), layout.window
    scores, places = best_matches(X, layout, patterns.transpose(1, 2, 0))
    stays, members_of = np.nonzero(scores > half_matches(patterns))
    steps = matched_steps(layout, places[stays, members_of])
    member, lag = np.nonzero((steps >= 0) & (steps < X.lengths[stays, None]))
    events, positions = X.by_step(), step_of_stay(X)
    activity = positions * events.sum(axis=1)[:, None]
    cells = members_of[member] * window + lag, offsets_of(X.lengths)[stays[member]] + steps[member, lag]
    met = sparse.csr_array((np.ones(len(lag), np.float32), cells), (rank * window, events.shape[0]))
    rates = (positions.T @ events).toarray() / np.maximum(activity.sum(axis=0), 1)[:, None]
    expected = (met @ activity).toarray() @ rates
    excess = (met @ events).toarray() - expected
    spare = np.maximum(met.sum(axis=1)[:, None] - expected, excess.clip(min=0))
    excess *= excess > MIN_CODE_Z * np.sqrt(expected * spare / (expected + spare + 1) + 1)
    return (excess / (spare + 1)).reshape(rank, window, X.n_codes).transpose(0, 2, 1).astype(np.float32)


def shorten(patterns: np.ndarray, size: int) -> np.ndarray:
    """Keep `size` codes of each, judged by their weight within their step, so that a sequel keeps its place."""
    patterns = patterns * (patterns >= MIN_RELATIVE_WEIGHT * patterns.max(axis=(1, 2), keepdims=True))
    for pattern in patterns:
        within = pattern / np.maximum(pattern.max(axis=0), 1e-9)
        pattern *= within >= MIN_STEP_WEIGHT
        pattern[np.argsort(-within.max(axis=1), kind="stable")[size:]] = 0
    return patterns
