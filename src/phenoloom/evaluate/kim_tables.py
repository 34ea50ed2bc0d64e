"""The analyses of Kim et al. 2017: Table 2, Table 3 with Fig. 4, and Table 5.

Whatever is chosen, be it an operating point, a set of phenotypes or a scale, is chosen on training patients.
Stays whose outcome is NaN are left out of every score.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from sklearn.metrics import roc_auc_score, roc_curve

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.evaluate.disclosure import SmallCellSuppressor
from phenoloom.evaluate.distinctness import overlap, relative_length
from phenoloom.outcomes.binary_scores import has_both_classes
from phenoloom.outcomes.folds import mean_over_folds
from phenoloom.outcomes.logistic import newton_logistic
from phenoloom.results.base import Estimate

_MEMBERSHIP_BINS = 10
_ENTRY_LEVEL = 0.05
_EVENTS_PER_PHENOTYPE = 5
_MAX_COMMON = 5  # the paper calls its five heaviest phenotypes common


def discrimination(
    train_scores: np.ndarray, y_train: np.ndarray, test_scores: np.ndarray, y_test: np.ndarray
) -> dict[str, float]:
    """`auc`, `sensitivity` and `specificity` of any score, at the training patients' best Youden index."""
    train_scores, y_train = _labelled(train_scores, y_train)
    test_scores, y_test = _labelled(test_scores, y_test)
    if not (has_both_classes(y_train) and has_both_classes(y_test)):
        return dict.fromkeys(("auc", "sensitivity", "specificity"), np.nan)
    false_alarms, hits, thresholds = roc_curve(y_train, train_scores)
    flagged = test_scores >= thresholds[np.argmax(hits - false_alarms)]
    return {
        "auc": float(roc_auc_score(y_test, test_scores)),
        "sensitivity": float(flagged[y_test == 1].mean()),
        "specificity": float(1 - flagged[y_test == 0].mean()),
    }


def fold_scores(
    model: Any, X_train: Cooccurrence, y_train: np.ndarray, X_test: Cooccurrence, y_test: np.ndarray
) -> dict[str, float]:
    """One fold of Table 2, for a static model that was fitted on the training part.

    As in the paper, `rmse` is the norm of the training residual over all cells, divided by the root of the
    number of non-zero cells.
    """
    typical_cell = np.sqrt(X_train.squared_norm() / max(X_train.nnz, 1))
    return {
        "rmse": float((1 - model.fit_score(X_train)) * typical_cell),
        **discrimination(model.decision_function(X_train), y_train, model.decision_function(X_test), y_test),
        "relative_length": relative_length(model.components_),
        "overlap": overlap(model.components_),
    }


def over_folds(folds: Sequence[Mapping[str, float]]) -> dict[str, Estimate]:
    """Each score's mean over the folds, with its 95% interval."""
    return {name: mean_over_folds([fold[name] for fold in folds]) for name in folds[0]}


def forward_selection(memberships: np.ndarray, y: np.ndarray) -> list[int]:
    """Add the phenotype with the best score test, while that passes at 5%. Returns them in order of entry."""
    memberships, y = _labelled(memberships, y)
    spread = memberships.std(axis=0)
    standard = (memberships - memberships.mean(axis=0)) / np.where(spread > 0, spread, np.inf)
    most = min(y.sum(), (1 - y).sum()) // _EVENTS_PER_PHENOTYPE
    chosen: list[int] = []
    weights = np.zeros(1)
    while len(chosen) < most:
        design = np.column_stack([np.ones(len(y)), standard[:, chosen]])
        # The faint prior keeps the weights finite where a phenotype's members all share one outcome.
        weights, hessian = newton_logistic(design, y, weights, 0 * weights, np.full(len(weights), 1e-3))
        risk = special.expit(design @ weights)
        weighted = standard * (risk * (1 - risk))[:, None]
        own, shared = np.einsum("ij,ij->j", weighted, standard), design.T @ weighted
        new = own - np.einsum("ij,ij->j", shared, np.linalg.solve(hessian, shared))
        statistics = ((y - risk) @ standard) ** 2 / np.where(new > 1e-3 * own, new, np.inf)
        statistics[chosen] = 0
        if special.chdtrc(1, statistics.max()) >= _ENTRY_LEVEL:
            break
        chosen.append(int(statistics.argmax()))
        weights = np.r_[weights, 0]
    return chosen


@dataclass(frozen=True)
class SelectedPhenotype:
    """A row of Table 3, and a point of Fig. 4. `coefficient` is NaN where it has no finite estimate."""

    phenotype: int  # its position in the model
    coefficient: float  # log-odds for a membership as large as the training patients' largest
    p_value: float
    weight: float  # the paper's λ
    prevalence: float  # the share of held-out stays with any membership
    common: bool
    levels: np.ndarray  # of each held-out stay: 0 for no membership, else its column of Table 5, from 1 to 10

    @property
    def high_risk(self) -> bool:
        return self.coefficient > 0


def selected_phenotypes(
    model: Any,
    X_train: Cooccurrence,
    y_train: np.ndarray,
    X_test: Cooccurrence,
    y_test: np.ndarray,
    test_patients: np.ndarray | None = None,
) -> list[SelectedPhenotype]:
    """Select phenotypes on the patients that the model was fitted on, and estimate their effects on others.

    `test_patients` numbers each held-out stay's patient, so that the p-values allow for repeated stays.
    """
    trained = np.asarray(model.transform(X_train))
    chosen = sorted(forward_selection(trained, y_train))
    held_out = np.asarray(model.transform(X_test))[:, chosen] / trained[:, chosen].max(axis=0)
    patients = np.arange(len(held_out)) if test_patients is None else test_patients
    coefficients, p_values = _effects(held_out, np.asarray(y_test, dtype=np.float64), patients)
    weights = model.weights_[chosen]
    common = np.argsort(-weights, kind="stable")[: min(_MAX_COMMON, -(-len(chosen) // 2))]
    return [
        SelectedPhenotype(
            phenotype,
            float(coefficients[row]),
            float(p_values[row]),
            float(weights[row]),
            prevalence=float(np.mean(held_out[:, row] > 0)),
            common=row in common,
            levels=np.minimum(np.ceil(held_out[:, row] * _MEMBERSHIP_BINS), _MEMBERSHIP_BINS).astype(np.int8),
        )
        for row, phenotype in enumerate(chosen)
    ]


class Band(NamedTuple):
    """A cell of Table 5: the outcome's rate between two memberships. From 0 to 0 is no membership."""

    low: float
    high: float
    rate: float


def outcome_by_membership(levels: np.ndarray, suppressor: SmallCellSuppressor) -> list[Band]:
    """A row of Table 5, with neighbouring columns pooled until they may be published."""
    groups = suppressor.tally(levels)
    return [
        Band(
            max(group.levels.start - 1, 0) / _MEMBERSHIP_BINS,
            1.0 if group is groups[-1] else (group.levels.stop - 1) / _MEMBERSHIP_BINS,
            group.events / group.stays,
        )
        for group in groups
    ]


def _labelled(values: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    y = np.asarray(y, dtype=np.float64)
    return np.asarray(values)[~np.isnan(y)], y[~np.isnan(y)]


def _effects(features: np.ndarray, y: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """The coefficients and the p-values of one logistic regression: (2, features)."""
    from statsmodels.genmod.families import Binomial
    from statsmodels.genmod.generalized_linear_model import GLM

    patients, (features, y) = _labelled(patients, y)[0], _labelled(features, y)
    effects = np.full((2, features.shape[1]), np.nan)
    # Where a phenotype's members all share one outcome, its coefficient has no finite estimate.
    usable = np.array([has_both_classes(y[column > 0]) and np.ptp(column) > 0 for column in features.T])
    if not usable.any() or len(y) <= usable.sum() + 1:
        return effects
    regression = GLM(y, np.column_stack([np.ones(len(y)), features[:, usable]]), Binomial())
    with warnings.catch_warnings(action="ignore"):
        fitted = regression.fit()
        p_values = fitted.pvalues
        if 1 < len(np.unique(patients)) < len(patients):
            clustered = regression.fit(fitted.params, cov_type="cluster", cov_kwds={"groups": patients})
            p_values = np.fmax(p_values, clustered.pvalues)
    effects[:, usable] = fitted.params[1:], p_values[1:]
    return effects
