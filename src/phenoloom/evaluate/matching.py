"""How alike two phenotypes are, and the best one-to-one pairing of two sets."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.pairwise import cosine_similarity


def best_pairs(similarity: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows and columns of the one-to-one pairs with the largest sum, and each pair's similarity."""
    rows, columns = linear_sum_assignment(similarity, maximize=True)
    return rows, columns, similarity[rows, columns]


def match_static(
    components_a: Sequence[np.ndarray], components_b: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The best one-to-one pairing: phenotypes of `a`, their partners in `b`, and each pair's similarity.

    Both hold one (n_components, codes) array a mode, over the same codes; the ranks may differ. Similarity is
    the product of the modes' cosines. A mode that is empty in both phenotypes is left out of the product,
    and a phenotype with no code at all matches nothing.
    """
    similarity = np.outer(np.hstack(components_a).any(axis=1), np.hstack(components_b).any(axis=1)) * 1.0
    for a, b in zip(components_a, components_b, strict=True):
        similarity *= np.where(np.outer(~a.any(axis=1), ~b.any(axis=1)), 1, cosine_similarity(a, b))
    return best_pairs(similarity.clip(max=1))


def step_cosines(first: np.ndarray, second: np.ndarray, shift: int = 0) -> np.ndarray:
    """The mean cosine of the steps of each pair, with `second` moved `shift` steps later.

    A step that is empty in both phenotypes is left out, and one that is empty in either counts as 0. A step is
    empty if its norm is under a twentieth of its phenotype's largest.
    """
    width = max(first.shape[2], second.shape[2]) + abs(shift)
    units, filled = [], []
    for phenotypes, before in ((first, max(-shift, 0)), (second, max(shift, 0))):
        placed = np.pad(phenotypes, ((0, 0), (0, 0), (before, width - before - phenotypes.shape[2])))
        norms = np.linalg.norm(placed, axis=1)
        filled.append(norms > norms.max(axis=1, keepdims=True) / 20)
        units.append((placed / np.where(filled[-1], norms, np.inf)[:, None]).reshape(len(placed), -1))
    return units[0] @ units[1].T / np.maximum((filled[0][:, None] | filled[1]).sum(axis=2), 1)


def similarities(a: np.ndarray, b: np.ndarray, max_shift: int | None = None) -> np.ndarray:
    """The cosine of each pair of two (phenotypes, codes, steps) arrays; with steps, at their best shift."""
    used = a.any(axis=(0, 2)) | b.any(axis=(0, 2))
    a, b = a[:, used].astype(np.float32), b[:, used].astype(np.float32)
    reach = max(a.shape[2], b.shape[2]) - 1 if max_shift is None else max_shift
    shifts = range(-reach, reach + 1)
    return np.max([step_cosines(a, b, shift) for shift in shifts], axis=0).astype(float).clip(max=1)


def match_weights(
    a: np.ndarray, b: np.ndarray, *, max_shift: int | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`best_pairs` of two (phenotypes, codes, steps) arrays, by `similarities`."""
    return best_pairs(similarities(a, b, max_shift))
