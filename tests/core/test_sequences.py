import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from phenoloom import InputError, Sequences


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.integers(0, 99))
def test_arrays_survive_the_round_trip_and_subsets(lengths, seed):
    rng = np.random.default_rng(seed)
    stays = [rng.poisson(0.5, (4, length)) for length in lengths]
    rows = rng.integers(len(stays), size=3)
    for X in (Sequences.from_arrays(stays), Sequences.from_arrays(map(sparse.csr_array, stays))):
        for row, whole, cut in zip(rows, X[rows].to_arrays(), X[rows, ...].first(2).to_arrays(), strict=True):
            np.testing.assert_array_equal(whole, stays[row])
            np.testing.assert_array_equal(cut, stays[row][:, :2])


def test_a_repeated_cell_is_summed_or_present_once():
    cells = [0, 0], [1, 1], [2, 2]
    assert Sequences.from_events(*cells, lengths=[3], n_codes=2).values.tolist() == [1]
    assert Sequences.from_events(*cells, lengths=[3], n_codes=2, values=[2, 3]).values.tolist() == [5]


@pytest.mark.parametrize("value", [np.nan, -1, np.inf])
def test_a_bad_value_names_its_cell(value):
    X = np.zeros((3, 4, 2))
    X[2, 3, 1] = value
    with pytest.raises(InputError, match="patient 2, code 3, step 1"):
        Sequences.from_arrays(X)


@pytest.mark.parametrize("cell", [(1, 0, 0), (0, 2, 0), (0, 0, 3), (0, -1, 0)])
def test_an_index_out_of_range_names_its_cell(cell):
    with pytest.raises(InputError, match=f"patient {cell[0]}, code {cell[1]}"):
        Sequences.from_events(*([index] for index in cell), lengths=[3], n_codes=2)


def test_masks_hide_cells_and_whole_steps():
    stays = [np.array([[1, 999], [0, np.nan]]), np.array([[1, 1], [np.nan, 0]])]
    first, second = Sequences.from_arrays(stays, [[True, False], [[True, True], [False, True]]]).to_arrays()
    np.testing.assert_array_equal(first, [[1, np.nan], [0, np.nan]])
    np.testing.assert_array_equal(second, stays[1])
