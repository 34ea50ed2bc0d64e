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
