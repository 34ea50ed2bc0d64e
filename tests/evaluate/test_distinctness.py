import numpy as np
import pytest

from phenoloom.evaluate.distinctness import overlap, relative_length


def test_overlap_and_length_by_hand():
    components = [np.array([[1.0, 0], [3, 4], [0, 0]]), np.array([[2.0, 0, 0], [5, 0, 0], [0, 0, 1]])]
    assert overlap(components) == pytest.approx((0.6 + 1) / (3 * 2))
    assert relative_length(components) == pytest.approx(6 / 15)
    assert overlap([rows[:1] for rows in components]) == 0
