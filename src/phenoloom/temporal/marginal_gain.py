"""Which of several rival phenotypes deserve a place."""

import numpy as np

from phenoloom.temporal import blocks as tasks
from phenoloom.temporal.losses import SQUARED
from phenoloom.temporal.multiplicative_updates import Descent
from phenoloom.temporal.phenotypes import Phenotypes

_TWIN_COSINE = 0.8


def by_gain(phenotypes: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """The order of falling gain, with twins last."""
    order = np.argsort(-gains, kind="stable")
    return order[np.argsort(twins(phenotypes[order]), kind="stable")]


def marginal_gains(descent: Descent, phenotypes: Phenotypes) -> np.ndarray:
    """What each phenotype alone explains."""
    return descent.sum(tasks.credit, phenotypes.entries, event_prices(descent))[0] - start_costs(
        descent, phenotypes
    )


def event_prices(descent: Descent) -> np.ndarray:
    """What it is worth to explain one event of each code. A rare one counts for more, as it does in the loss."""
    typical = descent.totals / np.maximum(descent.n_events, 1)
    surprise = -np.log((descent.n_events + 0.5) / (descent.n_cells + 1))
    return typical**2 if descent.objective.loss == SQUARED else typical * surprise


def start_costs(descent: Descent, phenotypes: Phenotypes) -> np.ndarray:
    """What it costs to say where each phenotype starts, beside a background.

    Starts are free in the loss, so without this a common code alone would outweigh a rare, real phenotype.
    """
    if not _charges_starts(descent):
        return np.zeros(phenotypes.rank)
    return cost_of_starts(descent, descent.sum(tasks.usage, phenotypes.entries)[0])


def _charges_starts(descent: Descent) -> bool:
    return descent.objective.background and descent.objective.loss != SQUARED


def cost_of_starts(descent: Descent, starts: np.ndarray) -> np.ndarray:
    starts = np.maximum(starts, 1)
    return _charges_starts(descent) * starts * np.log(np.maximum(descent.n_cells.max() / starts, 1))


def twins(ranked: np.ndarray, cosine: float = _TWIN_COSINE) -> np.ndarray:
    """Which phenotypes are empty, or are nearly an earlier one, at any shift in time."""
    if not len(ranked):
        return np.zeros(0, dtype=bool)
    window = ranked.shape[2]
    by_step = np.ascontiguousarray(ranked[:, ranked.any(axis=(0, 2))].transpose(0, 2, 1))
    width, flat = by_step.shape[2], by_step.reshape(len(ranked), -1)
    norms = np.linalg.norm(flat, axis=1)
    unit = flat / np.maximum(norms, 1e-12)[:, None]
    cosines = unit @ unit.T
    for shift in range(1, window):
        np.maximum(cosines, unit[:, shift * width :] @ unit[:, : -shift * width].T, out=cosines)
    alike = np.maximum(cosines, cosines.T) > cosine
    repeats = norms == 0
    for r in np.flatnonzero(np.tril(alike, -1).any(axis=1)):
        repeats[r] |= (alike[r, :r] & ~repeats[:r]).any()
    return repeats
