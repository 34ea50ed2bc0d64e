"""Predictions of cells that the projection did not see: the next step, and cells hidden on purpose.

A convolution is no probability: it stops at 1, and one event is enough to start a whole phenotype. So each code
gets a small linear regression from the convolution to the cell's mean. The forecast has two for each code, because
a drug that ran on the last step is likely to go on whatever the phenotypes say.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from phenoloom.core.ragged import offsets_of, owners_at
from phenoloom.core.sequences import Sequences

_CUTS = 256  # stays, cut at a random step, from which the forecast's regression is learnt
MAX_EVENTS = 30_000  # from which it is learnt how often a code goes on
_PRIOR_CELLS = 50.0  # how many cells a code's overall rate is worth
_PRIOR_SPREAD = 3.0  # and how much variation the slopes that all codes share
_HIDDEN_SHARE = 0.1
MAX_EMPTY_PER_EVENT = 20  # among hidden cells


class Forecaster(Protocol):
    """What a model says of the end of each stay."""

    @property
    def active_codes(self) -> np.ndarray:
        """The codes that it says anything of."""

    def last_and_next(self, X: Sequences) -> np.ndarray:
        """(stays, held codes, 2): its value at the last step, and at the one after."""


class HiddenCells(NamedTuple):
    """Cells hidden from the projection. `weights` undo the thinning of empty cells in sparse data."""

    stays: np.ndarray
    codes: np.ndarray
    steps: np.ndarray
    weights: np.ndarray
    present: np.ndarray
    predicted: np.ndarray


def _regress(
    codes: np.ndarray, features: np.ndarray, truth: np.ndarray, weights: np.ndarray, rates: np.ndarray
) -> np.ndarray:
    """(codes, 1 + features): each code's level and slopes, drawn towards its rate and the shared slopes."""

    def by_code(columns: np.ndarray) -> np.ndarray:
        flat = columns.reshape(len(codes), int(np.prod(columns.shape[1:]))).T
        sums = [np.bincount(codes, weights * column, minlength=len(rates)) for column in flat]
        return np.transpose(sums).reshape(len(rates), *columns.shape[1:])

    counts = np.maximum(by_code(np.ones(len(codes))), 1e-9)
    centres, totals = by_code(features) / counts[:, None], by_code(truth)
    centred = features - centres[codes]
    spreads, links = by_code(centred[:, :, None] * centred[:, None]), by_code(centred * truth[:, None])
    prior = _PRIOR_SPREAD * np.eye(features.shape[1])
    shared = np.linalg.solve(spreads.sum(axis=0) + prior, links.sum(axis=0))
    slopes = np.maximum(np.linalg.solve(spreads + prior, (links + prior @ shared)[..., None])[..., 0], 0)
    means = (totals + _PRIOR_CELLS * rates) / (counts + _PRIOR_CELLS)
    return np.column_stack([np.maximum(means - (slopes * centres).sum(axis=1), 0.1 * means), slopes])


def _predict(regression: np.ndarray, features: np.ndarray, binary: bool) -> np.ndarray:
    means = regression[..., 0] + (regression[..., 1:] * features).sum(axis=-1)
    return np.minimum(means, 0.99) if binary else means


def _transitions(X: Sequences, rates: np.ndarray) -> np.ndarray:
    """(2, codes): each code's mean on a step after one without it, and after one with it."""
    events = X.values > 0
    stays, codes, steps, values = X.stays[events], X.codes[events], X.steps[events], X.values[events]
    continues = np.r_[False, (np.diff(steps) == 1) & (np.diff(codes) == 0) & (np.diff(stays) == 0)]
    followed, begun, continued = (
        np.bincount(codes, weights, minlength=X.n_codes)
        for weights in (steps < X.lengths[stays] - 1, values * (~continues & (steps > 0)), values * continues)
    )
    usual = (continued.sum() + rates.mean()) / (followed.sum() + 1)
    return np.array(
        [
            (begun + rates) / ((X.lengths - 1).sum() - followed + 1),
            (continued + _PRIOR_SPREAD * usual) / (followed + _PRIOR_SPREAD),
        ]
    )


def learn_forecast(
    model: Forecaster, X: Sequences, rates: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """(2, codes, 3): the regressions that `forecast` needs, for codes absent and present on the last step."""
    levels = _transitions(X[:: -(-len(X.codes) // MAX_EVENTS)], rates)
    regressions = np.pad(levels[:, :, None], ((0, 0), (0, 0), (0, 2)))
    ends = offsets_of(X.lengths - 1)
    held = model.active_codes
    if ends[-1] == 0 or not len(held):
        return regressions
    cuts = np.sort(rng.choice(ends[-1], min(_CUTS, ends[-1]), replace=False))
    stays = owners_at(ends, cuts)
    whole, steps = X[stays], cuts - ends[stays] + 1
    features, truth = model.last_and_next(whole.first(steps)), whole.column(steps)[:, held]
    before = whole.column(steps - 1)[:, held] > 0
    for state, regression in enumerate(regressions):
        seen = ~np.isnan(truth) & (before == state)
        places = np.nonzero(seen)[1]
        regression[held] = _regress(
            places, features[seen], truth[seen], np.ones(len(places)), levels[state, held]
        )
    return regressions


def forecast(model: Forecaster, X: Sequences, regressions: np.ndarray, binary: bool) -> np.ndarray:
    held, before = model.active_codes, X.column(X.lengths - 1) > 0
    absent, present = _predict(regressions, np.zeros(2), binary).astype(np.float32)
    means, features = np.where(before, present, absent), model.last_and_next(X)
    absent, present = (_predict(regression[held], features, binary) for regression in regressions)
    means[:, held] = np.where(before[:, held], present, absent)
    return means


def predict_hidden(
    at_entries: Callable[[Sequences], np.ndarray], X: Sequences, rates: np.ndarray, rng: np.random.Generator
) -> HiddenCells:
    """Hide a tenth of the cells and predict their presence. Each half of the stays calibrates the other.

    `at_entries` projects stays, and gives the model's value at each of their entries, hidden ones included.
    """
    slot_offsets, events = offsets_of(X.lengths), np.flatnonzero(X.values > 0)
    events = events[rng.random(len(events)) < _HIDDEN_SHARE]
    n_cells = int(slot_offsets[-1]) * X.n_codes
    n_drawn = max(1, min(round(_HIDDEN_SHARE * n_cells), MAX_EMPTY_PER_EVENT * len(events)))
    slots, codes = np.divmod(np.sort(rng.choice(n_cells, n_drawn, replace=False)), X.n_codes)
    stays = owners_at(slot_offsets, slots)
    drawn = stays, codes, slots - slot_offsets[stays]
    empty = X.at(*drawn) == 0
    stays, codes, steps = (
        np.concatenate([of_events[events], of_drawn[empty]])
        for of_events, of_drawn in zip((X.stays, X.codes, X.steps), drawn, strict=True)
    )
    present = np.arange(len(stays)) < len(events)
    weights = np.where(present, 1, _HIDDEN_SHARE * n_cells / n_drawn)

    partial = X.hide(stays, codes, steps)
    features = replace(partial, values=at_entries(partial)).at(stays, codes, steps)[:, None]
    predicted = np.empty(len(stays))
    for half in (stays % 2 == 0, stays % 2 == 1):
        regression = _regress(
            codes[~half], features[~half], present[~half], weights[~half], np.minimum(rates, 1)
        )
        predicted[half] = _predict(regression[codes[half]], features[half], binary=True)
    return HiddenCells(stays, codes, steps, weights, present, predicted)
