"""How often the checks of a design stop a sound cohort: python benchmarks/design_checks.py [N]

N cohorts (default 200) come from each of three generators, with sizes and settings drawn at random.
The public data sets follow, in the designs that the docs show.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import data_folder, show
from scipy.special import expit

from phenoloom.config.settings import Settings
from phenoloom.study.loading import load_cohort
from phenoloom.synthetic.icu import icu_cohort
from phenoloom.synthetic.simulation import Simulation

DIAGNOSES = ["I10", "E11.9", "I50.9", "N17.9", "J18.9", "A41.9", "I48.91", "J96.01", "K92.2", "D64.9"]


def demo(rng):
    cohort = icu_cohort(int(rng.choice([200, 600, 3000])), int(rng.integers(2**31)))
    return cohort.events, cohort.outcomes


def simulate(rng):
    window = rng.choice([None, None, 1, 2, 3, 5, 7])
    events_each, seed = int(rng.choice([10, 20, 50])), int(rng.integers(2**31))
    simulation = Simulation(int(rng.choice([2, 3, 5, 10, 20])), window, events_each=events_each, seed=seed)
    return next(simulation.pieces(int(rng.choice([100, 500, 3000]))))


def ward(rng):
    """Stays of skewed length, in which the sicker have more codes and die more.

    Half of these cohorts have times of discharge, and in those the sick stay longer or die sooner.
    """
    n, has_ends = int(rng.choice([50, 300, 3000])), rng.random() < 0.5
    severity = rng.normal(size=n)
    died = rng.random(n) < expit(rng.uniform(-3, 0) + rng.uniform(0, 3) * severity)
    hours = rng.lognormal(rng.uniform(3.5, 5.5) + has_ends * rng.uniform(-0.5, 0.5) * severity, 0.8)
    stay = np.repeat(np.arange(n), 2 + rng.poisson(hours * rng.uniform(0.05, 0.3) * np.exp(0.2 * severity)))
    hour = hours[stay] * rng.random(len(stay)) ** 2 * (np.diff(stay, prepend=-1) == 0)
    code = np.clip(rng.normal(20 + 5 * severity[stay], 8), 0, 39).astype(int)
    events = {
        "patient_id": stay,
        "time": hour / 24,
        "domain": np.where(code % 4, "drug", "diagnosis"),
        "code": [f"drug {each}" if each % 4 else DIAGNOSES[each // 4] for each in code],
    }
    ends = {"discharge_time": hours[stay] / 24} if has_ends else {}
    return pa.table(events | ends), pa.table({"patient_id": np.arange(n), "outcome": died})


def faults(data, **options):
    return load_cohort(data, Settings.gather(**options).completed().data_options, strict=False).flow.faults


def generated(n_cohorts):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "outcomes.parquet")
        for generator in demo, simulate, ward:
            stopped = 0
            for seed in range(n_cohorts):
                rng = np.random.default_rng(seed)
                events, outcomes = generator(rng)
                pq.write_table(outcomes, path)
                if found := faults(events, outcome=path, observe=rng.choice(["24h", "24h", "48h"])):
                    stopped += 1
                    print(f"{generator.__name__}, seed {seed}: {found[0]}", file=sys.stderr)
            yield {"generator": generator.__name__, "cohorts": n_cohorts, "stopped": stopped}


def public(folder):
    hospitals = ["eicu-demo", "mimic-iii-demo", "mimic-iv-demo", "omop-mimic-iv-demo", "meds-mimic-iv-demo"]
    designs = [
        (name, {"outcome": each})
        for name in hospitals
        for each in ("mortality", "long_stay:7d", "readmission:30d")
    ]
    labels = next((folder / "meds-mimic-iv-demo/tasks").glob("*.parquet"))
    designs += [
        ("eicu-demo", {"outcome": "icu_mortality", "observe": "48h", "model": "temporal"}),
        ("mimic-iv-demo", {"outcome": "mortality", "index_time": "icu"}),
        ("meds-mimic-iv-demo", {"outcome": labels}),
        ("meds-mimic-iv-demo", {"outcome": labels, "observe": "stay"}),
        ("nhanes", {"outcome": "died", "observe": "stay", "columns": "code=condition,code=drug"}),
    ]
    for name, options in designs:
        design = " ".join(f"{key}={Path(value).name}" for key, value in options.items())
        yield {
            "data": name,
            "design": design,
            "stopped by": "; ".join(faults(folder / name, **options)) or "nothing",
        }


if __name__ == "__main__":
    show(list(generated(int(sys.argv[1]) if sys.argv[1:] else 200)))
    show(list(public(data_folder())))
