"""Splits that never put one patient on both sides."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from phenoloom.core.errors import InputError
from phenoloom.results.base import Estimate


class Fold(NamedTuple):
    train: np.ndarray
    test: np.ndarray


def _deal(strata: np.ndarray, shuffled: np.ndarray, n_folds: int) -> np.ndarray:
    """Each group's fold: the groups are dealt out in turn, stratum by stratum, in the order `shuffled`."""
    return np.argsort(shuffled[np.argsort(strata[shuffled], kind="stable")]) % n_folds


def patient_folds(patients: np.ndarray, outcome: np.ndarray | None, n_folds: int, seed: int) -> list[Fold]:
    """The rows of each fold. `patients` numbers each stay's patient; events are spread evenly over folds."""
    _, patient = np.unique(patients, return_inverse=True)
    strata = np.full(patient.max() + 1, -1.0)
    if outcome is not None:
        np.fmax.at(strata, patient, outcome)
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    n_folds = min(n_folds, len(strata))
    fold = _deal(strata, shuffled, n_folds)
    tested = (fold[patient] == number for number in range(n_folds))
    return [Fold(np.flatnonzero(~test), np.flatnonzero(test)) for test in tested]


def sample_patients(patients: np.ndarray, most_stays: int, seed: int) -> np.ndarray:
    """The rows of a random sample of whole patients with about `most_stays` stays, or all rows."""
    if len(patients) <= most_stays:
        return np.arange(len(patients))
    drawn = np.random.default_rng(seed).random(patients.max() + 1) < most_stays / len(patients)
    return np.flatnonzero(drawn[patients])


def assign_folds(y: np.ndarray, groups: Any, generator: np.random.Generator, n_folds: int = 5) -> np.ndarray:
    """Each patient's fold, or -1 for the unlabelled. Folds are stratified and keep each group whole."""
    known = np.flatnonzero(~np.isnan(y))
    member = np.arange(len(known))
    if groups is not None:
        if np.shape(groups) != y.shape:
            raise InputError(f"groups has shape {np.shape(groups)}, but there are {len(y):,} patients")
        member = np.unique(np.asarray(groups)[known], return_inverse=True)[1]
    cases = np.bincount(member, weights=y[known])
    shuffled = np.argsort(generator.random(len(cases)), kind="stable")
    folds = np.full(len(y), -1)
    folds[known] = _deal(cases, shuffled, n_folds)[member]
    return folds


def mean_over_folds(scores: Sequence[float]) -> Estimate:
    """The mean, with the 95% interval of Nadeau and Bengio's corrected t test.

    Folds share training stays, so the variance of the mean of k folds is `s² (1/k + 1/(k - 1))` and not `s² / k`.
    A fold without a finite score does not count. One fold gives NaN bounds.
    """
    finite = np.array([score for score in scores if np.isfinite(score)])
    k, mean, reach = len(finite), float(finite.mean()) if len(finite) else np.nan, np.nan
    if k > 1:
        reach = float(stdtrit(k - 1, 0.975) * finite.std(ddof=1) * np.sqrt(1 / k + 1 / (k - 1)))
    return Estimate(mean, mean - reach, mean + reach)
