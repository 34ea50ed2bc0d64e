"""A database sends only what a cohort needs, and the cohort is the one that files give."""

import datetime
import sqlite3
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from phenoloom.core.errors import InputError
from phenoloom.sources import databases
from phenoloom.sources.subsets import LEFT_IN_DATABASE
from tests.sources.tables import load, whole, write

PERSONS = 1000


def days(numbers):
    return [datetime.date(2020, 1, 1) + datetime.timedelta(int(number)) for number in numbers]


def warehouse(spelt=int):
    """Everyone has a stay on days 40 to 50, and rows before, in and after it. Cohort 1 is a hundredth."""
    random, everyone = np.random.default_rng(0), np.arange(PERSONS)
    person = np.repeat(everyone, 40)
    day, ids = random.integers(90, size=len(person)), list(map(spelt, everyone))
    events = {"person_id": list(map(spelt, person))}
    concepts = np.arange(1, 5000)
    tables = {
        "person": {"person_id": ids, "year_of_birth": [1950] * PERSONS},
        "visit_occurrence": {
            "visit_occurrence_id": everyone,
            "person_id": ids,
            "visit_concept_id": [9201] * PERSONS,
            "visit_start_date": days([40] * PERSONS),
            "visit_end_date": days([50] * PERSONS),
        },
        "death": {"person_id": ids[::200], "death_date": days([50] * 5)},
        "cohort": {
            "cohort_definition_id": 1 + (everyone % 100 > 0),
            "subject_id": ids,
            "cohort_start_date": days([40] * PERSONS),
            "cohort_end_date": days([50] * PERSONS),
        },
        "condition_occurrence": events
        | {
            "condition_concept_id": random.integers(1, 5, len(day)),
            "condition_type_concept_id": [32817] * len(day),
            "condition_start_date": days(day),
        },
        "drug_exposure": events
        | {
            "drug_concept_id": random.integers(10, 20, len(day)),
            "drug_exposure_start_date": days(day),
            "drug_exposure_end_date": days(day + random.integers(30, size=len(day))),
        },
        "concept": {
            "concept_id": concepts,
            "concept_name": [f"Concept {each}" for each in concepts],
            "concept_class_id": ["Ingredient"] * len(concepts),
        },
        "concept_ancestor": {"ancestor_concept_id": 100 + concepts // 5, "descendant_concept_id": concepts},
    }
    return {name: pa.table(columns) for name, columns in tables.items()}


def as_files(tables, path):
    (path / "files").mkdir()
    for name, table in tables.items():
        pq.write_table(table, path / "files" / f"{name}.parquet")
    return path / "files"


def as_sqlite(tables, path):
    with closing(sqlite3.connect(path / "a.db")) as db:
        for name, table in tables.items():
            table.to_pandas().astype(str).to_sql(name, db, index=False)
    return path / "a.db"


@pytest.fixture
def fetched(monkeypatch):
    """The number of rows in each answer of a database."""
    sizes, copied = [], databases._copied

    def counted(session, stream):
        rows = stream.read_all()
        sizes.append(len(rows))
        return copied(session, rows.to_reader())

    monkeypatch.setattr(databases, "_copied", counted)
    return sizes


def assert_same(database, files, **options):
    ours, expected = load(database, **options), load(files, **options)
    assert whole(ours) == whole(expected) and len(ours) == PERSONS // 100
    assert ours.flow.rows_read == expected.flow.rows_read
    return ours.flow.rows_read - ours.flow.rows_dropped[LEFT_IN_DATABASE]


@pytest.mark.parametrize("spelt", [int, "it's \\ {}".format], ids=["numbers", "text"])
def test_postgresql_sends_a_cohorts_persons_and_times(tmp_path, postgresql, fetched, spelt):
    tables = warehouse(spelt)
    url, files = postgresql(tables), as_files(tables, tmp_path)
    sent = assert_same(url, files, cohort_id=1, outcome="mortality", observe="5d", step="1d")
    assert sum(fetched) < 0.01 * sum(map(len, tables.values())) and sent < 400
    assert_same(url, files, cohort_id=1, step="1d")
    # History counts wherever it lies, so every row of the ten persons is needed.
    assert assert_same(url, files, cohort_id=1, known={"diagnosis:*": "before"}) == 800


def test_labels_send_the_window_before_each_prediction(tmp_path, postgresql):
    tables = warehouse()
    url, files = postgresql(tables), as_files(tables, tmp_path)
    rows = [f"{person},2020-02-20 12:00:00,{person % 200 == 0}" for person in range(0, PERSONS, 100)]
    labels = write(tmp_path / "labels.csv", "subject_id,prediction_time,boolean_value", *rows)
    recent, all_before = (assert_same(url, files, outcome=labels, observe=each) for each in ("20d", "stay"))
    assert recent < all_before < 800


def test_sqlite_sends_a_cohorts_persons_however_their_ids_are_spelt(tmp_path, fetched):
    tables = warehouse(str)
    spelt = ["0.0", " 100", "2e+02", *tables["drug_exposure"]["person_id"].to_pylist()[3:]]
    tables["drug_exposure"] = tables["drug_exposure"].set_column(0, "person_id", pa.array(spelt))
    assert assert_same(as_sqlite(tables, tmp_path), as_files(tables, tmp_path), cohort_id=1) == 800
    assert sum(fetched) < 0.03 * sum(map(len, tables.values()))


def test_the_cohort_table_can_be_named(tmp_path):
    tables = warehouse()
    expected = whole(load(as_files(tables, tmp_path), cohort_id=1))
    tables["my_study"] = tables.pop("cohort")
    database = as_sqlite(tables, tmp_path)
    for name in "My_Study", "main.my_study":
        assert whole(load(database, cohort_id=1, cohort_table=name)) == expected
    for options, message in (
        ({"cohort_id": 1, "cohort_table": "results.my_study"}, "no table results.my_study, which"),
        ({"cohort_id": 3, "cohort_table": "my_study"}, "no cohort 3; it has 1, 2"),
        ({"cohort_table": "my_study"}, "needs --cohort-id"),
    ):
        with pytest.raises(InputError, match=message):
            load(database, **options)


def test_an_export_is_read_under_the_names_that_warehouses_give(tmp_path):
    tables = warehouse()
    names = ("data_0_0_{}.snappy", "part-00000000000{}", "000{}_part_00", "part-0000{}-1f3a-c000.snappy")
    for number, (name, table) in enumerate(tables.items()):
        (folder := tmp_path / "export" / name).mkdir(parents=True)
        for shard, rows in enumerate((table[:3], table[3:])):
            pq.write_table(rows, folder / f"{names[number % 4].format(shard)}.parquet")
    expected = whole(load(as_files(tables, tmp_path), cohort_id=1))
    assert whole(load(tmp_path / "export", cohort_id=1)) == expected
