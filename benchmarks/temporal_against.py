"""Temporal studies and fits beside another version of phenoloom, in one run.

python benchmarks/temporal_against.py OTHER_CHECKOUT [--only mimic wide paper] [--share 1]

`mimic` is the whole-stay run at MIMIC-III's size, `wide` the run at rank 200, and `paper` fits the paper's
planted data. `--share` scales the stays of the first two. Each version first compiles its kernels, untimed.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from common import show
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


def study(checkout, data, out, *options):
    """The seconds and the AUC of a run."""
    seconds, *_ = from_checkout(checkout, *PHENOLOOM, "run", data, "--out", out, *options)
    return seconds, json.loads((out / "metrics.json").read_text())["auc"]


def mimic(folder, share):
    options = "--model", "temporal", "--outcome", "mortality", "--observe", "stay"
    data = write_mimic(folder, share)
    return lambda checkout, out: study(checkout, data, out, *options)


def wide(folder, share):
    shape = "--patients", int(20_000 * share), "--events", 100, "--rank", 200, "--codes", 20_000
    data, _, *options = simulated(folder, "temporal", *shape)
    return lambda checkout, out: study(checkout, data, out, *options, "--rank", 200)


def paper(folder, share):
    return lambda checkout, out: json.loads(from_checkout(checkout, sys.executable, "-c", PAPER)[2])


def main():
    jobs = {job.__name__: job for job in (mimic, wide, paper)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("--only", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--share", type=float, default=1.0)
    given = parser.parse_args()
    checkouts = {"this": Path(__file__).resolve().parents[1], "other": given.other.resolve()}
    with TemporaryDirectory() as folder:
        data, _, *options = simulated(Path(folder, "small"), "temporal")
        for version, checkout in checkouts.items():
            study(checkout, data, Path(folder, version), *options)
    for name in given.only:
        with TemporaryDirectory() as data, TemporaryDirectory() as outs:
            job = jobs[name](Path(data), given.share)
            ours, theirs = (job(checkout, Path(outs, version)) for version, checkout in checkouts.items())
        row = {"Job": name, "Seconds": ours[0], "The other's": theirs[0], "Times faster": theirs[0] / ours[0]}
        show([row | {"AUC or FIT_P": ours[1], "The other's AUC or FIT_P": theirs[1]}])


if __name__ == "__main__":
    main()
