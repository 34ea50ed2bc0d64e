"""The three losses. Each is `cost(y) - x * reward(y)` on a cell with value x and reconstruction y."""

from typing import NamedTuple

import numpy as np

# SATURATED is the Bernoulli loss, except that an event gains nothing from odds above 1.
BERNOULLI, SATURATED, POISSON, SQUARED = range(4)
LOSSES = {"bernoulli": BERNOULLI, "poisson": POISSON, "squared": SQUARED}

FLOOR = 1e-5  # added to every reconstruction, so that an unexplained event has a finite loss
GAP_COST = 0.25  # for each occurrence with idle steps, so that a tie goes to the one without
MAX_ODDS = 1e3  # the background of a code that is never absent


class Objective(NamedTuple):
    """The loss, the weights of Eq. 7, and the upper bounds."""

    loss: int
    alpha: float
    beta: float
    max_weight: float
    max_pathway: float
    background: bool


def best_constant(loss: int, means: np.ndarray) -> np.ndarray:
    """The reconstruction with the least loss for cells of these means."""
    return np.maximum(means / np.maximum(1 - means, 1 / MAX_ODDS) if loss < POISSON else means, FLOOR)


def constant_losses(loss: int, y: np.ndarray, totals: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The loss of groups of `cells` cells whose values add up to `totals`, less the squared loss's Σx²."""
    if loss == SQUARED:
        return cells * y**2 - 2 * totals * y
    return cells * (np.log1p(y) if loss < POISSON else y) - totals * np.log(y)


def expected_value(loss: int, y: np.ndarray) -> np.ndarray:
    """The mean of a cell: under the Bernoulli loss, y is an odds."""
    return y / (1 + y) if loss < POISSON else y
