"""Short phenotypes of codes that occur together, whose memberships predict an outcome."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.errors import InputError
from phenoloom.engine.workers import Workers
from phenoloom.outcomes.folds import assign_folds
from phenoloom.outcomes.logistic import (
    Regression,
    best_intercept,
    binned,
    calibration,
    check_expected,
    check_outcome,
    fit_head,
    sample_classes,
)
from phenoloom.static.base import StaticModel
from phenoloom.static.blocks import parts_of
from phenoloom.static.components import heaviest_first, known_codes, split_modes, unit_rows
from phenoloom.static.expected_codes import expected_codes, missing_codes, points_of

if TYPE_CHECKING:
    from phenoloom.static.phenotype_search import CountSearch, Found, PhenotypeSearch, SearchSettings

MAX_PHENOTYPE_SIZE = 1000
MIN_SHRINKAGE = 0.1  # above 0, so that stays keep their order of risk
_INNER_FOLDS = 5
_HELD_OUT_EVENTS = 400  # settle a calibration slope to about 7%, so further inner folds are skipped
_EVENTS_PER_WEIGHT = 5  # with fewer, the phenotypes flatter the stays whose labels shaped them


class SupervisedCP(StaticModel):
    """Phenotypes as short, weighted lists of codes that occur together. An outcome decides which get a place.

    This is Kim et al.'s supervised CP with the patients summed out. With C the codes' scaled covariances, and
    c their covariances with the outcome, it minimises

        Σ_{j≠k} (C - WᵀW)²_jk  +  λ (‖c - Wᵀb‖² + ρ ‖b‖²)  +  μ Σ_{r<s} Σ_j W²_rj W²_sj  +  Σ_{W_rj>0} τ_j

    over W ≥ 0 with at most `phenotype_size` codes a row. The weights `components_` are W, each tuned to the
    outcome within a factor of 2. A patient's membership is the sum of
    `components_[r, j]` over the codes j that the patient has, so it can be worked out by hand and never depends
    on a label. Only the presence of a code counts. Each phenotype has length 1 over all modes together.

    Parameters
    ----------
    n_components : the number of phenotypes
    phenotype_size : the most codes in a phenotype
    distinctness : sets μ, from 0 (phenotypes share codes freely) to 1 (they hardly share any)
    max_iter, tol : stop after this many sweeps, or once one lowers the objective by less than `tol` of it
    n_init : the number of starts; the lowest objective is kept. The first start is not random
    pinned, seeds : known phenotypes, each as one list of code positions a mode. A pinned one keeps those codes,
        and takes no other in the modes that it lists; a seeded one only starts there. They come first
    random_state, n_jobs : the seed, and the number of threads, which never changes the result

    Attributes
    ----------
    thresholds_ : (n_components,), subtracted from the memberships. Zero, but in model files of format 1
    loadings_ : (n_components + 1, codes), W in units of the codes' presence; the last row is the record's length
    fills_missing_ : whether a missing mode's codes count by their chances. True, but in model files of format 1
    loss_curve_, n_iter_, converged_ : the objective after each sweep, their number, and whether `tol` was met
    shrinkage_ : the share of the memberships' effect that holds on stays that did not shape them; with `expected`
    covariate_coef_, covariate_mean_ : (covariates,), log-odds for each unit above the training mean

    `StaticModel` lists the other attributes.

    Examples
    --------
    >>> from phenoloom.synthetic.static import planted_cooccurrence
    >>> cohort = planted_cooccurrence(1000, n_components=4)
    >>> SupervisedCP(4).fit(cohort.X, cohort.y).transform(cohort.X).shape
    (1000, 4)
    """

    def __init__(
        self,
        n_components: int = 10,
        *,
        phenotype_size: int = 15,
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
        self.phenotype_size = phenotype_size
        self.distinctness = distinctness
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.pinned = pinned
        self.seeds = seeds
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self,
        X: Any,
        y: Any = None,
        covariates: Any = None,
        *,
        similarity: Any = None,
        groups: Any = None,
        sites: Any = None,
        expected: Any = None,
    ) -> Self:
        """Learn phenotypes from a `Cooccurrence`, in which patients may lack whole modes.

        y : (patients,), 0, 1, or NaN for unlabelled
        covariates : (patients, covariates), such as age. They enter the risk alone; NaN counts as the mean
        similarity : one (codes, codes) matrix or None a mode; similar codes count as occurring together
        groups : (patients,), equal for the stays of one person, which the inner folds then keep together
        sites : (patients,), each one's hospital. Codes are compared within sites, to leave out their habits
        expected : (patients,), the events that covariates or the time at risk account for. The phenotypes
            are then steered by `y - expected`
        """
        X = self._begin(X)
        if y is not None:
            y, covariates = check_outcome(y, len(X)), _as_covariates(covariates, len(X))
        elif covariates is not None:
            raise InputError("covariates enter the risk alone, so they need an outcome: give y too")
        generator, search = (
            self._generator(),
            self.search(X, similarity=similarity, groups=groups, sites=sites),
        )
        expected = check_expected(expected, y)
        found = search.find(self.n_components, y, generator, expected)
        self.adopt(found, search, X.shape[1:])
        if y is not None:
            self._fit_risk(search, X, y, covariates, expected, groups, generator)
        return self

    def adopt(self, found: "Found", search: "CountSearch", sizes: tuple[int, ...]) -> None:
        """Take the phenotypes that a search found as this model's. `sizes` counts the codes of each mode."""
        if not found.converged and self.tol > 0:
            message = f"the fit still changed after {len(found.losses)} sweeps: raise max_iter or tol"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

        order = heaviest_first(found.gains, search.known.count)
        components = split_modes(found.components[order], sizes)
        self._set_phenotypes(components, found.gains[order], search.frequencies)
        self.thresholds_, self.fills_missing_ = np.zeros(self.n_components), True
        self.loadings_ = found.loadings[[*order, -1]]
        self.loss_curve_, self.n_iter_ = np.array(found.losses), len(found.losses)
        self.converged_ = found.converged

    def search_settings(self) -> "SearchSettings":
        from phenoloom.static.phenotype_search import SearchSettings

        self._require("phenotype_size", at_least=2, at_most=MAX_PHENOTYPE_SIZE, whole=True)
        self._require("distinctness", at_least=0, at_most=1)
        self._require("n_init", at_least=1, whole=True)
        return SearchSettings(self.phenotype_size, self.distinctness, self.n_init, self.max_iter, self.tol)

    def search(
        self, X: Cooccurrence, *, similarity: Any = None, groups: Any = None, sites: Any = None
    ) -> "PhenotypeSearch":
        """Count the pairs of X once. The result finds the phenotypes of any rank up to ours, for any outcome."""
        from phenoloom.static.phenotype_search import PhenotypeSearch

        settings = self.search_settings()
        if groups is not None and np.shape(groups) != (len(X),):
            raise InputError(f"groups has shape {np.shape(groups)}, but there are {len(X):,} patients")
        known = known_codes(self.pinned, self.seeds, self.n_components, X.shape[1:])
        with Workers(self.n_jobs) as workers:
            return PhenotypeSearch(workers, X, settings, known, similarity, groups, sites)

    @classmethod
    def _from_format_1(cls, parameters: dict[str, Any], fitted: dict[str, Any]) -> None:
        # Those models counted a missing mode as absent. They have no loadings, so their weights stand in.
        del parameters["max_outcome_phenotypes"]
        rates = np.concatenate(fitted["frequencies_"])
        loadings = np.hstack(fitted["components_"]) * np.sqrt(rates * (1 - rates))
        fitted |= {"loadings_": np.vstack([loadings, 0 * rates]), "fills_missing_": False}

    def _fit_risk(
        self,
        search: "PhenotypeSearch",
        X: Cooccurrence,
        y: np.ndarray,
        covariates: np.ndarray,
        expected: np.ndarray | None,
        groups: Any,
        generator: np.random.Generator,
    ) -> None:
        """A logistic regression on memberships and covariates, calibrated on stays that did not shape it."""
        known = ~np.isnan(covariates)
        self.covariate_mean_ = np.nansum(covariates, axis=0) / np.maximum(known.sum(axis=0), 1)
        centred = np.where(known, covariates - self.covariate_mean_, 0)
        rows, rank = sample_classes(y, generator), self.n_components
        hidden = missing_codes(X.missing, X.shape[1:])
        sample = (
            search.presence[rows],
            missing_codes(None if X.missing is None else X.missing[rows], X.shape[1:]),
        )

        def regress(
            components: np.ndarray, loadings: np.ndarray, labels: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray, float]:
            """The coefficients, what they add to every stay's log-odds, and the intercept."""
            points = points_of(*sample, components, loadings, search.frequencies)
            coef, intercept = fit_head(np.hstack([points, centred[rows]]), labels[rows])
            joined = points_of(
                search.presence, hidden, (coef[:rank] @ components)[None], loadings, search.frequencies
            )
            return coef, joined[:, 0] + centred @ coef[rank:], intercept

        coef, log_odds, intercept = regress(np.hstack(self.components_), self.loadings_, y)
        held_out, labelled = log_odds + intercept, ~np.isnan(y)
        calibrating = labelled
        n_events = min(np.sum(y == 1), np.sum(y == 0)) * search.associations.people_per_stay
        refits = []  # the stays that each inner fold holds out, the labels that it sees, and its phenotypes
        if 2 * _INNER_FOLDS <= n_events < _EVENTS_PER_WEIGHT * np.count_nonzero(self.loadings_[:-1]):
            folds = assign_folds(y, groups, generator, _INNER_FOLDS)
            n_tested = min(_INNER_FOLDS, int(np.ceil(_INNER_FOLDS * _HELD_OUT_EVENTS / n_events)))
            calibrating = labelled & (folds < n_tested)
            for fold in range(n_tested):
                seen = np.where(folds == fold, np.nan, y)
                if 0 in seen and 1 in seen:
                    phenotypes = search.find(rank, seen, generator, expected)[:2]
                    _, refit, intercept = regress(*phenotypes, seen)
                    held_out[folds == fold] = (refit + intercept)[folds == fold]
                    refits.append((folds == fold, phenotypes))
        if expected is not None:
            own = np.hstack(self.components_), self.loadings_
            self.shrinkage_ = _shrinkage(
                lambda found: points_of(search.presence, hidden, found[0], found[1], search.frequencies),
                y - expected,
                own,
                refits,
            )
        slope = calibration(*binned(held_out[calibrating], y[calibrating]))[0]
        self._set_head(slope * coef[:rank], best_intercept(*binned(slope * log_odds[labelled], y[labelled])))
        self.covariate_coef_ = slope * coef[rank:]

    def refit_risk(self, X: Any, residuals: np.ndarray, regress: Regression) -> None:
        self._set_head(*regress(self._risk_features(X), self.shrinkage_))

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
        model = np.hstack(self.components_), self.loadings_, np.concatenate(self.frequencies_)
        points = np.vstack(workers.map(_block_points, parts_of(X), self.fills_missing_, *model))
        points -= self.thresholds_
        return np.maximum(points, 0, out=points)

    def _tensor_components(self) -> list[np.ndarray]:
        # A phenotype that is silent on a mode leaves that mode's codes at their usual frequencies.
        used = np.hstack(self.components_).any(axis=1)
        return [
            unit_rows(rows + np.outer(used & ~rows.any(axis=1), frequency))
            for rows, frequency in zip(self.components_, self.frequencies_, strict=True)
        ]

    def _expected(self, workers: Workers, visible: Cooccurrence, hidden: np.ndarray) -> np.ndarray:
        rates = np.concatenate(self.frequencies_)
        return expected_codes(visible.presence(), hidden, np.flatnonzero(hidden), self.loadings_, rates)


def _shrinkage(
    memberships: Callable[[Any], np.ndarray],
    residuals: np.ndarray,
    own: Any,
    refits: list[tuple[np.ndarray, Any]],
) -> float:
    """The held-out slope of the residuals on phenotypes found without them, over that on our `own`.

    Both are scored by least squares on the other folds, so the regression's own optimism cancels.
    """
    if not refits:
        return 1.0
    sums, ours = np.zeros((2, 2)), memberships(own)
    for tested, phenotypes in refits:
        seen = ~tested & ~np.isnan(residuals)
        for row, points in zip(sums, (memberships(phenotypes), ours), strict=True):
            points = points - points[seen].mean(axis=0)
            score = points[tested] @ np.linalg.lstsq(points[seen], residuals[seen])[0]
            row += score @ residuals[tested], score @ score
    honest, flattered = sums[:, 0] / np.maximum(sums[:, 1], 1e-12)
    return float(np.clip(honest / flattered, MIN_SHRINKAGE, 1)) if flattered > 0 else MIN_SHRINKAGE


def _block_points(X: Cooccurrence, fills_missing: bool, *model: np.ndarray) -> np.ndarray:
    return points_of(X.presence(), missing_codes(X.missing if fills_missing else None, X.shape[1:]), *model)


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
