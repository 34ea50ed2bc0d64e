"""The share of a PostgreSQL warehouse that a cohort of 1% fetches, and whether files give the same cohort.

python benchmarks/warehouse.py URL [ROWS]

URL is a scratch database. The OMOP tables are generated inside it, in a schema that is dropped afterwards.
"""

import sys
import tempfile
import time
import uuid
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
from adbc_driver_postgresql import dbapi

from phenoloom.core.options import DataOptions
from phenoloom.sources import databases
from phenoloom.study.loading import load_cohort

VISITS, ROWS_A_VISIT = 4, 25  # for each person
DAY = "date '2015-01-01' + (visit / {persons} * 200 + visit % {persons} % 100)::int"
# Rows lie in no order of persons, as in a warehouse that is loaded day by day.
EVENTS = (
    """SELECT visit % {persons} AS person_id, visit AS visit_occurrence_id,
        abs(hashint8(n)) % 2000 + 1 AS {kind}_concept_id, 32817 AS {kind}_type_concept_id,"""
    + DAY
    + """ + (n / {visits} % 6)::int AS {date} {more}
    FROM (SELECT n, n % {visits} AS visit FROM generate_series(0::bigint, {visits} * {each} - 1) n) rows"""
)


def tables(n_rows):
    persons = n_rows // (VISITS * ROWS_A_VISIT)
    sizes = {"persons": persons, "visits": VISITS * persons}
    day, number = DAY.format(**sizes), ", abs(hashint8(n + 1)) % 1000 / 10.0::float8 AS value_as_number"
    return {
        "person": f"""SELECT n AS person_id, 1930 + n % 60 AS year_of_birth, 8507 AS gender_concept_id
            FROM generate_series(0, {persons - 1}) n""",
        "visit_occurrence": f"""SELECT visit AS visit_occurrence_id, visit % {persons} AS person_id,
            9201 AS visit_concept_id, {day} AS visit_start_date, {day} + 5 AS visit_end_date
            FROM generate_series(0, {sizes["visits"] - 1}) visit""",
        "death": """SELECT person_id, max(visit_end_date) AS death_date FROM visit_occurrence
            WHERE person_id % 13 = 0 GROUP BY 1""",
        "cohort": """SELECT 1 + (person_id % 100 > 0)::int AS cohort_definition_id, person_id AS subject_id,
            max(visit_start_date) AS cohort_start_date, max(visit_end_date) AS cohort_end_date
            FROM visit_occurrence GROUP BY person_id""",
        "concept": f"""SELECT n AS concept_id, 'Concept ' || n AS concept_name,
            CASE WHEN n > 2000 THEN 'Ingredient' END AS concept_class_id FROM generate_series(1, {persons + 2500}) n""",
        "concept_ancestor": """SELECT 2001 + concept_id / 10 AS ancestor_concept_id,
            concept_id AS descendant_concept_id FROM concept""",
        "condition_occurrence": EVENTS.format(
            kind="condition", date="condition_start_date", each=5, more="", **sizes
        ),
        "drug_exposure": EVENTS.format(
            kind="drug", date="drug_exposure_start_date", each=8, more="", **sizes
        ),
        "measurement": EVENTS.format(
            kind="measurement", date="measurement_date", each=12, more=number, **sizes
        ),
    }


def seen(cohort):
    """All that a model sees, whatever the order of the rows."""
    events = cohort.events
    stay = np.repeat(np.arange(len(cohort)), np.diff(events.offsets))
    rows = np.c_[stay, events.code, events.first_step, np.nan_to_num(events.value, nan=-1)]
    return cohort.stays.to_pydict(), cohort.codes, sorted(rows.tolist())


def measure(url, folder, total):
    options, fetched, copied = (
        DataOptions(cohort_id=1, outcome="mortality", observe="3d"),
        [],
        databases._copied,
    )

    def counted(session, stream):
        copy = copied(session, stream)
        fetched.append(session.db.execute(f"SELECT count(*) FROM {copy}").fetchone()[0])
        return copy

    began = time.perf_counter()
    with mock.patch.object(databases, "_copied", counted):
        ours = load_cohort(url, options)
    print(f"{len(ours):,} windows, {len(ours.events.code):,} events, {time.perf_counter() - began:.1f} s")
    print(f"fetched {sum(fetched):,} of {total:,} rows: {sum(fetched) / total:.2%}", flush=True)
    files = load_cohort(folder, options)
    print(f"rows accounted for: {ours.flow.rows_read:,}; from the files: {files.flow.rows_read:,}")
    print(f"the same cohort as the files: {seen(ours) == seen(files)}")


def main(url, n_rows=20_000_000):
    schema, total = f"warehouse_{uuid.uuid4().hex}", 0
    with (
        dbapi.connect(url, autocommit=True) as connection,
        connection.cursor() as cursor,
        tempfile.TemporaryDirectory() as folder,
    ):
        cursor.execute(f"CREATE SCHEMA {schema}")
        try:
            cursor.execute(f"SET search_path = {schema}")
            for table, query in tables(int(n_rows)).items():
                cursor.execute(f"CREATE UNLOGGED TABLE {table} AS {query}")
                cursor.execute(f"ANALYZE {table}")
                cursor.execute(f"SELECT * FROM {table}")
                batches = cursor.fetch_record_batch()
                with pq.ParquetWriter(Path(folder, f"{table}.parquet"), batches.schema) as file:
                    for batch in batches:
                        file.write_batch(batch)
                        total += len(batch)
            measure(f"{url}{'&' if '?' in url else '?'}schema={schema}", folder, total)
        finally:
            cursor.execute(f"DROP SCHEMA {schema} CASCADE")


if __name__ == "__main__":
    main(*sys.argv[1:])
