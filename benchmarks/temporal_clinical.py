"""SWoTTeD on the ICU demos: forecasts, hidden cells and supervision. python benchmarks/temporal_clinical.py"""

import numpy as np
from common import data_folder, show
from sklearn.metrics import roc_auc_score

from phenoloom import SWoTTeD
from phenoloom.core.options import DataOptions
from phenoloom.evaluate.folds import patient_folds
from phenoloom.evaluate.temporal_prediction import forecast_scores, hidden_cell_scores
from phenoloom.prepare.tensors import learn_vocabulary, to_sequences
from phenoloom.study.loading import load_cohort

RANK = 12


def folds(cohort, n_folds, seed):
    """Both sides of each fold, over the codes that its training side chose."""
    for train, test in patient_folds(cohort.patients, cohort.outcome, n_folds, seed):
        vocabulary = learn_vocabulary(cohort.take(train))
        yield (
            train,
            test,
            to_sequences(cohort.take(train), vocabulary),
            to_sequences(cohort.take(test), vocabulary),
        )


def unseen_cells():
    for name in ("mimic-iv-demo", "eicu-demo"):
        cohort = load_cohort(data_folder() / name, DataOptions(step="1d"))
        runs = {"forecast": [], "hidden cells": []}
        for _, _, X_train, X_test in folds(cohort, 5, seed=1):
            model = SWoTTeD(RANK, background=True, random_state=0).fit(X_train)
            runs["forecast"].append(forecast_scores(model, X_train, X_test))
            runs["hidden cells"].append(hidden_cell_scores(model, X_train, X_test))
        for task, scores in runs.items():
            for measure in ("log_loss", "average_precision"):
                means = {rule: np.mean([fold[rule][measure] for fold in scores]) for rule in scores[0]}
                yield {"data": name, "task": task, "measure": measure, **means}


def supervision():
    for observe in ("24h", "stay"):
        cohort = load_cohort(
            data_folder() / "eicu-demo", DataOptions(outcome="mortality", observe=observe, step="6h")
        )
        cohort = cohort.take(np.flatnonzero(~np.isnan(cohort.outcome)))
        y, aucs = cohort.outcome, {1.0: [], 0.5: []}
        for seed in (1, 2, 3):
            for train, test, X_train, X_test in folds(cohort, 10, seed):
                for distinctness, scores in aucs.items():
                    model = SWoTTeD(RANK, background=True, distinctness=distinctness, random_state=seed)
                    model.fit(X_train, y[train], groups=cohort.patients[train])
                    scores.append(roc_auc_score(y[test], model.predict_proba(X_test)[:, 1]))
        unsupervised, supervised = map(np.mean, aucs.values())
        yield {"observe": observe, "unsupervised AUC": unsupervised, "supervised AUC": supervised}


if __name__ == "__main__":
    show(list(unseen_cells()))
    show(list(supervision()))
