"""The model of Kim et al. 2017, with updates that descend."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import expit

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.outcome import check_outcome, log_losses
from phenoloom.engine.workers import Workers
from phenoloom.static.base import TensorModel
from phenoloom.static.blocks import Patients, hold_patients
from phenoloom.static.clusters import start_from_clusters
from phenoloom.static.components import Solution
from phenoloom.static.descent import descend
from phenoloom.static.kernels import as_row
from phenoloom.static.least_squares import (
    CODE_SWEEPS,
    Factors,
    checked_norm,
    relative_error,
    start_from_patients,
    sweep,
)
from phenoloom.static.passes import improve_patients, start_loadings
from phenoloom.static.similarity import checked_similarities

_SMALLEST_MEMBERSHIP = 1e-6
_SMALLEST_WEIGHT = 1e-3
_PATIENT_SWEEPS = 5  # about what the paper's Newton step achieves
_MOST_HALVINGS = 20
_SIMILARITY_WEIGHT = 10


class KimCP(TensorModel):
    """Supervised and similarity-based CP (Kim, El-Kareh, Sun, Yu and Jiang, Scientific Reports, 2017).

    Over non-negative A, B and C, and θ, it minimises

        |O - [[A, B, C]]|² + ω (Σ_i -log P(y_i | A_i, θ) + c |θ|²) + μ (|S_B - B Bᵀ|² + |S_C - C Cᵀ|²)

    The supervised term needs `y` and the similarity term needs `similarity`; either can be switched off by
    a weight of 0. `weights_` holds the paper's λ. Memberships are the paper's normalised A, but always come
    from a projection without labels, and risks from a logistic regression on that projection.

    Parameters
    ----------
    n_components : the number of phenotypes
    omega, mu, ridge : the paper's ω, μ and c. They depend on the scale of the data, and the paper took 1 and
        1,000 for the first two. By default μ is `10 |O|² / Σ |S|²`, at which the similarity term rules, as it
        did in the paper. `mu_` holds the value used
    max_iter, tol : stop after this many sweeps, or once the fit changes by less than `tol`.
        `loss_curve_` holds the objective after each sweep
    random_state, n_jobs : the seed, and the number of threads, which never changes the result
    """

    def __init__(
        self,
        n_components: int = 50,
        *,
        omega: float = 1.0,
        mu: float | None = None,
        ridge: float = 1.0,
        max_iter: int = 200,
        tol: float = 5e-4,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.omega = omega
        self.mu = mu
        self.ridge = ridge
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, similarity: Any = None) -> Self:
        """Learn phenotypes from a `Cooccurrence`.

        y : (patients,), 0, 1, or NaN for unlabelled
        similarity : one (codes, codes) matrix or None a mode, as `code_similarities` gives them
        """
        for name in ("omega", "ridge", *(() if self.mu is None else ("mu",))):
            self._require(name, at_least=0, at_most=1e15)
        X = self._begin(X)
        y = None if y is None else check_outcome(y, len(X))
        given = [] if similarity is None or self.mu == 0 else checked_similarities(similarity, X.shape[1:])
        graphs, norm = {mode: graph for mode, graph in enumerate(given) if graph.nnz}, checked_norm(X)
        size = sum(float(graph.data @ graph.data) for graph in graphs.values())
        self.mu_ = 0.0 if size == 0 else _SIMILARITY_WEIGHT * norm / size if self.mu is None else self.mu
        with Workers(self.n_jobs) as workers:
            self._finish(workers, X, y, self._solve(workers, X, norm, y if self.omega > 0 else None, graphs))
        return self

    def _solve(
        self,
        workers: Workers,
        X: Cooccurrence,
        norm: float,
        y: np.ndarray | None,
        graphs: dict[int, sparse.csr_array],
    ) -> Solution:
        rank, mu, generator = self.n_components, self.mu_, self._generator()
        factors = Factors(start_from_clusters(X, graphs, start_from_patients(X, rank, generator), generator))
        columns = [factor[:, :rank] for factor in factors.modes]
        blocks = hold_patients(workers, X, y)
        workers.map(start_loadings, blocks, factors.joined.shape[1])

        def update_codes(mode: int, gram: np.ndarray, target: np.ndarray) -> None:
            if mode in graphs:
                columns[mode][:] = descend_quartic(columns[mode], gram, target[:, :rank], graphs[mode], mu)
            else:
                descend(factors.modes[mode], gram, target, CODE_SWEEPS)

        theta = np.zeros(rank + 1)
        errors: list[float] = []
        objectives: list[float] = []
        converged = False
        while len(errors) < self.max_iter and not converged:
            excess, lengths = sweep(
                workers, blocks, factors, update_codes, _supervised_rows, theta, self.omega
            )
            objective = norm + excess + mu * sum(_mismatch(graphs[m], columns[m]) for m in graphs)
            if y is not None:
                theta, loss = self._update_theta(workers, blocks, theta)
                objective += self.omega * loss
            errors.append(relative_error(excess, norm))
            objectives.append(objective)
            converged = len(errors) > 1 and abs(errors[-2] - errors[-1]) < self.tol

        weights = lengths * np.prod([np.linalg.norm(mode, axis=0) for mode in columns], axis=0)
        components = [rows * (rows >= _SMALLEST_WEIGHT) for rows in factors.components()]
        return Solution(components, weights, objectives, converged)

    def _update_theta(
        self, workers: Workers, blocks: Sequence[Patients], theta: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """A Newton step on Eq. 7, halved until it descends. The intercept is not penalised."""
        ridge = np.r_[np.full(len(theta) - 1, self.ridge), 0]
        loss, gradient, hessian = workers.sum(_logistic, blocks, theta, True)
        loss += ridge @ theta**2
        step = np.linalg.lstsq(hessian + np.diag(2 * ridge), gradient + 2 * ridge * theta)[0]
        for halvings in range(10):
            trial = theta - step / 2**halvings
            trial_loss = workers.sum(_logistic, blocks, trial, False)[0] + ridge @ trial**2
            if trial_loss <= loss:
                return trial, float(trial_loss)
        return theta, float(loss)

    def _memberships(self, workers: Workers, X: Cooccurrence) -> np.ndarray:
        memberships = super()._memberships(workers, X) / np.where(self.weights_ > 0, self.weights_, 1)
        return memberships * (memberships >= _SMALLEST_MEMBERSHIP)


def _supervised_rows(
    block: Patients, factor: np.ndarray, gram: np.ndarray, theta: np.ndarray, omega: float
) -> tuple[np.ndarray, np.ndarray]:
    """Lower Eq. 3. The logistic curvature is at most 1/4, and that bound gives all rows one Gram matrix."""
    slopes = theta[:-1]
    unscaled = as_row(np.ones_like(slopes))
    if block.y is None:
        return improve_patients(block, factor, gram, unscaled, _PATIENT_SWEEPS)
    scores = block.loadings[:, : len(slopes)] @ slopes
    pulls = omega / 2 * (np.nan_to_num(block.y - expit(scores + theta[-1])) + scores / 4)
    direction = as_row(slopes)
    bound = gram + np.float32(omega / 8) * np.outer(direction[: len(gram)], direction[: len(gram)])
    return improve_patients(
        block, factor, bound, unscaled, _PATIENT_SWEEPS, 0.0, pulls.astype(np.float32), direction
    )


def _logistic(block: Patients, theta: np.ndarray, derivatives: bool) -> tuple[Any, ...]:
    assert block.y is not None
    labelled = ~np.isnan(block.y)
    design = np.column_stack([block.loadings[labelled, : len(theta) - 1], np.ones(labelled.sum())])
    log_odds, y = design @ theta, block.y[labelled]
    loss, risk = log_losses(log_odds, y).sum(), expit(log_odds)
    return (loss, (risk - y) @ design, design.T * (risk * (1 - risk)) @ design) if derivatives else (loss,)


def _mismatch(graph: sparse.csr_array, columns: np.ndarray) -> float:
    """`|S - B Bᵀ|²`, without forming B Bᵀ."""
    columns = columns.astype(np.float64)
    gram = columns.T @ columns
    return float(graph.data @ graph.data - 2 * np.vdot(graph @ columns, columns) + np.vdot(gram, gram))


def descend_quartic(
    columns: np.ndarray, gram: np.ndarray, target: np.ndarray, graph: sparse.csr_array, mu: float
) -> np.ndarray:
    """One projected step on Eq. 13: Eq. 16 with the diagonal of Eq. 15, halved until it descends."""

    def value(point: np.ndarray) -> float:
        return float(np.vdot(point, point @ gram - 2 * target)) + mu * _mismatch(graph, point)

    point = columns.astype(np.float64)
    gradient = 2 * (point @ gram - target) + 4 * mu * (point @ (point.T @ point) - graph @ point)
    step = gradient / (2 * gram.diagonal() + 4 * mu * (2 * point**2 + np.vdot(point, point)) + 1e-30)
    before = value(point)
    for halvings in range(_MOST_HALVINGS):
        trial = np.maximum(point - step / 2**halvings, 0)
        if value(trial) <= before:
            return trial
    return point
