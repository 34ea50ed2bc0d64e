"""How short phenotypes are, and how little they share (Kim et al. 2017)."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics.pairwise import cosine_similarity


def overlap(components: Sequence[np.ndarray]) -> float:
    """The mean cosine between two phenotypes, over all pairs and modes (Eq. 17).

    `components` holds one (n_components, codes) array a mode. An empty mode has cosine 0 with any other.
    """
    if len(components[0]) < 2:
        return 0.0
    pairs = np.triu_indices(len(components[0]), 1)
    return float(np.mean([cosine_similarity(mode)[pairs] for mode in components]))


def relative_length(components: Sequence[np.ndarray]) -> float:
    """The share of all codes that the average phenotype holds."""
    return float(np.mean(np.hstack(components) != 0))
