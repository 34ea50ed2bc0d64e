"""Tie a phenotype's two modes together, by fitting the co-occurrence tensor itself.

The mixture explains each code once, so many of its phenotypes are drugs alone or diagnoses alone. Sweeps of
penalised CP add the codes that go with them. A phenotype may take only codes that its members have in excess,
which keeps out what everybody gets.
"""

from collections.abc import Sequence

import numpy as np

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.ragged import owners
from phenoloom.engine.workers import Workers
from phenoloom.static.blocks import Patients, block_slices
from phenoloom.static.components import split_modes, unit_rows
from phenoloom.static.descent import descend
from phenoloom.static.kernels import as_factor, as_row, multiply_transposed
from phenoloom.static.least_squares import FORBIDDEN, Factors, sweep
from phenoloom.static.passes import improve_patients, start_loadings
from phenoloom.static.records import Records, Sample, scoring

_SWEEPS = 30
_STANDARD_ERRORS = 2.0
_ANCHOR = 0.008  # the pull towards the mixture's phenotype, as a share of the tensor for each phenotype
_GENERAL_SHARE = 0.7
_LOOSE = -1
_LARGEST = 4  # no patient's squared norm exceeds this many times the 98th percentile
_CUTS = 0.05, 0.15  # the least and the most, as shares of a mode's largest weight, under which codes go
_FEW_CODES = 20
_PRICES = 0.02, 1.0  # the least and the most that overlap may cost


def _member_sums(block: Records, weights: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, ...]:
    members = block.memberships(weights, thresholds)
    recorded = block.recorded.T
    return multiply_transposed(block.codes, members), recorded @ members, recorded @ np.square(members)


def _excess_among_members(sample: Sample, phenotypes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How much more often than others a phenotype's members have each code, and its standard error."""
    sums = sample.workers.sum(
        _member_sums, sample.blocks, *scoring(phenotypes, phenotypes @ sample.frequencies)
    )
    with_code, total, squares = (part.T[: len(phenotypes)] for part in sums)
    total, rates = np.maximum(total, 1e-12)[:, sample.mode_of], sample.rates
    return with_code / total - rates, np.sqrt(squares[:, sample.mode_of] * rates * (1 - rates)) / total


def _mean_cosine(gram: np.ndarray) -> float:
    """Between different columns of length 1 or 0, from their Gram matrix."""
    return float(gram.sum() - gram.trace()) / max(len(gram) * (len(gram) - 1), 1)


def _adjusted(penalty: float, overshoot: float, limits: tuple[float, float]) -> float:
    return min(max(penalty * min(max(overshoot, 0.5), 2) ** 0.7, limits[0]), limits[1])


def _hold_scaled(
    workers: Workers, X: Cooccurrence, squared_norms: np.ndarray, rank: int
) -> Sequence[Patients]:
    """The tensor at a squared norm of 1 a phenotype, with its largest patients shrunk so that none rules."""
    capped = np.minimum(squared_norms, _LARGEST * np.quantile(squared_norms[squared_norms > 0], 0.98))
    by_mode = (capped / np.where(capped > 0, squared_norms, 1) * rank / capped.sum()) ** 0.25

    def make(rows: slice) -> Patients:
        block = Patients.of(X[rows])
        by_term = by_mode[rows][owners(block.offsets)].astype(np.float32)
        block.counts = block.counts * np.repeat(by_term, np.diff(block.bounds[::2]))
        return block

    return workers.hold(block_slices(X), make)


def pair_modes(
    sample: Sample,
    X: Cooccurrence,
    phenotypes: np.ndarray,
    background: np.ndarray,
    permitted: np.ndarray,
    most_overlap: float,
    most_length: float,
) -> np.ndarray:
    """Phenotypes (rank, all codes) near those given that fit a tensor of two code modes.

    The price of overlap rises while it is above `most_overlap`, or above what the given phenotypes have.
    So does the cut for faint codes, while the relative length is above `most_length`.
    """
    workers, rank, sizes, squared_norms = sample.workers, len(phenotypes), X.shape[1:], X.squared_norms()
    if not squared_norms.any():
        return phenotypes
    excess, error = _excess_among_members(sample, phenotypes)
    general = background > _GENERAL_SHARE * sample.rates
    allowed = (permitted & (excess > np.where(general, _STANDARD_ERRORS, _LOOSE) * error)) | (phenotypes > 0)
    anchors = [as_factor(rows.T) for rows in split_modes(phenotypes, sizes)]
    most_overlap = max(
        most_overlap, sum(_mean_cosine(u @ u.T) for u in map(unit_rows, split_modes(phenotypes, sizes))) / 2
    )
    start = split_modes(phenotypes + 0.01 * allowed * np.maximum(excess, 0), sizes)
    factors = Factors([unit_rows(rows) for rows in start])
    barriers = [as_factor(FORBIDDEN * ~mask.T) for mask in split_modes(allowed, sizes)]
    most_codes = rank * max(most_length * sum(sizes), _FEW_CODES)
    price, cut = 0.2, _CUTS[0]

    def update_codes(mode: int, gram: np.ndarray, target: np.ndarray) -> None:
        columns, stiffness = factors.modes[mode], _ANCHOR + 0.1 * price
        pull = _ANCHOR * anchors[mode] - price / rank * (columns.sum(axis=1, keepdims=True) - columns)
        # The penalties act on directions alone, so the part that would only shrink a column is given back.
        pull += columns * (stiffness - np.einsum("jr,jr->r", pull, columns))
        descend(
            columns, gram + stiffness * np.eye(rank), target.astype(np.float32) + pull + barriers[mode], 3
        )
        columns *= columns >= cut * columns.max(axis=0)
        columns /= np.sqrt(np.maximum(np.einsum("jr,jr->r", columns, columns), 1e-30))

    blocks, unscaled = _hold_scaled(workers, X, squared_norms, rank), as_row(np.ones(rank))
    workers.map(start_loadings, blocks, len(unscaled))
    for _ in range(_SWEEPS):
        sweep(workers, blocks, factors, update_codes, improve_patients, unscaled, 2)
        reached = sum(map(_mean_cosine, factors.grams)) / 2
        price = _adjusted(price, reached / most_overlap, _PRICES)
        cut = _adjusted(cut, np.count_nonzero(factors.joined) / most_codes, _CUTS)

    # Each mode counts towards membership as far as the members stand out in it.
    parts = zip(factors.components(), split_modes(excess, sizes), strict=True)
    paired = np.hstack(
        [rows * np.maximum((rows * more).sum(axis=1, keepdims=True), 0) for rows, more in parts]
    )
    return unit_rows(np.where(paired.any(axis=1, keepdims=True), paired, phenotypes))
