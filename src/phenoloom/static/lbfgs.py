"""L-BFGS on many small problems at once."""

from collections import deque
from collections.abc import Callable

import numpy as np

_MOST_STEPS = 60


def dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", left, right)


def minimise_columns(
    objective: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], curvature: np.ndarray, tol: float
) -> np.ndarray:
    """L-BFGS from zero on many convex problems at once, one a column, each with its own step length.

    `objective` gives each column's value and gradient; `curvature` approximates the Hessians' diagonals.
    """
    point = np.zeros_like(curvature)
    value, gradient = objective(point)
    history: deque[tuple[np.ndarray, np.ndarray, np.ndarray]] = deque(maxlen=6)
    reach, stretch = np.ones_like(point[0]), np.full_like(point[0], 0.2)
    for _ in range(_MOST_STEPS):
        direction, shares = gradient.copy(), []
        for moved, turned, inverse in reversed(history):
            shares.append(inverse * dots(moved, direction))
            direction -= shares[-1] * turned
        direction *= stretch / curvature
        for (moved, turned, inverse), share in zip(history, reversed(shares), strict=True):
            direction += (share - inverse * dots(turned, direction)) * moved
        if history and dots(direction, gradient).max() < tol:
            break
        moved = -reach * direction
        new_value, new_gradient = objective(point + moved)
        turned = new_gradient - gradient
        bend = dots(moved, turned)
        curved = bend > 1e-12
        history.append((moved, turned, curved / np.maximum(bend, 1e-12)))
        stretch = np.where(curved, bend / np.maximum(dots(turned, turned / curvature), 1e-30), stretch)
        better = new_value <= value
        point += better * moved
        value, gradient = np.minimum(new_value, value), np.where(better, new_gradient, gradient)
        reach = np.where(better, 1, reach / 2)
    return point
