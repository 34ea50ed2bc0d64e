"""Non-negative CP with squared loss, by alternating coordinate descent on Gram matrices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.errors import InputError
from phenoloom.engine.lanes import aligned_zeros, padded
from phenoloom.engine.workers import Workers
from phenoloom.static.blocks import block_slices
from phenoloom.static.kernels import as_factor, descend, multiply, multiply_transposed

PATIENT_SWEEPS = 3
CODE_SWEEPS = 6
FORBIDDEN = -1e30  # a target that no other term can lift above zero

Factors = list[np.ndarray]


@dataclass
class Patients:
    """One block: its slices of the tensor, and its rows of the patient factor."""

    X: Cooccurrence
    adder: sparse.csr_array | None  # (patients, terms); None where each patient is one term
    loadings: np.ndarray
    y: np.ndarray | None = None

    def sum_terms(self, by_term: np.ndarray) -> np.ndarray:
        return by_term if self.adder is None else multiply(self.adder, by_term)

    def term_loadings(self) -> np.ndarray:
        return self.loadings if self.adder is None else multiply_transposed(self.adder, self.loadings)


@dataclass
class Solution:
    """The end of one start. `components` has one (rank, codes) array a mode, with rows of length 1 or 0."""

    components: list[np.ndarray]
    weights: np.ndarray
    losses: list[float]
    converged: bool


def patient_block(X: Cooccurrence, rank: int, y: np.ndarray | None = None) -> Patients:
    return Patients(X, None if X.one_term_each else X.by_patient(), aligned_zeros(len(X), padded(rank)), y)


def patient_blocks(X: Cooccurrence, rank: int, y: np.ndarray | None = None) -> list[Patients]:
    return [patient_block(X[rows], rank, None if y is None else y[rows]) for rows in block_slices(X)]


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


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Rows of length 1 in float64. Empty rows stay empty."""
    rows = np.asarray(rows, dtype=np.float64)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)


def gram_of(factor: np.ndarray, rank: int) -> np.ndarray:
    return (factor.T @ factor)[:rank, :rank]


def other_modes(X: Cooccurrence, factors: Factors, mode: int) -> np.ndarray | None:
    """For each term, the product of its scores in every code mode but one."""
    product = None
    for other, (matrix, factor) in enumerate(zip(X.modes, factors, strict=True)):
        if other != mode:
            scores = multiply(matrix, factor)
            product = scores if product is None else np.multiply(product, scores, out=product)
    return product


def patient_target(block: Patients, factors: Factors, others: np.ndarray | None) -> np.ndarray:
    """The tensor times the Khatri-Rao product of the code factors, given `other_modes` of mode 0."""
    scores = multiply(block.X.modes[0], factors[0])
    if others is not None:
        scores *= others
    return block.sum_terms(scores)


def _code_target(block: Patients, mode: int, others: np.ndarray | None) -> np.ndarray:
    loadings = block.term_loadings()
    weights = loadings if others is None else np.multiply(others, loadings, out=others)
    return multiply_transposed(block.X.modes[mode], weights)


def _mode_target(block: Patients, factors: Factors, mode: int) -> tuple[np.ndarray]:
    return (_code_target(block, mode, other_modes(block.X, factors, mode)),)


def plain_rows(block: Patients, gram: np.ndarray, target: np.ndarray, scale: np.ndarray) -> None:
    """Improve a block's loadings, after moving onto them the `scale` that the code factors gave up."""
    block.loadings *= scale
    descend(block.loadings, gram, target, PATIENT_SWEEPS)


def _update_patients(
    block: Patients, factors: Factors, gram: np.ndarray, update_rows: Callable[..., None], setting: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    others = other_modes(block.X, factors, 0)
    update_rows(block, gram, patient_target(block, factors, others), setting)
    return gram_of(block.loadings, len(gram)), _code_target(block, 0, others)


def sweep(
    workers: Workers,
    blocks: Sequence[Patients],
    factors: Factors,
    rank: int,
    update_rows: Callable[..., None],
    setting: object,
    update_codes: Callable[[int, np.ndarray, np.ndarray], None],
) -> tuple[float, np.ndarray]:
    """Update the patients, then each code mode. Returns `|O - model|² - |O|²` and the loadings' lengths.

    Each block runs `update_rows(block, gram, target, setting)`. The driver runs
    `update_codes(mode, gram, target)`, which changes `factors[mode]` in place.
    """
    grams = [gram_of(factor, rank) for factor in factors]
    patients, target = workers.sum(
        _update_patients, blocks, factors, np.prod(grams, axis=0), update_rows, setting
    )
    for mode, factor in enumerate(factors):
        if mode:
            (target,) = workers.sum(_mode_target, blocks, factors, mode)
        gram = np.prod([patients, *grams[:mode], *grams[mode + 1 :]], axis=0)
        update_codes(mode, gram, target)
        grams[mode] = gram_of(factor, rank)
    return float(np.vdot(gram, grams[-1]) - 2 * np.vdot(target, factors[-1])), np.sqrt(np.diag(patients))


def relative_error(excess: float, norm: float) -> float:
    """`|O - model| / |O|`, from `|O - model|² - |O|²` and `|O|²`."""
    return float(np.sqrt(max(0.0, 1 + excess / norm)))


def fit_least_squares(
    workers: Workers,
    X: Cooccurrence,
    start: list[np.ndarray],
    allowed: list[np.ndarray],
    max_iter: int,
    tol: float,
) -> Solution:
    """Sweep until the relative error falls by less than `tol`. `allowed` masks each mode's components."""
    rank, norm = len(start[0]), checked_norm(X)
    blocks = patient_blocks(X, rank)
    factors = [as_factor(rows.T) for rows in start]
    forbidden = [np.nonzero(~mask.T) for mask in allowed]

    def update_codes(mode: int, gram: np.ndarray, target: np.ndarray) -> None:
        target = target.astype(np.float32)
        target[forbidden[mode]] = FORBIDDEN
        descend(factors[mode], gram, target, CODE_SWEEPS)

    scale = np.ones(padded(rank), dtype=np.float32)
    errors: list[float] = []
    converged = False
    while len(errors) < max_iter and not converged:
        before = [factor.copy() for factor in factors]
        excess, lengths = sweep(workers, blocks, factors, rank, plain_rows, scale, update_codes)
        scale = np.prod([_normalise(*pair) for pair in zip(factors, before, strict=True)], axis=0)
        errors.append(relative_error(excess, norm))
        converged = len(errors) > 1 and abs(errors[-2] - errors[-1]) < tol
    return Solution([unit_rows(f.T[:rank]) for f in factors], lengths * scale[:rank], errors, converged)


def _normalise(factor: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Scale columns to length 1. One that vanished is put back at weight 0, where it can still recover."""
    lengths = np.sqrt(np.einsum("ij,ij->j", factor, factor))
    vanished = lengths == 0
    factor /= lengths + vanished
    np.copyto(factor, before, where=vanished)
    return lengths


def _project(X: Cooccurrence, factors: Factors, gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    block = patient_block(X, len(gram))
    target = patient_target(block, factors, other_modes(X, factors, 0))
    descend(block.loadings, gram, target, sweeps=500, tol=1e-5)
    return block.loadings[:, : len(gram)], target[:, : len(gram)]


def _loadings(X: Cooccurrence, factors: Factors, gram: np.ndarray) -> np.ndarray:
    return _project(X, factors, gram)[0]


def _excess(X: Cooccurrence, factors: Factors, gram: np.ndarray) -> tuple[float]:
    loadings, target = (part.astype(np.float64) for part in _project(X, factors, gram))
    return (float(np.vdot(loadings, loadings @ gram - 2 * target)),)


def _fixed(X: Cooccurrence, components: list[np.ndarray]) -> tuple[list[Cooccurrence], Factors, np.ndarray]:
    gram = np.prod([rows @ rows.T for rows in components], axis=0)
    return [X[rows] for rows in block_slices(X)], [as_factor(rows.T) for rows in components], gram


def project(workers: Workers, X: Cooccurrence, components: list[np.ndarray]) -> np.ndarray:
    """Each patient's non-negative least-squares loadings on fixed components: (patients, rank)."""
    return np.vstack(workers.map(_loadings, *_fixed(X, components)), dtype=np.float64)


def projected_fit(workers: Workers, X: Cooccurrence, components: list[np.ndarray]) -> float:
    """`1 - |O - model| / |O|` at the best non-negative loadings. An empty tensor scores 0."""
    norm = X.squared_norm()
    if norm == 0:
        return 0.0
    return 1 - relative_error(float(workers.sum(_excess, *_fixed(X, components))[0]), norm)
