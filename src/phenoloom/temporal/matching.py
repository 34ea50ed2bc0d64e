"""Where in each stay a phenotype matches best: the most weight that any one window of the record meets.

It depends on the record alone.
A code counts once in a window, at its largest weight: a drug that runs for days says no more than one dose.
"""

from typing import NamedTuple

import numpy as np

from phenoloom.core.sequences import Sequences
from phenoloom.engine.jit import inlined, kernel
from phenoloom.engine.lanes import LANES, load, maximum, padded, spread, store, where
from phenoloom.temporal.layout import Layout


class Matches(NamedTuple):
    """(stays, phenotypes). A place is `(start + span - 1) * variants + variant`."""

    scores: np.ndarray
    places: np.ndarray


class _Record(NamedTuple):
    """The fields of a `Sequences`, and for each (variant, step of a phenotype) the place at which it meets step 0."""

    offsets: np.ndarray
    codes: np.ndarray
    steps: np.ndarray
    values: np.ndarray
    lengths: np.ndarray
    reach: np.ndarray


def best_matches(X: Sequences, layout: Layout, weights: np.ndarray) -> Matches:
    """`weights` is (codes, window, phenotypes). A window may overhang either end of the stay."""
    if not weights.shape[2]:
        return Matches(*np.zeros((2, len(X), 0), dtype=np.float32))
    return Matches(*(part[:, : weights.shape[2]] for part in _match(_record(X, layout), _in_lanes(weights))))


def matched_steps(layout: Layout, places: np.ndarray) -> np.ndarray:
    """(places, window): the step of the stay on which each step of the phenotype fell."""
    starts, variants = np.divmod(places.astype(np.int64), layout.variants)
    return starts[:, None] - (layout.span - 1) + layout.lags[variants]


def _record(X: Sequences, layout: Layout) -> _Record:
    reach = (layout.span - 1 - layout.lags) * layout.variants + np.arange(layout.variants)[:, None]
    return _Record(X.offsets, X.codes, X.steps, X.values, X.lengths, reach)


def _in_lanes(array: np.ndarray) -> np.ndarray:
    wide = np.zeros((*array.shape[:-1], padded(array.shape[-1])), dtype=np.float32)
    wide[..., : array.shape[-1]] = array
    return wide


@inlined
def _end_of_code(record: _Record, stay: int, begin: int) -> int:
    end = begin + 1
    while end < record.offsets[stay + 1] and record.codes[end] == record.codes[begin]:
        end += 1
    return end


@kernel
def _match(record: _Record, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    variants, width = len(record.reach), weights.shape[2]
    scores = np.empty((len(record.lengths), width), dtype=np.float32)
    places = np.empty_like(scores)
    overhang = record.reach.max() + 1 - variants
    sums = np.zeros((record.lengths.max() * variants + overhang) * LANES, dtype=np.float32)
    counted = np.zeros_like(sums)  # what the current code has added to each place
    for stay in range(len(scores)):
        for first in range(0, width, LANES):
            begin = record.offsets[stay]
            while begin < record.offsets[stay + 1]:
                end = _end_of_code(record, stay, begin)
                _add_code(record, begin, end, weights, first, sums, counted)
                begin = end
            best = best_place = spread(0)
            for variant in range(variants):  # a tie goes to the window without a gap, then to the earliest
                for place in range(variant, record.lengths[stay] * variants + overhang, variants):
                    score = load(sums, place * LANES)
                    best, best_place = maximum(score, best), where(score > best, place, best_place)
                    store(sums, place * LANES, 0)
            store(scores, stay * width + first, best)
            store(places, stay * width + first, best_place)
    return scores, places


@inlined
def _add_code(
    record: _Record,
    begin: int,
    end: int,
    weights: np.ndarray,
    first: int,
    sums: np.ndarray,
    counted: np.ndarray,
) -> None:
    variants, window = record.reach.shape
    for clearing in (False, True):
        for event in range(begin, end):
            for lag in range(window * (record.values[event] > 0)):
                weight = load(weights, (record.codes[event] * window + lag) * weights.shape[2] + first)
                for variant in range(variants):
                    at = (record.steps[event] * variants + record.reach[variant, lag]) * LANES
                    if clearing:
                        store(sums, at, load(sums, at) + load(counted, at))
                        store(counted, at, 0)
                    else:
                        store(counted, at, maximum(load(counted, at), weight))
