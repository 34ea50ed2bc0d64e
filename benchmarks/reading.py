"""Reading an event table, beside a bare DuckDB scan of the same file.

    python benchmarks/reading.py                                 10 million rows in each layout
    python benchmarks/reading.py --rows 100000000 --layouts parquet --repeats 1

The bare scan fetches every cell of the file as Arrow batches, and keeps none. "Read" ends with every row
checked and coded, "cohort" adds the stays and their events in time order, and "tensors" adds both tensors.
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
    arguments, results = parser.parse_args(), []
    for layout in arguments.layouts:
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
