"""Marble and Limestone: Poisson CP by alternating multiplicative updates, with thresholds."""

from typing import Any, Self

import numpy as np
from scipy import sparse

from phenoloom.baselines.biased import BiasedModel
from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.errors import InputError
from phenoloom.engine.workers import Workers
from phenoloom.outcomes.logistic import check_outcome
from phenoloom.static.components import Solution
from phenoloom.static.kernels import FLOOR, as_factor, multiply, multiply_transposed, observed_over_expected
from phenoloom.static.least_squares import checked_norm, start_from_patients
from phenoloom.static.poisson import project_poisson

MAX_CELLS = 50_000_000
_STATIONARY = 1e-4
_NEARLY_SETTLED = 0.995  # a zero is for good, so the threshold waits until the loss hardly falls
_REPAIR = 0.01  # what frees an entry that is stuck at zero


class _Cells:
    """The tensor's non-zero cells, by fibre. Mode 0 is the patients."""

    def __init__(self, X: Cooccurrence) -> None:
        fibres = X.fibres()
        *leading, self.last = fibres.modes
        self._choosers = [sparse.csr_array(fibres.by_patient().T), *leading]

    def scores(self, factors: list[np.ndarray], skipped: int) -> np.ndarray:
        """For each fibre, the product of its rows in every mode before the last, but one."""
        product = as_factor(np.ones((self.last.shape[0], factors[0].shape[1]), dtype=np.float32))
        for mode, chooser in enumerate(self._choosers):
            if mode != skipped:
                product *= multiply(chooser, factors[mode])
        return product

    def gains(
        self, factors: list[np.ndarray], mode: int, scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Φ, by which a mode's factor is multiplied, and each cell's count over its model value."""
        if mode == len(self._choosers):
            ratios = observed_over_expected(self.last, scores, factors[-1])
            return multiply_transposed(self.last, scores, ratios), ratios
        rows = multiply(self._choosers[mode], factors[mode])
        rows *= scores
        ratios = observed_over_expected(self.last, rows, factors[-1])
        shares = multiply(self.last, factors[-1], ratios)
        shares *= scores
        return multiply_transposed(self._choosers[mode], shares), ratios


class Marble(BiasedModel):
    """Marble (Ho, Ghosh and Sun, KDD 2014): Poisson CP beside a bias of fixed mass, with sparse phenotypes.

    Over the cells of the tensor, with every factor non-negative, it minimises

        Σ (m - x log m),     m = bias + [[A, B, C]],  where the bias is a positive rank-one tensor

    Parameters
    ----------
    n_components : the number of phenotypes
    bias : the paper's α, as a share of all counts
    threshold : the paper's γ. A code holds at least this share of its phenotype's mode, or none.
        It is phased in as the fit settles
    max_iter, inner_iter : the most sweeps, and the most updates of each mode in one
    tol : stop once a sweep changes `loss_curve_`, the Kullback-Leibler divergence, by less than this share
    random_state, n_jobs : the seed, and the threads that project patients
    """

    _phases_in = True

    def __init__(
        self,
        n_components: int = 10,
        *,
        bias: float = 0.1,
        threshold: float = 0.01,
        max_iter: int = 500,
        inner_iter: int = 10,
        tol: float = 1e-4,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.bias = bias
        self.threshold = threshold
        self.max_iter = max_iter
        self.inner_iter = inner_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn phenotypes from a `Cooccurrence`. `y` only adds a logistic regression on the memberships.

        Returns
        -------
        self, with one (n_components, codes) array a mode in `components_`
        """
        if self._phases_in:  # without a bias, a count whose code no phenotype keeps would be impossible
            self._require("bias", at_least=1e-6, at_most=1)
        self._require("threshold", at_least=0, at_most=1)
        self._require("inner_iter", at_least=1, whole=True)
        X = self._begin(X)
        checked_norm(X)
        if (cells := X.nnz) > MAX_CELLS:
            raise InputError(
                f"{type(self).__name__} holds every non-zero cell, and this tensor has {cells:,} "
                f"(the limit is {MAX_CELLS:,}); give it a sample of the patients, or fewer codes"
            )
        y = None if y is None else check_outcome(y, len(X))
        with Workers(self.n_jobs) as workers:
            solution = self._split_off_bias(self._solve(X), 0 if self._phases_in else self.threshold)
            self._finish(workers, X, y, solution)
        return self

    def _project(self, workers: Workers, X: Cooccurrence, components: list[np.ndarray]) -> np.ndarray:
        return project_poisson(workers, X, components)

    def _solve(self, X: Cooccurrence) -> Solution:
        """Columns sum to 1, `masses` holds their scale, and the column after the phenotypes is the bias."""
        rank, cells, generator = self.n_components, _Cells(X), self._generator()
        counts = cells.last.data
        total = counts.sum(dtype=np.float64)
        start = start_from_patients(X, rank, generator)
        columns = [
            np.column_stack([rows.T, matrix.sum(axis=0)]) for rows, matrix in zip(start, X.modes, strict=True)
        ]
        factors = [as_factor(_shares(each)) for each in (np.ones((len(X), rank + 1)), *columns)]
        masses = np.zeros(factors[0].shape[1], dtype=np.float32)
        masses[:rank], masses[rank] = total / rank, self.bias * total
        stuck = [np.zeros(factor.shape, dtype=bool) for factor in factors]
        losses: list[float] = []
        reach, converged = 0.0, False
        while len(losses) < self.max_iter and not converged:
            for mode, factor in enumerate(factors):
                factor += _REPAIR * stuck[mode]
                gains = self._update(cells, factors, masses, mode, moves_bias=reach > 0)
                if not self._phases_in:
                    stuck[mode] = (factor <= FLOOR) & (gains > 1 + _STATIONARY) & (masses > 0)
                elif mode:
                    phenotypes = factor[:, :rank]
                    least = np.minimum(reach * self.threshold, phenotypes.max(axis=0))
                    phenotypes[:] = _shares(phenotypes * (phenotypes >= least))
            ratios = observed_over_expected(cells.last, cells.scores(factors, -1) * masses, factors[-1])
            losses.append(float((counts * np.log(ratios)).sum(dtype=np.float64) - total + masses.sum()))
            settled = len(losses) > 1 and abs(losses[-2] - losses[-1]) < self.tol * max(losses[-1], 1)
            converged = settled and (reach >= 0.99 or not self._phases_in)
            if reach or (len(losses) > 1 and losses[-1] > _NEARLY_SETTLED * losses[-2]):
                reach = (reach + 1) / 2
        if not self.bias:
            factors = [factor * (np.arange(len(masses)) != rank) for factor in factors]
        weights = (masses * np.linalg.norm(factors[0], axis=0))[: rank + 1]
        return Solution([factor.T[: rank + 1] for factor in factors[1:]], weights, losses, converged)

    def _update(
        self, cells: _Cells, factors: list[np.ndarray], masses: np.ndarray, mode: int, moves_bias: bool
    ) -> np.ndarray:
        """Improve one mode and the phenotypes' masses in place, and return its last Φ."""
        rank, factor, scores = self.n_components, factors[mode], cells.scores(factors, mode)
        factor *= masses
        for _ in range(self.inner_iter):
            gains, _ = cells.gains(factors, mode, scores)
            if np.abs(np.minimum(factor, 1 - gains)[:, :rank]).max() < _STATIONARY:
                break
            if not moves_bias:  # or it may take a phenotype's place before they have formed
                gains[:, rank] = 1
            factor *= gains
            factor[:, rank : rank + 1] = masses[rank] * _shares(factor[:, rank : rank + 1])
            factor *= factor > FLOOR**2  # denormal numbers are slow
        masses[:rank] = factor[:, :rank].sum(axis=0)
        factor[:, : rank + 1] = _shares(factor[:, : rank + 1])
        factor[:, :rank] *= factor[:, :rank] > FLOOR
        np.maximum(factor[:, rank], FLOOR, out=factor[:, rank])
        return gains


class Limestone(Marble):
    """Limestone (Ho et al., Journal of Biomedical Informatics, 2014): Poisson CP, thresholded after the fit.

    It minimises `Σ (m - x log m)` with `m = [[A, B, C]]`, which is Marble without the bias, and has Marble's
    other parameters.
    """

    bias, _phases_in = 0.0, False

    def __init__(
        self,
        n_components: int = 10,
        *,
        threshold: float = 1e-4,
        max_iter: int = 500,
        inner_iter: int = 10,
        tol: float = 1e-4,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components, self.threshold = n_components, threshold
        self.max_iter, self.inner_iter, self.tol = max_iter, inner_iter, tol
        self.random_state, self.n_jobs = random_state, n_jobs


def _shares(columns: np.ndarray) -> np.ndarray:
    totals = columns.sum(axis=0)
    return columns / np.where(totals > 0, totals, 1)
