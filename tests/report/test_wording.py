import pytest

from phenoloom.report.wording import first_step, interval, leading_codes, span, steps_label, wrap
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
    phenotype = OtherPhenotype(number=1, name="Named", codes=codes, partner=None, similarity=0)
    assert [row.weights[0] for row in leading_codes(phenotype, 3)] == [0.9, 0.8, 0.2]


def test_a_pattern_begins_at_its_first_event_and_shows_its_heaviest_and_named_codes():
    rows = {"A": [0, 1, 0], "B": [0, 0, 0.9], "C": [0, 0.8, 0], "D": [0, 0.5, 0], "E": [0, 0, 0.3]}
    codes = [
        Code(domain="lab" if label == "D" else "drug", code=label, label=label, weights=weights)
        for label, weights in rows.items()
    ]
    pattern = OtherPhenotype(number=1, name="A → E", codes=codes, partner=None, similarity=0)
    assert (first_step(pattern), span(pattern)) == (1, 2)
    assert [row.label for row in leading_codes(pattern, 3)] == ["A", "B", "E"]


def test_zero_has_no_sign():
    assert interval((-0.001, -0.02, 0.001)) == "0.00 (−0.02 to 0.00)"


def test_wide_letters_take_two_places():
    assert wrap("敗血症性ショック", 8) == ["敗血症性", "ショック"]
