"""Reading an event table, beside a bare DuckDB scan of the same file.

    python benchmarks/reading.py                                 10 million rows in each layout
    python benchmarks/reading.py --rows 100000000 --layouts parquet --repeats 1
    python benchmarks/reading.py --values                        values beside as many codes, and a wide table

The bare scan fetches every cell of the file as Arrow batches, and keeps none. "Read" ends with every row
checked and coded, "cohort" adds the stays and their events in time order, and "tensors" adds both tensors.
With --values, the same rows are timed as codes and as 40 measurements, up to the static model's graded matrices.
Each measurement has a process of its own, so that its peak memory is its own.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pandas  # noqa: F401  # Arrow imports it on first use, and no import is timed
from common import peak_megabytes, show

from phenoloom.core.options import DataOptions
from phenoloom.prepare.tensors import learn_vocabulary, to_matrices, to_sequences
from phenoloom.sources.opening import open_records
from phenoloom.study.loading import load_cohort

LAYOUTS = {
    "csv": "events.csv",
    "csv.gz": "events.csv.gz",
    "shuffled-csv": "shuffled.csv",
    "parquet": "events.parquet",
}
OPTIONS = DataOptions(step="1d")
duckdb.execute("SET enable_progress_bar = false")


def write_events(path, rows):
    """100 events a stay over ten days, from 2,000 codes of falling frequency."""
    stay = f"hash(i, 0) % {rows // 100}" if "shuffled" in path.name else "i // 100"
    duckdb.execute(
        f"""COPY (SELECT stay * 2 // 3 AS patient_id, stay + 5000000 AS stay_id,
            TIMESTAMP '2020-01-01' + to_minutes((stay * 20 + (hash(i, 1) % 14400))::BIGINT) AS time,
            CASE WHEN number % 2 = 0 THEN 'diagnosis' ELSE 'drug' END AS domain, 'K' || number AS code
        FROM (SELECT i, ({stay})::BIGINT AS stay, floor(2000 * pow(hash(i, 2) / 2e19, 3))::INTEGER AS number
            FROM range({rows}) AS rows(i))) TO '{path}'"""
    )


def write_variant(path, rows, kind):
    """The events as they are, as values of 40 tests with a unit, or as 20 columns of codes a stay."""
    events = path.with_name(f"codes-{path.name}")
    write_events(events, rows)
    test = "substr(code, 2)::INTEGER % 40"
    noise = "hash(stay_id, time, code) / 2e19"
    query = {
        "codes": "FROM events",
        "values": f"""SELECT patient_id, stay_id, time, 'T' || {test} AS code,
            round((1 + {test}) * exp(pow({noise}, 3)), 2) AS value, 'mg/dL' AS unit FROM events""",
        "wide": f"""SELECT {", ".join(f"codes[{i}] AS dx{i}" for i in range(1, 21))}
            FROM (SELECT list(code) AS codes FROM (FROM events SELECT code, row_number() OVER () - 1 AS i)
            GROUP BY i // 20)""",
    }[kind]
    duckdb.execute(f"COPY (WITH events AS (FROM '{events}') {query}) TO '{path}'")
    events.unlink()


def graded(path, kind):
    prepared = load_cohort(path, DataOptions(codes={"diagnosis": "dx*"} if kind == "wide" else {}))
    return to_matrices(prepared, learn_vocabulary(prepared))


def values_beside_codes(layout, rows, repeats):
    best = {}
    for kind in ("codes", "values", "wide"):
        with TemporaryDirectory() as folder:
            path = Path(folder, LAYOUTS[layout])
            alone(write_variant, path, rows, kind)
            best[kind] = min(alone(graded, path, kind) for _ in range(repeats))
    return [
        {"layout": layout, "cells": kind, "seconds": wall, "x codes": wall / best["codes"][0]}
        | {"CPU seconds": cpu, "peak MB": peak}
        for kind, (wall, cpu, peak) in best.items()
    ]


def scan(path):
    for _ in duckdb.sql(f"SELECT * FROM '{path}'").to_arrow_reader(1_000_000):
        pass


def read(path):
    with open_records(path, OPTIONS, "temporal"):
        pass


def cohort(path):
    return load_cohort(path, OPTIONS)


def tensors(path):
    prepared = cohort(path)
    vocabulary = learn_vocabulary(prepared)
    return to_matrices(prepared, vocabulary), to_sequences(prepared, vocabulary)


def measure(job, *arguments):
    wall, cpu = time.perf_counter(), time.process_time()
    job(*arguments)
    return time.perf_counter() - wall, time.process_time() - cpu, peak_megabytes()


def alone(job, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, job, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--values", action="store_true")
    arguments, results = parser.parse_args(), []
    for layout in arguments.layouts:
        if arguments.values:
            results += values_beside_codes(layout, arguments.rows, arguments.repeats)
            continue
        with TemporaryDirectory() as folder:
            path = Path(folder, LAYOUTS[layout])
            alone(write_events, path, arguments.rows)
            best = {
                job.__name__: min(alone(job, path) for _ in range(arguments.repeats))
                for job in (scan, read, cohort, tensors)
            }
        results += [
            {"layout": layout, "up to": name, "seconds": wall, "x scan": wall / best["scan"][0]}
            | {"CPU seconds": cpu, "peak MB": peak}
            for name, (wall, cpu, peak) in best.items()
        ]
    show(results)


if __name__ == "__main__":
    main()
