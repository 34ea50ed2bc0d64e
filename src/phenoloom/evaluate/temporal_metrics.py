"""The measures of Sebia et al. (2024), section 5.3. Phenotypes are (phenotypes, codes, window) arrays."""

from collections.abc import Sequence

import numpy as np

from phenoloom.evaluate.matching import best_pairs, match_weights, step_cosines


def fit_x(truth: Sequence[np.ndarray], estimate: Sequence[np.ndarray]) -> float:
    """Eq. 9: one less the summed error norms over the summed norms. Cells that are NaN in `truth` do not count."""
    pairs = zip(truth, estimate, strict=True)
    errors, sizes = np.sqrt([(np.nansum((x - y) ** 2), np.nansum(np.square(x))) for x, y in pairs]).sum(
        axis=0
    )
    return float(1 - errors / sizes) if sizes else float("nan")


def fit_x_capped(truth: Sequence[np.ndarray], estimate: Sequence[np.ndarray]) -> float:
    """`fit_x` of min(estimate, 1), which does not hold odds above 1 against a fit to binary data."""
    return fit_x(truth, [np.minimum(y, 1) for y in estimate])


def fit_p(planted: np.ndarray, found: np.ndarray) -> float:
    """Eq. 9 on phenotypes, each paired with the found one that suits the measure best. A shift is an error."""
    return fit_x(list(planted), list(found[pairing(planted, found)]))


def fit_w(
    planted: np.ndarray,
    found: np.ndarray,
    planted_pathways: Sequence[np.ndarray],
    found_pathways: Sequence[np.ndarray],
) -> float:
    """Eq. 9 on pathways, with phenotypes paired as in `fit_p`."""
    order = pairing(planted, found)
    return fit_x(planted_pathways, [pathway[order] for pathway in found_pathways])


def pairing(planted: np.ndarray, found: np.ndarray) -> np.ndarray:
    if len(found) < len(planted):
        raise ValueError(f"{len(planted)} planted phenotypes cannot be paired with {len(found)}")
    distances = [np.sqrt(((found - phenotype) ** 2).sum(axis=(1, 2))) for phenotype in planted]
    return best_pairs(-np.array(distances))[1]


def similarity(first: np.ndarray, second: np.ndarray, max_shift: int | None = None) -> float:
    """The mean over the pairs of `match_weights`: 1 for the same set in any order."""
    return float(match_weights(first, second, max_shift=max_shift)[2].mean())


def diversity(phenotypes: np.ndarray) -> float:
    """One less the mean of `step_cosines` over all pairs within a set."""
    pairs = step_cosines(phenotypes, phenotypes)[np.triu_indices(len(phenotypes), 1)]
    return float(1 - pairs.mean()) if len(pairs) else 1.0
