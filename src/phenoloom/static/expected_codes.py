"""The chances of codes that were not recorded, given those that were."""

import numpy as np
from scipy import sparse

_MIN_OWN_VARIANCE = 0.1  # the share of a code's variance that no factor may claim


def expected_codes(
    presence: sparse.csr_array,
    hidden: np.ndarray,
    wanted: np.ndarray,
    loadings: np.ndarray,
    rates: np.ndarray,
) -> np.ndarray:
    """The regression of a factor analysis: each stay's factors from its shown codes, and the codes from those.

    `hidden` marks the columns of `presence` that say nothing, `wanted` lists some of them, `loadings` is
    (factors, codes), and `rates` holds each code's share of stays.

    Returns
    -------
    (stays, wanted), from 0 to 1.
    """
    variances = np.maximum(rates * (1 - rates), 1e-6)
    own = np.maximum(variances - np.square(loadings).sum(axis=0), _MIN_OWN_VARIANCE * variances)
    evidence = loadings * (~hidden / own)
    regression = np.linalg.solve(np.eye(len(loadings)) + evidence @ loadings.T, evidence)
    factors = presence @ regression.T - regression @ rates
    # Not a BLAS product, whose last digit may depend on the other stays.
    return np.clip(rates[wanted] + np.einsum("ir,rj->ij", factors, loadings[:, wanted]), 0, 1)


def missing_codes(missing: np.ndarray | None, sizes: tuple[int, ...]) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each pattern of missing modes, its stays and a mask of its codes."""
    if missing is None:
        return []
    patterns = np.unique(missing[missing.any(axis=1)], axis=0)
    return [(np.flatnonzero((missing == each).all(axis=1)), np.repeat(each, sizes)) for each in patterns]


def points_of(
    presence: sparse.csr_array,
    hidden: list[tuple[np.ndarray, np.ndarray]],
    components: np.ndarray,
    loadings: np.ndarray,
    rates: np.ndarray,
) -> np.ndarray:
    """The sums of each stay's weights. A code that is missing adds its weight times its chance."""
    points = presence @ np.ascontiguousarray(components.T)
    for stays, codes in hidden:
        wanted = np.flatnonzero(codes & components.any(axis=0))
        chances = expected_codes(presence[stays], codes, wanted, loadings, rates)
        points[stays] += np.einsum("ij,rj->ir", chances, components[:, wanted])
    return points
