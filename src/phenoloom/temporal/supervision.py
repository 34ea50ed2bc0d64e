"""Where labels enter the temporal model: ordered pairs, and the choice among patterns."""

import numpy as np
from scipy.special import logit

from phenoloom.core.sequences import Sequences
from phenoloom.outcomes.logistic import fit_head, log_losses
from phenoloom.temporal.matching import best_matches
from phenoloom.temporal.ordered_pairs import THRESHOLD, find_pairs
from phenoloom.temporal.window_geometry import WindowGeometry

MAX_PAIR_SHARE = 0.375  # of the phenotypes, at distinctness 0
MIN_GAIN = 10.0  # in log likelihood, that a pair must add to the phenotypes that come with it
MIN_SHARE_ADDED = 0.1  # and as a share of what it says alone, or it is only a part of them
MIN_CASES = 5
MAX_STAYS_A_CLASS = 4_000


def teaching_rows(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The labelled stays to choose phenotypes by. Most of what there is to learn lies in the rarer class."""
    classes = (np.flatnonzero(y == label) for label in (0, 1))
    drawn = [
        rows if len(rows) <= MAX_STAYS_A_CLASS else rng.choice(rows, MAX_STAYS_A_CLASS, replace=False)
        for rows in classes
    ]
    return np.sort(np.concatenate(drawn))


def case_base_sample(
    y: np.ndarray, expected: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The rows and 0/1 labels of a sample in which covariates and the time at risk say nothing.

    The events are set against stays drawn in proportion to their `expected` events, with replacement and
    whatever their own label. The odds in any group then follow its observed over its expected events.
    """
    cases, chances = rng.permutation(np.flatnonzero(y == 1))[:MAX_STAYS_A_CLASS], expected * ~np.isnan(y)
    base = rng.choice(len(y), MAX_STAYS_A_CLASS, p=chances / chances.sum())
    return np.r_[cases, base], np.repeat([1.0, 0.0], [len(cases), len(base)])


def telling_pairs(
    X: Sequences, y: np.ndarray, described: np.ndarray, layout: WindowGeometry, places: float
) -> np.ndarray:
    """Pairs whose order says more of `y` than the `described` features do: (pairs, codes, window).

    `places` is the number of phenotypes that the outcome has a say in. Every stay has a label.
    """
    room = int(np.ceil(MAX_PAIR_SHARE * places))
    if not room or min(y.sum(), len(y) - y.sum()) < MIN_CASES:
        return np.zeros((0, X.n_codes, layout.window), dtype=np.float32)
    pairs = find_pairs(X, y, layout, room)
    memberships = np.maximum(best_matches(X, layout, pairs).scores - THRESHOLD, 0)
    return pairs[np.array([_is_new(column, described, y) for column in memberships.T], dtype=bool)]


def most_telling(features: np.ndarray, y: np.ndarray, count: int) -> list[int]:
    """Forward selection of up to `count` columns by least squares, while one is three standard errors from 0."""
    features, residual = features - features.mean(axis=0, dtype=np.float64), y - y.mean()
    chosen: list[int] = []
    while len(chosen) < min(count, features.shape[1]):
        sizes = np.square(features).sum(axis=0) + 1e-6
        gains = np.square(residual @ features) / sizes
        best = int(gains.argmax())
        if gains[best] <= 9 * residual.var():
            break
        chosen.append(best)
        unit = features[:, best] / np.sqrt(sizes[best])
        features, residual = features - np.outer(unit, unit @ features), residual - unit * (unit @ residual)
    return chosen


def _is_new(pair: np.ndarray, described: np.ndarray, y: np.ndarray) -> bool:
    """A pair is not new if phenotypes that come with it say nearly as much. Its reverse does not count."""
    alike = described[:, (pair - pair.mean()) @ described > 0]
    if not alike.size:
        return True
    alone = log_losses(logit(y.mean()), y).sum() - _loss(pair[:, None], y)
    added = _loss(alike, y) - _loss(np.column_stack([alike, pair]), y)
    return added > max(MIN_GAIN, MIN_SHARE_ADDED * alone)


def _loss(features: np.ndarray, y: np.ndarray) -> float:
    coef, intercept = fit_head(features, y)
    return float(log_losses(features @ coef + intercept, y).sum())
