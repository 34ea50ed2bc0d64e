"""Non-negative CP with squared loss, by hierarchical alternating least squares (HALS)."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.errors import InputError
from phenoloom.engine.workers import Workers
from phenoloom.static.blocks import Patients, filled_rows, hold_patients, parts_of
from phenoloom.static.components import KnownCodes, Solution, split_modes, unit_rows
from phenoloom.static.kernels import as_factor, as_row
from phenoloom.static.mttkrp import code_mttkrp, improve_patients, start_loadings
from phenoloom.static.nnls import even_gram, hals

_PATIENT_SWEEPS = 1
CODE_SWEEPS = 3
FORBIDDEN = -1e30  # a target that no other term can lift above zero
# The start has twice the rank. A few spare phenotypes fit in the padding, and many are slow to prune.
_MIN_SPARES, _MAX_SPARES = 8, 64
_START_SWEEPS = 5  # phenotypes have taken shape by then, and later sweeps only polish them
_START_PATIENTS = 150  # for each candidate, so that a rare one still has members in the sample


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
    filled = np.flatnonzero(np.all([np.diff(matrix.indptr) for matrix in X.modes], axis=0))  # of terms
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
    """Update the patients, then each code mode. Returns `|O - model|² - |O|²` and AᵀA.

    Each block runs `update_patients(block, factor, gram, *settings)`, which ends in `improve_patients`. The
    driver runs `update_codes(mode, gram, target)`, which changes `factors.modes[mode]` in place.
    """
    rank, grams = factors.rank, factors.grams
    gram = even_gram(reduce(np.multiply, grams))
    moments, target = workers.sum(update_patients, blocks, factors.joined, gram, *settings)
    moments = moments[:rank, :rank]
    for mode in range(len(grams)):
        if mode:
            (target,) = workers.sum(code_mttkrp, blocks, factors.joined, mode)
        gram = reduce(np.multiply, grams[:mode] + grams[mode + 1 :], moments)
        update_codes(mode, gram, target)
        grams[mode] = factors.gram(mode)
    excess = np.vdot(gram, grams[-1]) - 2 * np.vdot(target, factors.modes[-1])
    return float(excess), moments


def relative_error(excess: float, norm: float) -> float:
    """`|O - model| / |O|`, from `|O - model|² - |O|²` and `|O|²`."""
    return max(0.0, 1 + excess / norm) ** 0.5


def _sweeps(
    workers: Workers, blocks: Sequence[Patients], factors: Factors, allowed: np.ndarray
) -> Iterator[tuple[float, np.ndarray]]:
    """`sweep` without end, keeping the code factors' columns at length 1. `allowed` is (rank, all codes)."""
    forbidden = [np.nonzero(~mask.T) for mask in split_modes(allowed, list(map(len, factors.modes)))]
    before = [factor.copy() for factor in factors.modes]

    def update_codes(mode: int, gram: np.ndarray, target: np.ndarray) -> None:
        target = target.astype(np.float32)
        target[forbidden[mode]] = FORBIDDEN
        before[mode][:] = factors.modes[mode]
        hals(factors.modes[mode], gram, target, CODE_SWEEPS)

    workers.map(start_loadings, blocks, factors.joined.shape[1])
    scale = np.ones(factors.rank)
    while True:
        excess, moments = sweep(
            workers, blocks, factors, update_codes, improve_patients, as_row(scale), _PATIENT_SWEEPS
        )
        # The loadings take over, in the next sweep, the scale that the code factors give up.
        scale = reduce(np.multiply, map(factors.normalise, range(len(before)), before))
        yield excess, moments * scale * scale[:, None]


def fit_least_squares(
    workers: Workers,
    blocks: Sequence[Patients],
    norm: float,
    start: list[np.ndarray],
    allowed: np.ndarray,
    max_iter: int,
    tol: float,
) -> Solution:
    """Sweep until the relative error falls by less than `tol`. `allowed` masks the components."""
    factors = Factors(start)
    sweeps = _sweeps(workers, blocks, factors, allowed)
    errors: list[float] = []
    converged = False
    while len(errors) < max_iter and not converged:
        excess, moments = next(sweeps)
        errors.append(relative_error(excess, norm))
        converged = len(errors) > 1 and abs(errors[-2] - errors[-1]) < tol
    return Solution(factors.components(), np.sqrt(moments.diagonal()), errors, converged)


def random_start(known: KnownCodes, sizes: Sequence[int], generator: np.random.Generator) -> list[np.ndarray]:
    """One (rank, codes) array a mode: the user's own codes, over a little noise."""
    noise = generator.standard_exponential(known.listed.shape, dtype=np.float32)
    return [unit_rows(rows) for rows in split_modes((known.listed + 0.01 * noise) * known.allowed, sizes)]


def pruned_start(
    workers: Workers, X: Cooccurrence, known: KnownCodes, generator: np.random.Generator
) -> list[np.ndarray]:
    """Fit too many phenotypes briefly to a sample, and keep those that the error would miss most.

    From a random start of the right rank, luck decides which phenotypes get a place, and no sweep undoes that.
    """
    rank, filled = len(known.listed), filled_rows(X)
    candidates = known.with_free(int(np.clip(rank, _MIN_SPARES, _MAX_SPARES)))
    size = min(len(filled), _START_PATIENTS * len(candidates.listed))
    sample = X[np.sort(generator.choice(filled, size, replace=False))]
    blocks = hold_patients(workers, sample)
    factors = Factors(random_start(candidates, X.shape[1:], generator))
    *_, (_, moments) = islice(_sweeps(workers, blocks, factors, candidates.allowed), _START_SWEEPS)
    kept = backward_elimination(moments, reduce(np.multiply, factors.grams), rank, known.count)
    return [unit_rows(factor.T[kept]) for factor in factors.modes]


def backward_elimination(moments: np.ndarray, gram: np.ndarray, rank: int, n_known: int) -> np.ndarray:
    """The positions of `rank` phenotypes, after dropping in turn the one whose loss adds least error.

    `moments` is AᵀA. When r goes and the other loadings make up for it, with any sign, the squared error rises
    by `moments[r, r] / inv(gram)[r, r]`. The first `n_known` always stay.
    """
    inverse = np.linalg.inv(gram + 1e-4 * np.eye(len(gram)))  # twins make `gram` singular
    kept = np.arange(len(gram))
    while len(kept) > rank:
        free = kept[n_known:]
        dropped = free[np.argmin(moments[free, free] / inverse[free, free])]
        shares = inverse[dropped] / inverse[dropped, dropped]
        inverse = inverse - np.outer(shares, inverse[dropped])
        moments = moments - np.outer(shares, moments[dropped])
        moments = moments - np.outer(moments[:, dropped], shares)
        kept = kept[kept != dropped]
    return kept


def _settle(X: Cooccurrence, factor: np.ndarray, gram: np.ndarray) -> tuple[Patients, np.ndarray, np.ndarray]:
    """The best loadings of the filled slices, and what `improve_patients` returns."""
    block = Patients.of(X[filled_rows(X)])
    start_loadings(block, factor.shape[1])
    return block, *improve_patients(block, factor, gram, np.zeros_like(factor[0]), sweeps=500, tol=1e-5)


def _loadings(X: Cooccurrence, factor: np.ndarray, gram: np.ndarray, rank: int) -> np.ndarray:
    loadings = np.zeros((len(X), rank), dtype=np.float32)
    loadings[filled_rows(X)] = _settle(X, factor, gram)[0].loadings[:, :rank]
    return loadings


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
