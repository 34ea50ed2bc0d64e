"""A cell means the same however a program has spelt it, in every source."""

import datetime
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from phenoloom.core.durations import DAY
from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions
from phenoloom.core.records import NO_TIME
from phenoloom.sources.cells import clean_table
from phenoloom.sources.opening import open_records
from phenoloom.sources.scan import Scanner
from phenoloom.sources.session import open_session
from phenoloom.sources.stores import frame_store
from phenoloom.sources.times import Clock
from tests.sources.tables import EICU, MIMIC_III, OMOP, codes, folder, load, steps, whole, write


def records(columns, **options):
    size = len(next(iter(columns.values())))
    rows = {"patient_id": ["1"] * size, "code": ["a"] * size} | columns
    with open_records(rows, DataOptions(**options), "stay") as read:
        return read


def times(cells, **options):
    """Each cell as ISO text: a bare date where it is read as one, and None where it is blank."""
    (rows,) = records(cells if isinstance(cells, dict) else {"time": cells}, **options).batches
    return [
        None if time == NO_TIME else str(np.datetime64(int(time), "us"))[: 10 if dated else 19]
        for time, dated in zip(rows.time, rows.dated, strict=True)
    ]


def cleaned(columns, clock=None, **roles):
    with open_session() as session:
        table = frame_store(session, columns).entries[0].open(())
        query = clean_table(session, clock or Clock(), table, **roles).query
        return session.db.sql(query).to_arrow_table().to_pydict()


def respelt(tables, old, new):
    return {table: pd.Series(text).str.replace(old, new, regex=True)[0] for table, text in tables.items()}


def test_spellings_of_a_time():
    spellings = [
        *("31JAN2024:14:30:00", "31jan2024 14:30:00", "31JAN24:14:30", "31-JAN-24 02.30.00.000000000 PM"),
        *("31-JAN-24 03.30.00.000000 PM +01:00", "2024-01-31-14.30.00.000000", "Jan 31 2024  2:30PM"),
        *("Jan 31 2024  2:30:00:000PM", "20240131T143000Z", "20240131 1430", "2024-01-31T1430"),
        *("Wed Jan 31 14:30:00 2024", "Wed Jan 31 14:30:00 UTC 2024", "Wed, 31 Jan 2024 14:30:00 GMT"),
        *("2024-01-31 14:30:00 UTC", "2024-01-31 14:30:00+00", "2024-01-31 15:30+01", "2024-01-31 02:30 PM"),
        *(
            "2024-01-31 14:30:00.0000000 +00:00",
            "2024-01-31T15:30:00+01:00[Europe/Paris]",
            "31.01.2024 14.30",
        ),
        *(
            "31/01/2024 14h30",
            "2024年1月31日 14:30",
            "2024. 1. 31. 14:30",
            "2024/01/31 14:30",
            "202401311430",
            "2024-01-31 09:30:00 EST",
        ),
    ]
    assert dict(zip(spellings, times(spellings), strict=True)) == dict.fromkeys(
        spellings, "2024-01-31T14:30:00"
    )


@pytest.mark.parametrize(
    "cell", [1706711400, 1706711400.0, 1706711400 * 10**3, 1706711400 * 10**9, 20240131143000]
)
def test_a_moment_as_a_number(cell):
    assert times([cell, 0, None]) == ["2024-01-31T14:30:00", None, None]


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31 00:00:00.000", "2024-02-01 00:00:00 UTC"],
        ["2024-01-31T00:00:00+02:00", "2024-02-01T00:00:00+02:00"],
        ["31JAN2024:00:00:00", "2/1/2024 12:00:00 AM"],
        ["20240131.0", "20240201.0"],
        [1706659200, 1706745600],
        pd.date_range("2024-01-31", periods=2),
        pd.date_range("2024-01-31", periods=2, tz="Asia/Seoul"),
    ],
)
def test_a_column_of_midnights_holds_dates(cells):
    assert times(cells, date_order="mdy") == ["2024-01-31", "2024-02-01"]


def test_midnights_among_times_of_day():
    hourly = list(pd.date_range("2024-01-01", periods=24 * 40, freq="h"))
    assert times(hourly)[0] == "2024-01-01T00:00:00"
    assert times(hourly + hourly[::24] * 3)[0] == "2024-01-01"
    mixed = {"time": [hourly[0], hourly[0], hourly[9]], "domain": ["diagnosis", "drug", "drug"]}
    assert times(mixed) == ["2024-01-01", "2024-01-01T00:00:00", "2024-01-01T09:00:00"]


def test_a_row_entered_on_a_date_is_known_only_when_that_day_ends():
    (rows,) = records({"time": ["2024-01-01 08:00"], "recorded_time": ["2024-01-02"]}).batches
    assert rows.known[0] == np.datetime64("2024-01-03", "us").astype(int) - 1


def test_placeholder_dates_are_blank_and_counted():
    cells = ["2024-01-31", "9999-12-31", "0001-01-01", "1753-01-01", "1900-01-01 00:00:00", "1970-01-01"]
    assert times([*cells, "0000-00-00 00:00:00", "infinity"]) == ["2024-01-31"] + [None] * 7
    assert records({"time": cells}).cleaned == {"placeholder dates, read as blank": 5}
    assert times([20240131, 99991231, 0]) == ["2024-01-31", None, None]
    assert times(["1970-01-01", "1970-01-04"]) == ["1970-01-01", "1970-01-04"]


def test_the_users_own_words_for_no_value():
    with pytest.raises(InputError, match=r"row 2.*'pending'.*--missing"):
        times(["2024-01-31", "pending"])
    cells = ["2024-01-31", "pending", "1111-11-11", "1950-05-05"]
    assert times(cells, missing=("pending", "1950-05-05")) == ["2024-01-31", None, None, None]
    rows = {"patient_id": [9, 9, 9], "code": ["a", "b", "UNK"], "time": [1, 9, 2], "age": [9.0] * 3}
    cohort = load(rows, missing=("9", "UNK"), step="1d")
    assert (steps(cohort), cohort.stays["age"].to_pylist()) == ({"9": [("a", 0, 0), ("b", 0, 0)]}, [None])


def test_words_for_no_value_in_an_event_table():
    rows = {
        "patient_id": ["1", "1", "1", "NULL"],
        "code": ["NA", "b", "\\N", "a"],
        "site": ["NA", None, "nan", "x"],
    }
    read = records(rows)
    assert read.dropped == {"no code": 1, "no patient id": 1}
    assert set(read.subjects["site"].to_pylist()) == {""}
    assert codes(load(rows)) == {"1": ["NA", "b"]}


def test_ids_that_became_floats(tmp_path):
    rows = {"patient_id": ["100000", "100000.0", "1e+05", "1.5", "12E3"], "code": ["a"] * 5}
    assert {key: len(own) for key, own in codes(load(rows)).items()} == {"100000": 3, "1.5": 1, "12E3": 1}
    outcome = write(tmp_path / "y.csv", "patient_id,outcome\n1.0,1\n2.0,0")
    assert load({"patient_id": [1, 2], "code": [7, 8]}, outcome=outcome, observe="stay").outcome.tolist() == [
        1,
        0,
    ]


@pytest.mark.parametrize("cell", ["1.23457E+11", "1,23457E+11", "9007199254740992.0", 1.2345678901234567e18])
def test_a_rounded_id_is_refused(cell):
    with pytest.raises(InputError, match="has been rounded"):
        records({"patient_id": [cell]})
    with pytest.raises(Exception, match="has been rounded"):
        cleaned({"id": [cell]}, ids=["id"])


def test_a_table_is_cleaned_for_sql():
    columns = {
        "id": ["1.0", " 2", "NA"],
        "item": ["NA", "NULL", "x"],
        "day": ["31JAN2024", "NULL", "31DEC9999"],
        "moment": ["1706711400", "NA", "0"],
        "born": ["01-JAN-70", "15-MAY-50", "."],
    }
    assert cleaned(columns, ids=["id"], verbatim=["item"], times=["day", "moment"], births=["born"]) == {
        "id": ["1", "2", None],
        "item": ["NA", None, "x"],
        "day": [datetime.date(2024, 1, 31), None, None],
        "moment": [datetime.datetime(2024, 1, 31, 14, 30), None, None],
        "born": [datetime.date(1970, 1, 1), datetime.date(1950, 5, 15), None],
    }


def test_small_numbers_among_dates_need_their_unit():
    with pytest.raises(InputError, match="1d since 1970"):
        cleaned({"t": [19753]}, Clock(kind="calendar"), times=["t"])
    for cell, clock in (19753, Clock(DAY, None, "calendar", True)), (2460340.5, Clock(kind="calendar")):
        assert cleaned({"t": [cell]}, clock, times=["t"]) == {"t": [datetime.date(2024, 1, 31)]}


def test_a_time_falls_back_on_its_next_column():
    columns = {"a": ["2024-01-31 08:00", "NA", "1900-01-01 00:00"], "b": ["20240131", "20240201", "20240202"]}
    with open_session() as session:
        table = frame_store(session, columns).entries[0].open(())
        read = Scanner(session, Clock()).small_table(table, {"start": ["a", "b"]}, ("start",))
    assert [str(time)[:13] for time in read["start"].cast(pa.timestamp("us")).to_pylist()] == [
        "2024-01-31 08",
        "2024-02-01 00",
        "2024-02-02 00",
    ]
    assert read["start_dated"].to_pylist() == [False, True, True]


def _moment(layout):
    return lambda match: pd.Timestamp(match[0]).strftime(layout)


_ISO = r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?"
RESPELLINGS = {
    "NA": (r"(?m)(?<=,)(?=,|$)", "NA"),
    "NULL": (r"(?m)(?<=,)(?=,|$)", "NULL"),
    "float ids": (r"(?m)^( +\d{1,3}),", r"\1.0,"),
    "SAS": (_ISO, _moment("%d%b%Y:%H:%M:%S")),
    "SQL Server": (_ISO, _moment("%Y-%m-%d %H:%M:%S.000")),
    "compact": (_ISO, _moment("%Y%m%d%H%M%S")),
    "epoch": (_ISO, lambda match: str(pd.Timestamp(match[0]).value // 10**9)),
}


@pytest.mark.parametrize("way", RESPELLINGS)
@pytest.mark.parametrize("tables", [OMOP, MIMIC_III, EICU], ids=["omop", "mimic", "eicu"])
def test_described_sources_in_other_spellings(tmp_path, tables, way):
    options = {"outcome": "mortality", "observe": "stay", "step": "1d", "domains": ("diagnosis", "drug")}
    expected = whole(load(folder(tmp_path / "clean", tables), **options))
    assert whole(load(folder(tmp_path / "other", respelt(tables, *RESPELLINGS[way])), **options)) == expected


def test_epochs_in_sqlite(tmp_path):
    with closing(sqlite3.connect(tmp_path / "e.db")) as db:
        db.executescript(
            """CREATE TABLE events (patient_id, code, time REAL);
            INSERT INTO events VALUES (1, 'a', 1583020800.0), (1.0, 'b', 1583193600.0);"""
        )
    assert steps(load(tmp_path / "e.db", step="1d")) == {"1": [("a", 0, 0), ("b", 2, 2)]}


def since(year, moment, unit="s"):
    return str((np.datetime64(moment, unit) - np.datetime64(str(year), unit)).astype(int))


@pytest.mark.parametrize("year", [1960, 1970])
def test_numbers_beside_a_written_birth_need_their_origin(year):
    rows = {"patient_id": [1], "code": ["a"], "time": [since(year, "2010-06-01T08:00")]}
    assert len(load(rows)) == 1  # with no other dates, the origin changes nothing
    with pytest.raises(InputError, match="1s since 1960"):
        load(rows | {"birth_date": ["1950-01-01"]})
    for birth, unit in ("1950-01-01", "1s"), (since(year, "1950-01-01", "D"), "1d"):
        cohort = load(rows | {"birth_date": [birth]}, time_unit=f"{unit} since {year}")
        assert cohort.stays["age"].to_pylist() == [60]


def test_written_times_confirm_the_origin_or_refuse_it():
    rows = {"patient_id": [1], "code": ["a"], "admit_time": ["2010-05-30 07:00"]}
    assert steps(load(rows | {"time": [since(1970, "2010-06-01T08:00")]}, step="1d")) == {"1": [("a", 2, 2)]}
    with pytest.raises(InputError, match="Say where they count from"):
        load(rows | {"time": [since(1960, "2010-06-01T08:00")]}, step="1d")


def test_omop_in_the_days_of_sas(tmp_path):
    dated = respelt(OMOP, r"(\d{4}-\d\d-\d\d)( [\d:]+)?", lambda match: match[1])
    days = respelt(dated, r"\d{4}-\d\d-\d\d", lambda match: since(1960, match[0], "D"))
    data = folder(tmp_path / "days", days)
    for unit in None, "1d":
        with pytest.raises(InputError, match="1d since 1960"):
            load(data, time_unit=unit)
    assert whole(load(data, time_unit="1d since 1960")) == whole(load(folder(tmp_path / "dated", dated)))
