import numpy as np
import pytest

from phenoloom.evaluate.temporal_metrics import diversity, fit_p, fit_x, fit_x_capped, similarity

# Two phenotypes over four codes: code 0 then 1, and code 2 then 3. Their last step is empty.
P = np.zeros((2, 4, 3))
P[[0, 0, 1, 1], [0, 1, 2, 3], [0, 1, 0, 1]] = 1


def test_fit_x_sums_norms_over_stays_and_skips_hidden_cells():
    truth = [np.array([[3.0, 4.0, np.nan]]), np.array([[1.0]])]
    assert fit_x(truth, [np.array([[3.0, 2.0, 9.0]]), np.array([[2.0]])]) == pytest.approx(1 - 3 / 6)
    assert fit_x_capped([np.ones((1, 2))], [np.full((1, 2), 3.0)]) == 1


def test_fit_p_ignores_order_but_not_a_shift():
    assert fit_p(P, P[::-1]) == 1
    assert fit_p(P, np.roll(P, 1, axis=2)) == pytest.approx(1 - np.sqrt(2))


def test_similarity_ignores_order_scale_and_a_shift():
    assert similarity(P, 3 * np.roll(P[::-1], 1, axis=2)) == pytest.approx(1)
    assert similarity(P, np.roll(P, 1, axis=2), max_shift=0) == 0
    assert similarity(P, P[[0, 0]]) == pytest.approx(0.5)


def test_diversity_is_zero_for_twins_and_one_for_strangers():
    assert (diversity(P[[0, 0]]), diversity(P)) == (0, 1)
