import pytest

from phenoloom.report.wording import leading_codes, steps_label
from phenoloom.results.phenotypes import (
    Code,
    OtherPhenotype,
)


@pytest.mark.parametrize(
    ("step", "first", "last", "label"),
    [
        ("1d", 0, 0, "Day 1"),
        ("1d", 1, 3, "Day 2–4"),
        ("1d", 4, None, "From day 5"),
        ("6h", 1, 2, "6–18 h"),
        ("6h", 2, None, "From 12 h"),
        ("1.5h", 0, 1, "Step 1–2"),
    ],
)
def test_runs_of_steps_read_as_times(step, first, last, label):
    assert steps_label(step, first, last) == label


def test_each_domain_keeps_a_place_among_the_leading_codes():
    rows = [("drug", 0.9), ("drug", 0.8), ("drug", 0.7), ("diagnosis", 0.2), ("lab", 0.01)]
    codes = [Code(domain=domain, code="", label="", weights=[weight]) for domain, weight in rows]
    phenotype = OtherPhenotype(number=1, name="", codes=codes, partner=None, similarity=0)
    assert [row.weights[0] for row in leading_codes(phenotype, 3)] == [0.2, 0.9, 0.8]
