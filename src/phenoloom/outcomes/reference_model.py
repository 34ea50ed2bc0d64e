"""Ridge regression on the raw codes: what prediction is possible without phenotypes."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from phenoloom.outcomes.binary_scores import has_both_classes
from phenoloom.outcomes.folds import Fold, patient_folds
from phenoloom.outcomes.logistic import log_losses

PRIOR_VARIANCES = 0.003 * 3.0 ** np.arange(8)  # of one code's coefficient: the inverse of the penalty
MAX_STAYS_FOR_THREE_SPLITS = 5000


def inner_folds(patients: np.ndarray, labels: np.ndarray, seed: int) -> list[Fold]:
    """The splits of the training stays by which a penalty is chosen."""
    folds = patient_folds(patients, labels, 3, seed)[: 1 if len(labels) > MAX_STAYS_FOR_THREE_SPLITS else 3]
    return [fold for fold in folds if has_both_classes(labels[fold.train])]


def choose_variance(held_out_loss: Callable[[float], float]) -> float:
    """Loosen the penalty for as long as the loss falls."""
    best, lowest = PRIOR_VARIANCES[0], np.inf
    for variance in PRIOR_VARIANCES:
        if (loss := held_out_loss(variance)) >= lowest:
            break
        best, lowest = variance, loss
    return best


def fit_reference_model(codes: Any, outcome: np.ndarray, patients: np.ndarray, seed: int) -> Any:
    """A ridge logistic regression on (stays, codes), whose penalty is chosen within these stays."""
    from sklearn.linear_model import LogisticRegression

    known = np.flatnonzero(~np.isnan(outcome))
    codes, outcome = codes[known], outcome[known]
    inner = [
        (
            LogisticRegression(warm_start=True, tol=1e-3),
            codes[train],
            outcome[train],
            codes[test],
            outcome[test],
        )
        for train, test in inner_folds(patients[known], outcome, seed)
    ]

    def held_out_loss(variance: float) -> float:
        loss = 0.0
        for model, X, y, X_test, y_test in inner:
            # Weighting every stay is the same as dividing the penalty, whose name differs between versions.
            model.fit(X, y, np.full(len(y), variance))
            loss += log_losses(model.decision_function(X_test), y_test).sum()
        return loss

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        weights = np.full(len(outcome), choose_variance(held_out_loss))
        return LogisticRegression(max_iter=300).fit(codes, outcome, weights)
