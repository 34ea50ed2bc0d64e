"""Pairs of codes whose timing bears on the outcome, beyond both being in the stay."""

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from phenoloom.core.ragged import offsets_of
from phenoloom.core.sequences import Sequences
from phenoloom.temporal.matching import best_matches
from phenoloom.temporal.window_geometry import WindowGeometry

THRESHOLD = 1.0  # one code of the two is no match
_FALSE_ALARM = 0.01  # the chance of any pair where timing means nothing
_CANDIDATES = 32
MAX_CODES = 1_000  # the most frequent
_LAG_EVIDENCE = 2.0  # for a further lag of a pair that is already a candidate


def find_pairs(X: Sequences, y: np.ndarray, layout: WindowGeometry, most: int) -> np.ndarray:
    """Up to `most` phenotypes of one code, and another on some later steps. Those that raise the risk come first."""
    starts = X.starts()  # a drug that runs for days is one decision
    stays, codes, steps = (each[starts.values > 0] for each in (starts.stays, starts.codes, starts.steps))
    frequent = np.argsort(-np.bincount(codes, minlength=X.n_codes), kind="stable")[:MAX_CODES]
    slots = offsets_of(X.lengths + layout.window)
    ones = np.ones(len(codes), dtype=np.float32)
    by_step = sparse.csr_array((ones, (slots[stays] + steps, codes)), (slots[-1], X.n_codes))[:, frequent]
    by_stay = sparse.csr_array((ones, (stays, codes)), (len(X), X.n_codes))[:, frequent].sign()
    step_labels = np.repeat(y, np.diff(slots))[:, None]

    both, both_cases = _count(by_stay, by_stay, y[:, None])
    evidence = np.zeros((layout.window, *both.shape))
    for lag in range(1, layout.window):
        timed, cases = _count(by_step[:-lag], by_step[lag:], step_labels[:-lag])
        evidence[lag] = _evidence(timed, cases, both, both_cases)
        np.fill_diagonal(evidence[lag], 0)
    least = np.log((1 + np.count_nonzero(evidence)) / _FALSE_ALARM)
    strength = np.abs(evidence).max(axis=0)
    pairs = np.argwhere(strength > least / 2)
    pairs = pairs[np.argsort(-strength[tuple(pairs.T)], kind="stable")[:_CANDIDATES]]

    candidates = np.zeros((len(pairs), X.n_codes, layout.window), dtype=np.float32)
    for candidate, (first, second) in zip(candidates, pairs, strict=True):
        by_lag = evidence[:, first, second]
        candidate[frequent[first], 0] = 1
        candidate[frequent[second], by_lag * np.sign(by_lag[np.abs(by_lag).argmax()]) > _LAG_EVIDENCE] = 1
    if not len(pairs):
        return candidates
    timed = best_matches(X, layout, candidates).scores > THRESHOLD
    eligible = (by_stay[:, pairs[:, 0]] * by_stay[:, pairs[:, 1]]).toarray() > 0
    chosen: list[int] = []
    while len(chosen) < most:
        inside = timed & eligible
        exact = _evidence(inside.sum(axis=0), y @ inside, eligible.sum(axis=0), y @ eligible)
        best = int(exact.argmax() if exact.max() > least else exact.argmin())
        if abs(exact[best]) <= least:
            break
        chosen.append(best)
        eligible &= ~timed[:, [best]]
    return candidates[chosen]


def _count(
    first: sparse.csr_array, second: sparse.csr_array, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of columns, the rows that hold both, and the cases among them."""
    cases = np.flatnonzero(labels)
    return (first.T @ second).toarray(), (first[cases].T @ second[cases]).toarray()


def _evidence(
    inside: np.ndarray, cases_inside: np.ndarray, total: np.ndarray, cases: np.ndarray
) -> np.ndarray:
    """The log likelihood ratio of a rate of its own inside; negative if that rate is the lower one."""
    evidence = np.zeros(inside.shape)
    tested = (
        (inside > 0) & (inside < total) & (cases_inside <= cases) & (inside - cases_inside <= total - cases)
    )
    n, k, all_n, all_k = (each[tested].astype(np.float64) for each in (inside, cases_inside, total, cases))

    def likelihood(n: np.ndarray, k: np.ndarray) -> np.ndarray:
        return xlogy(k, k / n) + xlogy(n - k, 1 - k / n)

    gain = likelihood(n, k) + likelihood(all_n - n, all_k - k) - likelihood(all_n, all_k)
    evidence[tested] = gain * np.sign(k / n - all_k / all_n)
    return evidence
