"""Time to an event: NHANES beside a ridge Cox model, shuffled times, coverage of hazard ratios, and speed.

Run `python benchmarks/time_to_event.py [nhanes] [shuffled] [coverage] [speed]`.
"""

import sys
import tempfile
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from common import data_folder
from scipy import sparse

import phenoloom
from phenoloom.outcomes.time_to_event import TimeToEvent

NHANES = {
    "columns": "code=condition,code=drug",
    "values": "*_dl|*_l|*_ul|*_pct|*_fl|*_mmhg|*_cm|pulse|bmi",
    "outcome": "died",
    "follow_up": "months",
    "time_unit": "1mo",
    "covariates": "age,sex",
}
RATIOS = np.array([2.0, 1.0, 0.6])


def show(title, result):
    scores = result.report.performance
    print(
        f"{title}: {scores.stays:,} people, {scores.events:,} deaths, risks at {result.report.terms.horizon}"
    )
    for name in ("model", "reference", "covariates"):
        own = getattr(scores, name)
        print("  {:11}{:.4f} ({:.4f} to {:.4f})".format(name, *own.auc), end="")
        print(f"  slope {own.slope:.2f}  mean risk {own.predicted:.3f}, observed {scores.rate:.3f}")
    print("  model less reference {:.4f} ({:.4f} to {:.4f})".format(*scores.gap))


def nhanes():
    for rank in (10, 20):
        result = phenoloom.run(data_folder() / "nhanes", rank=rank, **NHANES)
        show(f"NHANES, rank {rank}", result)
        for each in result.report.phenotypes:
            print(f"    {each.odds_ratio and round(each.odds_ratio[0], 2)}  {each.name}")


def shuffled():
    """Outcomes change places among people of one age and sex, so that only those still tell; then among all."""
    source, rng = data_folder() / "nhanes", np.random.default_rng(0)
    people, outcome = pd.read_parquet(source / "people.parquet"), ["died", "months"]
    for title, keys in (("within age and sex", ["age", "sex"]), ("among all", np.zeros(len(people)))):
        for rows in people.groupby(keys).groups.values():
            people.loc[rows, outcome] = people.loc[rng.permutation(rows), outcome].set_axis(rows)
        with tempfile.TemporaryDirectory() as folder:
            people.to_parquet(Path(folder, "people.parquet"))
            for name in ("conditions.parquet", "prescriptions.parquet"):
                Path(folder, name).write_bytes((source / name).read_bytes())
            show(f"NHANES, times shuffled {title}", phenoloom.run(folder, **NHANES))


def planted(rng, n, death_rate=0.0, copies=1):
    """Three groups with the hazard ratios `RATIOS`, confounded by age. Copies are one patient's like stays."""
    age = rng.normal(size=n)
    X = np.column_stack([rng.normal(size=(n, 3)) + age[:, None] > 1, age])
    event = (rng.exponential(size=n) / np.exp(X @ [*np.log(RATIOS), 0.7])) ** (1 / 1.5)
    clocks = np.array(
        [event, rng.uniform(0, 1, n), rng.exponential(size=n) / (death_rate * np.exp(age) + 1e-12)]
    )
    first, patients = clocks.argmin(axis=0), np.repeat(np.arange(n), copies)
    outcome = TimeToEvent((first == 0) * 1.0, clocks.min(axis=0), first == 2, 0.5)
    return X[patients], outcome.take(patients), patients


def coverage(trials=1000):
    rng = np.random.default_rng(0)
    for title, design in {
        "500 people": {"n": 500},
        "2,000 people, death competes": {"n": 2000, "death_rate": 1.0},
        "500 people, three like stays each": {"n": 500, "copies": 3},
    }.items():
        covered, events = [], []
        for _ in range(trials):
            X, outcome, patients = planted(rng, **design)
            _, low, high = np.transpose(outcome.effects(X, patients)[:3])
            covered.append((low <= RATIOS) & (high >= RATIOS))
            events.append(outcome.events.mean())
        print(f"{title}: {np.mean(events):.0%} with the event; coverage {np.mean(covered, axis=0).round(3)}")


def speed():
    """CPU seconds of a fit with clustered intervals, beside statsmodels' fit alone."""
    from statsmodels.duration.hazard_regression import PHReg

    rng = np.random.default_rng(0)
    for n in (2000, 10_000, 100_000):
        X, outcome, patients = planted(rng, n)
        X, start = np.column_stack([X, rng.normal(size=(n, 8))]), process_time()
        outcome.effects(X, patients)
        print(f"{n:,} people, 12 columns: ours {process_time() - start:.3f} s")
        start = process_time()
        PHReg(outcome.times, X, outcome.labels, ties="efron").fit()
        print(f"  statsmodels {process_time() - start:.2f} s")
    codes, start = (
        sparse.hstack([X[:, :3], sparse.random_array((n, 2000), density=0.01, rng=rng) > 0]),
        process_time(),
    )
    outcome.reference_model(codes.tocsr(), patients, 0)
    print(
        f"ridge Cox on {n:,} people and 2,003 codes, with its penalty chosen: {process_time() - start:.1f} s"
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("nhanes", "shuffled", "coverage", "speed"):
        {each.__name__: each for each in (nhanes, shuffled, coverage, speed)}[part]()
