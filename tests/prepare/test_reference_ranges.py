import numpy as np

from phenoloom.prepare.grades import cut_offs
from phenoloom.prepare.reference_ranges import reference_range


def test_a_range_is_given_in_the_datas_unit_and_never_for_an_unknown_one():
    assert reference_range("Creatinine", "umol/L") == (None, 106)
    assert reference_range("Temperature", "°F") == (96.8, 100)
    assert [reference_range("Creatinine", unit) for unit in ("", "mL/min")] == [None, None]


def test_worst_values_on_both_sides_of_normal_give_both_sides():
    random = np.random.default_rng(0)
    pressures = np.r_[random.normal(58, 8, 1400), random.normal(130, 25, 600)]
    high, low = cut_offs(pressures, 11, reference_range("Mean arterial pressure", "mmHg"))
    assert (high[0], low[0]) == (105, 70)
    gravest = np.quantile(pressures[pressures > 105], 0.9), np.quantile(pressures[pressures < 70], 0.1)
    np.testing.assert_allclose([high[1], low[1]], gravest, rtol=0.03)


def test_a_healthy_side_or_one_that_nobody_is_on_gives_no_grade():
    normal = reference_range("Albumin", "g/dL")
    assert [start for start, _ in cut_offs(np.linspace(2, 6, 500), 11, normal)] == [3.5]
    assert cut_offs(np.linspace(4, 6, 500), 11, normal) == []
