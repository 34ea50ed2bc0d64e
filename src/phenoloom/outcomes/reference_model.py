"""Logistic regression on the raw codes: what prediction is possible without phenotypes."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from phenoloom.outcomes.binary_scores import has_both_classes
from phenoloom.outcomes.folds import patient_folds
from phenoloom.outcomes.logistic import log_losses

_INVERSE_PENALTIES = 0.003 * 3.0 ** np.arange(8)
_ENOUGH_FOR_ONE_SPLIT = 5000


def fit_reference_model(
    codes: Any, outcome: np.ndarray, patients: np.ndarray, seed: int
) -> LogisticRegression:
    """A ridge logistic regression on (stays, codes), whose penalty is chosen within these stays."""
    known = np.flatnonzero(~np.isnan(outcome))
    codes, outcome = codes[known], outcome[known]
    folds = patient_folds(patients[known], outcome, 3, seed)[: 1 if len(known) > _ENOUGH_FOR_ONE_SPLIT else 3]
    inner = [
        (
            LogisticRegression(warm_start=True, tol=1e-3),
            codes[train],
            outcome[train],
            codes[test],
            outcome[test],
        )
        for train, test in folds
        if has_both_classes(outcome[train])
    ]
    best, lowest = _INVERSE_PENALTIES[0], np.inf
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        for inverse_penalty in _INVERSE_PENALTIES:
            loss = 0.0
            for model, X, y, X_test, y_test in inner:
                # Weighting every stay is the same as dividing the penalty, whose name differs between versions.
                model.fit(X, y, np.full(len(y), inverse_penalty))
                loss += log_losses(model.decision_function(X_test), y_test).sum()
            if loss >= lowest:
                break
            best, lowest = inverse_penalty, loss
        return LogisticRegression(max_iter=300).fit(codes, outcome, np.full(len(outcome), best))
