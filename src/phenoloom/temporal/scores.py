"""Outcome phenotypes that gather codes: one whose best match raises the risk, and one whose best match lowers it.

The logistic loss acts on the best match itself, which is what a new patient gets. The inner folds are fitted in
lanes beside the whole cohort, and say when to stop.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from phenoloom.core.outcome import log_losses
from phenoloom.core.sequences import Sequences
from phenoloom.temporal.layout import Layout
from phenoloom.temporal.matching import best_matches, match_gradient

N_FOLDS = 7  # with the whole cohort and two signs, one vector of lanes
_OWN_PACE = 0.3  # a weight on one step alone rests on fewer patients, and so moves more slowly
_MOMENTUM = 0.8
_PATIENCE = 8  # steps, none of which gains this share of the held-out loss:
_LEAST_GAIN = 3e-4
_MOST_STEPS = 150
_FIRST_WEIGHT = 1e-3  # so that the first best match is the fullest window


class Scores(NamedTuple):
    weights: np.ndarray  # (phenotypes, codes, window), in log-odds
    signs: np.ndarray
    log_odds: np.ndarray  # (stays, N_FOLDS + 1): of the model that leaves out each fold, and of the whole


def fit_scores(
    X: Sequences,
    y: np.ndarray,
    folds: np.ndarray,
    layout: Layout,
    offsets: np.ndarray,
    count: int,
    price: float,
) -> Scores:
    """Add `count` (1 or 2) phenotypes to the log-odds `offsets`. A weight must earn `price` standard errors."""
    signs, n_models = np.array([1.0, -1.0])[:count], N_FOLDS + 1
    trains = folds[:, None] != np.arange(n_models)
    events = X.values > 0
    firsts = np.diff(X.stays[events] * X.n_codes + X.codes[events], prepend=-1) != 0
    shares = np.bincount(X.codes[events][firsts], minlength=X.n_codes) / len(X)
    risks = expit(offsets)
    curvature = max(float(risks @ (1 - risks)), 1.0)
    prices = (price * np.sqrt(curvature * shares * (1 - shares)))[:, None, None].astype(np.float32)

    # A weight is the sum of a part that its code has on every step, in row 0, and a part of its own.
    parts = np.zeros((X.n_codes, 1 + layout.window, n_models * count), dtype=np.float32)
    parts[shares > 0, 0] = _FIRST_WEIGHT
    pace = np.r_[1, np.full(layout.window, _OWN_PACE)][:, None].astype(np.float32)
    step = 1.5 / (curvature * max(1.0, float(shares @ (1 - shares))) ** 0.5)
    velocity, lowest, last_loss, idle = np.zeros_like(parts), np.inf, np.inf, 0
    for _ in range(_MOST_STEPS):
        weights = parts[:, :1] + parts[:, 1:]
        matches = best_matches(X, layout, weights)
        log_odds = _centred(
            offsets[:, None] + matches.scores.reshape(len(X), n_models, count) @ signs, y, trains
        )
        losses = log_losses(log_odds, y[:, None])
        held_out, loss = losses[~trains].sum(), losses[trains].sum()
        idle = 0 if held_out < lowest - max(0.05, _LEAST_GAIN * held_out) else idle + 1
        if held_out < lowest:
            lowest, best = held_out, Scores(weights[:, :, -count:].transpose(2, 0, 1), signs, log_odds)
        if idle == _PATIENCE:
            break
        if loss > last_loss:
            step, velocity = step / 2, 0 * velocity
        errors = (expit(log_odds) - y[:, None]) * trains
        gradient = match_gradient(
            X, layout, weights, matches, (errors[:, :, None] * signs).reshape(len(X), -1)
        )
        gradient = np.concatenate([gradient.sum(axis=1, keepdims=True), gradient], axis=1)
        moved = np.maximum(parts + _MOMENTUM * velocity - np.float32(step) * pace * (gradient + prices), 0)
        parts, velocity, last_loss = moved, moved - parts, loss
    return best


def _centred(log_odds: np.ndarray, y: np.ndarray, trains: np.ndarray) -> np.ndarray:
    """Shift each model's log-odds to its training patients' rate."""
    log_odds = log_odds - log_odds.mean(axis=0) + np.log(y.mean() / (1 - y.mean()))
    for _ in range(3):
        risks = expit(log_odds) * trains
        excess, curvature = risks.sum(axis=0) - y @ trains, (risks * (1 - risks)).sum(axis=0)
        log_odds -= np.clip(excess / (curvature + 1e-9), -2, 2)
    return log_odds
