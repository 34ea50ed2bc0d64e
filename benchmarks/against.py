"""Whole studies beside another version of phenoloom, in one run.

python benchmarks/against.py OTHER_CHECKOUT [--only JOB ...] [--share 1]

first, first-temporal       a small study whose kernels are not compiled yet
later, later-temporal       the same again
nhds, nhds-auto             NHDS adults from Parquet, at rank 20 and with --rank auto
million, million-temporal   a million stays of 100 events
mimic, wide                 temporal: whole stays at MIMIC-III's size; rank 200 with 20,000 codes
paper                       SWoTTeD on its paper's planted data

`--share` scales the stays of the generated cohorts. Each version first compiles its kernels, untimed.
"""

import argparse
import json
import os
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
from common import data_folder, show
from study_steps import PHENOLOOM, launch, simulated, write_mimic

PAPER = """
import json, time
import numpy as np
from phenoloom import SWoTTeD
from phenoloom.evaluate.temporal_metrics import fit_p
from phenoloom.synthetic.temporal import planted_sequences
seconds, fits = 0, []
for rank, n_codes in ((4, 20), (12, 60), (36, 60)):
    for seed in range(11):
        data = planted_sequences(350, n_codes, rank, seed=seed)
        start = time.perf_counter()
        model = SWoTTeD(rank, 3, random_state=seed).fit(data.X)
        seconds += (time.perf_counter() - start) * (seed > 0)
        fits.append(fit_p(data.phenotypes, model.components_))
print(json.dumps([seconds, np.mean(fits)]))
"""


def from_checkout(checkout, *command):
    return launch(
        "env", f"PYTHONPATH={checkout / 'src'}{os.pathsep}{os.environ.get('PYTHONPATH', '')}", *command
    )


def study(checkout, data, out, *options, before=()):
    """The seconds, the AUC and the peak megabytes of a run."""
    seconds, megabytes, _ = from_checkout(checkout, *before, *PHENOLOOM, "run", data, "--out", out, *options)
    return seconds, json.loads((out / "metrics.json").read_text())["auc"], megabytes


def small(folder, share, model, compiled):
    data, _, *options = simulated(folder, model)

    def job(checkout, out):
        cache = () if compiled else ("env", f"NUMBA_CACHE_DIR={out}-kernels")
        return study(checkout, data, out, *options, before=cache)

    return job


def nhds(folder, share, rank):
    """As a long table, which every version reads."""
    duckdb.execute(
        f"""COPY (SELECT id AS patient_id, (dc_status = 'dead')::INT AS outcome, code,
            if(place LIKE 'dx%', 'diagnosis', 'procedure') AS domain
        FROM (UNPIVOT (FROM '{data_folder() / "nhds-2010/discharges.parquet"}'
            WHERE age_unit = 'years' AND age >= 18 AND dc_status != 'not_stated')
            ON COLUMNS('^(dx|pc)[0-9]+$') INTO NAME place VALUE code)) TO '{folder / "nhds.parquet"}'"""
    )
    options = "--outcome", "outcome", "--observe", "stay", "--rank", rank
    return lambda checkout, out: study(checkout, folder / "nhds.parquet", out, *options)


def million(folder, share, model):
    data, _, *options = simulated(
        folder, model, "--patients", int(1e6 * share), "--events", 100, "--rank", 10
    )
    return lambda checkout, out: study(checkout, data, out, *options)


def mimic(folder, share):
    options = "--model", "temporal", "--outcome", "mortality", "--observe", "stay"
    data = write_mimic(folder, share)
    return lambda checkout, out: study(checkout, data, out, *options)


def wide(folder, share):
    shape = "--patients", int(20_000 * share), "--events", 100, "--rank", 200, "--codes", 20_000
    data, _, *options = simulated(folder, "temporal", *shape)
    return lambda checkout, out: study(checkout, data, out, *options, "--rank", 200)


def paper(folder, share):
    return lambda checkout, out: [*json.loads(from_checkout(checkout, sys.executable, "-c", PAPER)[2]), ""]


def main():
    jobs = {"nhds": partial(nhds, rank=20), "nhds-auto": partial(nhds, rank="auto")}
    for model, suffix in (("static", ""), ("temporal", "-temporal")):
        jobs[f"first{suffix}"] = partial(small, model=model, compiled=False)
        jobs[f"later{suffix}"] = partial(small, model=model, compiled=True)
        jobs[f"million{suffix}"] = partial(million, model=model)
    jobs |= {job.__name__: job for job in (mimic, wide, paper)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("--only", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--share", type=float, default=1.0)
    given = parser.parse_args()
    checkouts = {"this": Path(__file__).resolve().parents[1], "other": given.other.resolve()}
    for model in ("static", "temporal"):
        with TemporaryDirectory() as folder:
            job = small(Path(folder, "small"), 1, model, compiled=True)
            for version, checkout in checkouts.items():
                job(checkout, Path(folder, version))
    for name in given.only:
        with TemporaryDirectory() as data, TemporaryDirectory() as outs:
            job = jobs[name](Path(data), given.share)
            ours, theirs = (job(checkout, Path(outs, version)) for version, checkout in checkouts.items())
        row = {"Job": name, "Seconds": ours[0], "The other's": theirs[0], "Times faster": theirs[0] / ours[0]}
        show([row | {"AUC or FIT_P": ours[1], "Its": theirs[1], "MB": ours[2], "Its MB": theirs[2]}])


if __name__ == "__main__":
    main()
