"""Moves out of the poor minima in which sweeps end: a phenotype a step off, found twice, or not found at all."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from phenoloom.temporal import blocks as tasks
from phenoloom.temporal.descent import Descent, nth_of_each_code
from phenoloom.temporal.losses import SATURATED, SQUARED
from phenoloom.temporal.phenotypes import Phenotypes

TWIN_COSINE = 0.8
_FREQUENT = 0.4  # the share of cells from which a code may ride along
_TIED = 0.6  # the lift at which a code belongs to a phenotype
_NEGLIGIBLE = 0.02  # the share of a code's events that may go unexplained
_FAINT = 0.04  # of a draft's largest weight; anything less is left for `Descent.widen` to find
_MOST_WEIGHTS = 12  # in a draft, for each step of the window
_LEAST_TRIES = 48
_STRAY = 0.3  # of a whole weight
_WANTED = 0.6  # the pull over push from which a place would take a share of a code's noise
_MOST_PLACES = 24  # over which one code's noise is spread
_ALIKE = 0.97  # the share of the best window's strength that is as good


def surroundings(descent: Descent, phenotypes: Phenotypes) -> np.ndarray:
    """(rank, codes, lags): the lift of each code in each phenotype's window, and in nearly one more on each side."""
    window = descent.layout.window
    events, exposure = descent.sum(tasks.surroundings, phenotypes.entries, range(1 - window, 2 * window - 1))
    return _lift(events, exposure, descent.n_events / descent.n_cells, 1.0)


def recentre(descent: Descent, lift: np.ndarray) -> np.ndarray:
    """Redraw each phenotype from its `surroundings`."""
    return _best_windows(descent, lift, descent.layout.window - 1)


def reseed(
    descent: Descent, phenotypes: Phenotypes, others: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draft `count` phenotypes, unlike the `others`, from the events that `phenotypes` leave unexplained."""
    window, n_codes = descent.layout.window, len(descent.totals)
    mass, squares, _ = descent.sum(tasks.unexplained, phenotypes.entries)
    if not mass.any():
        return np.zeros((count, n_codes, window), dtype=np.float32)
    base, peak = mass / descent.n_cells, squares / np.maximum(mass, 1e-12)
    lags = range(1 - window, window)

    codes = _draw_codes(descent, mass, 2 * count + 2, rng)
    anchors = np.column_stack([codes, codes, np.zeros_like(codes)])
    events, exposure = descent.sum(tasks.unexplained_around, phenotypes.entries, anchors, lags)
    lift = _lift(events, exposure, base, peak)
    # A code may belong to several phenotypes. Together with one of its companions it rarely does.
    companions = lift.copy()
    companions[np.arange(len(codes)), codes, window - 1] = 0
    companions = companions.reshape(len(codes), -1)
    chosen = np.argmax(companions * rng.uniform(0.5, 1, companions.shape), axis=1)
    strong = companions[np.arange(len(codes)), chosen] > 0.1
    anchors[strong, 1], anchors[strong, 2] = chosen[strong] // len(lags), chosen[strong] % len(lags) + lags[0]
    events, exposure = descent.sum(tasks.unexplained_around, phenotypes.entries, anchors, lags)
    lift = _lift(events, exposure, base, peak)
    drafts = _best_windows(descent, lift, rng.integers(window, size=len(codes)))

    starts, prices = exposure[:, 0, window - 1], peak * _prices(descent)
    promise = starts * ((lift**2).sum(axis=2) @ prices) - _cost_of(descent, starts)
    pool = np.concatenate([others, drafts[np.argsort(-promise, kind="stable")]])
    repeats = twins(pool)[len(others) :]
    return pool[len(others) :][np.argsort(repeats, kind="stable")[:count]]


def _draw_codes(descent: Descent, mass: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Codes to draft from, drawn at even spaces along their unexplained events.

    A background leaves the common codes unexplained for good, so beside one the rare codes get more tries.
    """
    if descent.objective.background:
        mass, count = np.sqrt(mass), max(count, _LEAST_TRIES)
    ends = np.cumsum(mass)
    return np.searchsorted(ends, (np.arange(1, count + 1) - rng.random()) / count * ends[-1])


def doubted(phenotypes: Phenotypes, lift: np.ndarray) -> Phenotypes:
    """The phenotypes, with each weight lowered as far as its code is missing from their occurrences.

    Two patterns that start on the same step can merge into one that is only ever half there. It explains all their
    events, so neither would be drafted again.
    """
    return phenotypes.reweighted(phenotypes.weights * _ties(phenotypes, lift) ** 2, phenotypes.background)


def worth(descent: Descent, phenotypes: Phenotypes) -> np.ndarray:
    """What each phenotype alone explains."""
    return descent.sum(tasks.credit, phenotypes.entries, _prices(descent))[0] - start_costs(
        descent, phenotypes
    )


def _prices(descent: Descent) -> np.ndarray:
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
    return _cost_of(descent, descent.sum(tasks.usage, phenotypes.entries)[0])


def _charges_starts(descent: Descent) -> bool:
    return descent.objective.background and descent.objective.loss != SQUARED


def _cost_of(descent: Descent, starts: np.ndarray) -> np.ndarray:
    starts = np.maximum(starts, 1)
    return _charges_starts(descent) * starts * np.log(np.maximum(descent.n_cells.max() / starts, 1))


def drop_passengers(descent: Descent, phenotypes: Phenotypes) -> Phenotypes:
    """Take a frequent code out of the phenotypes that it has no tie to, if its others cover its events.

    The Bernoulli loss rewards odds above 1, which the bounds deny to one phenotype alone. So a code that fills
    most cells creeps into every phenotype, although that explains no further event.
    """
    rates = descent.n_events / descent.n_cells
    if descent.objective.loss > SATURATED or rates.max() < _FREQUENT:
        return phenotypes
    tied = _ties(phenotypes, surroundings(descent, phenotypes)) > _TIED
    if not descent.objective.background:  # beside one, a true weight is small too
        tied &= phenotypes.weights > _STRAY
    *_, uncovered = descent.sum(tasks.unexplained, phenotypes.keep(tied).entries)
    crowded = (rates >= _FREQUENT) & (uncovered <= _NEGLIGIBLE * descent.n_events)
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
    places &= (dense > 0) | (growth >= nth_of_each_code(growth, _MOST_PLACES))
    even = (dense * places).sum(axis=(0, 2)) / np.maximum(places.sum(axis=(0, 2)), 1)
    return Phenotypes.from_dense(
        descent.layout, np.where(places, even[:, None], dense), phenotypes.background
    )


def twins(ranked: np.ndarray) -> np.ndarray:
    """Which phenotypes are empty, or are nearly an earlier one, at any shift in time."""
    window = ranked.shape[2]
    used = ranked[:, ranked.any(axis=(0, 2))]
    norms = np.sqrt((used**2).sum(axis=(1, 2)))
    unit = used / np.maximum(norms, 1e-12)[:, None, None]
    cosines = np.max(
        [
            unit[:, :, shift:].reshape(len(unit), -1) @ unit[:, :, : window - shift].reshape(len(unit), -1).T
            for shift in range(window)
        ],
        axis=0,
    )
    alike = np.maximum(cosines, cosines.T) > TWIN_COSINE
    repeats = norms == 0
    for r in np.flatnonzero(np.tril(alike, -1).any(axis=1)):
        repeats[r] |= (alike[r, :r] & ~repeats[:r]).any()
    return repeats


def _ties(phenotypes: Phenotypes, lift: np.ndarray) -> np.ndarray:
    """The lift of each weight's code, where its phenotype expects it."""
    return lift[phenotypes.owners, phenotypes.codes, phenotypes.steps + phenotypes.layout.window - 1]


def _lift(events: np.ndarray, exposure: np.ndarray, base: np.ndarray, peak: np.ndarray | float) -> np.ndarray:
    """How far each code's mean around some starts lies from its base towards its peak: (rows, codes, lags)."""
    means = events / (exposure + 1)
    return np.clip((means - base[:, None]) / np.maximum(peak - base, 0.05)[:, None], 0, 1)


def _best_windows(descent: Descent, lift: np.ndarray, preferred: np.ndarray | int) -> np.ndarray:
    """Cut the strongest window out of each lift. Among those alike, take the one nearest the preferred."""
    window, rows = descent.layout.window, np.arange(len(lift))
    strength = sliding_window_view((lift * lift * lift).sum(axis=1), window, axis=1).sum(axis=2)
    distance = np.abs(np.arange(strength.shape[1]) - np.reshape(preferred, (-1, 1)))
    good = strength >= _ALIKE * strength.max(axis=1, keepdims=True)
    first = np.argmin(np.where(good, distance, np.inf), axis=1)
    drafts = sliding_window_view(lift, window, axis=2)[rows, :, first] ** 2
    flat = drafts.reshape(len(lift), -1)
    flat = flat / np.maximum(flat.max(axis=1, keepdims=True), 1e-12)
    cut = max(flat.shape[1] - _MOST_WEIGHTS * window, 0)
    flat[flat < np.maximum(np.partition(flat, cut, axis=1)[:, [cut]], _FAINT)] = 0
    typical = descent.totals / np.maximum(descent.n_events, 1)
    return (flat.reshape(drafts.shape) * typical[:, None]).astype(np.float32)
