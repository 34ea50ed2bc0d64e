"""Whether a phenotype's leading codes occur together."""

import numpy as np
from scipy import sparse

LEADING_CODES = 10


def coherence(weights: np.ndarray, presence: sparse.csr_array) -> np.ndarray:
    """The mean normalised pointwise mutual information between each phenotype's ten leading codes.

    `weights` is (phenotypes, codes), and `presence` a 0/1 (stays, codes) matrix of held-out stays.

    Returns
    -------
    (phenotypes,), from -1 (never together) through 0 (independent) to 1 (never apart). NaN where a phenotype
    has fewer than two codes that these stays have.
    """
    by_code, scores = sparse.csc_array(presence, dtype=np.float64), np.full(len(weights), np.nan)
    for number, row in enumerate(weights * (np.diff(by_code.indptr) > 0)):
        leading = np.argsort(-row, kind="stable")[: min(LEADING_CODES, np.count_nonzero(row > 0))]
        if len(leading) < 2:
            continue
        shares = (by_code[:, leading].T @ by_code[:, leading]).toarray() / presence.shape[0]
        first, second = np.triu_indices(len(leading), 1)
        both, chance = shares[first, second], shares[first, first] * shares[second, second]
        with np.errstate(divide="ignore", invalid="ignore"):
            normalised = np.log(both / chance) / -np.log(both)
        scores[number] = np.select([both == 0, both == 1], [-1.0, 0.0], normalised).mean()
    return scores
