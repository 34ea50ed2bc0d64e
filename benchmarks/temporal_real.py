"""The temporal study on the real orders of the ICU demos.

python benchmarks/temporal_real.py protocols [--seeds 100 101]   protocols planted among real orders
python benchmarks/temporal_real.py controls     orders stated where the data has none
python benchmarks/temporal_real.py forecast     new orders, beside a ridge regression
python benchmarks/temporal_real.py first-day    eICU mortality, beside the static model
python benchmarks/temporal_real.py pathways     what the demos themselves hold

The defaults were chosen on seeds under 100.
"""

import argparse
from functools import cache

import numpy as np
import pyarrow as pa
from common import data_folder, show
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import phenoloom
from phenoloom.core.options import DataOptions
from phenoloom.evaluate.matching import similarities
from phenoloom.evaluate.temporal_prediction import next_step_cases
from phenoloom.outcomes.folds import patient_folds
from phenoloom.prepare.tensors import learn_vocabulary, to_sequences
from phenoloom.study.fit import fit_model
from phenoloom.study.loading import load_cohort
from phenoloom.temporal.next_starts import learn_forecaster

RANK = 12
# The folder, the step, and the share of the stays of three steps or more that get each protocol.
COHORTS = {
    "eICU, days": ("eicu-demo", "1d", 0.15),
    "eICU, 6 hours": ("eicu-demo", "6h", 0.15),
    "MIMIC-IV, days": ("mimic-iv-demo", "1d", 0.3),
}
LAGS = np.array([0, 0, 1, 2, 2])
RIDGES = (30, 100, 300, 1000)


@cache
def real_orders(name):
    """The starts of a cohort's orders, and each stay's patient."""
    folder, step, _ = COHORTS[name]
    cohort = load_cohort(data_folder() / folder, DataOptions(step=step, running="starts"))
    return to_sequences(cohort, learn_vocabulary(cohort)), cohort.patients


def with_protocols(name, seed):
    """The real orders and three planted protocols, as (stays, codes, steps, durations); and the protocols."""
    X, _ = real_orders(name)
    rng, long_enough = np.random.default_rng(seed), np.flatnonzero(X.lengths >= 3)
    ranked = np.argsort(-np.bincount(X.codes), kind="stable")
    planted, orders = np.zeros((3, X.n_codes, 3)), [(X.stays, X.codes, X.steps, X.durations)]
    for protocol, codes in zip(planted, rng.choice(ranked[20:120], (3, 5), replace=False), strict=True):
        protocol[codes, LAGS] = 1
        stays = long_enough[rng.random(len(long_enough)) < COHORTS[name][2]]
        begins = np.minimum(rng.geometric(0.5, len(stays)) - 1, X.lengths[stays] - 3)
        stay, part = np.nonzero(rng.random((len(stays), 5)) < 0.85)
        orders.append((stays[stay], codes[part], begins[stay] + LAGS[part], rng.geometric(0.35, len(stay))))
    return tuple(map(np.concatenate, zip(*orders, strict=True))), planted


def study(name, stays, codes, steps, durations, seed):
    """`run` with its defaults on these orders, as an event table in which a step is a day."""
    X, patients = real_orders(name)
    last = X.lengths[stays] - 1
    events = {
        "patient_id": patients[stays],
        "stay_id": stays,
        "code": codes.astype(str),
        "time": steps + 0.1,
        "end_time": np.minimum(steps + durations - 1, last) + 0.2,
        "admit_time": np.zeros(len(stays)),
        "discharge_time": last + 0.9,
    }
    return phenoloom.run(pa.table(events), model="temporal", rank=RANK, seed=seed)


def protocols(seeds):
    for name in COHORTS:
        matches = []
        for seed in seeds:
            orders, planted = with_protocols(name, seed)
            model = study(name, *orders, seed).study_model
            found = np.zeros((RANK, *planted.shape[1:]))
            found[:, list(map(int, model.vocabulary.codes))] = model.phenotypes.weights
            matches.extend(similarities(planted, found).max(axis=1))
        found_share = np.mean(np.array(matches) >= 0.8)
        yield {"Cohort": name, "Mean match": np.mean(matches), "At 0.8 or more": found_share}


def controls(seeds):
    for name in COHORTS:
        X, stated = real_orders(name)[0], {}
        for seed in seeds:
            rng, stays = np.random.default_rng(seed), X.stays
            for control, steps in {
                "Starts on random steps": rng.integers(X.lengths[stays]),
                "Starts swapped within a stay": X.steps[np.lexsort((rng.random(len(stays)), stays))],
                "All start together": rng.integers((X.lengths + 1) // 2)[stays],
            }.items():
                names = study(name, stays, X.codes, steps, X.durations, seed).names
                stated.setdefault(control, []).extend("→" in each for each in names)
        yield {"Cohort": name} | {control: f"{sum(each)} of {len(each)}" for control, each in stated.items()}


def forecast(seeds):
    def last_step(before):
        parts = before.column(before.lengths - 1), before.running_at_end()
        return sparse.csr_array(np.hstack(parts))

    for name in COHORTS:
        (X, patients), scores = real_orders(name), []
        for seed in seeds:
            rng = np.random.default_rng(seed)
            train, test = (X[rows] for rows in patient_folds(patients, None, 3, seed)[0])
            before, started, scored = next_step_cases(test, rng)
            counts = train.lengths - 1
            whole = train[np.repeat(np.arange(len(train)), counts)]
            steps = np.concatenate([np.arange(1, count + 1) for count in counts])
            design, targets = last_step(whole.first(steps)).toarray(), whole.column(steps)
            # The study's own forecaster. Its patterns only say which codes to prefer, if there are too many.
            predictions = [learn_forecaster(train, np.zeros(X.n_codes, bool), rng).predict(before)]
            predictions += [Ridge(alpha).fit(design, targets).predict(last_step(before)) for alpha in RIDGES]
            scores.append([average_precision_score(started[scored], each[scored]) for each in predictions])
        ours, *ridges = np.mean(scores, axis=0)
        yield {"Cohort": name, "Average precision": ours, "Ridge, at its best penalty": max(ridges)}


def auc_alone(result, seed):
    """The held-out AUC of a logistic regression on the memberships, and nothing else."""
    cohort = result.cohort.take(np.flatnonzero(~np.isnan(result.cohort.outcome)))
    y, risks = cohort.outcome, np.zeros(len(cohort))
    for train, test in patient_folds(cohort.patients, y, 5, seed):
        model = fit_model(cohort.take(train), result.study_model.settings)
        memberships = model.estimator.transform(model.tensor(cohort))
        regression = make_pipeline(StandardScaler(), LogisticRegression()).fit(memberships[train], y[train])
        risks[test] = regression.decision_function(memberships[test])
    return roc_auc_score(y, risks)


def first_day(seeds):
    for model in ("static", "temporal"):
        rows = []
        for seed in seeds:
            result = phenoloom.run(data_folder() / "eicu-demo", model=model, outcome="mortality", seed=seed)
            unmarked = sum(not marks for marks in result.metrics["marks"])
            rows.append((auc_alone(result, seed), result.metrics["auc"], unmarked))
        means = dict(zip(("AUC alone", "AUC of the study", "Unmarked"), np.mean(rows, axis=0), strict=True))
        yield {"Model": model, **means, "Fewest unmarked": min(row[2] for row in rows)}


def pathways(seeds):
    for name, (folder, step, _) in COHORTS.items():
        result = phenoloom.run(data_folder() / folder, model="temporal", step=step, rank=RANK, seed=seeds[0])
        print(f"\n{name}")
        for phenotype in result.findings["phenotypes"]:
            print(phenotype["number"], phenotype["name"], phenotype["order"] or "", *phenotype["marks"])
            for step in range(result.findings["steps"] if phenotype["order"] else 0):
                rows = [row for row in phenotype["codes"] if row["weights"][step]]
                print(
                    f"    +{step}:", "; ".join(f"{row['label']} {row['weights'][step]:.2f}" for row in rows)
                )
    return ()


if __name__ == "__main__":
    jobs = {
        job.__name__.replace("_", "-"): job for job in (protocols, controls, forecast, first_day, pathways)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="+", choices=jobs)
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(100, 110)))
    given = parser.parse_args()
    for job in given.jobs:
        if rows := list(jobs[job](given.seeds)):
            show(rows)
