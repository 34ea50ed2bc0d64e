"""The blocks that `SupervisedCP` works on: which codes each patient has, with the modes side by side."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.engine.workers import Workers
from phenoloom.static.blocks import block_slices
from phenoloom.static.kernels import multiply


def _unset() -> np.ndarray:
    return np.empty((0, 0), dtype=np.float32)


@dataclass
class Records:
    """One block of patients. Each stage of the fit fills in the state that it needs."""

    codes: sparse.csr_array  # (patients, all codes), of ones
    recorded: np.ndarray  # (patients, modes): 1 where the patient has any code of the mode
    y: np.ndarray = field(default_factory=_unset)
    folds: np.ndarray = field(default_factory=_unset)  # -1 for the unlabelled
    covariates: np.ndarray = field(default_factory=_unset)  # standardised
    loadings: np.ndarray = field(default_factory=_unset)
    features: np.ndarray = field(default_factory=_unset)  # the guide's dense inputs
    risks: np.ndarray = field(default_factory=_unset)  # the guide's calibrated risks

    def memberships(self, weights: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """Each phenotype's points above its threshold, padded as `weights` (codes, width) is."""
        scores = multiply(self.codes, weights)
        scores[:, : len(thresholds)] -= thresholds.astype(np.float32)
        return np.maximum(scores, 0, out=scores)


@dataclass(frozen=True)
class Census:
    """Counts over the training patients."""

    n_patients: int
    mode_of: np.ndarray  # (all codes,)
    with_code: np.ndarray  # (all codes,)
    with_mode: np.ndarray  # (modes,)

    @property
    def frequencies(self) -> np.ndarray:
        return self.with_code / self.n_patients

    @property
    def rates(self) -> np.ndarray:
        """Each code's frequency among the patients whose record has its mode."""
        return self.with_code / np.maximum(self.with_mode[self.mode_of], 1)

    @property
    def indicator(self) -> np.ndarray:
        """(modes, all codes): 1 where the code belongs to the mode."""
        return np.equal.outer(np.arange(len(self.with_mode)), self.mode_of).astype(np.float32)


def record_blocks(X: Cooccurrence, **columns: np.ndarray) -> list[Records]:
    """Cut X into blocks, and with it any arrays that have one row a patient."""
    return [
        records_of(X[rows], **{name: column[rows] for name, column in columns.items()})
        for rows in block_slices(X)
    ]


def records_of(X: Cooccurrence, **columns: np.ndarray) -> Records:
    recorded = np.column_stack([np.diff(matrix.indptr[X.offsets]) > 0 for matrix in X.modes])
    return Records(X.presence(), recorded.astype(np.float32), **columns)


def _count(block: Records) -> tuple[int, np.ndarray, np.ndarray]:
    return len(block.recorded), block.codes.count_nonzero(axis=0), block.recorded.sum(axis=0)


def take_census(workers: Workers, blocks: list[Records], sizes: tuple[int, ...]) -> Census:
    n_patients, with_code, with_mode = workers.sum(_count, blocks)
    return Census(int(n_patients), np.repeat(np.arange(len(sizes)), sizes), with_code, with_mode)
