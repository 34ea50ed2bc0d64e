"""Non-negative CP with squared loss, by alternating coordinate descent on Gram matrices."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.errors import InputError
from phenoloom.engine.workers import Workers
from phenoloom.static.blocks import Patients, parts_of
from phenoloom.static.components import Solution, split_modes, unit_rows
from phenoloom.static.descent import descend, even_gram
from phenoloom.static.kernels import as_factor, as_row
from phenoloom.static.passes import code_target, improve_patients, start_loadings

_PATIENT_SWEEPS = 1
CODE_SWEEPS = 3
FORBIDDEN = -1e30  # a target that no other term can lift above zero


class Factors:
    """The code factors of all modes in one array, `joined`, of which `modes` are views."""

    def __init__(self, components: Sequence[np.ndarray]) -> None:
        self.rank = len(components[0])
        self.joined = as_factor(np.hstack(components).T)
        self.modes = [rows.T for rows in split_modes(self.joined.T, [rows.shape[1] for rows in components])]
        self.grams = [self.gram(mode) for mode in range(len(components))]

    def gram(self, mode: int) -> np.ndarray:
        columns = self.modes[mode][:, : self.rank]
        return columns.T @ columns

    def normalise(self, mode: int, before: np.ndarray) -> np.ndarray:
        """Scale a mode's columns to length 1, and return their lengths.

        One that vanished is put back as it was `before`, at weight 0, where it can still recover.
        """
        lengths = np.sqrt(self.grams[mode].diagonal())
        factor, vanished = self.modes[mode], lengths == 0
        shrink = 1 / (lengths + vanished)
        factor[:, : self.rank] *= shrink
        self.grams[mode] = self.grams[mode] * shrink * shrink[:, None]
        if vanished.any():
            np.copyto(factor[:, : self.rank], before[:, : self.rank], where=vanished)
            self.grams[mode] = self.gram(mode)
        return lengths

    def components(self) -> list[np.ndarray]:
        return [unit_rows(factor.T[: self.rank]) for factor in self.modes]


def checked_norm(X: Cooccurrence) -> float:
    """The squared norm of a tensor that can be factorised in float32."""
    norm = X.squared_norm()
    if norm == 0:
        raise InputError(
            "the tensor is empty: no patient has a code in every domain. SupervisedCP takes such patients"
        )
    if not 1e-20 < norm < 1e28:
        raise InputError(f"the tensor's norm is {norm**0.5:.1e}: rescale the counts to bring them nearer 1")
    return norm


def start_from_patients(X: Cooccurrence, rank: int, generator: np.random.Generator) -> list[np.ndarray]:
    """One (rank, codes) array a mode: random patients' own codes, blurred by the codes' frequencies."""
    filled = np.flatnonzero(np.all([np.diff(matrix.indptr) for matrix in X.modes], axis=0))
    chosen = generator.choice(filled, rank, replace=len(filled) < rank)
    start = []
    for matrix in X.modes:
        blur = unit_rows(matrix.sum(axis=0) * generator.exponential(size=(rank, matrix.shape[1])))
        start.append(unit_rows(unit_rows(matrix[chosen].toarray()) + 0.5 * blur))
    return start


def sweep(
    workers: Workers,
    blocks: Sequence[Patients],
    factors: Factors,
    update_codes: Callable[[int, np.ndarray, np.ndarray], None],
    update_patients: Callable[..., tuple[np.ndarray, np.ndarray]],
    *settings: Any,
) -> tuple[float, np.ndarray]:
    """Update the patients, then each code mode. Returns `|O - model|² - |O|²` and the loadings' lengths.

    Each block runs `update_patients(block, factor, gram, *settings)`, which ends in `improve_patients`. The
    driver runs `update_codes(mode, gram, target)`, which changes `factors.modes[mode]` in place.
    """
    rank, grams = factors.rank, factors.grams
    gram = even_gram(reduce(np.multiply, grams))
    moments, target = workers.sum(update_patients, blocks, factors.joined, gram, *settings)
    moments = moments[:rank, :rank]
    for mode in range(len(grams)):
        if mode:
            (target,) = workers.sum(code_target, blocks, factors.joined, mode)
        gram = reduce(np.multiply, grams[:mode] + grams[mode + 1 :], moments)
        update_codes(mode, gram, target)
        grams[mode] = factors.gram(mode)
    excess = np.vdot(gram, grams[-1]) - 2 * np.vdot(target, factors.modes[-1])
    return float(excess), np.sqrt(moments.diagonal())


def relative_error(excess: float, norm: float) -> float:
    """`|O - model| / |O|`, from `|O - model|² - |O|²` and `|O|²`."""
    return max(0.0, 1 + excess / norm) ** 0.5


def fit_least_squares(
    workers: Workers,
    blocks: Sequence[Patients],
    norm: float,
    start: list[np.ndarray],
    allowed: list[np.ndarray],
    max_iter: int,
    tol: float,
) -> Solution:
    """Sweep until the relative error falls by less than `tol`. `allowed` masks each mode's components."""
    factors = Factors(start)
    forbidden = [np.nonzero(~mask.T) for mask in allowed]
    before = [factor.copy() for factor in factors.modes]

    def update_codes(mode: int, gram: np.ndarray, target: np.ndarray) -> None:
        target = target.astype(np.float32)
        target[forbidden[mode]] = FORBIDDEN
        before[mode][:] = factors.modes[mode]
        descend(factors.modes[mode], gram, target, CODE_SWEEPS)

    workers.map(start_loadings, blocks, factors.joined.shape[1])
    scale = as_row(np.ones(factors.rank))
    errors: list[float] = []
    converged = False
    while len(errors) < max_iter and not converged:
        excess, lengths = sweep(
            workers, blocks, factors, update_codes, improve_patients, scale, _PATIENT_SWEEPS
        )
        # The loadings take over, in the next sweep, the scale that the code factors give up.
        scale = scale.copy()
        scale[: factors.rank] = reduce(np.multiply, map(factors.normalise, range(len(before)), before))
        errors.append(relative_error(excess, norm))
        converged = len(errors) > 1 and abs(errors[-2] - errors[-1]) < tol
    return Solution(factors.components(), lengths * scale[: factors.rank], errors, converged)


def _settle(X: Cooccurrence, factor: np.ndarray, gram: np.ndarray) -> tuple[Patients, np.ndarray, np.ndarray]:
    block = Patients.of(X)
    start_loadings(block, factor.shape[1])
    return block, *improve_patients(block, factor, gram, np.zeros_like(factor[0]), sweeps=500, tol=1e-5)


def _loadings(X: Cooccurrence, factor: np.ndarray, gram: np.ndarray, rank: int) -> np.ndarray:
    return _settle(X, factor, gram)[0].loadings[:, :rank]


def _excess(X: Cooccurrence, factor: np.ndarray, gram: np.ndarray, rank: int) -> tuple[float]:
    _, moments, target = _settle(X, factor, gram)
    model = (moments[:rank, :rank] * gram[:rank, :rank]).sum(dtype=np.float64)
    return (float(model - 2 * (target * factor[: len(target)]).sum(dtype=np.float64)),)


def _fixed(components: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, int]:
    gram = np.prod([rows @ rows.T for rows in components], axis=0)
    return as_factor(np.hstack(components).T), even_gram(gram), len(gram)


def project(workers: Workers, X: Cooccurrence, components: list[np.ndarray]) -> np.ndarray:
    """Each patient's non-negative least-squares loadings on fixed components: (patients, rank)."""
    return np.vstack(workers.map(_loadings, parts_of(X), *_fixed(components)), dtype=np.float64)


def projected_fit(workers: Workers, X: Cooccurrence, components: list[np.ndarray]) -> float:
    """`1 - |O - model| / |O|` at the best non-negative loadings. An empty tensor scores 0."""
    norm = X.squared_norm()
    if norm == 0:
        return 0.0
    return 1 - relative_error(float(workers.sum(_excess, parts_of(X), *_fixed(components))[0]), norm)
