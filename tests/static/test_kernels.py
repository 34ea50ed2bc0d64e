"""Each compiled loop against a slow, obvious version."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

from phenoloom.static import kernels, poisson
from phenoloom.static.blocks import Patients
from phenoloom.static.kernels import as_factor, as_row
from phenoloom.static.mttkrp import code_mttkrp, improve_patients
from phenoloom.static.nnls import even_gram, hals

ranks = st.sampled_from([1, 2, 7, 16, 17, 40, 50, 64, 65, 150])
heights = st.sampled_from([1, 3, 64, 65, 131])
seeds = st.integers(0, 1000)


def close(actual, expected, rtol=2e-4):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol * np.abs(expected).max())


def slow_descent(rows, gram, target, sweeps):
    rows = rows.copy()
    for _ in range(sweeps):
        for r in np.flatnonzero(gram.diagonal()):
            rows[:, r] = np.maximum(rows[:, r] + (target[:, r] - rows @ gram[r]) / gram[r, r], 0)
    return rows


@given(heights, ranks, seeds)
def test_sparse_products(height, rank, seed):
    generator = np.random.default_rng(seed)
    matrix = sparse.csr_array(generator.poisson(0.5, (height, 23)) + np.eye(height, 23), dtype=np.float32)
    rows, columns = generator.random((height, rank)), generator.random((23, rank))
    close(kernels.multiply(matrix, as_factor(columns))[:, :rank], matrix @ columns)
    close(kernels.multiply_transposed(matrix, as_factor(rows))[:, :rank], matrix.T @ rows)
    ratios = kernels.observed_over_expected(matrix, as_factor(rows), as_factor(columns))
    close(ratios, matrix.data / (rows @ columns.T)[matrix.nonzero()])


@given(heights, ranks, seeds)
def test_descent_is_gauss_seidel(height, rank, seed):
    generator = np.random.default_rng(seed)
    basis = generator.normal(size=(rank, 2 * rank))
    basis[1:2] = 0  # a coordinate without curvature
    rows, target = generator.random((height, rank)), generator.normal(size=(height, rank)) * rank
    factor = as_factor(rows)
    hals(factor, basis @ basis.T, as_factor(target), sweeps=3)
    close(factor[:, :rank], slow_descent(rows, basis @ basis.T, target, 3))
    assert not factor[:, rank:].any()


def test_descent_reaches_scipys_solution():
    generator = np.random.default_rng(0)
    basis, data = generator.random((9, 40)) ** 3, generator.random((70, 40))
    factor = as_factor(np.zeros((70, 9)))
    hals(factor, basis @ basis.T, as_factor(data @ basis.T), sweeps=500, tol=1e-6)
    close(factor[:, :9], np.array([optimize.nnls(basis.T, row)[0] for row in data]))


@given(st.sampled_from([(70, 5), (131, 4, 6), (9, 3, 4, 2), (3, 2, 2, 3, 2)]), ranks, seeds)
def test_passes_match_the_dense_tensor(random_tensor, rebuild, shape, rank, seed):
    (dense, X), generator = random_tensor(shape, seed), np.random.default_rng(seed)
    components = [generator.random((rank, size)) for size in shape[1:]]
    loadings, scale = generator.random((shape[0], rank)) / rank, generator.random(rank)
    pulls, direction = generator.normal(size=shape[0]).astype(np.float32), generator.normal(size=rank)
    gram = np.prod([rows @ rows.T for rows in components], axis=0) + np.eye(rank)
    block, factor = Patients.of(X), as_factor(np.hstack(components).T)
    block.loadings = as_factor(loadings)

    def target(mode, factors):
        """The MTTKRP: `factors` holds one (rank, size) array for each mode, patients first."""
        first, *rest = factors[:mode] + factors[mode + 1 :]
        others = rebuild(np.eye(rank), [first, *rest]).reshape(rank, -1)
        return np.moveaxis(dense, mode, 0).reshape(shape[mode], -1) @ others.T

    settings = as_row(scale), 2, 0.0, pulls, as_row(direction)
    moments, first_target = improve_patients(block, factor, even_gram(gram), *settings)
    goal = target(0, [loadings.T, *components]) + np.outer(pulls, direction)
    expected = slow_descent(loadings * scale, gram, goal, 2)
    close(block.loadings[:, :rank], expected, 1e-3)
    reached = block.loadings[:, :rank].astype(float)
    close(moments[:rank, :rank], reached.T @ reached)
    close(first_target[:, :rank], target(1, [reached.T, *components]))
    for mode in range(len(components)):
        close(code_mttkrp(block, factor, mode)[0][:, :rank], target(mode + 1, [reached.T, *components]))


@pytest.mark.parametrize(("shape", "rank"), [((9, 5), 3), ((20, 4, 6), 70), ((5, 3, 4, 2), 17)])
def test_poisson_step(random_tensor, rebuild, shape, rank):
    (dense, X), generator = random_tensor(shape), np.random.default_rng(0)
    components = [generator.dirichlet(np.ones(size), rank) for size in shape[1:]]
    loadings, block = generator.random((shape[0], rank)), Patients.of(X)
    block.loadings = as_factor(loadings)
    loss, _, counts = poisson._step(block, as_factor(np.hstack(components).T))

    model = rebuild(loadings, components)
    shared = np.array([rebuild(loadings * one, components) * dense / model for one in np.eye(rank)])
    margins = [
        np.moveaxis(shared, m + 1, 0).reshape(size, rank, -1).sum(axis=2) for m, size in enumerate(shape)
    ]
    close(block.loadings[:, :rank], margins[0])
    close(counts[:, :rank], np.vstack(margins[1:]))
    close(loss, (dense * np.log(np.where(dense > 0, dense / model, 1))).sum())
