import numpy as np
import pytest

from phenoloom import InputError
from phenoloom.synthetic.static import planted_cooccurrence


def test_the_cohort_has_what_was_asked_for():
    cohort = planted_cooccurrence(6000, (40, 50), 5, missing=0.3, outcome_rate=0.1)
    diagnoses, drugs = (matrix.toarray() for matrix in cohort.X.modes)
    treated = drugs.any(axis=1)
    assert treated.mean() == pytest.approx(0.7, abs=0.02)
    assert drugs[treated, -3:].mean() == pytest.approx(0.9, abs=0.02)
    assert cohort.y.mean() == pytest.approx(0.1, abs=0.015)
    assert cohort.memberships.any(axis=1).all()
    assert (diagnoses[cohort.memberships[:, 0]].mean(axis=0) > cohort.components[0][0] - 0.05).all()


def test_a_seed_fixes_the_cohort():
    first, again, other = (planted_cooccurrence(50, seed=seed).X.presence().toarray() for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_too_few_codes():
    with pytest.raises(InputError, match="too small"):
        planted_cooccurrence(sizes=(4, 4))
