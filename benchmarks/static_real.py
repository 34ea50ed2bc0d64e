"""Static phenotypes on real cohorts, beside the methods that users would pick instead.

python benchmarks/static_real.py [quality] [peers] [comeback] [others] [lists] [speed]
"""

import sys
import warnings
from functools import cache

import numpy as np
from common import show, timed
from real_data import eicu, nhanes, nhds_adults, other_outcomes
from sklearn.decomposition import NMF, LatentDirichletAllocation
from sklearn.metrics import roc_auc_score

from phenoloom import SupervisedCP
from phenoloom.evaluate.coherence import coherence
from phenoloom.outcomes.binary_scores import calibration_slope
from phenoloom.outcomes.folds import patient_folds
from phenoloom.outcomes.logistic import fit_head
from phenoloom.outcomes.reference_model import fit_reference_model
from phenoloom.static.components import unit_rows

SEEDS = (0, 1, 2)
SIZE = 15


@cache
def cohorts():
    return {
        "eICU, first day": (eicu("24h"), 10),
        "eICU, whole stay": (eicu("stay"), 10),
        "NHANES": (nhanes(), 10),
        "NHDS adults": (nhds_adults(), 20),
    }


# A method gives the held-out log-odds, and its (phenotypes, codes) weights.


def ours(cohort, rank, train, test):
    model = fitted(cohort, rank, train)
    return model.decision_function(cohort.X[test]), np.hstack(model.components_)


def fitted(cohort, rank, rows):
    sites = None if cohort.sites is None else cohort.sites[rows]
    model = SupervisedCP(rank, random_state=0)
    return model.fit(cohort.X[rows], cohort.y[rows], groups=cohort.patients[rows], sites=sites)


def reference(cohort, rank, train, test):
    codes = cohort.X.presence()
    return fit_reference_model(codes[train], cohort.y[train], cohort.patients[train], 0).decision_function(
        codes[test]
    ), None


def peer(make):
    def method(cohort, rank, train, test):
        codes, model = cohort.X.presence(), make(rank)
        coef, intercept = fit_head(model.fit_transform(codes[train]), cohort.y[train])
        weights = model.components_ * (
            model.components_ > 1e-3 * model.components_.max(axis=1, keepdims=True)
        )
        return model.transform(codes[test]) @ coef + intercept, weights

    return method


PEERS = {
    "scikit-learn NMF": peer(lambda rank: NMF(rank, init="nndsvda", tol=1e-3, random_state=0)),
    "scikit-learn LDA": peer(lambda rank: LatentDirichletAllocation(rank, max_iter=5, random_state=0)),
}


def held_out(method, cohort, rank):
    """Means over the fold seeds: of 5 folds on a small cohort, and of one held-out third on a large one."""
    rows, presence = [], cohort.X.presence()
    for seed in SEEDS:
        small = len(cohort.y) < 10_000
        log_odds, sizes, coherences = np.full(len(cohort.y), np.nan), [np.nan], [np.nan]
        for train, test in patient_folds(cohort.patients, cohort.y, 5 if small else 3, seed)[
            : 5 if small else 1
        ]:
            log_odds[test], weights = method(cohort, rank, train, test)
            if weights is not None:
                sizes += np.count_nonzero(weights, axis=1).tolist()
                coherences += coherence(weights, presence[test] > 0).tolist()
        scored = ~np.isnan(log_odds + cohort.y)
        y, log_odds = cohort.y[scored], log_odds[scored]
        slope = calibration_slope(1 / (1 + np.exp(-log_odds)), y)
        rows.append([roc_auc_score(y, log_odds), np.nanmean(sizes), np.nanmean(coherences), slope])
    return dict(
        zip(("AUC", "codes", "coherence", "calibration slope"), np.mean(rows, axis=0).tolist(), strict=True)
    )


def table(chosen, methods):
    show(
        [
            {"cohort": name, "method": label} | held_out(method, *cohort)
            for name, cohort in chosen.items()
            for label, method in methods.items()
        ]
    )


def quality():
    table(cohorts(), {"regression on all codes": reference, "SupervisedCP": ours})


def peers():
    table(cohorts(), PEERS)


def others():
    """Cohorts and outcomes that had no say in the defaults."""
    methods = {"regression on all codes": reference, "SupervisedCP": ours}
    table(other_outcomes(), methods | {"scikit-learn NMF": PEERS["scikit-learn NMF"]})


def halves(name, cohort):
    if name.startswith("NHDS"):
        return [cohort.sites == "south", cohort.sites != "south"]
    units = np.unique(cohort.patients if cohort.sites is None else cohort.sites, return_inverse=True)[1]
    return [np.random.default_rng(seed).permutation(units.max() + 1)[units] % 2 == 0 for seed in range(6)]


def leading(weights):
    return unit_rows(weights * (np.argsort(np.argsort(-weights, axis=1), axis=1) < SIZE))


def comes_back(name, cohort, rank, method=ours):
    """Each phenotype of one half's fit, against the nearest of twice as many from the other half."""
    cosines = []
    for half in halves(name, cohort):
        first, second = np.flatnonzero(half), np.flatnonzero(~half)
        mine, theirs = (
            method(cohort, rank, first, first[:1])[1],
            method(cohort, 2 * rank, second, first[:1])[1],
        )
        cosines.append((leading(mine) @ leading(theirs).T).max(axis=1).mean())
    return float(np.mean(cosines))


def comeback():
    methods = {"SupervisedCP": ours, "scikit-learn NMF": PEERS["scikit-learn NMF"]}
    show(
        [
            {"comes back": name}
            | {label: comes_back(name, *cohort, method) for label, method in methods.items()}
            for name, cohort in cohorts().items()
        ]
    )


def lists():
    for name, (cohort, rank) in cohorts().items():
        model = fitted(cohort, rank, np.arange(len(cohort.y)))
        print(f"\n{name}")
        for row, coef in zip(np.hstack(model.components_), model.coef_, strict=True):
            codes = [cohort.codes[code] for code in np.argsort(-row)[: min(5, np.count_nonzero(row))]]
            print(f"  {coef:+.2f}  {'; '.join(codes)}")


def speed():
    cohort, rank = cohorts()["NHDS adults"]
    codes = cohort.X.presence()
    mine = timed(lambda: SupervisedCP(rank, random_state=0).fit(cohort.X, cohort.y), 8)[0]
    theirs = timed(lambda: NMF(rank, init="nndsvda", tol=1e-3, random_state=0).fit(codes), 3)[0]
    show([{"NHDS adults, rank 20: SupervisedCP, s": mine, "NMF, s": theirs, "times faster": theirs / mine}])


if __name__ == "__main__":
    warnings.simplefilter("ignore", RuntimeWarning)  # the regression has no phenotypes to average over
    parts = {part.__name__: part for part in (quality, peers, comeback, others, lists, speed)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
