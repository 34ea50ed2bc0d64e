import numpy as np
import pytest

from phenoloom import Cooccurrence
from phenoloom.synthetic.static import planted_cooccurrence


@pytest.fixture(scope="session")
def small():
    return planted_cooccurrence(300, (20, 30), 4, codes_each=4, signal=3, seed=1)


@pytest.fixture(scope="session")
def random_tensor():
    """Makes a dense tensor of counts, and the same as a `Cooccurrence` with several terms a patient."""

    def make(shape, seed=0):
        dense = np.random.default_rng(seed).poisson(0.6, shape).astype(float)
        dense[-1] = 0
        dense.flat[0] = 1
        return dense, Cooccurrence.from_coo(np.argwhere(dense), dense[dense > 0], shape)

    return make


@pytest.fixture(scope="session")
def rebuild():
    """Builds the dense tensor of (patients, rank) loadings and one (rank, codes) array a mode."""

    def build(loadings, components):
        parts = loadings.T
        for rows in components:
            parts = np.einsum("r...,rj->r...j", parts, rows)
        return parts.sum(axis=0)

    return build
