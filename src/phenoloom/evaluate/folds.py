"""Splits that never put one patient on both sides."""

from typing import NamedTuple

import numpy as np


class Fold(NamedTuple):
    train: np.ndarray
    test: np.ndarray


def patient_folds(patients: np.ndarray, outcome: np.ndarray | None, n_folds: int, seed: int) -> list[Fold]:
    """The rows of each fold. `patients` numbers each stay's patient; events are spread evenly over folds."""
    _, patient = np.unique(patients, return_inverse=True)
    strata = np.full(patient.max() + 1, -1.0)
    if outcome is not None:
        np.fmax.at(strata, patient, outcome)
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    n_folds = min(n_folds, len(strata))
    fold = np.empty(len(strata), dtype=np.int64)
    fold[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(strata)) % n_folds
    tested = (fold[patient] == number for number in range(n_folds))
    return [Fold(np.flatnonzero(~test), np.flatnonzero(test)) for test in tested]


def sample_patients(patients: np.ndarray, most_stays: int, seed: int) -> np.ndarray:
    """The rows of a random sample of whole patients with about `most_stays` stays, or all rows."""
    if len(patients) <= most_stays:
        return np.arange(len(patients))
    drawn = np.random.default_rng(seed).random(patients.max() + 1) < most_stays / len(patients)
    return np.flatnonzero(drawn[patients])
