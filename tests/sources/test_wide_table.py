"""A wide table gives the events of its long form, and every cell is kept or counted."""

import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import phenoloom
from phenoloom.core.errors import InputError
from phenoloom.core.options import FittedPreparation
from tests.sources.tables import codes, column, folder, load, read, read_rows, whole, write

STAYS = """Age,Age Unit,Sex,Status,DX1,DX2,Insulin,Smoker,Creatinine (mg/dL),Months
    70,years,F,dead,I50.9,J18-,Up,1,2.5,3
    6,months,M,home,,,No,0,,12
    40,years,M,not_stated,E11,?,Steady,,clotted,24"""
OPTIONS = {
    "codes": {"diagnosis": "DX*"},
    "flags": {"history": "insulin|smoker"},
    "values": "Creatinine (mg/dL)",
    "outcome": "status=dead",
}
ROWS = [
    ("1", "diagnosis", "I50.9", None, ""),
    ("1", "diagnosis", "J18", None, ""),
    ("1", "history", "insulin: up", None, ""),
    ("1", "history", "smoker", None, ""),
    ("1", "measurement", "creatinine_mg_dl", 2.5, "mg/dL"),
    ("3", "diagnosis", "E11", None, ""),
    ("3", "history", "insulin: steady", None, ""),
]


@pytest.mark.parametrize("ending", [".csv", ".parquet", ".xlsx", ".dta", ".sqlite"])
def test_every_cell_is_kept_or_counted(tmp_path, ending):
    path, frame = tmp_path / f"stays{ending}", pd.read_csv(write(tmp_path / "stays.csv", STAYS), dtype=str)
    if ending == ".parquet":
        write(path, STAYS)
    elif ending == ".xlsx":
        frame.to_excel(path, index=False)
    elif ending == ".dta":
        frame.columns = [each.replace(" (mg/dL)", "_mg_dl").replace(" ", "_") for each in frame]
        frame.fillna("").to_stata(path, write_index=False)
    elif ending == ".sqlite":
        with closing(sqlite3.connect(path)) as db:
            frame.to_sql("stays", db, index=False)
    records = read(path, **OPTIONS)
    assert read_rows(records) == ROWS
    assert (records.dropped.total(), records.cleaned["empty cells of a wide table"]) == (3, 15 - 7 - 3)


def test_a_row_describes_its_stay_even_with_no_events(tmp_path):
    cohort = load(write(tmp_path / "stays.csv", STAYS), follow_up="months", **OPTIONS)
    assert column(cohort, "age") == [70, 0.5, 40]
    assert list(map(str, cohort.outcome)) == ["1.0", "0.0", "nan"]
    assert column(cohort, "follow_up")[:2] == pytest.approx([365.25 / 4, 365.25])


def test_empty_rows_a_second_header_and_totals_are_no_stays(tmp_path):
    header, first, *rest = STAYS.splitlines()
    joined = write(
        tmp_path / "joined.csv", "Export of 3 May", header, first, ",,,", header, *rest, "Total,,,,,,,1,2.5"
    )
    assert whole(load(joined, **OPTIONS)) == whole(load(write(tmp_path / "stays.csv", STAYS), **OPTIONS))


def test_a_header_with_no_known_name_is_found_above_empty_cells(tmp_path):
    records = read(write(tmp_path / "labs.csv", "urea,bmi\n4,\n5,30"), values="*")
    assert [row[3] for row in read_rows(records)] == [4, 5, 30]


def test_no_pattern_makes_a_feature_of_the_outcome_or_the_follow_up(tmp_path):
    data = write(tmp_path / "people.csv", "id,age,died,months,cycle,bmi,smoker\n7,50,1,3,2001,30,1")
    options = {"outcome": "died", "follow_up": "months", "covariates": ("smoker",)}
    assert [raw.code for raw in read(data, values="*|!cycle|died|months", **options).codes] == ["bmi"]
    assert [raw.code for raw in read(data, values="age|bmi", **options).codes] == ["age", "bmi"]


def test_each_row_of_a_patient_is_a_stay_unless_it_has_a_time(tmp_path):
    options = {"codes": {"dx": "dx*"}}
    stays = load(write(tmp_path / "a.csv", "record_id,mrn,dx1\n1,7,a\n2,7,b\n3,8,c"), **options)
    assert column(stays, "patient_id") == ["7", "7", "8"]
    visits = load(write(tmp_path / "b.csv", "mrn,date,dx1,dx2\n7,2020-01-02,a,\n7,2020-01-01,b,c"), **options)
    assert codes(visits) == {"7": ["b", "c", "a"]}


def test_a_system_column_applies_to_the_codes_of_its_row(tmp_path):
    data = write(tmp_path / "a.csv", "icd_version,dx1\n9,E850\n10,E850\n9,")
    assert [raw.system for raw in read(data, codes={"dx": "dx1"}).codes] == ["ICD9", "ICD10"]


@pytest.mark.parametrize("outcome", ["died", None])
@pytest.mark.parametrize("values", ["bmi", None])
def test_people_beside_long_tables(tmp_path, outcome, values):
    tables = {
        "people": "person_id,age,sex,died,income,bmi\n1,50,F,1,low,31\n2,60,M,0,high,22\n3,70,M,1,high,25",
        "conditions": "person_id,code\n1,asthma\n2,gout\n3,gout",
    }
    options = {
        "values": values,
        "outcome": outcome,
        "covariates": ("age", "income"),
        "observe": "stay",
        "min_patients": 2,
    }
    fitted = None if outcome else FittedPreparation(measured=True)  # as when a saved model scores
    cohort = load(folder(tmp_path, tables), fitted=fitted, **options)
    assert sorted(codes(cohort)["1"]) == ["asthma", "bmi"][: 1 + bool(values)]
    assert cohort.covariates.to_pydict() == {"age": [50, 60, 70], "income": ["low", "high", "high"]}
    assert not outcome or cohort.outcome.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"If it is a wide table.* --codes 'diagnosis=dx\[0-9\]\*', --flags"),
        ({"codes": {"diagnosis": "icd*"}}, r"no column fits --codes diagnosis=icd\*; .* has age, age_unit"),
        ({"values": "months", "columns": {"age_unit": "status"}}, "age_unit of .* not 'dead'"),
    ],
)
def test_messages(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path / "stays.csv", STAYS), **options)


@settings(max_examples=10, deadline=None)
@given(st.lists(st.lists(st.sampled_from(["a", "b", "c", None]), min_size=2, max_size=2), max_size=8))
def test_the_events_are_those_of_a_loop_over_the_cells(rows):
    rows = [["a", "b"], *rows]
    records = read(pd.DataFrame(rows, columns=["dx1", "dx2"]), codes={"dx": "dx*"})
    expected = [(str(i), "dx", cell, None, "") for i, row in enumerate(rows, 1) for cell in row if cell]
    assert (read_rows(records), len(records.subjects)) == (expected, len(rows))


def test_a_saved_model_reads_the_layout_again(tmp_path):
    lines = [f"{'ab'[i % 2]},{'cde'[i % 3]},{i % 17},{int(i % 5 < 1 + i % 2)}" for i in range(120)]
    data = write(tmp_path / "stays.csv", "dx1,dx2,lactate,died", *lines)
    options = {"codes": "diagnosis=dx*", "values": "lactate", "outcome": "died", "rank": 2, "folds": 2}
    result = phenoloom.run(data, **options)
    applied = phenoloom.apply(result, data, outcome="died")
    assert applied.cohort.events.value.tobytes() == result.cohort.events.value.tobytes()
    assert codes(applied.cohort) == codes(result.cohort)
