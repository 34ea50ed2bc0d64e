"""How soon `NonNegativeCP` fits real records, and how near `KimCP` stops to a long run.

python benchmarks/cp_convergence.py cp [EARLIER_CHECKOUT] [--cpu]
python benchmarks/cp_convergence.py kim
"""

import argparse
import json
import os
import subprocess
import sys
import time
import timeit
from pathlib import Path

import numpy as np
from common import show
from real_data import nhanes, nhds_adults

from phenoloom import KimCP, NonNegativeCP

RANK, TARGET_FIT, SEEDS, MAX_SWEEPS = 50, 0.052, range(5), 100
LONG_RUN = 5000


def time_to_target(cpu):
    """For each seed on NHDS adults: a whole call of `fit` that ends on the first sweep to reach the target.

    A seed that does not reach it in `MAX_SWEEPS` has no such time. `--cpu` takes processor time on one thread.
    """
    X, rows = nhds_adults().X, []
    clock = time.process_time if cpu else time.perf_counter
    for seed in SEEDS:
        default = NonNegativeCP(RANK, random_state=seed, n_jobs=1 if cpu else None)
        model = NonNegativeCP(**default.get_params() | {"tol": 0, "max_iter": MAX_SWEEPS})
        reached = np.flatnonzero(1 - model.fit(X).loss_curve_ >= TARGET_FIT)
        row = {"seed": seed, "sweeps": "never", "s": np.inf}
        if len(reached):
            model.set_params(max_iter=int(reached[0]) + 1)
            seconds = min(timeit.repeat(lambda model=model: model.fit(X), timer=clock, repeat=3, number=1))
            row |= {"sweeps": model.max_iter, "s": seconds}
        whole = timeit.timeit(lambda default=default: default.fit(X), timer=clock, number=1)
        rows.append(row | {"default fit": f"{1 - default.loss_curve_[-1]:.4f}", "default s": whole})
    return rows


def cp(earlier, cpu):
    checkouts = {"this": Path(__file__).parents[1]} | ({"earlier": earlier} if earlier else {})
    command, found = [sys.executable, __file__, "measure", *["--cpu"] * cpu], {}
    for name, folder in checkouts.items():
        environment = os.environ | {"PYTHONPATH": str(folder.resolve() / "src")}
        found[name] = json.loads(subprocess.check_output(command, env=environment))
    show([{"checkout": name} | row for name, rows in found.items() for row in rows])
    if earlier:
        now, before = (np.array([row["s"] for row in rows]) for rows in found.values())
        ratio = np.median(before[np.isfinite(before)]) / np.median(now)
        print(f"{ratio:.1f}x sooner, by the medians; the earlier checkout's failed seeds are left out")


def kim():
    from kim_paper import NhdsCohort
    from static_data import eicu_benchmark

    from phenoloom.static import code_similarities

    nhds, eicu, survey = NhdsCohort(), eicu_benchmark(), nhanes()
    cohorts = {
        "NHDS, the paper's design": (nhds.split(np.arange(len(nhds.y))).X, nhds.y, 50),
        "eICU demo": (eicu.X, eicu.y, 50),
        "NHANES": (survey.X, survey.y, 10),
    }
    rows = []
    for name, (X, y, rank) in cohorts.items():
        codes = X.presence()
        similarity = code_similarities(codes.indptr, codes.indices, X.shape[1:])
        for terms, given in (("both", similarity), ("supervision", None)):
            default = KimCP(rank, random_state=0).fit(X, y, given)
            long = KimCP(rank, max_iter=LONG_RUN, tol=0, random_state=0).fit(X, y, given)
            above = f"{default.loss_curve_[-1] / long.loss_curve_[-1] - 1:.2%}"
            rows.append(
                {
                    "cohort": name,
                    "rank": rank,
                    "terms": terms,
                    "sweeps": default.n_iter_,
                    f"above {LONG_RUN:,} sweeps": above,
                }
            )
    show(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["cp", "kim", "measure"])
    parser.add_argument(
        "earlier", nargs="?", type=Path, help="a checkout of an earlier commit to compare with"
    )
    parser.add_argument("--cpu", action="store_true", help="processor time on one thread, for a busy machine")
    arguments = parser.parse_args()
    if arguments.part == "measure":
        print(json.dumps(time_to_target(arguments.cpu)))
    elif arguments.part == "cp":
        cp(arguments.earlier, arguments.cpu)
    else:
        kim()
