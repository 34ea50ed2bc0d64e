"""Redraw phenotypes from the data around their occurrences, where sweeps leave one a step off or untidy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from phenoloom.temporal import blocks as tasks
from phenoloom.temporal.losses import SATURATED, SQUARED
from phenoloom.temporal.multiplicative_updates import Descent, nth_largest
from phenoloom.temporal.phenotypes import Phenotypes

_FREQUENT = 0.4  # the share of cells from which a code may ride along
_TIED = 0.6  # the lift at which a code belongs to a phenotype
_NEGLIGIBLE = 0.02  # the share of a code's events that may go unexplained
MIN_RELATIVE_WEIGHT = (
    0.04  # of a draft's largest weight; anything less is left for `Descent.grow_active_set` to find
)
MAX_WEIGHTS = 12  # in a draft, for each step of the window
_NEARLY_EXACT = 0.02  # a misfit
_STRAY = 0.3  # of a whole weight
_WANTED = 0.6  # the pull over push from which a place would take a share of a code's noise
MAX_PLACES = 24  # over which one code's noise is spread
_ALIKE = 0.97  # the share of the best window's strength that is as good


def surroundings(descent: Descent, phenotypes: Phenotypes) -> np.ndarray:
    """(rank, codes, lags): the lift of each code in each phenotype's window, and in nearly one more on each side."""
    window = descent.layout.window
    events, exposure = descent.sum(tasks.surroundings, phenotypes.entries, range(1 - window, 2 * window - 1))
    return lift_of(events, exposure, descent.n_events / descent.n_cells, 1.0)


def recentre(descent: Descent, lift: np.ndarray) -> np.ndarray:
    """Redraw each phenotype from its `surroundings`."""
    return best_windows(descent, lift, descent.layout.window - 1)


def drop_spurious_codes(descent: Descent, phenotypes: Phenotypes) -> Phenotypes:
    """Remove a frequent code from phenotypes where its lift is low, if the others still explain its events.

    The Bernoulli loss rewards odds above 1, which the bounds deny to one phenotype alone. So a code that fills
    most cells creeps into every phenotype, although that explains no further event.
    """
    rates = descent.n_events / descent.n_cells
    if descent.objective.loss > SATURATED or rates.max() < _FREQUENT:
        return phenotypes
    tied = ties(phenotypes, surroundings(descent, phenotypes)) > _TIED
    if not descent.objective.background:  # beside one, a true weight is small too
        tied &= phenotypes.weights > _STRAY
    *_, uncovered = descent.sum(tasks.unexplained, phenotypes.keep(tied).entries)
    crowded = (rates >= _FREQUENT) & (uncovered <= _NEGLIGIBLE * descent.n_events)
    # The spurious weights that stay would only swell, with nothing left to explain.
    if descent.misfit(phenotypes) < _NEARLY_EXACT:
        descent.still[phenotypes.codes[~tied]] = True
        descent.still &= (rates >= _FREQUENT) & ~crowded
    return phenotypes.keep(tied | ~crowded[phenotypes.codes])


def spread_noise(descent: Descent, phenotypes: Phenotypes) -> Phenotypes:
    """Even out the stray weights of each code that most phenotypes pull on alike.

    Without a background, only phenotypes can explain a code's noise. The search heaps it on a few of them, where it
    would look like a tie.
    """
    if descent.objective.background or descent.objective.loss == SQUARED:
        return phenotypes
    dense, (growth, _) = phenotypes.to_dense(), descent.growth(phenotypes)
    growth *= dense < _STRAY * dense.max(axis=(1, 2), keepdims=True)
    places = (growth > _WANTED) & ((growth > _WANTED).mean(axis=(0, 2)) > 0.5)[:, None]
    places &= (dense > 0) | (growth >= nth_largest(growth.swapaxes(0, 1), MAX_PLACES))
    even = (dense * places).sum(axis=(0, 2)) / np.maximum(places.sum(axis=(0, 2)), 1)
    return Phenotypes.from_dense(
        descent.layout, np.where(places, even[:, None], dense), phenotypes.background
    )


def ties(phenotypes: Phenotypes, lift: np.ndarray) -> np.ndarray:
    """The lift of each weight's code, where its phenotype expects it."""
    return lift[phenotypes.owners, phenotypes.codes, phenotypes.steps + phenotypes.layout.window - 1]


def lift_of(
    events: np.ndarray, exposure: np.ndarray, base: np.ndarray, peak: np.ndarray | float
) -> np.ndarray:
    """How far each code's mean around some starts lies from its base towards its peak: (rows, codes, lags)."""
    means = events / (exposure + 1)
    return np.clip((means - base[:, None]) / np.maximum(peak - base, 0.05)[:, None], 0, 1)


def best_windows(descent: Descent, lift: np.ndarray, preferred: np.ndarray | int) -> np.ndarray:
    """Cut the strongest window out of each lift. Among those alike, take the one nearest the preferred."""
    window, rows = descent.layout.window, np.arange(len(lift))
    strength = sliding_window_view((lift * lift * lift).sum(axis=1), window, axis=1).sum(axis=2)
    distance = np.abs(np.arange(strength.shape[1]) - np.reshape(preferred, (-1, 1)))
    good = strength >= _ALIKE * strength.max(axis=1, keepdims=True)
    first = np.argmin(np.where(good, distance, np.inf), axis=1)
    candidates = sliding_window_view(lift, window, axis=2)[rows, :, first] ** 2
    flat = candidates.reshape(len(lift), -1)
    flat = flat / np.maximum(flat.max(axis=1, keepdims=True), 1e-12)
    flat[flat < np.maximum(nth_largest(flat, MAX_WEIGHTS * window), MIN_RELATIVE_WEIGHT)] = 0
    typical = descent.totals / np.maximum(descent.n_events, 1)
    return (flat.reshape(candidates.shape) * typical[:, None]).astype(np.float32)
