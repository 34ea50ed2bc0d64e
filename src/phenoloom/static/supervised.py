"""Short, distinct phenotypes whose memberships predict an outcome."""

from typing import Any, Self

import numpy as np

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.errors import InputError
from phenoloom.core.outcome import assign_folds, check_outcome
from phenoloom.engine.workers import Workers
from phenoloom.static.base import StaticModel
from phenoloom.static.blocks import parts_of
from phenoloom.static.components import heaviest_first, known_codes, split_modes, unit_rows
from phenoloom.static.similarity import checked_similarities


class SupervisedCP(StaticModel):
    """Phenotypes as weighted code lists: learnt from which codes occur together, then steered by an outcome.

    A patient's membership is `max(0, Σ_j components_[r, j] - thresholds_[r])` over the codes j that the
    patient has, so it can be worked out by hand and never depends on a label. Only the presence of a code
    counts. Each phenotype has length 1 over all modes together, and may be empty in some of them.

    Parameters
    ----------
    n_components : the number of phenotypes
    distinctness : from 0 (longer phenotypes, the best prediction) to 1 (short phenotypes that share little)
    max_outcome_phenotypes : how many of them may gather codes for their bearing on the outcome alone, where
        that predicts better. By default 2, and 2 more for every 40 phenotypes, but at most half
    max_iter, tol : stop the label-free stage after this many steps, or once a step changes the
        log-likelihood by less than `tol` for each recorded code
    n_init : the number of starts; the most likely is kept
    pinned, seeds : known phenotypes, each as one list of code positions a mode. A pinned one takes no other
        code in the modes that it lists; a seeded one only starts there. They come first, pinned before seeded
    random_state, n_jobs : the seed, and the number of threads, which never changes the result

    Attributes
    ----------
    thresholds_ : (n_components,), the points at which membership begins
    from_outcome_ : (n_components,), true where a phenotype gathers codes for their bearing on the outcome
    background_ : one (codes,) array a mode, each code's rate apart from any phenotype
    covariate_coef_, covariate_mean_ : (covariates,), log-odds for each unit above the training mean

    `StaticModel` lists the other attributes.
    """

    def __init__(
        self,
        n_components: int = 10,
        *,
        distinctness: float = 0.5,
        max_outcome_phenotypes: int | None = None,
        max_iter: int = 100,
        tol: float = 1e-4,
        n_init: int = 1,
        pinned: Any = None,
        seeds: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.distinctness = distinctness
        self.max_outcome_phenotypes = max_outcome_phenotypes
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.pinned = pinned
        self.seeds = seeds
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self, X: Any, y: Any = None, covariates: Any = None, *, similarity: Any = None, groups: Any = None
    ) -> Self:
        """Learn phenotypes from a `Cooccurrence`, in which patients may lack whole modes.

        y : (patients,), 0, 1, or NaN for unlabelled
        covariates : (patients, covariates), such as age. They enter the risk alone; NaN counts as the mean
        similarity : one (codes, codes) matrix or None a mode; similar codes lend each other weight
        groups : (patients,), equal for the stays of one person, which the inner folds then keep together
        """
        from phenoloom.static.guide import FOLDS
        from phenoloom.static.search import Search

        self._require("distinctness", at_least=0, at_most=1)
        self._require("n_init", at_least=1, whole=True)
        if self.max_outcome_phenotypes is not None:
            self._require("max_outcome_phenotypes", at_least=0, whole=True)
        X = self._begin(X)
        sizes, generator = X.shape[1:], self._generator()
        known = known_codes(self.pinned, self.seeds, self.n_components, sizes)
        similarities = None if similarity is None else checked_similarities(similarity, sizes)
        columns: dict[str, np.ndarray] = {}
        if y is not None:
            y = check_outcome(y, len(X))
            standard, centre, spread = _standardised(_as_covariates(covariates, len(X)))
            folds = assign_folds(y, groups, generator.spawn(1)[0], FOLDS)
            columns = {"y": y, "folds": folds, "covariates": standard}
        elif covariates is not None:
            raise InputError("covariates enter the risk alone, so they need an outcome: give y too")

        with Workers(self.n_jobs) as workers:
            search = Search(workers, X, columns, known, similarities, generator, self.distinctness, self.tol)
            search.describe(self.n_init, self.max_iter)
            if y is None:
                search.pair()
            else:
                search.follow(self._outcome_room(known.count))
            weights = search.weights()

        order = heaviest_first(weights, known.count)
        self._set_phenotypes(split_modes(search.phenotypes[order], sizes), weights[order], search.frequencies)
        self.thresholds_ = search.thresholds[order]
        self.from_outcome_ = order >= len(search.mixture.rates)
        self.rates_, self.n_iter_ = search.mixture.rates, search.mixture.n_iter
        self.background_ = split_modes(search.mixture.background, sizes)
        if y is not None:
            self._set_head(search.coef[order], search.steered.intercept)
            self.covariate_coef_, self.covariate_mean_ = search.steered.covariate_coef / spread, centre
        return self

    def _outcome_room(self, n_known: int) -> int:
        rank, most = self.n_components, self.max_outcome_phenotypes
        return min(min(2 + 2 * (rank // 40), rank // 2) if most is None else most, rank - max(n_known, 1))

    def decision_function(self, X: Any, covariates: Any = None) -> np.ndarray:  # type: ignore[override]
        """The log-odds of the outcome: (patients,). A model fitted with covariates needs them here too."""
        log_odds = super().decision_function(X)
        covariates = _as_covariates(covariates, len(log_odds))
        if covariates.shape[1] != len(self.covariate_coef_):
            raise InputError(
                f"the model was fitted with {len(self.covariate_coef_)} covariates, "
                f"but was given {covariates.shape[1]}"
            )
        return log_odds + np.nansum((covariates - self.covariate_mean_) * self.covariate_coef_, axis=1)

    def predict_proba(self, X: Any, covariates: Any = None) -> np.ndarray:  # type: ignore[override]
        """The calibrated probabilities of outcome 0 and outcome 1: (patients, 2)."""
        return super().predict_proba(X, covariates=covariates)

    def _memberships(self, workers: Workers, X: Cooccurrence) -> np.ndarray:
        weights = np.ascontiguousarray(np.hstack(self.components_).T)
        return np.vstack(workers.map(_block_memberships, parts_of(X), weights, self.thresholds_))

    def _tensor_components(self) -> list[np.ndarray]:
        # A phenotype that is silent on a mode leaves that mode's codes at their usual frequencies.
        used = np.hstack(self.components_).any(axis=1)
        return [
            unit_rows(rows + np.outer(used & ~rows.any(axis=1), frequency))
            for rows, frequency in zip(self.components_, self.frequencies_, strict=True)
        ]

    def _expected(self, workers: Workers, visible: Cooccurrence, hidden: np.ndarray) -> np.ndarray:
        from phenoloom.static.mixture import expected_counts
        from phenoloom.static.records import Records, mode_indicator

        shared = self.rates_, np.concatenate(self.background_), mode_indicator(visible.shape[1:]), hidden
        return np.vstack(workers.map(expected_counts, [*map(Records.of, parts_of(visible))], *shared))


def _block_memberships(X: Cooccurrence, weights: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return np.maximum(X.presence() @ weights - thresholds, 0)


def _as_covariates(covariates: Any, n_patients: int) -> np.ndarray:
    if covariates is None:
        return np.empty((n_patients, 0))
    try:
        table = np.asarray(covariates, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"covariates must be numbers; code categories as 0 and 1 ({error})") from error
    if table.ndim not in (1, 2) or len(table) != n_patients:
        raise InputError(f"covariates have shape {table.shape}, but there are {n_patients:,} patients")
    table = table.reshape(n_patients, -1)
    if np.isinf(table).any():
        patient, column = np.argwhere(np.isinf(table))[0]
        raise InputError(f"covariate {column} of patient {patient} is infinite")
    return table


def _standardised(table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The table with mean 0 and spread 1, and what they were. A constant column has an infinite spread."""
    centre = np.nansum(table, axis=0) / np.maximum((~np.isnan(table)).sum(axis=0), 1)
    centred = np.nan_to_num(table - centre)
    spread = centred.std(axis=0)
    spread[spread <= 1e-12 * np.abs(centre)] = np.inf
    return centred / spread, centre, spread
