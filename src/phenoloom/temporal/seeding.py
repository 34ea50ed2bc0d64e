"""Draft new phenotypes from the events that those so far leave unexplained."""

import numpy as np

from phenoloom.temporal import blocks as tasks
from phenoloom.temporal.marginal_gain import cost_of_starts, event_prices, twins
from phenoloom.temporal.moves import best_windows, lift_of, ties
from phenoloom.temporal.multiplicative_updates import Descent
from phenoloom.temporal.phenotypes import Phenotypes

MIN_TRIES = 48  # beside a background
_MIXTURES = 16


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

    tries = 2 * count + 2
    if descent.objective.background:  # it leaves the common codes unexplained for good, so they must not lead
        tries, company = max(tries, MIN_TRIES) // 2, _company(descent, phenotypes, mass, squares, rng)
        drawn = np.argsort(-(company**2) / rng.exponential(size=n_codes))  # without replacement
        sociable = drawn[: min(tries, np.count_nonzero(company))]
        codes = np.r_[sociable, _draw_evenly(np.sqrt(mass), 2 * tries - len(sociable), rng)]
    else:
        codes = _draw_evenly(mass, tries, rng)
    anchors = np.column_stack([codes, codes, np.zeros_like(codes)])
    events, exposure = descent.sum(tasks.unexplained_around, phenotypes.entries, anchors, lags)
    lift = lift_of(events, exposure, base, peak)
    # A code may belong to several phenotypes. Together with one of its companions it rarely does.
    companions = lift.copy()
    companions[np.arange(len(codes)), codes, window - 1] = 0
    companions = companions.reshape(len(codes), -1)
    chosen = np.argmax(companions * rng.uniform(0.5, 1, companions.shape), axis=1)
    strong = companions[np.arange(len(codes)), chosen] > 0.1
    anchors[strong, 1], anchors[strong, 2] = chosen[strong] // len(lags), chosen[strong] % len(lags) + lags[0]
    events, exposure = descent.sum(tasks.unexplained_around, phenotypes.entries, anchors, lags)
    lift = lift_of(events, exposure, base, peak)
    candidates = best_windows(descent, lift, rng.integers(window, size=len(codes)))

    starts, prices = exposure[:, 0, window - 1], peak * event_prices(descent)
    promise = starts * ((lift**2).sum(axis=2) @ prices) - cost_of_starts(descent, starts)
    pool = np.concatenate([others, candidates[np.argsort(-promise, kind="stable")]])
    repeats = twins(pool)[len(others) :]
    return pool[len(others) :][np.argsort(repeats, kind="stable")[:count]]


def doubted(phenotypes: Phenotypes, lift: np.ndarray) -> Phenotypes:
    """The phenotypes, with each weight lowered as far as its code is missing from their occurrences.

    Two patterns that start on the same step can merge into one that is only ever half there. It explains all their
    events, so neither would be drafted again.
    """
    return phenotypes.reweighted(phenotypes.weights * ties(phenotypes, lift) ** 2, phenotypes.background)


def _draw_evenly(chances: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each code is drawn as often as its chance says, to within one."""
    ends = np.cumsum(chances)
    return np.searchsorted(ends, (np.arange(1, count + 1) - rng.random()) / count * ends[-1])


def _company(
    descent: Descent, phenotypes: Phenotypes, mass: np.ndarray, squares: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """How much more than by chance each code's unexplained events keep meeting the same other events.

    That is the sum of squares of its row in the table of all pairs of codes. The table would be too large, but a
    few mixtures of its columns with random signs have the same sum of squares on average.
    """
    window, n_steps, prices = descent.layout.window, descent.n_cells.max(), event_prices(descent).clip(min=0)
    mixing = (rng.choice([-1, 1], (len(mass), _MIXTURES)) * np.sqrt(prices)[:, None]).astype(np.float32)
    lags = range(1 - window, window)
    sums, everywhere = descent.sum(tasks.mixed_around, phenotypes.entries, mixing, lags)
    sums -= everywhere / n_steps * mass[:, None]
    sums[:, :, window - 1] -= mixing.T * squares  # an event meets itself
    by_chance = len(lags) * (squares @ prices) / n_steps
    return np.maximum((sums**2).mean(axis=0).sum(axis=1) / np.maximum(squares, 1) - by_chance, 0)
