"""Long tables with values: each row is a measurement, a code or a fact of the stay, or is counted."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import phenoloom
from phenoloom.core.durations import HOUR
from phenoloom.core.errors import InputError
from phenoloom.core.options import FittedPreparation
from phenoloom.sources.numbers import parse_numbers
from phenoloom.sources.session import NullWords
from phenoloom.study.loading import load_cohort
from tests.sources.tables import column, folder, load, read, read_rows, write

LABS = """patient_id;domain;code;value;unit
    1;;lactate;2,5;mmol/L
    1;;troponin;<0,25;ug/L
    1;;lactate;-1;mmol/L
    1;;culture;Positive;
    1;;sepsis;;
    2;;platelets;1.250;
    2;;lactate;;
    2;;culture;negative;
    2;drug;heparin;5000;IU
    2;vitals;pulse;>200;"""
SERIES = """RecordID,Time,Parameter,Value
    {0},00:00,RecordID,{0}
    {0},00:00,Age,{1}
    {0},00:00,Gender,1
    {0},00:00,Height,-1
    {0},00:30,Height,170
    {0},47:30,HR,80"""


def test_each_row_is_a_measurement_or_a_code_or_is_counted(tmp_path):
    records = read(write(tmp_path / "labs.csv", LABS), missing=("-1",))
    assert read_rows(records) == [
        ("1", "measurement", "lactate", 2.5, "mmol/L"),
        ("1", "measurement", "troponin", 0.25, "ug/L"),
        ("1", "event", "culture: positive", None, ""),
        ("1", "event", "sepsis", None, ""),
        ("2", "measurement", "platelets", 1250, ""),
        ("2", "drug", "heparin", None, ""),
        ("2", "vitals", "pulse", 200, ""),
    ]
    assert records.dropped == {
        "a measurement with no value": 2,
        "a flag or result that says no, negative or normal": 1,
    }
    assert records.cleaned["values such as <0.01 or >200, read as that limit"] == 2


@pytest.mark.parametrize("options", [{"fitted": FittedPreparation()}, {"columns": {"value": ""}}])
def test_values_are_left_aside_by_a_model_that_has_none_or_on_request(tmp_path, options):
    bare = "\n".join(line.rsplit(";", 2)[0] for line in LABS.splitlines())
    with_values = read(write(tmp_path / "labs.csv", LABS), **options)
    assert read_rows(with_values) == read_rows(read(write(tmp_path / "bare.csv", bare)))


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["1,250", "0,5"], [1.25, 0.5]),
        (["1,250", "<0.5"], [1250, 0.5]),
        (["1.250", "7.350"], [1.25, 7.35]),
        (["1,250", "1,250,000", "1 250"], [1250, 1250000, 1250]),
        (["1.234,5", "1 234,5", "−2,5", "45 %", "≥ 90", "1,5E-1"], [1234.5, 1234.5, -2.5, 45, 90, 0.15]),
        (["7.2 H", "120/80", "1-2", "1.2.3", "2+", "1:160"], [7.2, *[np.nan] * 5]),
    ],
)
def test_numbers_as_they_are_written(texts, numbers):
    np.testing.assert_array_equal(parse_numbers(texts, NullWords(), "labs")[0], numbers)


def test_a_unit_may_stand_in_the_cell(tmp_path):
    long = write(tmp_path / "long.csv", "patient_id,code,value\n1,urea,9 mg/dL\n2,urea,<1.5mmol/L\n3,urea,3b")
    wide = write(tmp_path / "wide.csv", "patient_id,urea\n1,9 mg/dL\n2,<1.5mmol/L\n3,3b")
    rows = [("1", "measurement", "urea", 9, "mg/dL"), ("2", "measurement", "urea", 1.5, "mmol/L")]
    assert read_rows(read(wide, values="urea")) == rows
    assert read_rows(read(long)) == [*rows, ("3", "event", "urea: 3b", None, "")]


def test_a_saved_model_finds_each_code_in_the_domain_of_its_training(tmp_path):
    tables = {"labs": "patient_id,code,value\n1,urea,9\n1,culture,growth", "dx": "patient_id,code\n1,gout"}
    trained = load(folder(tmp_path, tables))
    assert set(trained.codes.domains) == {"dx", "labs", "measurement"}
    assert load_cohort(tmp_path, trained.options).codes == trained.codes


@pytest.mark.parametrize(("text", "mark"), [("1,250", "comma"), ("1.250", "point")])
def test_a_mark_that_could_be_either_is_refused(tmp_path, text, mark):
    with pytest.raises(InputError, match=f"'{text}' could have a decimal {mark} or a thousands separator"):
        read(write(tmp_path / "labs.csv", f"patient_id;code;value\n1;a;{text}\n1;a;12"))


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1), st.booleans(), st.booleans())
def test_two_decimals_come_back_in_either_convention(cents, grouped, comma):
    texts = [format(each / 100, ",.2f" if grouped else ".2f") for each in cents]
    texts = [text.translate(str.maketrans(".,", ",.")) for text in texts] if comma else texts
    np.testing.assert_array_equal(parse_numbers(texts, NullWords(), "labs")[0], np.array(cents) / 100)


@pytest.mark.parametrize("ending", [".csv", ".parquet"])
def test_two_sets_of_series_with_two_outcome_files(tmp_path, ending):
    data = folder(tmp_path, {"set-a": SERIES.format(11, 54), "set-b": SERIES.format(12, 76)}, ending)
    write(tmp_path / "Outcomes-a.txt", "RecordID,SOFA,In-hospital_death\n11,3,0")
    write(tmp_path / "Outcomes-b.txt", "RecordID,SOFA,In-hospital_death\n12,9,1")
    options = {"outcome": "In-hospital_death", "missing": ("-1",), "observe": "48h"}
    cohort = load(data, **options)
    assert (column(cohort, "age"), column(cohort, "sex")) == ([54, 76], ["1", "1"])
    assert cohort.outcome.tolist() == [0, 1]
    assert read(data, covariates=("SOFA",), **options).outcomes.details["extra:SOFA"].to_pylist() == [
        "3",
        "9",
    ]
    assert set(cohort.codes.domains) == {"measurement"}
    assert cohort.events.value.tolist() == [54, 170, 80, 76, 170, 80]
    assert read(data, **options).batches[0].time.tolist() == [0, HOUR // 2, 47.5 * HOUR]


def test_times_under_a_day_could_be_times_of_day(tmp_path):
    data = write(tmp_path / "events.csv", "patient_id,time,code\n1,07:30,a\n1,23:00:36,b")
    with pytest.raises(InputError, match=r"row 1 .* '07:30' is no date; .* --time-unit 1h"):
        read(data)
    for options in ({"time_unit": "1h"}, {"fitted": FittedPreparation()}):
        assert read(data, **options).batches[0].time.tolist() == [7.5 * HOUR, 2301 * HOUR // 100]


def test_a_stored_model_scores_a_file_with_values_as_one_without(tmp_path):
    stored = next(Path(__file__).parents[1].glob("study/stored/*/static.npz"))
    events = pd.read_csv(stored.with_name("events.csv"))
    with_values = events.assign(value=np.resize(["1,250", "negative", ""], len(events)), unit="mg")
    assert phenoloom.score(stored, with_values).equals(phenoloom.score(stored, events))
