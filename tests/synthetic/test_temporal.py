import numpy as np
import pytest

from phenoloom.synthetic.temporal import ordered_treatments, planted_sequences, with_noise


def test_a_stay_is_the_union_of_its_occurrences():
    data = planted_sequences(30, n_steps=(1, 9))
    for stay, starts in zip(data.X.to_arrays(), data.starts, strict=True):
        expected = np.zeros((20, 12), dtype=bool)
        for r, start in np.argwhere(starts):
            expected[:, start : start + 3] |= data.phenotypes[r] > 0
        np.testing.assert_array_equal(stay, expected[:, : stay.shape[1]])


def test_no_phenotype_is_planted_twice():
    assert len(np.unique(planted_sequences(5, 12, 30, 1).phenotypes, axis=0)) == 30


def test_noise_adds_or_deletes_its_share():
    X = planted_sequences().X
    clean = np.stack(X.to_arrays())
    added, deleted = (np.stack(with_noise(X, **{kind: 0.3}).to_arrays()) for kind in ("added", "deleted"))
    assert (added >= clean).all() and (deleted <= clean).all()
    assert [added.sum() / clean.sum(), deleted.sum() / clean.sum()] == pytest.approx([1.3, 0.7], abs=0.02)


def test_only_the_order_of_the_treatments_tells_the_outcome():
    X, y = ordered_treatments(100)
    treatments = np.stack(X.to_arrays())[:, -2:]
    assert (treatments.sum(axis=2) == 1).all()
    np.testing.assert_array_equal(np.diff(treatments.argmax(axis=2)).ravel(), 2 * y - 1)
