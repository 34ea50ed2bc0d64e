"""The blocks that `SupervisedCP` works on: which codes each patient has, with the modes side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.engine.workers import Workers
from phenoloom.static.blocks import block_slices, unset
from phenoloom.static.kernels import as_factor, as_row, multiply


@dataclass
class Records:
    """One block of patients. Each stage of the fit fills in the state that it needs."""

    codes: sparse.csr_array  # (patients, all codes), of ones
    recorded: np.ndarray  # (patients, modes): 1 where the patient has any code of the mode
    y: np.ndarray = field(default_factory=unset)
    folds: np.ndarray = field(default_factory=unset)  # -1 for the unlabelled
    covariates: np.ndarray = field(default_factory=unset)  # standardised
    loadings: np.ndarray = field(default_factory=unset)
    features: sparse.csr_array = field(default_factory=unset)  # the guide's inputs beside the codes
    risks: np.ndarray = field(default_factory=unset)  # the guide's calibrated risks

    @classmethod
    def of(cls, X: Cooccurrence, **columns: np.ndarray) -> "Records":
        recorded = np.column_stack([np.diff(matrix.indptr[X.offsets]) > 0 for matrix in X.modes])
        return cls(X.presence(), recorded.astype(np.float32), **columns)

    @property
    def entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The first arguments of the kernels."""
        return self.codes.indptr, self.codes.indices, self.codes.data

    def memberships(self, weights: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """Each phenotype's points above its threshold, padded as the `scoring` arguments are."""
        scores = multiply(self.codes, weights)
        scores -= thresholds
        return np.maximum(scores, 0, out=scores)


def scoring(phenotypes: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The arguments of `Records.memberships`, from (rank, codes) weights."""
    return as_factor(phenotypes.T), as_row(thresholds)


def hold_records(workers: Workers, X: Cooccurrence, columns: dict[str, np.ndarray]) -> Sequence[Records]:
    """Cut X into blocks, and with it any arrays that have one row a patient."""

    def make(rows: slice) -> Records:
        return Records.of(X[rows], **{name: column[rows] for name, column in columns.items()})

    return workers.hold(block_slices(X), make)


def _count(block: Records) -> tuple[int, np.ndarray, np.ndarray]:
    with_code = np.bincount(block.codes.indices, minlength=block.codes.shape[1])
    return len(block.recorded), with_code, block.recorded.sum(axis=0)


def _moments(block: Records, weights: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    memberships = block.memberships(weights, thresholds)
    return memberships.sum(axis=0, dtype=np.float64), np.square(memberships).sum(axis=0, dtype=np.float64)


class Sample:
    """The held records on which phenotypes are sought, and counts over them."""

    def __init__(self, workers: Workers, blocks: Sequence[Records], sizes: Sequence[int]) -> None:
        self.workers, self.blocks, self.sizes = workers, blocks, sizes
        n_patients, self.with_code, self.with_mode = workers.sum(_count, blocks)
        self.n_patients = int(n_patients)
        self.mode_of = np.repeat(np.arange(len(sizes)), sizes)
        self.frequencies = self.with_code / self.n_patients
        # Each code's frequency among the patients whose record has its mode.
        self.rates = self.with_code / np.maximum(self.with_mode[self.mode_of], 1)

    @cached_property
    def indicator(self) -> np.ndarray:
        return mode_indicator(self.sizes)

    def mean_and_spread(
        self, phenotypes: np.ndarray, thresholds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each membership's mean and standard deviation."""
        sums = self.workers.sum(_moments, self.blocks, *scoring(phenotypes, thresholds))
        mean, square = (part[: len(thresholds)] / self.n_patients for part in sums)
        return mean, np.sqrt(np.maximum(square - mean**2, 0))


def mode_indicator(sizes: Sequence[int]) -> np.ndarray:
    """(modes, all codes): 1 where the code belongs to the mode."""
    return np.repeat(np.eye(len(sizes), dtype=np.float32), sizes, axis=1)


def per_spread(spread: np.ndarray) -> np.ndarray:
    """1 / spread, or 0 for what never varies."""
    return 1 / np.where(spread > 1e-4, spread, np.inf)
