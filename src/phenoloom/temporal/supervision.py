"""Turn labels into outcome phenotypes. Labels enter the temporal model here, and nowhere else."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from phenoloom.core.outcome import assign_folds, fit_head, log_losses
from phenoloom.core.sequences import Sequences
from phenoloom.temporal.layout import Layout
from phenoloom.temporal.matching import best_matches
from phenoloom.temporal.orders import THRESHOLD, find_orders
from phenoloom.temporal.scores import N_FOLDS, fit_scores

_MOST_SHARE = 0.75  # of the phenotypes, at distinctness 0
_LEAST_GAIN = 2.5  # in log likelihood, that scores must add on held-out patients
_LEAST_SHARE = 0.05  # and as a share of what is already explained: they take the place of other phenotypes
_LEAST_CASES = 5
_MOST_EACH = 4_000  # stays of each class


class OutcomePhenotypes(NamedTuple):
    """Orders first, then scores. A membership is `max(best match - threshold, 0)`."""

    components: np.ndarray
    thresholds: np.ndarray
    score_coef: np.ndarray  # the log-odds of one unit of each score's membership
    held_out: np.ndarray  # the scores' log-odds for each stay that taught them, from the fold without it

    def better_head(
        self, features: np.ndarray, before: np.ndarray, y: np.ndarray, taught: np.ndarray
    ) -> tuple[np.ndarray, float] | None:
        """The head on all phenotypes' features, unless those that gave way to these said more.

        The `taught` rows have shaped the scores, and `before` holds their features without outcome phenotypes.
        """
        first, end = len(self.thresholds) - len(self.score_coef), len(self.thresholds)
        scored = features[:, first:end] @ self.score_coef
        scored[taught] = self.held_out - self.held_out.mean() + scored[taught].mean()
        stacked = np.column_stack([features[:, :first], scored, features[:, end:]])
        if _loss(stacked[taught], y[taught]) > _loss(before, y[taught]) + _LEAST_GAIN:
            return None
        coef, intercept = fit_head(stacked, y)
        return np.r_[coef[:first], coef[first] * self.score_coef, coef[first + 1 :]], intercept


def teaching_rows(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The stays to learn outcome phenotypes from. Most of what there is to learn lies in the rarer class."""
    classes = (np.flatnonzero(y == label) for label in (0, 1))
    drawn = [
        rows if len(rows) <= _MOST_EACH else rng.choice(rows, _MOST_EACH, replace=False) for rows in classes
    ]
    return np.sort(np.concatenate(drawn))


def supervise(
    X: Sequences,
    y: np.ndarray,
    groups: np.ndarray | None,
    described: np.ndarray,
    layout: Layout,
    distinctness: float,
    rng: np.random.Generator,
) -> OutcomePhenotypes:
    """Find what the features of the `described` phenotypes miss of the outcome. Every stay has a label."""
    room = int(np.ceil(_MOST_SHARE * (1 - distinctness) * described.shape[1]))
    if min(y.sum(), len(y) - y.sum()) < _LEAST_CASES:
        room = 0
    components = np.zeros((0, X.n_codes, layout.window), dtype=np.float32)
    if room:
        components = find_orders(X, y, layout, -(-room // 2))
    orders = np.maximum(best_matches(X, layout, components.transpose(1, 2, 0)).scores - THRESHOLD, 0)
    new = np.array([_is_new(order, described, y) for order in orders.T], dtype=bool)
    components, orders = components[new], orders[:, new]
    thresholds = np.full(len(components), THRESHOLD)
    without_scores = OutcomePhenotypes(components, thresholds, np.zeros(0), np.zeros(len(y)))
    if len(components) == room:
        return without_scores

    folds, ignorant = assign_folds(y, groups, rng, N_FOLDS), np.full(len(y), logit(y.mean()))
    offsets, count = _log_odds(orders, y) if len(components) else ignorant, min(2, room - len(components))
    scores = fit_scores(X, y, folds, layout, offsets, count, price=0.25 + 1.5 * distinctness)
    # Each fold's own level says only which patients it left out, and so would mislead.
    added = scores.log_odds - offsets[:, None]
    column, known = (added - added.mean(axis=0))[np.arange(len(y)), folds], np.hstack([described, orders])
    before, after = _loss(known, y), _loss(np.column_stack([known, column]), y)
    if before - after < max(_LEAST_GAIN, _LEAST_SHARE * (log_losses(ignorant, y).sum() - before)):
        return without_scores
    peaks = scores.weights.max(axis=(1, 2))
    used = peaks > 0.01 * peaks.max()
    return OutcomePhenotypes(
        np.concatenate([components, scores.weights[used] / peaks[used, None, None]]),
        np.r_[thresholds, np.zeros(used.sum())],
        (scores.signs * peaks)[used],
        column,
    )


def _is_new(order: np.ndarray, described: np.ndarray, y: np.ndarray) -> bool:
    """An order is not new if phenotypes that come with it already say as much. Its reverse does not count."""
    alike = described[:, (order - order.mean()) @ described > 0]
    return not alike.size or _loss(np.column_stack([alike, order]), y) < _loss(alike, y) - 4 * _LEAST_GAIN


def _log_odds(features: np.ndarray, y: np.ndarray) -> np.ndarray:
    coef, intercept = fit_head(features, y)
    return features @ coef + intercept


def _loss(features: np.ndarray, y: np.ndarray) -> float:
    return float(log_losses(_log_odds(features, y), y).sum())
