"""A temporal model's predictions of unseen cells, beside two plain rules."""

from typing import Any

import numpy as np

from phenoloom.core.cell_scores import cell_scores
from phenoloom.core.ragged import runs
from phenoloom.core.sequences import Sequences

Scores = dict[str, dict[str, float]]

MAX_STAYS = 5_000  # on which the plain rules are learnt, and cells are hidden
MAX_CELLS = 1_000_000  # forecast and scored
MAX_CUTS = 5_000
MAX_STEPS = 9  # of the stay, with a rate of their own
_PRIOR_STEPS = 50.0  # how many steps a code's overall rate is worth


def forecast_scores(model: Any, X_train: Sequences, X_test: Sequences, seed: int = 0) -> Scores:
    """Forecast which orders start on each step of the test stays after the first, or on a sample of steps.

    An order that is running cannot start, and is not scored. Beside the model stand each code's rate among
    such steps of the training stays (`base_rate`), and its rate on that step of the stay (`step_rate`).
    """
    rng = np.random.default_rng(seed)
    before, started, scored = next_step_cases(X_test, rng)
    predicted = model.forecast(before) if len(before) else started
    earlier, began, could = next_step_cases(X_train, rng)
    places = np.minimum(earlier.lengths, MAX_STEPS)[:, None] == np.arange(MAX_STEPS + 1)
    starts, chances = (places.T.astype(np.float32) @ cells for cells in (began & could, could))
    rates = (starts.sum(axis=0) + 0.5) / (chances.sum(axis=0) + 1)
    by_step = (starts + _PRIOR_STEPS * rates) / (chances + _PRIOR_STEPS)
    rules = {
        "model": predicted,
        "base_rate": np.broadcast_to(rates, scored.shape),
        "step_rate": by_step[np.minimum(before.lengths, MAX_STEPS)],
    }
    return {rule: cell_scores(started[scored], chances[scored]) for rule, chances in rules.items()}


def next_step_cases(X: Sequences, rng: np.random.Generator) -> tuple[Sequences, np.ndarray, np.ndarray]:
    """Stays cut short at random steps; and as (cuts, codes), what came next, and what was free to start."""
    counts = X.lengths - 1
    stays, steps = np.repeat(np.arange(len(X)), counts), runs(np.ones_like(counts), counts)
    chosen = rng.permutation(len(stays))[: min(MAX_CUTS, max(MAX_CELLS // X.n_codes, 1))]
    whole = X[stays[chosen]]
    before, after = whole.first(steps[chosen]), whole.column(steps[chosen])
    return before, after > 0, ~np.isnan(after) & ~before.running_at_end()


def hidden_cell_scores(model: Any, X_train: Sequences, X_test: Sequences, seed: int = 0) -> Scores:
    """Hide a tenth of the test cells from the projection, and score what it makes of them."""
    X_test = _sample(X_test)
    cells = model.predict_hidden(X_test, seed)
    shown = X_test.hide(cells.stays, cells.codes, cells.steps)
    before = shown.at(cells.stays, cells.codes, cells.steps - 1) > 0
    return _beside_rules(X_train, cells.present, cells.predicted, cells.codes, before, cells.weights)


def _sample(X: Sequences) -> Sequences:
    return X[:: -(-len(X) // MAX_STAYS)]


def _beside_rules(
    X_train: Sequences,
    present: np.ndarray,
    predicted: np.ndarray,
    codes: np.ndarray,
    before: np.ndarray,
    weights: np.ndarray | None,
) -> Scores:
    """The last-step rule has two values: how often, in training, a code went on and how often one began."""
    X = _sample(X_train)
    events = X.values > 0
    stays, event_codes, steps = X.stays[events], X.codes[events], X.steps[events]
    rates = (np.bincount(event_codes, minlength=X.n_codes) + 0.5) / (X.lengths.sum() + 1)
    n_followed = (steps < X.lengths[stays] - 1).sum()
    n_continued = (X.at(stays, event_codes, steps + 1) > 0).sum()
    going_on = (n_continued + 0.5) / (n_followed + 1)
    beginning = ((steps > 0).sum() - n_continued + 0.5) / ((X.lengths - 1).sum() * X.n_codes - n_followed + 1)
    rules = {
        "model": predicted,
        "base_rate": rates[codes],
        "last_step": np.where(before, going_on, beginning),
    }
    return {rule: cell_scores(present, chances, weights) for rule, chances in rules.items()}
