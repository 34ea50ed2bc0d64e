"""Choose the number of phenotypes, or their length.

Each candidate is fitted to two halves of the patients. Its loss is measured on cells hidden from the other
half, and its stability is the mean similarity between the two halves' phenotypes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from phenoloom.evaluate.matching import match_weights
from phenoloom.outcomes.folds import patient_folds

LADDER = (1, 2, 3, 4, 6, 8, 11, 15, 20, 27, 36, 50)
PRICE = 0.2  # one more phenotype must gain this share of what the average phenotype gains
RECURRING = 0.75  # the similarity between two halves above which a short phenotype earns its place
ENOUGH = 0.97  # the share of the best window's score that a shorter window must keep


class Trial(NamedTuple):
    loss: float
    stability: float

    def selection_score(self, baseline: float, rank: int) -> float:
        return (baseline - self.loss) * self.stability / rank**PRICE


class RecurrenceTrial(Trial):
    """For short phenotypes, of which real records always hold one more: those that come back decide."""

    def selection_score(self, baseline: float, rank: int) -> float:
        return rank * (self.stability - RECURRING)


@dataclass(frozen=True)
class Choice:
    """The value chosen, and every value tried."""

    chosen: int
    trials: dict[int, Trial]


class Halves:
    """Two halves of the patients of `X`. `weights(model)` gives a model's (phenotypes, codes, steps)."""

    def __init__(self, X: Any, patients: np.ndarray, weights: Callable[[Any], np.ndarray], seed: int) -> None:
        self._parts = [X[fold.train] for fold in patient_folds(patients, None, 2, seed)]
        self._weights, self._seed = weights, seed

    def trial(self, estimator: Any) -> Trial:
        models = [
            clone(estimator).set_params(random_state=self._seed + number).fit(part)
            for number, part in enumerate(self._parts)
        ]
        losses = [
            model.hidden_scores(other, self._seed)["log_loss"]
            for model, other in zip(models, reversed(self._parts), strict=True)
        ]
        return Trial(float(np.mean(losses)), float(match_weights(*map(self._weights, models))[2].mean()))


def choose_rank(trial: Callable[[int], Trial], most: int) -> Choice:
    """The rank up to `most` with the best score: gain over rank 1, times stability, over rank ** PRICE.

    Ranks climb a ladder until three rungs in a row bring nothing better; then the gaps on both sides of the
    best are halved until its neighbours have been tried. Recurrence is tried on every rung: with few places,
    two halves fill them with different ones of many real phenotypes, so low ranks say nothing of high ones.
    """
    trials = {1: trial(1)}

    def best() -> int:
        return max(sorted(trials), key=lambda rank: trials[rank].selection_score(trials[1].loss, rank))

    for rank in sorted({min(rung, most) for rung in LADDER} - {1}):
        if not isinstance(trials[1], RecurrenceTrial) and sum(tried > best() for tried in trials) == 3:
            break
        trials[rank] = trial(rank)
    while untried := _between_neighbours(best(), sorted(trials)):
        trials |= {rank: trial(rank) for rank in untried}
    return Choice(best(), dict(sorted(trials.items())))


def choose_window(ranks: Callable[[int], Choice], baseline: float, longest: int) -> Choice:
    """The shortest window with nearly the best score, each at its own best rank.

    A short window cuts phenotypes into pieces, so no one rank suits all. Gains are over the loss `baseline`.
    """
    trials, scores = {}, []
    for window in range(1, longest + 1):
        choice = ranks(window)
        trials[window] = choice.trials[choice.chosen]
        scores.append(trials[window].selection_score(baseline, choice.chosen))
        if np.argmax(scores) < len(scores) - 2:
            break
    return Choice(1 + int(np.argmax(np.array(scores) >= ENOUGH * max(scores))), trials)


def _between_neighbours(rank: int, tried: list[int]) -> set[int]:
    place = tried.index(rank)
    return {(rank + neighbour) // 2 for neighbour in tried[max(place - 1, 0) : place + 2]} - set(tried)
