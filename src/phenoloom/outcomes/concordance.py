"""Harrell's concordance in n log n, with each stay's influence on it."""

import numpy as np

from phenoloom.engine.jit import kernel


def concordance_influence(
    risk: np.ndarray, times: np.ndarray, events: np.ndarray
) -> tuple[float, np.ndarray]:
    """The share of comparable pairs in which the earlier event has the higher risk; equal risks count half.

    A pair is comparable if one stay has the event while the other is still without it. NaN if none is.
    """
    turn = 2 * np.unique(times, return_inverse=True)[1] + ~events  # at a tie, events come first
    rank, order = np.unique(risk, return_inverse=True)[1], np.argsort(turn)
    as_case = _earlier(order[::-1].copy(), turn, rank, np.ones(len(risk))) * events
    as_control = _earlier(order, turn, rank.max() - rank, events.astype(np.float64))
    concordant, pairs = as_case.sum(axis=1)
    if not pairs:
        return np.nan, np.zeros(len(risk))
    value, own = concordant / pairs, as_case + as_control
    return float(value), (own[0] - value * own[1]) / pairs


@kernel
def _earlier(order: np.ndarray, turn: np.ndarray, rank: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(2, stays): among stays of an earlier turn in `order`, the weight of lower ranks, and of all.

    A Fenwick tree holds the weights by rank.
    """
    n = len(order)
    counts, tree, by_rank = np.zeros((2, n)), np.zeros(n + 1), np.zeros(n)
    entered, total = 0, 0.0
    for stay in order:
        while turn[order[entered]] != turn[stay]:
            other = order[entered]
            node = rank[other] + 1
            while node <= n:
                tree[node] += weights[other]
                node += node & -node
            by_rank[rank[other]] += weights[other]
            total += weights[other]
            entered += 1
        node, lower = rank[stay], by_rank[rank[stay]] / 2
        while node > 0:
            lower += tree[node]
            node -= node & -node
        counts[0, stay], counts[1, stay] = lower, total
    return counts
