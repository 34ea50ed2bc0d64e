"""Both tensors against a slow, obvious version."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenoloom.core.errors import InputError
from phenoloom.prepare import steps, tensors
from phenoloom.sources import scan
from tests.sources.tables import load, whole

ROWS = st.lists(st.tuples(*(st.integers(0, top) for top in (5, 4, 9, 3))), min_size=1, max_size=40)


def cohort_of(rows, **options):
    patient, code, day, days = np.array(rows).T
    events = {"patient_id": patient, "code": code, "time": day, "end_time": day + days}
    return load(events | {"admit_time": 0 * day, "discharge_time": 0 * day + 9}, step="1d", **options)


@given(ROWS)
def test_tensors_hold_each_step_that_an_event_covers(rows):
    with mock.patch.object(steps, "EVENTS_AT_A_TIME", 4), mock.patch.object(scan, "BATCH_ROWS", 3):
        cohort = cohort_of(rows, max_codes=3)
        vocabulary = tensors.learn_vocabulary(cohort)
        sequences, matrices = (
            tensors.to_sequences(cohort, vocabulary),
            tensors.to_matrices(cohort, vocabulary),
        )
        offsets, _ = tensors.code_sequences(cohort, vocabulary)
    expected = np.zeros((6, 5, 10))
    for patient, code, day, days in rows:
        expected[patient, code, day : day + days + 1] = 1
    chosen = sorted(np.argsort(-expected.max(axis=2).sum(axis=0), kind="stable")[: len(vocabulary)])
    expected = expected[sorted({row[0] for row in rows})][:, chosen]
    np.testing.assert_array_equal(sequences.to_arrays(), expected)
    np.testing.assert_array_equal(matrices["event"].toarray(), expected.max(axis=2))
    assert (
        offsets[-1]
        == tensors.final_flow(cohort, vocabulary).rows_kept
        == sum(row[1] in chosen for row in rows)
    )


@given(ROWS, st.randoms())
def test_the_order_of_rows_does_not_matter(rows, random):
    assert whole(cohort_of(rows)) == whole(cohort_of(random.sample(rows, len(rows))))


@pytest.mark.parametrize("rows", [[0, 2], [2, 0], [1, 1]])
def test_a_subset_of_stays(rows):
    cohort = cohort_of([(0, 0, 0, 0), (1, 1, 1, 1), (2, 2, 2, 2), (2, 0, 3, 0)])
    vocabulary = tensors.learn_vocabulary(cohort)
    everyone, some = (
        tensors.to_sequences(each, vocabulary) for each in (cohort, cohort.take(np.array(rows)))
    )
    np.testing.assert_array_equal(some.to_arrays(), np.asarray(everyone.to_arrays())[rows])


@pytest.mark.parametrize(("module", "limit"), [(tensors, "MAX_CODES"), (scan, "MAX_CODES_READ")])
def test_too_many_codes_are_refused(monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(InputError, match="the limit"):
        tensors.learn_vocabulary(load({"patient_id": [1, 1, 1], "code": list("abc")}))
