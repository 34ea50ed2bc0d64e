"""Tie a phenotype's two modes together, by fitting the co-occurrence tensor itself.

The mixture explains each code once, so many of its phenotypes are drugs alone or diagnoses alone. Sweeps of
penalised CP add the codes that go with them. A phenotype may take only codes that its members have in excess,
which keeps out what everybody gets.
"""

import numpy as np

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.engine.lanes import padded
from phenoloom.engine.workers import Workers
from phenoloom.static.base import KnownCodes, split_modes
from phenoloom.static.kernels import as_factor, descend, multiply_transposed
from phenoloom.static.least_squares import FORBIDDEN, patient_blocks, plain_rows, sweep, unit_rows
from phenoloom.static.records import Census, Records

_SWEEPS = 30
_STANDARD_ERRORS = 2.5
_ANCHOR = 0.02  # the pull towards the mixture's phenotype, as a share of the tensor for each phenotype
_GENERAL_SHARE = 0.5
_LOOSE = -1
_FAINT = 0.05
_PRICES = 0.02, 1.0  # the least and the most that overlap may cost


def _member_sums(block: Records, weights: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, ...]:
    members = block.memberships(weights, thresholds)
    recorded = block.recorded.T
    return multiply_transposed(block.codes, members), recorded @ members, recorded @ np.square(members)


def excess_among_members(
    workers: Workers, blocks: list[Records], census: Census, phenotypes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How much more often than others a phenotype's members have each code, and the standard error of that."""
    sums = workers.sum(_member_sums, blocks, as_factor(phenotypes.T), phenotypes @ census.frequencies)
    with_code, total, squares = (part.T[: len(phenotypes)] for part in sums)
    total, rates = np.maximum(total, 1e-12)[:, census.mode_of], census.rates
    return with_code / total - rates, np.sqrt(squares[:, census.mode_of] * rates * (1 - rates)) / total


def _mean_cosine(columns: np.ndarray) -> float:
    """Between different columns, which have length 1 or 0."""
    rank, total = columns.shape[1], columns.sum(axis=1)
    return float(total @ total - np.vdot(columns, columns)) / max(rank * (rank - 1), 1)


def pair_modes(
    workers: Workers,
    blocks: list[Records],
    census: Census,
    X: Cooccurrence,
    phenotypes: np.ndarray,
    background: np.ndarray,
    known: KnownCodes,
    most_overlap: float,
) -> np.ndarray:
    """Phenotypes (rank, all codes) near those given that fit the tensor, with overlap near `most_overlap`.

    The price of overlap rises while it is above that, or above what the given phenotypes already have.
    """
    rank, sizes = len(phenotypes), X.shape[1:]
    share = X.squared_norm() / rank
    if not 1e-20 < share < 1e26:
        return phenotypes
    excess, error = excess_among_members(workers, blocks, census, phenotypes)
    general = background > _GENERAL_SHARE * census.rates
    plausible = excess > np.where(general, _STANDARD_ERRORS, _LOOSE) * error
    allowed = (plausible & known.allowed[:rank]) | (phenotypes > 0)
    anchors = [rows.T for rows in split_modes(phenotypes, sizes)]
    start = split_modes(phenotypes + 0.01 * allowed * np.maximum(excess, 0), sizes)
    factors = [as_factor(unit_rows(rows).T) for rows in start]
    forbidden = [~mask.T for mask in split_modes(allowed, sizes)]
    most_overlap = max(most_overlap, float(np.mean([_mean_cosine(unit_rows(a.T).T) for a in anchors])))
    price = 0.2

    def update_codes(mode: int, gram: np.ndarray, target: np.ndarray) -> None:
        columns = factors[mode][:, :rank]
        rivals = (columns.sum(axis=1, keepdims=True) - columns) / rank
        # The penalties act on directions alone, so the part that would only shrink a column is given back.
        pull = _ANCHOR * anchors[mode] - price * rivals
        stiffness = _ANCHOR + 0.1 * price
        pull += columns * (stiffness - np.einsum("jr,jr->r", pull, columns))
        goal = np.where(forbidden[mode], FORBIDDEN, target[:, :rank] / share + pull)
        descend(factors[mode], gram / share + stiffness * np.eye(rank), as_factor(goal), 3)
        columns[:] = unit_rows((columns * (columns >= _FAINT * columns.max(axis=0))).T).T

    slices, scale = patient_blocks(X, rank), np.ones(padded(rank), dtype=np.float32)
    for _ in range(_SWEEPS):
        sweep(workers, slices, factors, rank, plain_rows, scale, update_codes)
        reached = np.mean([_mean_cosine(factor[:, :rank]) for factor in factors])
        price = np.clip(price * np.clip(reached / most_overlap, 0.5, 2) ** 0.7, *_PRICES)

    # Each mode counts towards membership as far as the members stand out in it.
    parts = zip(factors, split_modes(excess, sizes), strict=True)
    paired = np.hstack([(f[:, :rank] * np.maximum((f[:, :rank] * e.T).sum(axis=0), 0)).T for f, e in parts])
    return unit_rows(np.where(paired.any(axis=1, keepdims=True), paired, phenotypes))
