import numpy as np
from scipy import sparse

from phenoloom.evaluate.coherence import coherence


def test_codes_that_always_sometimes_and_never_meet():
    presence = sparse.csr_array([[1, 1, 1, 0, 0], [1, 1, 0, 0, 0], [0, 0, 1, 1, 0], [0, 0, 0, 1, 0]])
    weights = np.array([[1, 2, 0, 0, 0], [1, 0, 1, 0, 0], [1, 0, 0, 1, 0], [1, 0, 0, 0, 1], [3, 2, 1, 0, 0]])
    np.testing.assert_allclose(coherence(weights, presence), [1, 0, -1, np.nan, 1 / 3], atol=1e-12)
