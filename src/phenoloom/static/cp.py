"""Plain non-negative CP."""

import warnings
from functools import partial
from typing import Any, Self

import numpy as np

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.errors import InputError
from phenoloom.engine.workers import Workers
from phenoloom.outcomes.logistic import check_outcome
from phenoloom.static.base import TensorModel
from phenoloom.static.blocks import hold_patients
from phenoloom.static.components import known_codes
from phenoloom.static.least_squares import (
    checked_norm,
    fit_least_squares,
    project,
    pruned_start,
    random_start,
)
from phenoloom.static.poisson import cell_blocks, fit_poisson, project_poisson


class NonNegativeCP(TensorModel):
    """Non-negative CP of a co-occurrence tensor: `O[i, j, k] ≈ Σ_r A[i, r] B[r, j] C[r, k]`.

    Each row of `components_` has length 1, and phenotypes come in order of falling `weights_`. A binary
    outcome given to `fit` leaves the phenotypes as they are, and adds a logistic regression on memberships.
    The squared loss is minimised by HALS, from the best of twice as many phenotypes fitted briefly to a sample.

    Parameters
    ----------
    n_components : the number of phenotypes
    loss : "squared" for `|O - model|²`, or "poisson" for the Kullback-Leibler divergence
    max_iter, tol : stop after this many sweeps, or once one changes `loss_curve_` by less than `tol`.
        The curve holds `|O - model| / |O|`, or the divergence, for which `tol` is relative
    n_init : the number of starts; the one with the lowest loss is kept
    pinned, seeds : known phenotypes, each as one list of code positions a mode. A pinned one takes no other
        code in the modes that it lists; a seeded one only starts there. They come first, pinned before seeded
    random_state, n_jobs : the seed, and the number of threads, which never changes the result
    """

    def __init__(
        self,
        n_components: int = 10,
        *,
        loss: str = "squared",
        max_iter: int = 500,
        tol: float = 1e-5,
        n_init: int = 1,
        pinned: Any = None,
        seeds: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.loss = loss
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.pinned = pinned
        self.seeds = seeds
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn phenotypes from a `Cooccurrence`. `y` is (patients,): 0, 1, or NaN for unlabelled."""
        self._require("n_init", at_least=1, whole=True)
        if self.loss not in ("squared", "poisson"):
            raise InputError(f"loss must be 'squared' or 'poisson', not {self.loss!r}")
        X = self._begin(X)
        norm = checked_norm(X)
        y = _binary_outcome(y, len(X))
        known, generator = (
            known_codes(self.pinned, self.seeds, self.n_components, X.shape[1:]),
            self._generator(),
        )
        with Workers(self.n_jobs) as workers:
            if self.loss == "squared":
                start = partial(pruned_start, workers, X, known, generator)
                solve = partial(fit_least_squares, workers, hold_patients(workers, X), norm)
            else:
                start = partial(random_start, known, X.shape[1:], generator)
                solve = partial(fit_poisson, workers, workers.hold(cell_blocks(X)))
            ends = (solve(start(), known.allowed, self.max_iter, self.tol) for _ in range(self.n_init))
            self._finish(workers, X, y, min(ends, key=lambda end: end.losses[-1]), known.count)
        return self

    def _project(self, workers: Workers, X: Cooccurrence, components: list[np.ndarray]) -> np.ndarray:
        return (project if self.loss == "squared" else project_poisson)(workers, X, components)


def _binary_outcome(y: Any, n_patients: int) -> np.ndarray | None:
    """A pipeline hands every step its target, which may be a quantity or a name meant for a later step."""
    if y is None:
        return None
    values = np.asarray(y)
    if values.dtype.kind in "USO" and any(isinstance(value, str | bytes) for value in values.flat):
        problem = "holds text"
    elif values.dtype.kind in "iuf" and (count := len(np.unique(values[~np.isnan(values)]))) > 2:
        problem = f"takes {count:,} different values"
    else:
        return check_outcome(y, n_patients)
    message = (
        f"y {problem}, so NonNegativeCP ignores it and gives no risks. For risks, give 0, 1 or NaN (unknown)"
    )
    warnings.warn(message, stacklevel=3)
    return None
