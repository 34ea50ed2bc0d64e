"""An event table gives one cohort however it was saved."""

import datetime
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions
from phenoloom.sources import scan
from phenoloom.sources.distinct import JOINT, distinct_rows, runs_of_rows
from phenoloom.sources.session import open_session
from phenoloom.study.loading import load_cohort
from tests.sources.tables import codes, folder, load, steps, whole, write

EVENTS = """patient_id,time,domain,code
1,2020-03-01 08:30,diagnosis,Œdème
1,2020-03-02 07:00,drug,heparin
2,2020-03-14 15:00,diagnosis,sepsis
2,2020-03-16 09:00,drug,heparin
"""
OUTCOMES = "patient_id,outcome\n1,1\n2,0\n"
OPTIONS = {"step": "6h", "observe": "48h"}
SAVED_AS = {
    "semicolons": lambda text: text.replace(",", ";").encode(),
    "tabs in UTF-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2).encode(),
    "title rows": lambda text: f"Export of 3 May\n\n{text}".encode(),
    "empty rows": lambda text: text.replace("\n", "\n\n,\n").encode(),
    "header case": lambda text: text.replace("patient_id", "Patient ID").replace("code", "CODE").encode(),
    "spaces": lambda text: text.replace(",", " , ").encode(),
    "joined files": lambda text: text.replace("\n2,", f"\n{text.split()[0]}\n2,", 1).encode(),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    path = tmp_path_factory.mktemp("clean")
    outcome = write(path / "y.csv", OUTCOMES)
    return whole(load(write(path / "e.csv", EVENTS), outcome=outcome, **OPTIONS))


@pytest.fixture
def read(tmp_path):
    outcome = write(tmp_path / "y.csv", OUTCOMES)
    return lambda data, **options: whole(load(data, outcome=outcome, **OPTIONS | options))


@pytest.mark.parametrize("way", SAVED_AS)
def test_text_as_people_save_it(tmp_path, clean, read, way):
    (tmp_path / "e.csv").write_bytes(SAVED_AS[way](EVENTS))
    (tmp_path / "y.csv").write_bytes(SAVED_AS[way](OUTCOMES))
    assert read(tmp_path / "e.csv") == clean


def frame():
    table = pd.DataFrame(
        [line.split(",") for line in EVENTS.splitlines()[1:]], columns=EVENTS.split()[0].split(",")
    )
    return table.astype({"patient_id": int, "time": "datetime64[ns]"})


@pytest.mark.parametrize(
    "layout", ["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M:%S", "%d-%b-%Y %H:%M"]
)
def test_date_spellings(clean, read, layout):
    assert read(frame().assign(time=lambda table: table.time.dt.strftime(layout))) == clean


def test_an_ambiguous_date_names_the_option_that_settles_it(tmp_path):
    data = write(tmp_path / "e.csv", "patient_id,time,code\n1,01/02/2024,a\n1,02/02/2024,b")
    with pytest.raises(InputError, match=r"row 1 .*'01/02/2024'.*--date-order dmy"):
        load(data)
    assert steps(load(data, step="1d", date_order="dmy"))["1"][1] == ("b", 1, 1)
    assert steps(load(data, step="1d", date_order="mdy"))["1"][1] == ("b", 31, 31)


def test_another_encoding_names_its_option(tmp_path, clean, read):
    (tmp_path / "e.csv").write_bytes(EVENTS.encode("cp1252"))
    with pytest.raises(InputError, match="--encoding"):
        read(tmp_path / "e.csv")
    assert read(tmp_path / "e.csv", encoding="cp1252") == clean


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        lambda table: table.astype({"patient_id": float, "code": "category"}).set_index("patient_id"),
        lambda table: table.assign(time=table.time.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        pa.table,
        pl.from_pandas,
        lambda table: pl.from_pandas(table).lazy(),
    ],
)
def test_frames(clean, read, convert):
    assert read(convert(frame())) == clean


def test_other_formats(tmp_path, clean, read):
    book = openpyxl.Workbook()
    for row in [["Export"], [], list(frame()), *frame().astype(object).values.tolist()]:
        book.active.append(row)
    book.save(tmp_path / "e.xlsx")
    with zipfile.ZipFile(tmp_path / "e.csv.zip", "w") as archive:
        archive.writestr("e.csv", EVENTS)
    written = [write(tmp_path / name, EVENTS) for name in ("e.parquet", "e.csv.gz")]
    for data in tmp_path / "e.xlsx", tmp_path / "e.csv.zip", *written:
        assert read(data) == clean


@pytest.mark.parametrize("name", ["{}.csv", "{}/part-00000-a1.snappy.parquet"])
def test_one_file_or_folder_a_domain(tmp_path, clean, read, name):
    for domain, rows in frame().groupby("domain"):
        write(tmp_path / name.format(domain), rows.drop(columns="domain").to_csv(index=False))
    (tmp_path / "notes.txt").write_bytes("Données".encode("cp1252"))
    folder(tmp_path / "out", {"phenotypes": "code,step\na,1", "report.html": ""}, ending="")
    assert read(tmp_path) == clean


@pytest.mark.parametrize("times", [[3, 5], [2.5, 4.5], [20240131, 20240202], ["2,5", "4,5"]])
def test_numbers_as_times(times):
    cohort = load({"patient_id": [1, 1], "code": [7, 8], "time": times}, step="1d")
    assert steps(cohort) == {"1": [("7", 0, 0), ("8", 2, 2)]}


def test_a_step_for_each_event():
    rows = {"patient_id": [1, 2, 1, 1], "code": list("cbab")}
    assert steps(load(rows, step="event")) == {
        "1": [("c", 0, 0), ("a", 1, 1), ("b", 2, 2)],
        "2": [("b", 0, 0)],
    }
    timed = rows | {"time": [datetime.date(2020, month, 1) for month in (9, 1, 2, 9)]}
    assert steps(load(timed, step="event"))["1"] == [("a", 0, 0), ("b", 1, 1), ("c", 1, 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("patient_id,code", "no rows"),
        ("patient_id,item\n1,a", r"no column code; its columns are patient_id, item.*--columns code=NAME"),
        ("1234,a\n5678,b", "header row missing"),
        ("patient_id,code,code\n1,a,b", "two columns named code"),
        ("patient_id,code\n1,a,b", "more cells"),
        ("patient_id;code;time\n1;a;20\n1;a;3.000", "thousands separator"),
        ("patient_id,code,time\n1,a,2020-01-01\n1,a,2020-02-30", r"row 2 .*'2020-02-30' is no date"),
    ],
)
def test_a_faulty_table_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(write(tmp_path / "e.csv", text))


def test_odd_names_stay_text(tmp_path):
    data = write(tmp_path / "it's [a] *.csv", '"who"" --",what\n1,\'); DROP TABLE x\n,b')
    cohort = load(data, columns={"patient_id": 'who" --', "code": "what"})
    assert (codes(cohort), cohort.flow.rows_dropped) == ({"1": ["'); DROP TABLE x"]}, {"no patient id": 1})


def test_subjects_keep_their_rows_across_batches(monkeypatch):
    monkeypatch.setattr(scan, "BATCH_ROWS", 8)
    monkeypatch.setattr(scan, "_MAX_SUBJECTS_HELD", 5)
    patients = np.random.default_rng(0).integers(9, size=300)
    found = codes(load({"patient_id": patients, "code": patients}))
    assert found == {str(patient): [str(patient)] * n for patient, n in enumerate(np.bincount(patients))}


@given(st.lists(st.tuples(st.sampled_from([None, 1, 2]), st.sampled_from([None, "a", "b"])), min_size=1))
def test_coded_rows_lead_back_to_their_cells(rows):
    columns = [
        pa.array(cells, kind) for cells, kind in zip(zip(*rows, strict=True), ("i8", "utf8"), strict=True)
    ]
    for encode in distinct_rows, runs_of_rows:
        position, texts = encode(columns)
        assert texts.take(position).to_pylist() == [f"{a or ''}{JOINT}{b or ''}" for a, b in rows]


def test_progress_is_reported():
    calls = []
    load_cohort(frame(), DataOptions(), progress=lambda *call: calls.append(call))
    assert calls[0][0].startswith("Reading")
    assert calls[-1][1] == 1


def test_duckdb_never_fetches_an_extension():
    with open_session() as session:
        query = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
        assert session.db.execute(query).fetchall() == [("false",), ("false",)]


def test_the_date_and_the_time_of_day_in_two_columns(clean, read):
    table = frame()
    assert read(table.assign(date=table.time.dt.normalize(), time=table.time.dt.strftime("%H:%M"))) == clean
    assert read(table.assign(date=table.time.dt.date)) == clean


@pytest.mark.parametrize("day", ["2020-01-0{}", "2020-01-0{}T00:00:00", "0{}JAN2020:00:00:00"])
def test_a_time_of_day_that_is_missing_leaves_the_date(day):
    rows = {"patient_id": [1, 1], "code": ["a", "b"], "date": [day.format(6), day.format(8)]}
    assert steps(load(rows | {"time": ["08:00", "NA"]}, step="1d"))["1"] == [("a", 0, 0), ("b", 2, 2)]


def test_ages_as_people_type_them():
    ages = ["> 89", "70 years", "#DIV/0!", "6.4E1", "0,5", "6 months"]
    cohort = load({"patient_id": range(6), "code": ["a"] * 6, "age": ages})
    assert cohort.stays["age"].to_pylist() == [90, 70, None, 64, 0.5, None]


@pytest.mark.parametrize(
    "day", ["{}/01/2020 0:00", "{}-JAN-20 12.00.00.000000 AM", "Jan {} 2020 12:00AM", "{}JAN2020:00:00:00"]
)
def test_a_date_beside_a_time_of_day_may_bear_a_midnight(day):
    rows = {"patient_id": [1] * 4, "code": list("abcd"), "time": ["08:00", "7:00", "NA", "09:00"]}
    rows["date"] = [day.format(16), day.format(18), day.format(19), "NA"]
    assert steps(load(rows, step="1d")) == {"1": [("a", 0, 0), ("d", 0, 0), ("b", 1, 1), ("c", 3, 3)]}


def test_a_mix_of_dates_and_numbers_names_both_tables(tmp_path):
    labels = write(tmp_path / "y.csv", "patient_id,outcome,discharge_time\n1,1,43905.4")
    with pytest.raises(InputError, match=r"frame has dates as times, but .*y.csv has plain numbers"):
        load({"patient_id": [1], "code": ["a"], "time": ["2020-03-13"]}, outcome=labels)
