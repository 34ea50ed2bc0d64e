"""The exported SQL and JSON give the scores of the model itself."""

import json
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
import sqlglot

import phenoloom
from phenoloom.portable.sql import DIALECTS

STORED = Path(__file__).parents[1] / "study" / "stored" / "format-1"
AWKWARD = [
    "it's",
    'say "no"',
    "a\\b",
    "50%_x",
    "x'); DROP TABLE events; --",
    "Ünï çödé",
    "two\nlines",
    "/* :a ? $1",
]
GROUPS = [
    {"diagnosis": ["E11.9", "E1165", "e11.22", "N18.3", "N184"], "drug": ["Metformin 500 mg tab", "INSULIN"]},
    {
        "diagnosis": ["I50.9", "I5023", "I48.0", "I48.91"],
        "drug": ["furosemide", "Furosemide 40 mg tab", "Ölmed"],
    },
    {"note": AWKWARD},
]


def cohort(n, seed):
    generator = np.random.default_rng(seed)
    members, rows = generator.random((n, 3)) < 0.3, []
    for stay, own in enumerate(members):
        for member, group in zip(own, GROUPS, strict=True):
            codes = [(domain, code) for domain, listed in group.items() for code in listed]
            rows += [(stay, *pair, None) for pair in codes if generator.random() < (0.6 if member else 0.03)]
        for name, level in (("Glucose", 100 + 90 * own[0]), ("Sodium", 140 - 9 * own[1])):
            values = generator.normal(level, 4 if name == "Sodium" else 15, generator.integers(3)).round(1)
            rows += [(stay, "measurement", name, value) for value in values]
        rows.append((stay, "note", "seen", None))
    events = pd.DataFrame(rows, columns=["stay_id", "domain", "code", "value"]).astype({"stay_id": str})
    age, sex = generator.integers(20, 90, n).astype(float), generator.choice(["female", "male"], n)
    died = generator.random(n) < 1 / (1 + np.exp(4 - members @ [1, 2, 0.5] - age / 40 - (sex == "male")))
    age[::17] = np.nan
    stays = pd.DataFrame({"stay_id": np.arange(n).astype(str), "age": age, "sex": sex, "outcome": died * 1})
    return events, stays.assign(follow_up=generator.integers(1, 900, n))


def as_data(events, stays, *columns):
    return events.merge(stays[["stay_id", *columns]]).assign(patient_id=lambda table: table.stay_id)


def on_duckdb(query, events, stays):
    return duckdb.connect().execute(query).df()


def on_sqlite(query, events, stays):
    with closing(sqlite3.connect(":memory:")) as db:
        events.to_sql("events", db)
        stays.to_sql("stays", db)
        return pd.read_sql(query, db)


def on_postgresql(query, events, stays):
    from adbc_driver_postgresql import dbapi

    if not (url := os.environ.get("PHENOLOOM_TEST_POSTGRESQL")):
        pytest.skip("set PHENOLOOM_TEST_POSTGRESQL to the URL of a scratch PostgreSQL database")
    with dbapi.connect(url) as db, db.cursor() as cursor:
        import pyarrow as pa

        for name, table in (("events", events), ("stays", stays)):
            cursor.adbc_ingest(name, pa.Table.from_pandas(table, preserve_index=False), temporary=True)
        cursor.execute(query)
        return cursor.fetch_arrow_table().to_pandas()


def assert_same_scores(found, expected):
    found = found.set_index("stay_id").loc[expected["stay_id"].to_pylist()]
    assert found.filter(like="phenotype").to_numpy().std() > 0.1
    for column in found:
        np.testing.assert_allclose(found[column], expected[column], atol=1e-5)


STUDIES = {
    "plain": ({}, ()),
    "category": ({"group": "diagnosis=category"}, ()),
    "ccs": ({"group": "diagnosis=ccs"}, ()),
    "prefix": ({"group": "diagnosis=prefix:3,note=prefix:4"}, ()),
    "map": ({"group": "diagnosis=MAP"}, ()),
    "covariates": ({"covariates": "age,sex"}, ("age", "sex")),
    "time to event": ({"follow_up": "follow_up", "horizon": "1y"}, ("follow_up",)),
}


@pytest.fixture(scope="module", params=STUDIES)
def study(request, tmp_path_factory):
    folder, (options, columns) = tmp_path_factory.mktemp("export"), STUDIES[request.param]
    (folder / "map.csv").write_text("code,group\nE11.9,sugar\nE11.65,sugar\nI50.9,heart\nI48.0,heart\n")
    options = {name: value.replace("MAP", str(folder / "map.csv")) for name, value in options.items()}
    data = as_data(*cohort(900, 0), "outcome", *columns)
    result = phenoloom.run(data, outcome="outcome", observe="stay", rank=3, folds=2, **options)
    result.model.save(folder / "model.npz")
    events, stays = cohort(150, 1)
    unseen = pd.DataFrame(
        {"stay_id": ["0", "1", "2"], "domain": "diagnosis", "code": ["E11.00", "i509", "Z99.2"]}
    )
    events = pd.concat([events, unseen], ignore_index=True)
    return (
        folder / "model.npz",
        events,
        stays,
        phenoloom.score(folder / "model.npz", as_data(events, stays, *columns)),
    )


@pytest.mark.parametrize("database", [on_duckdb, on_sqlite, on_postgresql])
def test_the_sql_gives_the_models_scores(study, database):
    model, events, stays, expected = study
    found = database(phenoloom.export(model, "sql"), events, stays)
    assert list(found.columns) == ["stay_id", "phenotype_1", "phenotype_2", "phenotype_3", "risk"]
    assert_same_scores(found, expected)


def test_the_documented_twenty_lines_give_them_from_the_json(study):
    model, events, _, expected = study
    definition, scope = json.loads(phenoloom.export(model)), {}
    page = (Path(__file__).parents[2] / "docs" / "export.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)\nwith open", page, re.S)[1], scope)
    assert any(feature["grade"] for feature in definition["features"])
    rows = []
    for stay, own in events.groupby("stay_id"):
        memberships, risk = scope["score"](definition, own[["domain", "code", "value"]].to_numpy().tolist())
        rows.append([stay, *memberships, risk])
    found = pd.DataFrame(rows, columns=["stay_id", "phenotype_1", "phenotype_2", "phenotype_3", "risk"])
    assert_same_scores(found.drop(columns=["risk"] * bool(definition["risk"]["covariates"])), expected)


@pytest.mark.parametrize("study", ["covariates"], indirect=True)
def test_every_dialect_is_one_statement_that_keeps_the_codes_text(study):
    model, events, stays, expected = study
    for dialect in DIALECTS:
        (query,) = sqlglot.parse(phenoloom.export(model, "sql", dialect=dialect), dialect)
        assert set(AWKWARD) <= {each.this for each in query.find_all(sqlglot.exp.Literal)}
    assert_same_scores(on_duckdb(phenoloom.export(model, "sql", dialect="duckdb"), events, stays), expected)
    assert_same_scores(on_sqlite(phenoloom.export(model, "sql", dialect="sqlite"), events, stays), expected)


@pytest.mark.parametrize("study", ["plain"], indirect=True)
def test_the_spellings_of_other_data_can_be_added(study):
    model, events, stays, _ = study
    events = events.replace({"code": {"furosemide": "FUROSEMIDE 20 MG/2ML IV SOLN"}})
    query = phenoloom.export(model, "sql", codes_of=as_data(events, stays))
    assert_same_scores(on_duckdb(query, events, stays), phenoloom.score(model, as_data(events, stays)))


def test_a_model_of_format_1_is_exported_and_a_temporal_one_is_refused():
    events = pd.read_csv(STORED / "events.csv", dtype=str)
    expected = phenoloom.score(STORED / "static.npz", STORED / "events.csv")
    assert_same_scores(on_duckdb(phenoloom.export(STORED / "static.npz", "sql"), events, None), expected)
    with pytest.raises(phenoloom.InputError, match="needs Python"):
        phenoloom.export(STORED / "temporal.npz")
