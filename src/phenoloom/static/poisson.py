"""Non-negative CP with Poisson loss, by expectation-maximisation over the tensor's non-zero cells."""

import numpy as np

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.errors import InputError
from phenoloom.engine.workers import Workers
from phenoloom.static.kernels import as_factor, multiply, multiply_transposed, observed_over_expected
from phenoloom.static.least_squares import (
    Factors,
    Patients,
    Solution,
    checked_norm,
    other_modes,
    patient_blocks,
    unit_rows,
)

MOST_CELLS = 300_000_000
FLOOR = 1e-10  # a multiplicative update never leaves zero, and is slow among denormal numbers
_PROJECTION_STEPS = 100


def _cell_blocks(X: Cooccurrence, rank: int) -> list[Patients]:
    """The logarithm does not split over modes as a square does, so this loss must visit every cell."""
    if (cells := X.nnz) > MOST_CELLS:
        raise InputError(
            f"the Poisson loss visits each non-zero cell, and this tensor has {cells:,} (the limit is "
            f"{MOST_CELLS:,}). Use loss='squared' or SupervisedCP, which do not"
        )
    blocks = patient_blocks(X.fibres(), rank)
    for block in blocks:
        block.loadings[:, :rank] = 1
    return blocks


def _share_out(block: Patients, factors: Factors) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Divide each count among the phenotypes, whose columns sum to 1, and update the loadings."""
    last = block.X.modes[-1]
    leading = other_modes(block.X, factors, len(factors) - 1)
    weights = block.term_loadings() if leading is None else leading * block.term_loadings()
    ratios = observed_over_expected(last, weights, factors[-1])
    shares = multiply(last, factors[-1], ratios) * weights
    block.loadings = block.sum_terms(shares)
    block.loadings *= block.loadings > FLOOR * block.loadings.max(axis=1, keepdims=True)
    return weights, ratios, shares


def _step(block: Patients, factors: Factors) -> tuple[np.ndarray, ...]:
    *leading, last = block.X.modes
    weights, ratios, shares = _share_out(block, factors)
    return (
        (last.data * np.log(ratios)).sum(dtype=np.float64),
        np.square(block.loadings, dtype=np.float64).sum(axis=0),
        *(multiply_transposed(matrix, shares) for matrix in leading),
        multiply_transposed(last, weights, ratios) * factors[-1],
    )


def _distributions(columns: np.ndarray) -> np.ndarray:
    columns = columns / np.maximum(columns.sum(axis=0), 1e-300)
    return as_factor(np.where(columns > 0, np.maximum(columns, FLOOR), 0))


def fit_poisson(
    workers: Workers,
    X: Cooccurrence,
    start: list[np.ndarray],
    allowed: list[np.ndarray],
    max_iter: int,
    tol: float,
) -> Solution:
    """Iterate until the Kullback-Leibler divergence falls by less than `tol` of its value."""
    checked_norm(X)
    rank = len(start[0])
    blocks = _cell_blocks(X, rank)
    factors = [_distributions((rows * mask).T) for rows, mask in zip(start, allowed, strict=True)]
    workers.sum(_step, blocks, factors)  # from here on the model has the data's total
    losses: list[float] = []
    converged = False
    while len(losses) < max_iter and not converged:
        loss, squares, *counts = workers.sum(_step, blocks, factors)
        factors = [_distributions(columns) for columns in counts]
        losses.append(float(loss))
        converged = len(losses) > 1 and abs(losses[-2] - losses[-1]) < tol * max(losses[-1], FLOOR)
    rows = [np.where(factor > 1e-6 * factor.max(axis=0), factor, 0).T[:rank] for factor in factors]
    weights = np.sqrt(squares[:rank]) * np.prod([np.linalg.norm(mode, axis=1) for mode in rows], axis=0)
    return Solution([unit_rows(mode) for mode in rows], weights, losses, converged)


def _settle(block: Patients, factors: Factors, rank: int) -> np.ndarray:
    for _ in range(_PROJECTION_STEPS):
        _share_out(block, factors)
    return block.loadings[:, :rank]


def project_poisson(workers: Workers, X: Cooccurrence, components: list[np.ndarray]) -> np.ndarray:
    """Each patient's most likely loadings on fixed components: (patients, rank)."""
    rank = len(components[0])
    factors = [_distributions(rows.T) for rows in components]
    counts = np.vstack(workers.map(_settle, _cell_blocks(X, rank), factors, rank), dtype=np.float64)
    counts *= counts > 1e-6 * counts.sum(axis=1, keepdims=True)
    mass = np.prod([rows.sum(axis=1) for rows in components], axis=0)
    return counts / np.where(mass > 0, mass, 1)
