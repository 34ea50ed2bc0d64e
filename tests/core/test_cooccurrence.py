import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from phenoloom import Cooccurrence, InputError
from phenoloom.core.cooccurrence import as_cooccurrence

shapes = st.lists(st.integers(1, 4), min_size=2, max_size=4).map(tuple)


def dense_of(X):
    dense, (coords, values) = np.zeros(X.shape), X.to_coo()
    np.add.at(dense, tuple(coords.T), values)
    return dense


def assert_is(X, dense):
    np.testing.assert_array_equal(dense_of(X), dense)
    assert X.nnz == np.count_nonzero(dense)
    np.testing.assert_allclose(X.squared_norms(), np.square(dense).sum(axis=tuple(range(1, dense.ndim))))


@given(shapes, st.integers(0, 99))
def test_matrices_stand_for_their_outer_products(shape, seed):
    generator = np.random.default_rng(seed)
    matrices = [generator.poisson(1, (shape[0], size)) for size in shape[1:]]
    dense = np.ones(shape[0])
    for matrix in matrices:
        dense = np.einsum("i...,ij->i...j", dense, matrix)
    X = Cooccurrence.from_matrices(sparse.coo_array(matrices[0]), *matrices[1:])
    assert_is(X, dense)
    np.testing.assert_array_equal(X.patients_by_code(), np.count_nonzero(np.hstack(matrices), axis=0))


@given(shapes, st.integers(0, 99))
def test_any_tensor_and_any_subset_of_it(shape, seed):
    dense = np.random.default_rng(seed).poisson(0.5, shape)
    X = as_cooccurrence(dense)
    assert_is(X, dense)
    for key in (slice(1, 3), slice(None, None, -1), [0, 0], np.arange(shape[0]) % 2 == 0, ([-1], ...)):
        assert_is(X[key], dense[key])
    present = [
        np.moveaxis(dense, m, 1).reshape(shape[0], shape[m], -1).any(axis=2) for m in range(1, len(shape))
    ]
    np.testing.assert_array_equal(X.presence().toarray(), np.hstack(present))
    np.testing.assert_array_equal(X.patients_by_code(), np.hstack(present).sum(axis=0))


def test_a_repeated_cell_is_summed():
    X = Cooccurrence.from_coo([[0, 1, 2], [1, 0, 0], [0, 1, 2]], [2, 1, 3], (2, 2, 3))
    assert (dense_of(X)[0, 1, 2], X.nnz, X.squared_norm()) == (5, 2, 26)


@pytest.mark.parametrize("bad", [np.nan, -1, np.inf])
def test_a_bad_count_names_its_patient_and_code(bad):
    drugs = np.ones((4, 3))
    drugs[2, 1] = bad
    with pytest.raises(InputError, match="patient 2, code 1 of matrix 1"):
        Cooccurrence.from_matrices(np.ones((4, 2)), drugs)
    with pytest.raises(InputError, match=r"patient 3, codes \[0, 1\]"):
        Cooccurrence.from_coo([[0, 0, 0], [3, 0, 1]], [1, bad], (4, 2, 2))


@pytest.mark.parametrize(
    ("coords", "message"),
    [
        ([[1, 2, 0]], r"patient 1, codes \[2, 0\] lies outside"),
        ([[-1, 0, 0]], "patient -1"),
        ([[0.5, 0, 0]], "whole numbers"),
        ([[0], [0], [0]], r"coords must be \(non-zeros, 3\)"),
    ],
)
def test_bad_coordinates(coords, message):
    with pytest.raises(InputError, match=message):
        Cooccurrence.from_coo(coords, [1], (2, 2, 2))


def test_bad_matrices():
    with pytest.raises(InputError, match=r"\[2, 3\] rows"):
        Cooccurrence.from_matrices(np.ones((2, 2)), np.ones((3, 2)))
    with pytest.raises(InputError, match="matrix of numbers"):
        Cooccurrence.from_matrices([["sepsis"]])
