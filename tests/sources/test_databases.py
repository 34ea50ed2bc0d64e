import sqlite3
import traceback
import zipfile
from contextlib import closing
from urllib.parse import urlsplit

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest

import phenoloom
from phenoloom.core.errors import InputError
from phenoloom.study.loading import describe_data
from tests.sources.tables import MIMIC_III, codes, folder, load, whole

OPTIONS = {"outcome": "mortality", "observe": "stay", "step": "1d", "domains": ("diagnosis", "drug")}


def test_sqlite_and_duckdb_give_what_the_files_give(tmp_path):
    files = folder(tmp_path / "files", MIMIC_III)
    with closing(sqlite3.connect(tmp_path / "a.db")) as lite, duckdb.connect(tmp_path / "b.db") as duck:
        for path in files.iterdir():
            pd.read_csv(path).to_sql(path.stem, lite, index=False)
            duck.read_csv(str(path)).to_table(path.stem)
    expected = whole(load(files, **OPTIONS))
    for data in f"sqlite:///{tmp_path}/a.db", f"duckdb:///{tmp_path}/b.db", *tmp_path.glob("*.db"):
        assert whole(load(data, **OPTIONS)) == expected


def test_an_event_table_is_found_or_chosen_among_others(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as db:
        db.executescript(
            """CREATE TABLE drug AS SELECT 1 AS patient_id, 'a' AS code, 'Ann' AS surname, 1 AS died;
            CREATE TABLE lab AS SELECT 1 AS patient_id, 'b' AS code; CREATE TABLE staff (surname);"""
        )
    url = f"sqlite:///{tmp_path}/a.db"
    assert load(url).codes.domains == ("drug", "lab")
    cohort = load(f"{url}?table=drug", outcome="died", observe="stay")
    assert (codes(cohort), cohort.outcome[0]) == ({"1": ["a"]}, 1)
    with pytest.raises(InputError, match="no database file"):
        load(f"sqlite:///{tmp_path}/absent.db")
    assert not (tmp_path / "absent.db").exists()


def test_postgresql_gives_what_the_files_give(tmp_path, postgresql):
    files = folder(tmp_path, MIMIC_III)
    url = postgresql({path.stem: pa.csv.read_csv(path) for path in files.iterdir()})
    assert whole(load(url, **OPTIONS)) == whole(load(files, **OPTIONS))


def test_the_mimic_demo_in_postgresql(public_data, postgresql):
    files = public_data / "mimic-iv-demo"
    text = pa.csv.ConvertOptions(column_types={"icd_code": pa.string()}, strings_can_be_null=True)
    paths = [
        path for path in files.glob("*/*.csv.gz") if not path.name.startswith(("emar", "input", "output"))
    ]
    url = postgresql({path.name[:-7]: pa.csv.read_csv(path, convert_options=text) for path in paths})
    for options in OPTIONS, {"outcome": "mortality"}:
        assert whole(load(url, **options)) == whole(load(files, **options))


def test_the_password_reaches_no_output(tmp_path, postgresql):
    random = np.random.default_rng(0)
    events = {"patient_id": random.integers(60, size=900), "code": random.integers(12, size=900)}
    url = postgresql({"events": pa.table(events)})
    password = urlsplit(url).password or pytest.skip("the server's URL has no password")
    phenoloom.run(url, out=tmp_path / "out", rank=2)
    with zipfile.ZipFile(tmp_path / "out" / "model.npz") as model:
        written = [*map(model.read, model.namelist()), *(path.read_bytes() for path in tmp_path.rglob("*.*"))]
    for encoding in "utf-8", "utf-32-le":
        assert not any(password.encode(encoding) in content for content in written)

    wrong = url.replace(f":{password}@", ":wr%40ng-word@")
    with pytest.raises(InputError, match="authentication failed") as fault:
        load(wrong)
    assert "ng-word" not in "".join(traceback.format_exception(fault.value))


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:s3cret@server/db",
        "postgresql+psycopg://ann:s3@c/r?et@server/db",
        "postgresql://server/db?user=ann&password=s3cret@x",
        "postgresql:/ann:s3cret@server/db",
        "host=server password=s3cret",
    ],
)
def test_a_url_is_shown_without_its_password(url):
    assert "server" in describe_data(url)
    assert "s3" not in describe_data(url)


def test_another_kind_of_url_is_refused():
    with pytest.raises(InputError, match=r"^mysql://server/db: a database URL begins with"):
        load("mysql://ann:s3cret@server/db")


def test_postgresql_reads_partitions_once_and_sees_materialized_views(tmp_path, postgresql):
    from adbc_driver_postgresql import dbapi

    url = postgresql({"raw": pa.table({"who": [1], "what": ["sepsis"]})})
    server, schema = url.split("?schema=")
    with dbapi.connect(server, autocommit=True) as connection, connection.cursor() as cursor:
        for statement in (
            f"SET search_path = {schema}",
            "CREATE TABLE drug (patient_id int, code text) PARTITION BY LIST (patient_id)",
            "CREATE TABLE some_drugs PARTITION OF drug DEFAULT",
            "INSERT INTO drug VALUES (1, 'heparin')",
            "CREATE MATERIALIZED VIEW diagnosis AS SELECT who AS patient_id, what AS code FROM raw",
        ):
            cursor.execute(statement)
    assert sorted(codes(load(url))["1"]) == ["heparin", "sepsis"]
    assert codes(load(f"{url}&table=some_drugs")) == {"1": ["heparin"]}


def test_a_dated_copy_or_an_empty_twin_of_a_table_is_not_read(tmp_path):
    files = folder(tmp_path / "files", MIMIC_III)
    path = tmp_path / "100%25 a#b.duckdb"  # none of which a URL would leave as it is
    with duckdb.connect(path) as db:
        for file in files.iterdir():
            db.read_csv(str(file)).to_table(file.stem)
        db.execute("CREATE TABLE prescriptions_2020 AS FROM prescriptions")
        db.execute("CREATE SCHEMA blank; CREATE TABLE blank.admissions AS FROM admissions LIMIT 0")
    cohort = load(path, **OPTIONS)
    assert whole(cohort) == whole(load(files, **OPTIONS))
    assert {"main.prescriptions_2020", "blank.admissions"} <= cohort.flow.unread.keys()
