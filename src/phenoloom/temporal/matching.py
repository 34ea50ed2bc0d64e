"""Where in each stay a phenotype matches best: the most weight that any one window of the record meets.

This is the membership of an outcome phenotype. It depends on the record alone, and has a gradient in the weights.
"""

from typing import NamedTuple

import numpy as np

from phenoloom.core.sequences import Sequences
from phenoloom.engine.jit import kernel
from phenoloom.engine.lanes import LANES, load, padded, spread, store, where
from phenoloom.temporal.layout import Layout


class Matches(NamedTuple):
    """(stays, phenotypes). A place is `(start + span - 1) * variants + variant`."""

    scores: np.ndarray
    places: np.ndarray


def best_matches(X: Sequences, layout: Layout, weights: np.ndarray) -> Matches:
    """`weights` is (codes, window, phenotypes). A window may overhang either end of the stay."""
    count = weights.shape[2]
    scores, places = _match(X.offsets, X.codes, X.steps, X.values, X.lengths, _reach(layout), _in_lanes(weights))
    return Matches(scores[:, :count], places[:, :count])


def match_gradient(X: Sequences, layout: Layout, matches: Matches, slopes: np.ndarray) -> np.ndarray:
    """The gradient of `sum(slopes * matches.scores)` in the weights."""
    places, count = _in_lanes(matches.places), slopes.shape[1]
    gradient = np.zeros((X.n_codes, layout.window, padded(count)), dtype=np.float32)
    _add_gradient(X.offsets, X.codes, X.steps, X.values, _reach(layout), places, _in_lanes(slopes), gradient)
    return gradient[:, :, :count]


def matched_steps(layout: Layout, places: np.ndarray) -> np.ndarray:
    """(places, window): the step of the stay on which each step of the phenotype fell."""
    starts, variants = np.divmod(places.astype(np.int64), layout.variants)
    return starts[:, None] - (layout.span - 1) + layout.lags[variants]


def _reach(layout: Layout) -> np.ndarray:
    """(variants, window): the place at which each step of a phenotype meets step 0."""
    return (layout.span - 1 - layout.lags) * layout.variants + np.arange(layout.variants)[:, None]


def _in_lanes(array: np.ndarray) -> np.ndarray:
    wide = np.zeros((*array.shape[:-1], padded(array.shape[-1])), dtype=np.float32)
    wide[..., : array.shape[-1]] = array
    return wide


@kernel
def _match(
    offsets: np.ndarray,
    codes: np.ndarray,
    steps: np.ndarray,
    values: np.ndarray,
    lengths: np.ndarray,
    reach: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    (variants, window), width = reach.shape, weights.shape[2]
    scores = np.empty((len(lengths), width), dtype=np.float32)
    places = np.empty_like(scores)
    sums = np.zeros((lengths.max() * variants + reach.max()) * LANES, dtype=np.float32)
    overhang = reach.max() + 1 - variants
    for stay in range(len(lengths)):
        for first in range(0, width, LANES):
            for event in range(offsets[stay], offsets[stay + 1]):
                if values[event] > 0:
                    for lag in range(window):
                        weight = load(weights, (codes[event] * window + lag) * width + first)
                        for variant in range(variants):
                            at = (steps[event] * variants + reach[variant, lag]) * LANES
                            store(sums, at, load(sums, at) + weight)
            best = best_place = spread(0)
            for variant in range(variants):  # a tie goes to the window without a gap, then to the earliest
                for place in range(variant, lengths[stay] * variants + overhang, variants):
                    score = load(sums, place * LANES)
                    best, best_place = where(score > best, score, best), where(score > best, place, best_place)
                    store(sums, place * LANES, 0)
            store(scores, stay * width + first, best)
            store(places, stay * width + first, best_place)
    return scores, places


@kernel
def _add_gradient(
    offsets: np.ndarray,
    codes: np.ndarray,
    steps: np.ndarray,
    values: np.ndarray,
    reach: np.ndarray,
    places: np.ndarray,
    slopes: np.ndarray,
    out: np.ndarray,
) -> None:
    (variants, window), width = reach.shape, out.shape[2]
    for stay in range(len(places)):
        for first in range(0, width, LANES):
            place, slope = load(places, stay * width + first), load(slopes, stay * width + first)
            for event in range(offsets[stay], offsets[stay + 1]):
                if values[event] > 0:
                    for lag in range(window):
                        at = (codes[event] * window + lag) * width + first
                        for variant in range(variants):
                            miss = place - (steps[event] * variants + reach[variant, lag])
                            store(out, at, load(out, at) + where(miss * miss < 0.5, slope, 0))
