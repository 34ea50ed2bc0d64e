"""How well `SupervisedCP` predicts, how distinct it is, and what it recovers. Nothing here is timed.

python benchmarks/static_quality.py [eicu] [shuffled] [control] [shapes] [planted]
"""

import sys

import numpy as np
from common import show
from sklearn.metrics import roc_auc_score
from static_data import SHAPES, eicu_benchmark

from phenoloom import KimCP, NonNegativeCP, SupervisedCP
from phenoloom.evaluate.distinctness import overlap, relative_length
from phenoloom.evaluate.matching import match_static
from phenoloom.outcomes.binary_scores import calibration_slope
from phenoloom.outcomes.folds import patient_folds
from phenoloom.outcomes.reference_model import fit_reference_model
from phenoloom.synthetic.static import planted_cooccurrence

RANK = 50
TEST_STAYS = 20_000
PLANTED = {
    "8 phenotypes, 2,000 stays": {},
    "20 phenotypes, 4,000 stays": {"n_components": 20, "sizes": (150, 200), "n_patients": 4000},
    "2.5 phenotypes a patient": {"comorbidity": 1.5},
    "500 stays": {"n_patients": 500},
    "10 ubiquitous drugs": {"n_ubiquitous": 10},
    "30% without drugs": {"missing": 0.3},
    "three domains": {"sizes": (60, 80, 40)},
    "70 codes in all, so phenotypes share many": {"sizes": (30, 40), "codes_each": 5},
}


class Codes:
    """Ridge logistic regression on all codes, with its penalty chosen inside the training stays."""

    def fit(self, X, y, groups):
        self.regression = fit_reference_model(X.presence(), y.astype(float), groups, seed=0)
        return self

    def predict_proba(self, X):
        return self.regression.predict_proba(X.presence())


def scores(model, X, y, patients, train, test):
    """One split's scores, and the risks of its test stays."""
    groups = {"groups": patients[train]} if isinstance(model, SupervisedCP | Codes) else {}
    risk = model.fit(X[train], y[train], **groups).predict_proba(X[test])[:, 1]
    row = {"AUC": roc_auc_score(y[test], risk), "overlap": np.nan, "length": np.nan, "fit": np.nan}
    if not isinstance(model, Codes):
        row["overlap"], row["length"] = overlap(model.components_), relative_length(model.components_)
        row["fit"] = model.fit_score(X[train[:TEST_STAYS]])
    return row, risk


def cross_validated(model, cohort, shuffle=False, seeds=(0, 1, 2)):
    """The mean over 10 folds grouped by patient, and over the fold seeds."""
    rows, slopes = [], []
    for seed in seeds:
        y = np.random.default_rng(seed).permutation(cohort.y) if shuffle else cohort.y
        risk = np.empty(len(y))
        for train, test in patient_folds(cohort.patients, y.astype(float), 10, seed):
            row, risk[test] = scores(model, cohort.X, y, cohort.patients, train, test)
            rows.append(row)
        slopes.append(calibration_slope(risk, y))
    means = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
    return means | {"calibration slope": float(np.mean(slopes))}


def eicu():
    cohort = eicu_benchmark()
    models = [Codes(), NonNegativeCP(RANK, random_state=0), SupervisedCP(RANK, random_state=0)]
    show([{"eICU": type(model).__name__} | cross_validated(model, cohort) for model in models])


def shuffled():
    cohort = eicu_benchmark()
    models = [KimCP(RANK, random_state=0), SupervisedCP(RANK, random_state=0)]
    show([{"shuffled": type(m).__name__, "AUC": cross_validated(m, cohort, True)["AUC"]} for m in models])


def control():
    cohort = eicu_benchmark()
    models = [SupervisedCP(RANK, distinctness=d, random_state=0) for d in (0.0, 0.25, 0.5, 0.75, 1.0)]
    show([{"distinctness": m.distinctness} | cross_validated(m, cohort, seeds=[0]) for m in models])


def shapes():
    rows = []
    for name, shape in SHAPES.items():
        n_train = shape["n_patients"]
        cohort = planted_cooccurrence(**shape | {"n_patients": n_train + TEST_STAYS}, seed=1)
        everyone = np.arange(len(cohort.y))
        data = cohort.X, cohort.y, everyone, everyone[:n_train], everyone[n_train:]
        row, risk = scores(SupervisedCP(RANK, random_state=0), *data)
        row["calibration slope"] = calibration_slope(risk, cohort.y[n_train:])
        rows.append({"cohort": name, "AUC of all codes": scores(Codes(), *data)[0]["AUC"]} | row)
    show(rows)


def planted():
    rows = []
    for name, shape in PLANTED.items():
        cohorts = [planted_cooccurrence(**shape, seed=seed) for seed in range(10, 15)]
        rows.append({"planted": name})
        for kind in (SupervisedCP, NonNegativeCP):
            fitted = [(c.components, kind(len(c.components[0]), random_state=0).fit(c.X)) for c in cohorts]
            matches = [match_static(truth, model.components_)[2].mean() for truth, model in fitted]
            rows[-1][kind.__name__] = float(np.mean(matches))
    show(rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (planted, shapes, eicu, shuffled, control)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
