"""Further columns of the data: covariates and follow-up."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from phenoloom.core.errors import InputError
from phenoloom.prepare.covariates import as_numbers
from phenoloom.study.loading import load_cohort
from tests.sources.tables import column, load

EVENTS = {"patient_id": [1, 1, 2, 2, 3, 3], "code": list("ababab"), "time": [0, 9, 0, 9, 0, 0.2]}


def followed(tmp_path, header, rows, **options):
    file = tmp_path / "y.csv"
    file.write_text(f"patient_id,outcome,{header}\n" + "\n".join(rows.split()), encoding="utf-8")
    return load(EVENTS, outcome=str(file), **options)


def test_follow_up_counts_from_the_close_of_the_window(tmp_path):
    cohort = followed(tmp_path, "follow_up", "1,1,10 2,0,31 3,1,0.5")
    assert cohort.options.timed
    assert column(cohort, "follow_up") == [9, 30]
    assert cohort.flow.stages[-1].failure == "ended before 24 hours"


@pytest.mark.parametrize(
    ("name", "typed", "days"),
    [
        ("t", "t", 2),
        ("t", "t:weeks", 14),
        ("OS_YEARS", "OS_YEARS", 730.5),
        ("permth_int", "permth_int", 60.875),
    ],
)
def test_the_unit_of_follow_up_is_given_or_in_its_name(tmp_path, name, typed, days):
    cohort = followed(tmp_path, name, "1,1,2 2,0, 3,1,0", follow_up=typed, observe="stay")
    np.testing.assert_allclose(column(cohort, "follow_up"), [days, np.nan, days / 4])
    np.testing.assert_array_equal(cohort.outcome, [1, np.nan, 1])


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        ("1,1,-1 2,0,3", {"follow_up": "t"}, "cannot be negative"),
        ("1,1,soon 2,0,3", {"follow_up": "t"}, "must hold numbers, not 'soon'"),
        ("1,1,2 2,0,3", {"follow_up": "days"}, "a column days"),
        ("1,1,2 2,0,3", {"covariates": ("bmi",)}, "a column bmi"),
        ("1,1,2 2,0,3", {"covariates": ("age",)}, "gives no age"),
        ("1,1,2 2,0,3", {"covariates": ("Outcome",)}, "gives the outcome"),
        ("1,1,2 2,0,3", {"covariates": ("t",), "follow_up": "t"}, "gives the outcome or its time"),
    ],
)
def test_a_fault_in_a_further_column_is_named(tmp_path, rows, options, cause):
    with pytest.raises(InputError, match=cause):
        followed(tmp_path, "t", rows, **options)


def test_a_covariate_is_the_last_value_known_when_the_window_closed():
    data = {
        "patient_id": [1, 1, 1, 1, 2, 2],
        "code": list("aaaaab"),
        "time": [0, 0.2, 0.5, 3, 0, 3],
        "weight": ["70", "71.5", "70", "99", "", "80"],
        "ward": ["A", "B", "", "C", "A", "C"],
    }
    cohort = load(data, outcome="code:b", covariates=("weight", "ward"))
    assert cohort.covariates.to_pydict() == {"weight": [70, None], "ward": ["B", "A"]}
    assert load_cohort(data, replace(cohort.options, outcome=None)).covariates == cohort.covariates


def test_a_copy_of_the_outcome_is_no_covariate():
    died = [0, 1] * 20
    data = {
        "patient_id": list(range(40)),
        "code": ["a"] * 40,
        "died": died,
        "went": [["home", "morgue"][y] for y in died],
    }
    with pytest.raises(InputError, match="went gives the outcome"):
        load(data, outcome="died", observe="stay", covariates=("went",))


def test_a_word_among_numbers_is_an_error_until_it_is_named():
    data = {"patient_id": list(range(20)), "code": ["a"] * 20, "died": [0, 1] * 10}
    data["bmi"] = ["refused", *map(str, range(20, 39))]
    options = {"outcome": "died", "observe": "stay", "covariates": ("bmi",)}
    with pytest.raises(InputError, match="also 'refused'"):
        load(data, **options)
    assert load(data, **options, missing=("refused",)).covariates["bmi"].to_pylist()[:2] == [None, 20]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,200.5", "2,500", None], [1200.5, 2500, None]),
        (["1.200,5", "2.500"], [1200.5, 2500]),
        (["1\xa0200", "+7"], [1200, 7]),
        (["0,125", "7"], [0.125, 7]),
        (["1,200", "7"], None),
        (["1,5", "2.5"], None),
    ],
)
def test_numbers_are_read_where_a_column_has_one_reading(cells, numbers):
    found = as_numbers(pa.array(cells))
    assert (None if found is None else found.to_pylist()) == numbers
