"""What `SupervisedCP` recovers of planted phenotypes, and its controls. Nothing here is timed.

python benchmarks/static_quality.py [shuffled] [control] [shapes] [planted]
"""

import sys
from dataclasses import replace

import numpy as np
from common import show
from real_data import RealCohort
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from static_data import SHAPES
from static_real import cohorts, held_out, ours, reference

from phenoloom import NonNegativeCP, SupervisedCP
from phenoloom.evaluate.coherence import coherence
from phenoloom.evaluate.distinctness import overlap
from phenoloom.evaluate.matching import match_static
from phenoloom.outcomes.binary_scores import calibration_slope
from phenoloom.outcomes.folds import patient_folds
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
    "three domains, 15 codes a phenotype": {"sizes": (60, 80, 40), "codes_each": 5},
    "three domains, 18 codes a phenotype": {"sizes": (60, 80, 40)},
    "70 codes in all, so phenotypes share many": {"sizes": (30, 40), "codes_each": 5},
}


def shuffled():
    cohort, rank = cohorts()["eICU, first day"]
    aucs = [
        held_out(ours, replace(cohort, y=np.random.default_rng(seed).permutation(cohort.y)), rank)["AUC"]
        for seed in range(5)
    ]
    show(
        [{"eICU's first day with shuffled labels: AUC": np.mean(aucs), "least": min(aucs), "most": max(aucs)}]
    )


def control():
    cohort, rank = cohorts()["NHDS adults"]
    train, test = patient_folds(cohort.patients, cohort.y, 3, 0)[0]
    rows = []
    for distinctness in (0.0, 0.5, 0.75, 1.0):
        model = SupervisedCP(rank, distinctness=distinctness, random_state=0).fit(
            cohort.X[train], cohort.y[train]
        )
        scores = {"AUC": model.score(cohort.X[test], cohort.y[test]), "overlap": overlap(model.components_)}
        coherent = np.nanmean(coherence(np.hstack(model.components_), cohort.X[test].presence()))
        rows.append({"distinctness": distinctness} | scores | {"coherence": coherent})
    show(rows)


def shapes():
    rows = []
    for name, shape in SHAPES.items():
        n_train = shape["n_patients"]
        planted = planted_cooccurrence(**shape | {"n_patients": n_train + TEST_STAYS}, seed=1)
        everyone, y = np.arange(len(planted.y)), planted.y * 1.0
        data = RealCohort(planted.X, y, everyone, None, []), RANK, everyone[:n_train], everyone[n_train:]
        mine, rival = ours(*data)[0], reference(*data)[0]
        aucs = {"AUC": roc_auc_score(y[n_train:], mine), "of all codes": roc_auc_score(y[n_train:], rival)}
        rows.append(
            {"cohort": name} | aucs | {"calibration slope": calibration_slope(expit(mine), y[n_train:])}
        )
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
    parts = {part.__name__: part for part in (planted, shapes, shuffled, control)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
