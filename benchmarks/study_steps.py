"""Whole commands, each in a process of its own: seconds by step, and peak memory.

python benchmarks/study_steps.py start     --help, and one patient from a saved model, beside bare imports
python benchmarks/study_steps.py scale [--stays 100000 1000000]    100 events a stay, Parquet to report
python benchmarks/study_steps.py mimic [--share 1]     generated tables of MIMIC-III's size and layout
python benchmarks/study_steps.py wide      rank 200 and 20,000 codes
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
from common import show

PHENOLOOM = (sys.executable, "-m", "phenoloom")
IMPORTS = "import duckdb, numba, numpy, pyarrow, scipy.sparse, sklearn.base"
DRAWING = ", jinja2, matplotlib.figure, typer"


def launch(*command):
    """The seconds, peak megabytes and last line of a command."""
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        lines = process.stdout.read().splitlines()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / 2**10, lines[-1] if lines else ""


def study(name, data, out, *options):
    seconds, megabytes, line = launch(*PHENOLOOM, "run", data, "--out", out, "--timings", *options)
    steps = json.loads(line)
    longest = max(steps.keys() - {"fitting"}, key=steps.get)
    row = {"Run": name, "Seconds": seconds, "MB": megabytes} | dict(sorted(steps.items()))
    return row | {"Longest but fitting": f"{longest}, {steps[longest] / seconds:.0%}"}


def simulated(folder, model, *options):
    """The data and the options of a run on a simulated cohort."""
    launch(*PHENOLOOM, "simulate", "--out", folder, "--model", model, "--format", "parquet", *options)
    whole = "--observe", "stay", "--outcome", folder / "outcomes.parquet"
    return folder / "events.parquet", folder / "out", "--model", model, *whole


def start(folder, _):
    def best(*command):
        return min(launch(*command)[0] for _ in range(3))

    def compared(name, command, imports):
        ours, bare = best(*command), best(sys.executable, "-c", imports)
        return {"Job": name, "Seconds": ours, "Beside": imports, "Its seconds": bare, "Ratio": ours / bare}

    rows = [compared("--help", (*PHENOLOOM, "--help"), "import typer")]
    for model in ("static", "temporal"):
        data, out, *options = simulated(folder, model)
        study(model, data, out, *options)
        one = folder / "one.csv"
        duckdb.execute(f"COPY (FROM '{data}' WHERE patient_id = 'P00000000') TO '{one}'")
        scoring = sys.executable, "-c", f"import phenoloom; phenoloom.score({str(out)!r}, {str(one)!r})"
        applying = *PHENOLOOM, "apply", out, one, "--out", folder / "applied"
        rows.append(compared(f"score(), {model}", scoring, IMPORTS))
        rows.append(compared(f"apply, with its report, {model}", applying, IMPORTS + DRAWING))
    return rows


def scale(folder, given):
    return [
        study(f"{model}, {n:,}", *simulated(folder, model, "--patients", n, "--events", 100, "--rank", 10))
        for model in ("static", "temporal")
        for n in given.stays
    ]


def wide(folder, _):
    shape = "--patients", 20_000, "--events", 100, "--rank", 200, "--codes", 20_000
    return [
        study(model, *simulated(folder, model, *shape), "--rank", 200) for model in ("static", "temporal")
    ]


def write_mimic(folder, share):
    """As many admissions, diagnoses, prescriptions and laboratory results as MIMIC-III has, times `share`."""
    n_stays = int(58_976 * share)
    data, *_ = simulated(
        folder, "temporal", "--patients", n_stays, "--events", 82, "--rank", 20, "--codes", 4000
    )
    duckdb.execute(
        f"""SET enable_progress_bar = false;
        CREATE VIEW stays AS SELECT patient_id[2:]::INT AS hadm_id, (hadm_id * 0.79)::INT AS subject_id,
            outcome FROM '{folder / "outcomes.parquet"}';
        CREATE VIEW events AS SELECT *, split_part(code, '_', 2)::INT AS number
            FROM '{data}' JOIN stays ON patient_id[2:]::INT = hadm_id"""
    )
    first = "TIMESTAMP '2100-01-01 08:00'"
    tables = {
        "PATIENTS": "SELECT DISTINCT subject_id, 'F' AS gender, TIMESTAMP '2040-01-01' AS dob FROM stays",
        "ADMISSIONS": f"""SELECT subject_id, hadm_id, {first} AS admittime, NULL AS deathtime,
            {first} + INTERVAL 13 DAY AS dischtime, outcome AS hospital_expire_flag FROM stays""",
        "DIAGNOSES_ICD": """SELECT subject_id, hadm_id, (1000 + number)::TEXT AS icd9_code FROM events
            WHERE domain = 'diagnosis' AND number % 3 = 0""",
        "PRESCRIPTIONS": """SELECT subject_id, hadm_id, time::DATE::TIMESTAMP AS startdate,
            startdate + INTERVAL 1 DAY AS enddate, 'MAIN' AS drug_type,
            translate(number::TEXT, '0123456789', 'abcdefghij') || 'olol' AS drug FROM events
            WHERE domain = 'drug' OR number % 3 > 0""",
        "LABEVENTS": f"""SELECT subject_id, hadm_id, 50800 + hash(hadm_id, i) % 750 AS itemid,
            {first} + to_minutes(i * 39) AS charttime, hash(i, hadm_id) % 1500 / 10 AS valuenum,
            valuenum AS value, 'mg/dL' AS valueuom FROM stays, range(472) AS results(i)""",
    }
    (folder / "mimic").mkdir()
    for name, query in tables.items():
        duckdb.execute(f"COPY ({query}) TO '{folder / 'mimic' / name}.csv'")
    return folder / "mimic"


def mimic(folder, given):
    data = write_mimic(folder, given.share)
    return [
        study(
            f"{model}, {observe}",
            data,
            folder / "out",
            "--model",
            model,
            "--outcome",
            "mortality",
            "--observe",
            observe,
        )
        for model in ("static", "temporal")
        for observe in ("24h", "stay")
    ]


def main():
    jobs = {job.__name__: job for job in (start, scale, mimic, wide)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--stays", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--share", type=float, default=1.0)
    given = parser.parse_args()
    with TemporaryDirectory() as folder:
        show(jobs[given.job](Path(folder), given))


if __name__ == "__main__":
    main()
