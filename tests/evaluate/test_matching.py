import numpy as np

from phenoloom.evaluate.matching import match_static


def test_matching_ignores_order_scale_and_modes_that_both_lack():
    first = [np.array([[1.0, 0], [0, 1], [0, 0]]), np.array([[1.0, 0], [0, 0], [0, 0]])]
    second = [np.array([[0.0, 7], [0, 0], [2, 0]]), np.array([[0.0, 0], [0, 0], [3, 4]])]
    _, partners, similarity = match_static(first, second)
    assert partners.tolist() == [2, 0, 1]
    np.testing.assert_allclose(similarity, [0.6, 1, 0])
