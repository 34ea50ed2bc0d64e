"""What the temporal baselines share: SWoTTeD's interface, for phenotypes that are one step long."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from phenoloom.baselines.steps import Steps
from phenoloom.core.cell_scores import cell_scores
from phenoloom.core.errors import InputError
from phenoloom.core.estimator import PhenotypeModel
from phenoloom.core.sequences import Sequences, as_sequences
from phenoloom.outcomes.logistic import RiskMixin, check_outcome
from phenoloom.temporal import prediction

MAX_PHENOTYPES = 1_000
_PRIOR_STEPS = 10.0  # the ridge of the forecast's regression


class SingleStepModel(RiskMixin, PhenotypeModel):
    """A model of stays as `pathways` times phenotypes of one step. It takes what `SWoTTeD` takes.

    Attributes
    ----------
    components_ : (n_components, codes, 1), the most used first, each with a largest weight of 1
    scales_ : (n_components,), what each phenotype was divided by
    loss_curve_, n_iter_ : the method's own objective after each sweep, and the number of sweeps
    """

    max_iter: int
    _max_cells = 200_000_000  # steps of all stays, times codes

    def fit(self, X: Any, y: Any = None, mask: Any = None) -> Self:
        """Learn the phenotypes. `y` only adds a logistic regression on the memberships.

        Returns
        -------
        self, with the (n_components, codes, 1) phenotypes in `components_`
        """
        self._forget()
        self._require("n_components", at_least=1, at_most=MAX_PHENOTYPES, whole=True)
        self._require("max_iter", at_least=1, whole=True)
        X = as_sequences(X, mask)
        steps = self._steps(X)
        labels = None if y is None else check_outcome(y, len(steps))
        if not steps.events.nnz:
            raise InputError("the data holds no event")
        columns, pathways, losses = self._solve(steps, self._generator())
        self.order_ = np.argsort(
            -np.linalg.norm(pathways, axis=0) * np.linalg.norm(columns, axis=0), kind="stable"
        )
        self.scales_ = columns.max(axis=0)[self.order_]
        self.components_ = (columns[:, self.order_] / np.where(self.scales_ > 0, self.scales_, 1)).T[
            :, :, None
        ]
        self.loss_curve_, self.n_iter_ = np.array(losses), len(losses)
        observed = steps.offsets[-1] - steps.hidden.sum(axis=0)
        self.code_rates_ = steps.events.sum(axis=0) / np.maximum(observed, 1)
        self.largest_value_ = float(steps.events.max())
        pathways = self._pathways(steps)
        self.next_step_ = _next_step_regression(steps, pathways, self.code_rates_)
        self.forecast_regression_ = prediction.learn_forecast(self, X, self.code_rates_, self._generator())
        if labels is not None:
            self._fit_head(np.log1p(self._memberships(steps, pathways)), labels)
        return self

    def fit_transform(self, X: Any, y: Any = None, mask: Any = None) -> np.ndarray:
        X = as_sequences(X, mask)
        return self.fit(X, y).transform(X)

    def transform(self, X: Any, mask: Any = None) -> np.ndarray:
        """Project stays on the phenotypes, which are held fixed.

        Returns
        -------
        (patients, n_components), how much of each phenotype a stay holds
        """
        return self._memberships(*self._projected(X, mask))

    def pathways(self, X: Any, mask: Any = None) -> list[np.ndarray]:
        """One (n_components, steps) array a stay."""
        return Steps.split(*self._projected(X, mask))

    def reconstruct(self, X: Any, mask: Any = None) -> list[np.ndarray]:
        """The model's value of each cell, as one (codes, steps) array a stay."""
        steps, pathways = self._projected(X, mask)
        return steps.split(self._link(pathways @ self.components_[:, :, 0]))

    def forecast(self, X: Any, mask: Any = None) -> np.ndarray:
        """(patients, codes): the step after the last, from `last_and_next` and the last step, as in `SWoTTeD`."""
        check_is_fitted(self)
        return prediction.forecast(
            self, as_sequences(X, mask), self.forecast_regression_, self.largest_value_ <= 1
        )

    @property
    def active_codes(self) -> np.ndarray:
        return np.arange(len(self.code_rates_))

    def last_and_next(self, X: Sequences) -> np.ndarray:
        """(stays, codes, 2): the model's last step, and a linear regression of the next on its pathway."""
        steps, pathways = self._projected(X)
        last = pathways[steps.offsets[1:] - 1]
        values = self._link(last @ self.components_[:, :, 0]), self.next_step_[0] + last @ self.next_step_[1:]
        return np.clip(np.stack(values, axis=2), 0, max(self.largest_value_, 1))

    def fit_score(self, X: Any, mask: Any = None, capped: bool = False) -> float:
        """FIT_X of `reconstruct`, or with `capped` of its minimum with 1."""
        from phenoloom.evaluate.temporal_metrics import fit_x, fit_x_capped

        X = as_sequences(X, mask)
        return (fit_x_capped if capped else fit_x)(X.to_arrays(), self.reconstruct(X))

    def predict_hidden(self, X: Any, seed: int = 0) -> prediction.HiddenCells:
        """The cells that `SWoTTeD.predict_hidden` hides with this seed, predicted and calibrated as there."""
        check_is_fitted(self)

        def at_entries(partial: Sequences) -> np.ndarray:
            steps, pathways = self._projected(partial)
            values = self._link(pathways @ self.components_[:, :, 0])
            at = steps.offsets[partial.stays] + partial.steps, partial.codes
            return np.clip(values[at], 0, max(self.largest_value_, 1))

        return prediction.predict_hidden(
            at_entries, as_sequences(X), self.code_rates_, np.random.default_rng(seed)
        )

    def hidden_scores(self, X: Any, seed: int = 0) -> dict[str, float]:
        cells = self.predict_hidden(X, seed)
        return cell_scores(cells.present, cells.predicted, cells.weights)

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the log loss on hidden cells."""
        return -self.hidden_scores(X)["log_loss"]

    def _solve(self, steps: Steps, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, list[float]]:
        """The (codes, rank) phenotypes, the (steps, rank) pathways, and the objective after each sweep."""
        raise NotImplementedError

    def _project(self, steps: Steps, columns: np.ndarray) -> np.ndarray:
        """The pathways on phenotypes as `_solve` gave them. A stay's must depend on that stay alone."""
        raise NotImplementedError

    def _link(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def _memberships(self, steps: Steps, pathways: np.ndarray) -> np.ndarray:
        return steps.by_stay(pathways)

    def _risk_features(self, X: Any, **inputs: Any) -> np.ndarray:
        return np.log1p(self._memberships(*self._projected(X, **inputs)))

    def _pathways(self, steps: Steps) -> np.ndarray:
        columns = (self.components_[:, :, 0].T * self.scales_)[:, np.argsort(self.order_)]
        pathways = self._project(steps, columns)[:, self.order_] * self.scales_
        return pathways * (steps.by_stay(np.diff(steps.events.indptr)) > 0)[steps.stays, None]

    def _projected(self, X: Any, mask: Any = None) -> tuple[Steps, np.ndarray]:
        check_is_fitted(self)
        X = as_sequences(X, mask)
        if X.n_codes != self.components_.shape[1]:
            raise InputError(f"the data has {X.n_codes} codes, and the model {self.components_.shape[1]}")
        steps = self._steps(X)
        return steps, self._pathways(steps)

    def _steps(self, X: Sequences) -> Steps:
        if not len(X):
            raise InputError("there are no patients")
        if (cells := self._cells(X)) > self._max_cells:
            raise InputError(
                f"{type(self).__name__} would hold {cells:,} cells in memory, and its limit is "
                f"{self._max_cells:,}; give it fewer stays, codes or steps"
            )
        return Steps.of(X)

    def _cells(self, X: Sequences) -> int:
        return int(X.lengths.sum()) * X.n_codes


def _next_step_regression(steps: Steps, pathways: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """(1 + rank, codes): a ridge regression of each step's cells on the pathway of the step before."""
    later = np.flatnonzero(steps.positions > 0)
    design = np.column_stack([np.ones(len(later)), pathways[later - 1]])
    # A hidden cell stands at its code's rate, from which the regression learns nothing.
    excess = steps.events[later].T @ design - rates[:, None] * (
        design.sum(axis=0) - steps.hidden[later].T @ design
    )
    weights = np.linalg.solve(design.T @ design + _PRIOR_STEPS * np.eye(design.shape[1]), excess.T)
    weights[0] += rates
    return weights
