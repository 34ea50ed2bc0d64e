"""What the static estimators share: checks and scores.

Solvers and metrics are imported where they are used, so that scoring with a saved model starts quickly.
"""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from phenoloom.core.cooccurrence import Cooccurrence, as_cooccurrence
from phenoloom.core.errors import InputError
from phenoloom.core.estimator import PhenotypeModel
from phenoloom.engine.workers import Workers
from phenoloom.outcomes.logistic import RiskMixin, check_outcome
from phenoloom.static.components import Solution, heaviest_first, split_modes, unit_rows

MOST_COMPONENTS = 1000
_TWIN_COSINE = 0.95
_HIDING_GROUPS = 10
_HIDDEN_SHARE = 0.2
_MOST_SCORED_CELLS = 2_000_000


class StaticModel(RiskMixin, PhenotypeModel):
    """A model of a `Cooccurrence`.

    Attributes
    ----------
    components_ : one (n_components, codes) array a mode
    weights_ : (n_components,), how much of the training data each phenotype carries
    frequencies_ : one (codes,) array a mode, the share of training patients who have each code
    code_names_ : the column names of each mode; only after a fit on data frames
    empty_phenotypes_ : positions of the phenotypes that hold no code
    twin_phenotypes_ : (pairs, 2), positions of phenotypes that are nearly the same
    coef_, intercept_ : log-odds for each unit of membership; only after a fit with an outcome
    """

    n_jobs: int | None
    components_: list[np.ndarray]

    def transform(self, X: Any) -> np.ndarray:
        """Each patient's memberships, from that patient's codes alone: (patients, n_components)."""
        return self._risk_features(X)

    def fit_score(self, X: Any) -> float:
        """`1 - |O - model| / |O|` on the co-occurrence tensor, at each patient's best loadings."""
        from phenoloom.static.least_squares import projected_fit

        X = self._checked(X)
        with Workers(self.n_jobs) as workers:
            return projected_fit(workers, X, self._tensor_components())

    def score(self, X: Any, y: Any = None, **inputs: Any) -> float:
        """The AUC on the labelled patients; without an outcome, `fit_score`."""
        from sklearn.metrics import roc_auc_score

        if y is None or not hasattr(self, "coef_"):
            return self.fit_score(X)
        log_odds = self.decision_function(X, **inputs)
        y = check_outcome(y, len(log_odds))
        return float(roc_auc_score(y[~np.isnan(y)], log_odds[~np.isnan(y)]))

    def hidden_scores(self, X: Any, seed: int = 0) -> dict[str, float]:
        """Hide a fifth of each patient's cells, and predict from the rest which hidden codes are present.

        Returns `log_loss` and `average_precision`. Which cells are hidden depends on the seed and the shape
        alone, so models of different rank can be compared. Large cohorts are sampled.
        """
        from sklearn.metrics import average_precision_score, log_loss

        X = self._checked(X)
        generator = np.random.default_rng(seed)
        n_codes = sum(X.shape[1:])
        n_hidden = max(1, round(_HIDDEN_SHARE * n_codes))
        sample = generator.permutation(len(X))[: max(_HIDING_GROUPS, _MOST_SCORED_CELLS // n_hidden)]
        truth, chances = [], []
        with Workers(self.n_jobs) as workers:
            for rows in np.array_split(sample, min(_HIDING_GROUPS, len(sample))):
                group, hidden = X[rows], generator.permutation(n_codes) < n_hidden
                truth.append(group.presence()[:, hidden].toarray().ravel() > 0)
                expected = self._expected(workers, _without(group, hidden), hidden)
                # A little of the base rate keeps one surprise from costing without limit.
                base = np.concatenate(self.frequencies_)[hidden]
                chances.append((0.95 * np.minimum(expected, 1) + 0.05 * base).ravel())
        present, chance = np.concatenate(truth), np.clip(np.concatenate(chances), 1e-6, 1 - 1e-6)
        return {
            "log_loss": float(log_loss(present, chance, labels=[0, 1])),
            "average_precision": float(average_precision_score(present, chance)) if present.any() else np.nan,
        }

    def unseen_codes(self, X: Any) -> list[dict[int, int]]:
        """For each mode, the codes of X that no training patient had, with how many patients have them.

        Such codes have no weight in any phenotype, so they change no membership.
        """
        X = self._checked(X)
        counts = split_modes(X.patients_by_code(), X.shape[1:])
        return [
            {int(code): int(count[code]) for code in np.flatnonzero((count > 0) & (frequency == 0))}
            for count, frequency in zip(counts, self.frequencies_, strict=True)
        ]

    def _risk_features(self, X: Any, **inputs: Any) -> np.ndarray:
        X = self._checked(X)
        with Workers(self.n_jobs) as workers:
            return self._memberships(workers, X)

    def _memberships(self, workers: Workers, X: Cooccurrence) -> np.ndarray:
        raise NotImplementedError

    def _expected(self, workers: Workers, visible: Cooccurrence, hidden: np.ndarray) -> np.ndarray:
        """The expected counts of the hidden codes: (patients, hidden codes)."""
        raise NotImplementedError

    def _tensor_components(self) -> list[np.ndarray]:
        return self.components_

    def _begin(self, X: Any) -> Cooccurrence:
        """Check what every fit needs, and drop any earlier fit."""
        self._require("n_components", at_least=1, at_most=MOST_COMPONENTS, whole=True)
        self._require("max_iter", at_least=1, whole=True)
        self._require("tol", at_least=0)
        X = as_cooccurrence(X)
        if not any(matrix.nnz for matrix in X.modes):
            raise InputError("there is nothing to fit: no patient has any code")
        self._forget()
        if any(X.code_names):
            self.code_names_ = list(X.code_names)
        return X

    def _set_phenotypes(self, components: list[np.ndarray], weights: np.ndarray, counts: np.ndarray) -> None:
        """Store ordered phenotypes. `counts` is the share of patients with each code, modes side by side."""
        used = (weights > 0) & np.hstack(components).any(axis=1)
        self.frequencies_ = split_modes(counts, [rows.shape[1] for rows in components])
        self.components_ = [
            rows * np.outer(used, frequency > 0)
            for rows, frequency in zip(components, self.frequencies_, strict=True)
        ]
        self.weights_ = weights * used
        self.empty_phenotypes_ = np.flatnonzero(~used)
        joined = unit_rows(np.hstack(self.components_))
        self.twin_phenotypes_ = np.argwhere(np.triu(joined @ joined.T, 1) > _TWIN_COSINE)

    def _checked(self, X: Any) -> Cooccurrence:
        check_is_fitted(self)
        X = as_cooccurrence(X)
        sizes = tuple(rows.shape[1] for rows in self.components_)
        if X.shape[1:] != sizes:
            raise InputError(
                f"the model was fitted on modes of {sizes} codes, but X has {X.shape[1:]}. "
                "Give it the training codes, in the same order"
            )
        for trained, given in zip(getattr(self, "code_names_", ()), X.code_names, strict=False):
            known = set(trained)
            for place, (expected, name) in enumerate(zip(trained, given, strict=False)):
                if name != expected and name in known:
                    raise InputError(
                        f"column {place} is {name!r}, but was {expected!r} in training; put the columns in that order"
                    )
        if len(X) == 0:
            raise InputError("X holds no patients")
        return X


class TensorModel(StaticModel):
    """A static model whose phenotypes are the rank-one parts of the tensor itself."""

    def _project(self, workers: Workers, X: Cooccurrence, components: list[np.ndarray]) -> np.ndarray:
        from phenoloom.static.least_squares import project

        return project(workers, X, components)

    def _memberships(self, workers: Workers, X: Cooccurrence) -> np.ndarray:
        return self._project(workers, X, self.components_)

    def _finish(
        self, workers: Workers, X: Cooccurrence, y: np.ndarray | None, solution: Solution, n_known: int = 0
    ) -> None:
        if not solution.converged and self.get_params()["tol"] > 0:
            message = f"the fit still changed after {len(solution.losses)} sweeps: raise max_iter or tol"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        weights = solution.weights * np.all([rows.any(axis=1) for rows in solution.components], axis=0)
        order = heaviest_first(weights, n_known)
        frequencies = X.patients_by_code() / len(X)
        self._set_phenotypes([rows[order] for rows in solution.components], weights[order], frequencies)
        self.loss_curve_, self.n_iter_ = np.array(solution.losses), len(solution.losses)
        if y is not None:
            self._fit_head(self._memberships(workers, X), y)

    def _expected(self, workers: Workers, visible: Cooccurrence, hidden: np.ndarray) -> np.ndarray:
        # A hidden code's slab of the model, divided by what one occurrence would put there.
        components, masks = self._tensor_components(), split_modes(hidden, visible.shape[1:])
        shown = [rows * ~mask for rows, mask in zip(components, masks, strict=True)]
        loadings = self._project(workers, visible, shown)
        masses = np.array([rows.sum(axis=1) for rows in shown])
        totals = np.array([matrix.sum(axis=1) for matrix in visible.modes], dtype=np.float64)
        adder = visible.by_patient()
        expected = []
        for mode, mask in enumerate(masks):
            slab = loadings * np.delete(masses, mode, axis=0).prod(axis=0) @ components[mode][:, mask]
            unit = adder @ np.delete(totals, mode, axis=0).prod(axis=0)
            informed = loadings.any(axis=1) & (unit > 0)
            slab[informed] /= unit[informed, None]
            slab[~informed] = self.frequencies_[mode][mask]
            expected.append(slab)
        return np.hstack(expected)


def _without(X: Cooccurrence, hidden: np.ndarray) -> Cooccurrence:
    modes = tuple(matrix.copy() for matrix in X.modes)
    for matrix, mask in zip(modes, split_modes(hidden, X.shape[1:]), strict=True):
        matrix.data[mask[matrix.indices]] = 0
        matrix.eliminate_zeros()
    return Cooccurrence(modes, X.offsets, X.missing, graded=X.graded)
