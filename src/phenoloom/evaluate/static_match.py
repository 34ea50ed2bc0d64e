"""Pair the phenotypes of two static models."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.pairwise import cosine_similarity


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
    rows, columns = linear_sum_assignment(similarity, maximize=True)
    return rows, columns, np.minimum(similarity[rows, columns], 1)
