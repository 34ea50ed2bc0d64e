"""Short, distinct phenotypes whose memberships predict an outcome."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.errors import InputError
from phenoloom.core.outcome import check_outcome
from phenoloom.engine.workers import Workers
from phenoloom.static.base import KnownCodes, StaticModel, heaviest_first, known_codes, split_modes
from phenoloom.static.blocks import block_slices
from phenoloom.static.guide import assign_folds, fit_guide, membership_moments
from phenoloom.static.kernels import as_factor
from phenoloom.static.least_squares import unit_rows
from phenoloom.static.mixture import (
    Mixture,
    embed_codes,
    expected_counts,
    fit_mixture,
    prune,
    starting_rates,
)
from phenoloom.static.pairing import pair_modes
from phenoloom.static.records import Records, record_blocks, records_of, take_census
from phenoloom.static.similarity import checked_similarities
from phenoloom.static.steering import split_points, steer

_SETTLING_STEPS = 15


class SupervisedCP(StaticModel):
    """Phenotypes as weighted code lists: learnt from which codes occur together, then steered by an outcome.

    A patient's membership is `max(0, Σ_j components_[r, j] - thresholds_[r])` over the codes j that the
    patient has, so it can be worked out by hand and never depends on a label. Only the presence of a code
    counts. Each phenotype has length 1 over all modes together, and may be empty in some of them.

    Parameters
    ----------
    n_components : the number of phenotypes
    distinctness : from 0 (longer phenotypes, the best prediction) to 1 (short phenotypes that share little)
    max_iter, tol : stop the label-free stage after this many steps, or once a step changes the
        log-likelihood by less than `tol` for each recorded code
    n_init : the number of starts; the most likely is kept
    pinned, seeds : known phenotypes, each as one list of code positions a mode. A pinned one takes no other
        code in the modes that it lists; a seeded one only starts there. They come first, pinned before seeded
    random_state, n_jobs : the seed, and the number of threads, which never changes the result

    Attributes
    ----------
    thresholds_ : (n_components,), the points at which membership begins
    from_outcome_ : (n_components,), true for the phenotypes that gather codes for their bearing on the outcome
    background_ : one (codes,) array a mode, each code's rate apart from any phenotype
    covariate_coef_, covariate_mean_ : (covariates,), log-odds for each unit above the training mean

    `StaticModel` lists the other attributes.
    """

    def __init__(
        self,
        n_components: int = 10,
        *,
        distinctness: float = 0.5,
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
        self._require("distinctness", at_least=0, at_most=1)
        self._require("n_init", at_least=1, whole=True)
        X = self._begin(X)
        sizes, generator = X.shape[1:], self._generator()
        known = known_codes(self.pinned, self.seeds, self.n_components, sizes)
        neighbours = None if similarity is None else _lending(checked_similarities(similarity, sizes))
        columns: dict[str, np.ndarray] = {}
        if y is not None:
            y = check_outcome(y, len(X))
            if groups is not None and np.shape(groups) != y.shape:
                raise InputError(f"groups has shape {np.shape(groups)}, but there are {len(X):,} patients")
            standard, centre, spread = _standardised(_as_covariates(covariates, len(X)))
            folds = assign_folds(y, None if groups is None else np.asarray(groups), generator.spawn(1)[0])
            columns = {"y": y, "folds": folds, "covariates": standard}
        elif covariates is not None:
            raise InputError("covariates enter the risk alone, so they need an outcome: give y too")

        with Workers(self.n_jobs) as workers:
            blocks = record_blocks(X, **columns)
            fitting = _Fitting(self, workers, X, blocks, known, neighbours)
            fitting.describe(generator)
            if y is not None:
                fitting.follow(y, len(centre))
            factor = as_factor(fitting.phenotypes.T)
            weights = np.sqrt(workers.sum(membership_moments, blocks, factor, fitting.thresholds)[1])

        order = heaviest_first(weights, known.count)
        components = split_modes(fitting.phenotypes[order], sizes)
        self._set_phenotypes(components, weights[order], fitting.census.frequencies)
        self.thresholds_ = fitting.thresholds[order]
        self.from_outcome_ = order >= len(fitting.mixture.rates)
        self.rates_, self.n_iter_ = fitting.mixture.rates, fitting.mixture.n_iter
        self.background_ = split_modes(fitting.mixture.background, sizes)
        if y is not None:
            self._set_head(fitting.coef[order], fitting.steered.intercept)
            self.covariate_coef_, self.covariate_mean_ = fitting.steered.covariate_coef / spread, centre
        return self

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
        parts = [X[rows] for rows in block_slices(X)]
        weights = as_factor(np.hstack(self.components_).T)
        return np.vstack(workers.map(_block_memberships, parts, weights, self.thresholds_), dtype=np.float64)

    def _tensor_components(self) -> list[np.ndarray]:
        # A phenotype that is silent on a mode leaves that mode's codes at their usual frequencies.
        used = np.hstack(self.components_).any(axis=1)
        return [
            unit_rows(rows + np.outer(used & ~rows.any(axis=1), frequency))
            for rows, frequency in zip(self.components_, self.frequencies_, strict=True)
        ]

    def _expected(self, workers: Workers, visible: Cooccurrence, hidden: np.ndarray) -> np.ndarray:
        indicator = np.repeat(np.eye(len(visible.modes), dtype=np.float32), visible.shape[1:], axis=1)
        shared = self.rates_, np.concatenate(self.background_), indicator, hidden
        return np.vstack(workers.map(expected_counts, record_blocks(visible), *shared))


class _Fitting:
    """The shared state of one fit, and how `distinctness` sets each stage."""

    def __init__(
        self,
        model: SupervisedCP,
        workers: Workers,
        X: Cooccurrence,
        blocks: list[Records],
        known: KnownCodes,
        neighbours: sparse.csr_array | None,
    ) -> None:
        self.model, self.X, self.known = model, X, known
        self.census = take_census(workers, blocks, X.shape[1:])
        self.data = workers, blocks, self.census
        self.factorise = partial(fit_mixture, *self.data, neighbours=neighbours, tol=model.tol)
        self.rivalry = (0.05 + 0.6 * model.distinctness) * ~known.listed

    def describe(self, generator: np.random.Generator) -> None:
        """Find phenotypes without labels."""
        best = None
        for _ in range(self.model.n_init):
            self.embedding = embed_codes(*self.data, self.model.n_components, generator)
            start = starting_rates(
                self.embedding, self.census, self.known.listed, self.known.count, generator
            )
            end = self.factorise(
                start * self.known.allowed, rivalry=self.rivalry, max_iter=self.model.max_iter
            )
            if best is None or end.loss < best.loss:
                best = end
        assert best is not None
        self._adopt(best)

    def _adopt(self, mixture: Mixture) -> None:
        self.mixture = mixture
        kept = prune(mixture, self.census, cut=0.02 * 16**self.model.distinctness)
        self.phenotypes = self._with_pinned(kept)
        if len(self.X.modes) == 2:
            ceiling = 0.06 * 4 ** (1 - 2 * self.model.distinctness)
            self.phenotypes = self._with_pinned(pair_modes(*self.data, self.X, self.phenotypes, mixture.background, self.known, ceiling))
        self.thresholds = self.phenotypes @ self.census.frequencies

    def _with_pinned(self, rows: np.ndarray) -> np.ndarray:
        """Rows of length 1, in which no pinned code that any patient has is lost."""
        pinned = self.known.listed & ~self.known.allowed.all(axis=1, keepdims=True) & (self.census.with_code > 0)
        return unit_rows(np.maximum(unit_rows(rows), 0.05 * pinned[: len(rows)]))

    def follow(self, y: np.ndarray, n_covariates: int) -> None:
        """Steer the phenotypes by the outcome. If single codes add to them, the weakest make room for those."""
        rank, distinctness = self.model.n_components, self.model.distinctness
        guide = fit_guide(*self.data, self.phenotypes, self.thresholds, y, n_covariates)
        n_outcome = min(2 + 2 * (rank // 20), rank // 2, rank - self.known.count) if guide.needs_codes else 0
        if n_outcome:
            size = (self.mixture.counts * (self.phenotypes > 0)).sum(axis=1)
            kept = heaviest_first(size, self.known.count)[: rank - n_outcome]
            start, rivalry = self.mixture.rates[kept], self.rivalry[kept]
            settled = self.factorise(start, rivalry=rivalry, max_iter=_SETTLING_STEPS)
            self._adopt(replace(settled, n_iter=self.mixture.n_iter))
        self.steered = steer(
            *self.data,
            guide,
            self.phenotypes,
            self.thresholds,
            signs=min(n_outcome, 2),
            n_covariates=n_covariates,
            leeway=0.8 - 0.6 * distinctness,
            sparsity=0.04 * 25**distinctness,
        )
        points = split_points(self.steered.points, self.embedding, n_outcome)
        rows = np.vstack([self.steered.phenotypes, np.abs(points)])
        lengths = np.linalg.norm(rows, axis=1)
        self.phenotypes = unit_rows(rows)
        self.thresholds = np.r_[self.thresholds, np.zeros(n_outcome)] / np.where(lengths > 0, lengths, 1)
        self.coef = np.r_[self.steered.coef, np.sign(points.sum(axis=1))] * lengths


def _block_memberships(X: Cooccurrence, weights: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return records_of(X).memberships(weights, thresholds)[:, : len(thresholds)]


def _lending(similarities: list[sparse.csr_array]) -> sparse.csr_array:
    """Column j shares code j's weight among its neighbours. A code without any keeps it."""
    joined = sparse.block_diag(similarities, format="csr")
    joined = joined + sparse.diags_array(1.0 * (joined.sum(axis=0) == 0))
    return sparse.csr_array(joined / joined.sum(axis=0), dtype=np.float32)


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
