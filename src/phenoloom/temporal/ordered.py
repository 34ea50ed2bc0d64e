"""The temporal model of a study: patterns that have an order, and bundles in the places that are left."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.sequences import Sequences
from phenoloom.engine.workers import Workers
from phenoloom.outcomes.logistic import Regression, check_expected, check_outcome, fit_head
from phenoloom.static.expected_codes import missing_codes, points_of
from phenoloom.temporal import projection
from phenoloom.temporal.estimator import SWoTTeD
from phenoloom.temporal.lengths import lengths_of
from phenoloom.temporal.losses import best_constant
from phenoloom.temporal.matching import best_matches
from phenoloom.temporal.multiplicative_updates import Descent
from phenoloom.temporal.next_starts import StartForecaster, learn_forecaster
from phenoloom.temporal.patterns import (
    find_patterns,
    half_matches,
    peaks_of,
)
from phenoloom.temporal.search import search
from phenoloom.temporal.supervision import case_base_sample, most_telling, teaching_rows, telling_pairs
from phenoloom.temporal.window_geometry import WindowGeometry

SPARE_PHENOTYPES = (
    24  # room in the decomposition for the bundles of routine orders, which would crowd patterns out
)
# The solver's cost is its rank times its steps. It finds the common patterns; single codes lead to the others.
MAX_SOLVED_PHENOTYPES = 36
MAX_EVENTS_FOR_SOLVER = 40_000
MAX_EVENTS_FOR_PATTERNS = 1_000_000
MAX_ADJUSTING_CODES = 200  # the most frequent
ADJUSTING_RIDGE = 200.0  # in stays


class OrderedSWoTTeD(SWoTTeD):
    """Short phenotypes of real records, which state an order only where the stays show one.

    `SWoTTeD`'s objective is minimised with `SPARE_PHENOTYPES` more phenotypes than asked for. Those that stays
    follow more often than with their steps shuffled or reversed become *patterns*, and get places first. The
    places left go to *bundles*: `SupervisedCP`'s phenotypes of the codes that the patterns do not explain.

    A pattern's membership is the weight that the best window of the stay meets, above half of what an
    occurrence is expected to meet. A bundle's is the weight of the stay's codes, whenever they came.

    Parameters
    ----------
    phenotype_size
        The most codes in a phenotype.
    distinctness
        With an outcome: the share of the places in whose patterns it has no say. It goes to `SupervisedCP` too.

    The others are those of `SWoTTeD`.

    Attributes
    ----------
    components_ : (n_components, codes, window). A pattern begins at step 0, and a bundle lies on it
    untimed_components_ : (n_components, codes), a bundle's codes that have no time of their own
    ordered_ : (n_components,), True for the patterns and the ordered pairs
    candidates : (any, codes, window), all that showed some order, with a place or not. It is not saved
    loadings_, frequencies_ : the bundles', as in `SupervisedCP`. The codes of a missing domain count by them
    mean_matches_ : (patterns,), their mean memberships, which stand in for their codes of a missing domain
    adjusting_coef_ : (codes,), the log-odds of the untimed codes that no phenotype holds; only with an outcome
    """

    def __init__(
        self,
        n_components: int = 8,
        window: int = 3,
        *,
        phenotype_size: int = 15,
        loss: str = "bernoulli",
        alpha: float = 1.0,
        beta: float | None = None,
        bounded: bool = True,
        background: bool = True,
        learn_lengths: bool = False,
        max_gap: int = 0,
        distinctness: float = 0.5,
        n_rounds: int = 4,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.phenotype_size = phenotype_size
        super().__init__(
            n_components,
            window,
            loss=loss,
            alpha=alpha,
            beta=beta,
            bounded=bounded,
            background=background,
            learn_lengths=learn_lengths,
            max_gap=max_gap,
            distinctness=distinctness,
            n_rounds=n_rounds,
            random_state=random_state,
            n_jobs=n_jobs,
        )

    def fit(
        self,
        X: Any,
        y: Any = None,
        mask: Any = None,
        groups: Any = None,
        sites: Any = None,
        expected: Any = None,
    ) -> Self:
        """As `SWoTTeD.fit`. `sites` names each stay's hospital, so that bundles leave out hospitals' habits.

        `expected` is each stay's events that covariates or the time at risk account for, as in `SupervisedCP.fit`.
        """
        X, y = self._begin(X, y, mask, groups)
        rng, expected = self._generator(), check_expected(expected, y)
        self._require("phenotype_size", at_least=2, whole=True)
        events = X.values > 0
        totals = np.bincount(X.codes[events], X.values[events], minlength=X.n_codes)
        self.code_rates_ = totals / X.lengths.sum()
        self.background_ = best_constant(self._objective().loss, self.code_rates_ * self.background)
        patterns, candidates = self._patterns(X, rng)
        pairs = patterns[:0]
        if y is not None:
            pairs, patterns = self._chosen_by_outcome(X, y, expected, patterns, rng)
        ordered = np.concatenate([pairs, patterns])[: self.n_components]
        self.candidates = np.concatenate([pairs, candidates])
        self._complete(ordered, len(pairs), X, y, rng, groups=groups, sites=sites, expected=expected)
        self.forecaster_ = list(learn_forecaster(X, ordered.sum(axis=(0, 2)) > 0, rng))
        return self

    def drop_orders(self, phenotypes: np.ndarray, X: Any, y: Any = None, **inputs: Any) -> None:
        """Give the places of these patterns (a mask) to bundles, and learn those and the risks again.

        `inputs` are `groups`, `sites` and `expected`, as in `fit`.
        """
        kept = self.ordered_ & ~phenotypes
        X, n_pairs = self._checked(X), int(self.from_outcome_[kept].sum())
        y = None if y is None else check_outcome(y, len(X))
        self._complete(self.components_[kept], n_pairs, X, y, self._generator(), **inputs)

    def _complete(
        self,
        ordered: np.ndarray,
        n_pairs: int,
        X: Sequences,
        y: np.ndarray | None,
        rng: np.random.Generator,
        **inputs: Any,
    ) -> None:
        """Put bundles in the places that the `ordered` phenotypes leave, and learn the risks."""
        matches = self._matches(X, ordered)
        whole = slice(None) if X.missing is None or X.missing.any(axis=1).all() else ~X.missing.any(axis=1)
        self.mean_matches_ = matches[whole].mean(axis=0).round(2)
        bundles = self._bundles(X, y, ordered, matches > 0, rng, **inputs)
        untimed = _untimed(X).sum(axis=0) > _presence(X).sum(axis=0)
        on_first_step = np.pad((bundles * ~untimed)[:, :, None], ((0, 0), (0, 0), (0, ordered.shape[2] - 1)))
        self.components_ = np.concatenate([ordered, on_first_step])
        self.untimed_components_ = np.pad(bundles * untimed, ((len(ordered), 0), (0, 0)))
        places = np.arange(self.n_components)
        self.ordered_, self.from_outcome_ = places < len(ordered), places < n_pairs
        self.thresholds_ = half_matches(self.components_) * self.ordered_
        self.lengths_ = lengths_of(self.components_, min_share=0)
        self.empty_phenotypes_ = np.flatnonzero(~self._code_weights().any(axis=1))
        if y is not None:
            self._fit_risks(X, y, rng)

    def _patterns(self, X: Sequences, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        components = np.zeros((0, X.n_codes, self.window), dtype=np.float32)
        if self.window == 1 or X.lengths.max() == 1 or not self.code_rates_.any():
            return components, components
        layout, rank = super()._layout(), min(self.n_components + SPARE_PHENOTYPES, MAX_SOLVED_PHENOTYPES)
        sample = _sample(X, MAX_EVENTS_FOR_SOLVER, rng)
        if (sample.values > 0).any():
            with Workers(self.n_jobs) as workers:
                descent = Descent(workers, sample, layout, self._objective(), rank)
                components = search(descent, rank, self.n_rounds, rng).to_dense()
        sample = _sample(X, MAX_EVENTS_FOR_PATTERNS, rng)
        return find_patterns(sample, layout, components, self.n_components, self.phenotype_size, rng)

    def _chosen_by_outcome(
        self,
        X: Sequences,
        y: np.ndarray,
        expected: np.ndarray | None,
        patterns: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ordered pairs, and the patterns with those that tell most of the outcome moved to the front."""
        if expected is None:
            taught = teaching_rows(y, rng)
            y = y[taught]
        else:
            taught, y = case_base_sample(y, expected, rng)
        X, places = X[taught], (1 - self.distinctness) * self.n_components
        memberships = self._matches(X, patterns)
        first = most_telling(memberships, y, round(places))
        order = [*first, *np.delete(np.arange(len(patterns)), first)][: self.n_components]
        return telling_pairs(X, y, memberships, self._layout(), places), patterns[order]

    def _bundles(
        self,
        X: Sequences,
        y: np.ndarray | None,
        ordered: np.ndarray,
        follows: np.ndarray,
        rng: np.random.Generator,
        **inputs: Any,
    ) -> np.ndarray:
        """(places left, codes), each with a largest weight of 1."""
        from phenoloom.static import SupervisedCP

        bundles = np.zeros((self.n_components - len(ordered), X.n_codes), dtype=np.float32)
        self.loadings_, self.frequencies_ = np.zeros((1, X.n_codes)), [np.zeros(X.n_codes)]
        if not len(bundles):
            return bundles
        members, held = sparse.csr_array(follows), sparse.csr_array(ordered.any(axis=2))
        if X.graded is not None:  # a pattern explains when a value turned abnormal, but not how far it went
            held = sparse.csr_array(held.toarray() & ~X.graded)
        shares = _shares(X)
        left = sparse.csr_array(shares * ((shares > 0) > members @ held))
        if not left.nnz:
            return bundles
        model = SupervisedCP(
            len(bundles),
            phenotype_size=self.phenotype_size,
            distinctness=self.distinctness,
            random_state=int(rng.integers(2**31)),
            n_jobs=self.n_jobs,
        )
        weights = np.hstack(model.fit(_by_domain(left, X), y, **inputs).components_)
        self.loadings_, self.frequencies_ = model.loadings_, model.frequencies_
        return np.divide(weights, weights.max(axis=1, keepdims=True), out=bundles, where=weights > 0)

    def forecast(self, X: Any, mask: Any = None) -> np.ndarray:
        """(patients, codes): the chance that each code starts on the step after the last; 0 if it is running."""
        check_is_fitted(self)
        return StartForecaster(*self.forecaster_).predict(self._checked(X, mask))

    def _occurrences(self, X: Sequences, least: float) -> list[tuple[np.ndarray, ...]]:
        return [projection.best_occurrences(X, self._layout(), self.components_, self.thresholds_, least)]

    def risk_features(self, memberships: np.ndarray) -> np.ndarray:
        """What `coef_` multiplies: the memberships themselves."""
        return memberships

    def adjustment(self, X: Sequences) -> np.ndarray:
        """The log-odds of each stay's untimed codes that no phenotype holds."""
        return _untimed(X) @ self.adjusting_coef_

    def _fit_labelled(self, X: Sequences, y: np.ndarray) -> None:
        self.refit_risk(X, y, lambda features: fit_head(features, y))

    def refit_risk(self, X: Sequences, residuals: np.ndarray, regress: Regression) -> None:
        untimed = _untimed(X)
        counts = untimed.sum(axis=0) * ~self._code_weights().any(axis=0)
        codes = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MAX_ADJUSTING_CODES)]
        weights, held_out = _ridge(untimed[:, codes], residuals)
        # Where the codes say nothing, a score without its own stay leans against that stay's outcome.
        telling = held_out @ (residuals - residuals.mean()) > 0
        coef, intercept = regress(np.column_stack([self._memberships(X), held_out * telling]))
        self.adjusting_coef_ = np.zeros(X.n_codes)
        self.adjusting_coef_[codes] = coef[-1] * weights
        self._set_head(coef[:-1], intercept)

    def _memberships(self, X: Sequences) -> np.ndarray:
        bundles, rates = self._code_weights() * ~self.ordered_[:, None], np.concatenate(self.frequencies_)
        missing = missing_codes(X.missing, X.domain_sizes)
        memberships = points_of(_shares(X), missing, bundles, self.loadings_, rates)
        memberships[:, self.ordered_] = self._matches(X, self.components_[self.ordered_])
        weights = self.components_[self.ordered_].sum(axis=2)
        for stays, codes in missing:  # what cannot be seen of a pattern counts as usual
            unseen = weights[:, codes].sum(axis=1) / weights.sum(axis=1)
            memberships[np.ix_(stays, self.ordered_)] += unseen * self.mean_matches_
        return memberships

    def _matches(self, X: Sequences, patterns: np.ndarray) -> np.ndarray:
        scores = best_matches(X, self._layout(), patterns).scores
        return np.maximum(scores - half_matches(patterns), 0)

    def _code_weights(self) -> np.ndarray:
        return peaks_of(self.components_) + self.untimed_components_

    def _layout(self) -> WindowGeometry:
        # A phenotype that ends early must still be able to start on a stay's last step.
        return replace(super()._layout(), open_end=True)


def _sample(X: Sequences, n_events: int, rng: np.random.Generator) -> Sequences:
    """Random stays with about this many events."""
    count = -(-len(X) * n_events // len(X.codes))
    return X if count >= len(X) else X[np.sort(rng.choice(len(X), count, replace=False))]


def _presence(X: Sequences) -> sparse.csr_array:
    """(stays, codes): 1 where a stay has a code on some step."""
    present = (X.values > 0).astype(np.float32)
    table = sparse.csr_array((present, X.codes.clip(min=0), X.offsets.copy()), (len(X), X.n_codes))
    table.sum_duplicates()
    return table.sign()


def _untimed(X: Sequences) -> sparse.csr_array:
    return (
        sparse.csr_array((len(X), X.n_codes), dtype=np.float32) if X.untimed is None else _presence(X.untimed)
    )


def _shares(X: Sequences) -> sparse.csr_array:
    """(stays, codes): 1 for each code of a stay, and its measurements' grades, as a static model sees them."""
    codes = (_presence(X) + _untimed(X)).sign()
    return codes if X.graded is None else sparse.csr_array(codes * ~X.graded) + X.last_grades()


def _by_domain(shares: sparse.csr_array, X: Sequences) -> Cooccurrence:
    domains = np.split(np.arange(X.n_codes), np.cumsum(X.domain_sizes, dtype=int)[:-1])
    graded = None if X.graded is None else [X.graded[codes].any() for codes in domains]
    return Cooccurrence.from_matrices(
        *(shares[:, codes] for codes in domains), missing=X.missing, graded=graded
    )


def _ridge(x: sparse.csr_array, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights of a linear ridge regression, and each row's score from the weights fitted without it."""
    centre = x.sum(axis=0) / len(y)
    centred = x.toarray() - centre
    inverse = np.linalg.inv(centred.T @ centred + ADJUSTING_RIDGE * np.eye(len(centre))).astype(np.float32)
    weights = inverse @ (x.T @ (y - y.mean()))
    leverage = np.einsum("ij,ij->i", centred @ inverse, centred)
    scores = x @ weights
    return weights, scores - leverage * (y - y.mean() - scores + centre @ weights) / (1 - leverage)
