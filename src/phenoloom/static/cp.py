"""Plain non-negative CP."""

from functools import partial
from typing import Any, Self

import numpy as np

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.errors import InputError
from phenoloom.core.outcome import check_outcome
from phenoloom.engine.workers import Workers
from phenoloom.static.base import TensorModel
from phenoloom.static.blocks import hold_patients
from phenoloom.static.components import KnownCodes, known_codes, split_modes, unit_rows
from phenoloom.static.least_squares import checked_norm, fit_least_squares, project
from phenoloom.static.poisson import cell_blocks, fit_poisson, project_poisson


class NonNegativeCP(TensorModel):
    """Non-negative CP of a co-occurrence tensor: `O[i, j, k] ≈ Σ_r A[i, r] B[r, j] C[r, k]`.

    Each row of `components_` has length 1, and phenotypes come in order of falling `weights_`. A binary
    outcome given to `fit` leaves the phenotypes as they are, and adds a logistic regression on memberships.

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
        y = None if y is None or _has_many_values(y) else check_outcome(y, len(X))
        known = known_codes(self.pinned, self.seeds, self.n_components, X.shape[1:])
        allowed, generator = split_modes(known.allowed, X.shape[1:]), self._generator()
        starts = (self._start(X, known, generator) for _ in range(self.n_init))
        with Workers(self.n_jobs) as workers:
            if self.loss == "squared":
                solve = partial(fit_least_squares, workers, hold_patients(workers, X), norm)
            else:
                solve = partial(fit_poisson, workers, workers.hold(cell_blocks(X)))
            ends = (solve(start, allowed, self.max_iter, self.tol) for start in starts)
            self._finish(workers, X, y, min(ends, key=lambda end: end.losses[-1]), known.count)
        return self

    def _start(self, X: Cooccurrence, known: KnownCodes, generator: np.random.Generator) -> list[np.ndarray]:
        start = (known.listed + 0.01 * generator.exponential(size=known.listed.shape)) * known.allowed
        return [unit_rows(rows) for rows in split_modes(start, X.shape[1:])]

    def _project(self, workers: Workers, X: Cooccurrence, components: list[np.ndarray]) -> np.ndarray:
        return (project if self.loss == "squared" else project_poisson)(workers, X, components)


def _has_many_values(y: Any) -> bool:
    """A pipeline hands every step its target, which may be a quantity or a name meant for a later step."""
    y = np.asarray(y)
    return y.dtype.kind in "US" or (y.dtype.kind in "iuf" and len(np.unique(y[~np.isnan(y)])) > 2)
