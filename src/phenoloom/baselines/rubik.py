"""Rubik: non-negative CP with orthogonality, guidance and a bias, by ADMM."""

from typing import Any, Self

import numpy as np

from phenoloom.baselines.biased import BiasedModel
from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.errors import InputError
from phenoloom.engine.workers import Workers
from phenoloom.outcomes.logistic import check_outcome
from phenoloom.static.components import Solution, unit_rows
from phenoloom.static.kernels import as_factor, multiply, multiply_transposed
from phenoloom.static.least_squares import checked_norm, start_from_patients

_INNER_STEPS = 3
_SWEEPS_PER_CHOICE = 10  # of the term that serves as the bias
_CLOSE = 1e-3  # the relative distance between a factor and its copy at which a fit may stop


class _Split:
    """A factor, its non-negative copy, and the multipliers of the tie between them."""

    def __init__(self, start: np.ndarray) -> None:
        self.factor, self.copy, self.multipliers = start, start, np.zeros(start.shape)

    def pull(self, stiffness: float) -> np.ndarray:
        return stiffness * self.copy + self.multipliers

    def move_to(self, factor: np.ndarray, stiffness: float) -> None:
        self.factor, self.copy = factor, np.maximum(factor - self.multipliers / stiffness, 0)
        self.multipliers += stiffness * (self.copy - factor)

    @property
    def gram(self) -> np.ndarray:
        return self.factor.T @ self.factor

    @property
    def closed(self) -> bool:
        return bool(np.linalg.norm(self.factor - self.copy) <= _CLOSE * np.linalg.norm(self.copy))


class Rubik(BiasedModel):
    """Rubik (Wang et al., KDD 2015). With B the first code mode's factor, it minimises

        |O - bias - [[A, B, C]]|² + guidance / 2 · |B - known|² + orthogonality / 2 · |I - BᵀB|²

    Parameters
    ----------
    n_components : the number of phenotypes
    orthogonality : the paper's λ_q. It competes with the squared error, so it depends on the size of the data
    known, guidance : (profiles, codes of the first mode), which the first phenotypes are drawn to, and λ_a
    bias : fit a rank-one term for what all patients share. Kim et al. use neither it nor guidance
    threshold : entries below this are set to zero, in phenotypes whose modes have length 1
    max_iter, tol : stop after this many sweeps, or once the factors are non-negative and one sweep changes
        `loss_curve_`, which holds the root of the objective over `|O|`, by less than `tol`
    random_state, n_jobs : the seed, and the threads that project patients
    """

    def __init__(
        self,
        n_components: int = 10,
        *,
        orthogonality: float = 1.0,
        known: Any = None,
        guidance: float = 5.0,
        bias: bool = True,
        threshold: float = 0.01,
        max_iter: int = 500,
        tol: float = 1e-5,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.orthogonality = orthogonality
        self.known = known
        self.guidance = guidance
        self.bias = bias
        self.threshold = threshold
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn phenotypes from a `Cooccurrence`. `y` only adds a logistic regression on the memberships.

        Returns
        -------
        self, with one (n_components, codes) array a mode in `components_`
        """
        self._require("orthogonality", at_least=0, at_most=1e12)
        self._require("guidance", at_least=0, at_most=1e12)
        self._require("threshold", at_least=0, at_most=1)
        X = self._begin(X)
        y = None if y is None else check_outcome(y, len(X))
        known = self._known(X.shape[1])
        with Workers(self.n_jobs) as workers:
            solution = self._split_off_bias(self._solve(X, known), self.threshold)
            self._finish(workers, X, y, solution, len(known))
        return self

    def _known(self, n_codes: int) -> np.ndarray:
        known = np.zeros((0, n_codes)) if self.known is None else np.asarray(self.known, dtype=np.float64)
        if known.shape[1:] != (n_codes,) or len(known) > self.n_components or not (known >= 0).all():
            raise InputError(
                f"known must hold at most {self.n_components} non-negative profiles of {n_codes} codes each, "
                f"but has shape {known.shape}"
            )
        return known

    def _solve(self, X: Cooccurrence, known: np.ndarray) -> Solution:
        """The bias is one more column of each factor, which no penalty touches."""
        rank, norm = self.n_components + 1, checked_norm(X)
        start = start_from_patients(X, rank, self._generator())
        for rows, matrix in zip(start, X.modes, strict=True):
            rows[-1:] = unit_rows(matrix.sum(axis=0)[None]) * bool(self.bias)
        start[0][: len(known)] = unit_rows(known)
        splits = [_Split(np.zeros((len(X), rank))), *(_Split(rows.T) for rows in start)]
        choosers = [X.by_patient().T.tocsr(), *X.modes]  # (terms, size) for each mode
        losses: list[float] = []
        converged = False
        while len(losses) < self.max_iter and not converged:
            if self.bias and len(losses) % _SWEEPS_PER_CHOICE == _SWEEPS_PER_CHOICE - 1:
                _choose_bias(splits, len(known))
            scores = [
                multiply(chooser, as_factor(split.factor))
                for chooser, split in zip(choosers, splits, strict=True)
            ]
            for mode, split in enumerate(splits):
                gram = np.prod([other.gram for other in splits if other is not split], axis=0)
                others = np.prod(scores[:mode] + scores[mode + 1 :], axis=0)
                target = multiply_transposed(choosers[mode], as_factor(others))[:, :rank]
                self._update(split, gram, target, known if mode == 1 else None)
                scores[mode] = multiply(choosers[mode], as_factor(split.factor))
            error = norm + np.vdot(gram, split.gram) - 2 * np.vdot(target, split.factor)
            losses.append(
                float(np.sqrt(max(error + self._penalty(splits[1].factor[:, :-1], known), 0) / norm))
            )
            settled = len(losses) > 1 and abs(losses[-2] - losses[-1]) < self.tol
            converged = settled and all(split.closed for split in splits)
        weights = np.prod([np.linalg.norm(split.copy, axis=0) for split in splits], axis=0)
        return Solution([unit_rows(split.copy.T) for split in splits[1:]], weights, losses, converged)

    def _update(self, split: _Split, gram: np.ndarray, target: np.ndarray, known: np.ndarray | None) -> None:
        """ADMM steps on one factor. `known` is given for the mode that guidance and orthogonality act on."""
        # A tie as stiff as the problem; one that grows without end freezes the fit early.
        stiffness = 2 * np.trace(gram) / len(gram) + 1e-12 + (0 if known is None else 4 * self.orthogonality)
        curvature = 2 * gram + stiffness * np.eye(len(gram))
        inverse = np.linalg.inv(curvature)
        for _ in range(_INNER_STEPS):
            pull = 2 * target + split.pull(stiffness)
            split.move_to(
                pull @ inverse if known is None else self._guided(split, curvature, pull, known), stiffness
            )

    def _guided(
        self, split: _Split, curvature: np.ndarray, pull: np.ndarray, known: np.ndarray
    ) -> np.ndarray:
        """The next phenotypes, and then the next bias."""
        copy = split.copy[:, :-1]
        right = pull[:, :-1] - split.factor[:, -1:] * curvature[-1, :-1] + 2 * self.orthogonality * copy
        right[:, : len(known)] += self.guidance * known.T
        guided = np.diag(self.guidance * (np.arange(self.n_components) < len(known)))
        phenotypes = sylvester(np.sqrt(2 * self.orthogonality) * copy, curvature[:-1, :-1] + guided, right)
        return np.column_stack(
            [phenotypes, (pull[:, -1] - phenotypes @ curvature[:-1, -1]) / curvature[-1, -1]]
        )

    def _penalty(self, first: np.ndarray, known: np.ndarray) -> float:
        crossing = np.square(np.eye(first.shape[1]) - first.T @ first).sum()
        return (
            self.orthogonality * crossing + self.guidance * np.square(first.T[: len(known)] - known).sum()
        ) / 2


def _choose_bias(splits: list[_Split], n_known: int) -> None:
    """The error is the same whichever term is the bias, so make it the one that orthogonality minds most."""
    rows = unit_rows(splits[1].copy.T)
    broadest = n_known + int(np.square(rows @ rows.T).sum(axis=1)[n_known:].argmax())
    order = np.arange(len(rows))
    order[[broadest, -1]] = order[[-1, broadest]]
    for split in splits:
        split.factor, split.copy = split.factor[:, order], split.copy[:, order]
        split.multipliers = split.multipliers[:, order]


def sylvester(thin: np.ndarray, curvature: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve `thin @ thin.T @ A + A @ curvature = right` without forming a codes x codes matrix."""
    basis, singular, _ = np.linalg.svd(thin, full_matrices=False)
    values, vectors = np.linalg.eigh(curvature)
    right = right @ vectors
    inside = basis.T @ right
    return (
        basis @ (inside / (singular[:, None] ** 2 + values)) + (right - basis @ inside) / values
    ) @ vectors.T
