"""How long each phenotype of a (phenotypes, codes, window) array is."""

import numpy as np

MIN_RELATIVE_WEIGHT = 0.2  # of a phenotype's largest weight


def _extents(phenotypes: np.ndarray, min_share: float) -> tuple[np.ndarray, np.ndarray]:
    peaks = phenotypes.max(axis=1)
    held = peaks > min_share * peaks.max(axis=1, keepdims=True)
    first, end = held.argmax(axis=1), held.shape[1] - held[:, ::-1].argmax(axis=1)
    return first, (end - first) * held.any(axis=1)


def lengths_of(phenotypes: np.ndarray, min_share: float = MIN_RELATIVE_WEIGHT) -> np.ndarray:
    """The steps from the first that holds a code clearly to the last; 0 for an empty phenotype."""
    return _extents(phenotypes, min_share)[1]


def trim(phenotypes: np.ndarray, min_share: float = MIN_RELATIVE_WEIGHT) -> np.ndarray:
    """Cut the faint steps off both ends of each phenotype, and move what is left to step 0."""
    trimmed = np.zeros_like(phenotypes)
    for r, (first, length) in enumerate(zip(*_extents(phenotypes, min_share), strict=True)):
        trimmed[r, :, :length] = phenotypes[r, :, first : first + length]
    return trimmed
