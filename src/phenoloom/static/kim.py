"""The model of Kim et al. 2017, with updates that descend."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import expit

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.engine.workers import Workers
from phenoloom.outcomes.logistic import check_outcome, log_losses
from phenoloom.static.base import TensorModel
from phenoloom.static.blocks import Patients, filled_rows, hold_patients
from phenoloom.static.clusters import start_from_clusters
from phenoloom.static.components import Solution, known_codes
from phenoloom.static.kernels import as_factor, as_row
from phenoloom.static.least_squares import (
    CODE_SWEEPS,
    Factors,
    checked_norm,
    pruned_start,
    sweep,
)
from phenoloom.static.mttkrp import improve_patients, start_loadings
from phenoloom.static.nnls import hals
from phenoloom.static.similarity import checked_similarities

_MIN_MEMBERSHIP, _MIN_WEIGHT = 1e-6, 1e-3  # the thresholds of the paper's Algorithm 1
_PATIENT_SWEEPS = 2  # more cost time and end no lower
_MAX_HALVINGS = 20
_MIN_STRETCHED = 1e-8  # of |b|⁴ / |S|²
# |S|² weighs this share of |O|² by default. A model explains most of S and about a quarter of O, so both terms
# then have about as much to gain.
_SIMILARITY_SHARE = 0.25


class KimCP(TensorModel):
    """Supervised and similarity-based CP (Kim, El-Kareh, Sun, Yu and Jiang, Scientific Reports, 2017).

    Over non-negative A, B and C, and θ, it minimises

        |O - [[A, B, C]]|² + ω (Σ_i -log P(y_i | A_i, θ) + c |θ|²) + μ (|S_B - B Bᵀ|² + |S_C - C Cᵀ|²)

    The supervised term needs `y` and the similarity term needs `similarity`; either can be switched off by
    a weight of 0. A patient whose slice is empty is in neither sum.

    `weights_` holds the paper's λ. Memberships are the paper's normalised A, but always come from a
    projection without labels, and risks from a logistic regression on that projection.

    Parameters
    ----------
    n_components : the number of phenotypes
    omega, mu, ridge : the paper's ω, μ and c. The first two depend on the scale of the data, and the paper took
        1 and 1,000. By default ω is the mean `|O_i|²` of a patient and μ is `|O|² / (4 Σ |S|²)`, so that
        neither term is lost beside the squared error. `omega_` and `mu_` hold the values used
    max_iter, tol : stop after this many sweeps, or once one lowers the objective by less than this share of
        the objective or of `|O|²`, whichever is larger. `loss_curve_` holds the objective after each sweep
    random_state, n_jobs : the seed, and the number of threads, which never changes the result
    """

    def __init__(
        self,
        n_components: int = 50,
        *,
        omega: float | None = None,
        mu: float | None = None,
        ridge: float = 1.0,
        max_iter: int = 2000,
        tol: float = 3e-6,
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
        for name in ("ridge", *(name for name in ("omega", "mu") if getattr(self, name) is not None)):
            self._require(name, at_least=0, at_most=1e15)
        X = self._begin(X)
        y = None if y is None else check_outcome(y, len(X))
        given = [] if similarity is None or self.mu == 0 else checked_similarities(similarity, X.shape[1:])
        graphs, norm = {mode: graph for mode, graph in enumerate(given) if graph.nnz}, checked_norm(X)
        size = sum(float(graph.data @ graph.data) for graph in graphs.values())
        self.mu_ = 0.0 if size == 0 else _SIMILARITY_SHARE * norm / size if self.mu is None else self.mu
        self.omega_ = 0.0 if y is None else norm / len(filled_rows(X)) if self.omega is None else self.omega
        with Workers(self.n_jobs) as workers:
            self._finish(workers, X, y, self._solve(workers, X, norm, y if self.omega_ > 0 else None, graphs))
        return self

    def _solve(
        self,
        workers: Workers,
        X: Cooccurrence,
        norm: float,
        y: np.ndarray | None,
        graphs: dict[int, sparse.csr_array],
    ) -> Solution:
        rank, omega, mu, generator = self.n_components, self.omega_, self.mu_, self._generator()
        plain = pruned_start(workers, X, known_codes(None, None, rank, X.shape[1:]), generator)
        factors = Factors(start_from_clusters(X, graphs, plain, generator))
        columns = [factor[:, :rank] for factor in factors.modes]
        blocks = hold_patients(workers, X, y)
        workers.map(start_loadings, blocks, factors.joined.shape[1])

        def update_codes(mode: int, gram: np.ndarray, target: np.ndarray) -> None:
            if mode in graphs:
                columns[mode][:] = descend_quartic(columns[mode], gram, target[:, :rank], graphs[mode], mu)
            else:
                hals(factors.modes[mode], gram, target, CODE_SWEEPS)

        theta = np.zeros(rank + 1)
        objectives: list[float] = []
        converged = False
        while len(objectives) < self.max_iter and not converged:
            scale = np.ones(rank)
            if objectives:  # the first sweep gives A the lengths that go with the start
                for mode, graph in graphs.items():
                    stretch = best_stretch(columns[mode], graph, omega * self.ridge * theta[:-1] ** 2 / mu)
                    columns[mode] *= stretch
                    factors.grams[mode] = factors.gram(mode)
                    theta[:-1] *= stretch
                    scale /= stretch
            excess, moments = sweep(
                workers, blocks, factors, update_codes, _supervised_rows, scale, theta, omega
            )
            objective = norm + excess + mu * sum(_mismatch(graphs[m], columns[m]) for m in graphs)
            if y is not None:
                theta, loss = self._update_theta(workers, blocks, theta)
                objective += omega * loss
            converged = bool(objectives) and abs(objectives[-1] - objective) < self.tol * max(objective, norm)
            objectives.append(objective)

        lengths = np.prod([np.linalg.norm(mode, axis=0) for mode in columns], axis=0)
        weights = np.sqrt(moments.diagonal()) * lengths
        components = [rows * (rows >= _MIN_WEIGHT) for rows in factors.components()]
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
        return memberships * (memberships >= _MIN_MEMBERSHIP)


def _supervised_rows(
    block: Patients, factor: np.ndarray, gram: np.ndarray, scale: np.ndarray, theta: np.ndarray, omega: float
) -> tuple[np.ndarray, np.ndarray]:
    """Lower Eq. 3. The logistic curvature is at most 1/4, and that bound gives all rows one Gram matrix."""
    slopes = theta[:-1]
    if block.y is None:
        return improve_patients(block, factor, gram, as_row(scale), _PATIENT_SWEEPS)
    scores = block.loadings[:, : len(slopes)] @ (scale * slopes).astype(np.float32)
    pulls = omega / 2 * (np.nan_to_num(block.y - expit(scores + theta[-1])) + scores / 4)
    direction = as_row(slopes)
    bound = gram + np.float32(omega / 8) * np.outer(direction[: len(gram)], direction[: len(gram)])
    return improve_patients(
        block, factor, bound, as_row(scale), _PATIENT_SWEEPS, 0.0, pulls.astype(np.float32), direction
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


def best_stretch(columns: np.ndarray, graph: sparse.csr_array, costs: np.ndarray) -> np.ndarray:
    """Factors s for B's columns that lower `|S - B diag(s²) Bᵀ|² + costs @ s²`.

    A takes 1 / s and θ takes s, so the tensor's model and the log-odds stay as they are. Updates of one factor
    at a time move along this valley very slowly.
    """
    columns = columns.astype(np.float64)
    gram, reach = np.square(columns.T @ columns), np.einsum("jr,jr->r", graph @ columns, columns)
    # Unless it is long enough to matter to S, a column is not shortened: A would grow without end.
    shortest = np.where(gram.diagonal() > _MIN_STRETCHED * (graph.data @ graph.data), 0.5, 1.0)
    rest = as_factor((1 - shortest)[None])
    hals(rest, gram, as_factor((reach - costs / 2 - gram @ shortest)[None]), CODE_SWEEPS)
    return np.sqrt(shortest + rest[0, : len(gram)])


def descend_quartic(
    columns: np.ndarray, gram: np.ndarray, target: np.ndarray, graph: sparse.csr_array, mu: float
) -> np.ndarray:
    """One projected Gauss-Newton step on Eq. 13, halved until it descends.

    A change Δ moves B Bᵀ by ΔBᵀ + BΔᵀ, whose square is at most 4 |ΔBᵀ|². That bound gives all rows one Gram
    matrix, so the step is a non-negative least-squares problem like those of plain CP.
    """

    def value(point: np.ndarray) -> float:
        return float(np.vdot(point, point @ gram - 2 * target)) + mu * _mismatch(graph, point)

    point = columns.astype(np.float64)
    overlaps = point.T @ point
    curvature = gram + 4 * mu * overlaps
    goal = as_factor(point)
    hals(goal, curvature, as_factor(target + 2 * mu * (graph @ point + point @ overlaps)), CODE_SWEEPS)
    step, before = goal[:, : len(gram)] - point, value(point)
    for halvings in range(_MAX_HALVINGS):
        trial = point + step / 2**halvings
        if value(trial) <= before:
            return trial
    return point
