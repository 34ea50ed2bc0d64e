import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from phenoloom.outcomes.folds import patient_folds, sample_patients


@given(st.lists(st.integers(0, 40), min_size=2, max_size=120), st.integers(2, 10), st.integers(0, 9))
def test_each_stay_is_tested_once_and_no_patient_is_on_both_sides(patients, n_folds, seed):
    patients = np.array(patients)
    folds = patient_folds(patients, np.where(patients % 5 == 0, np.nan, patients % 2), n_folds, seed)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(patients)))
    for train, test in folds:
        assert len(train) + len(test) == len(patients)
        assert not set(patients[train]) & set(patients[test])


def test_rare_events_are_spread_evenly():
    outcome = (np.arange(500) < 10) * 1.0
    assert [outcome[test].sum() for _, test in patient_folds(np.arange(500), outcome, 5, 0)] == [2] * 5


def test_a_sample_takes_whole_patients():
    patients = np.arange(3000) // 3
    rows = sample_patients(patients, 600, 0)
    assert 450 < len(rows) < 750
    assert set(np.bincount(patients[rows])) == {0, 3}
