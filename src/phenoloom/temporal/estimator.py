"""The SWoTTeD estimator."""

from math import comb
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from phenoloom.core.cell_scores import cell_scores
from phenoloom.core.errors import InputError
from phenoloom.core.estimator import PhenotypeModel
from phenoloom.core.ragged import offsets_of
from phenoloom.core.sequences import Sequences, as_sequences
from phenoloom.engine.workers import Workers
from phenoloom.outcomes.logistic import RiskMixin, check_outcome
from phenoloom.temporal import prediction, projection
from phenoloom.temporal.lengths import lengths_of
from phenoloom.temporal.losses import LOSSES, Objective
from phenoloom.temporal.ordered_pairs import THRESHOLD
from phenoloom.temporal.phenotypes import Phenotypes
from phenoloom.temporal.projection import Projector
from phenoloom.temporal.solver import Fitted, Solver
from phenoloom.temporal.supervision import teaching_rows, telling_pairs
from phenoloom.temporal.window_geometry import WindowGeometry

MAX_PHENOTYPES = 1_000
MAX_WINDOW = 100
MAX_VARIANTS = 100
MAX_LABELLED = 50_000  # stays from which the risks are learnt


class Occurrences(NamedTuple):
    """One entry an occurrence, by stay and start. `steps` (occurrences, window) says where each step fell."""

    stays: np.ndarray
    phenotypes: np.ndarray
    weights: np.ndarray
    steps: np.ndarray


class SWoTTeD(RiskMixin, PhenotypeModel):
    """Phenotypes that unfold over a sliding window of steps (Sebia et al. 2024).

    Minimises `loss(P ⊛ W + background, X) + alpha * sum(P) + beta * S(W)`, with the loss summed over observed
    cells. P holds the phenotypes, W says when each starts in each stay, and S is the paper's cost of starting a
    phenotype again within a window. `X` is a `Sequences`, a (patients, codes, steps) array, or a list of
    (codes, steps) arrays. Where a method takes `mask`, it is True for each step or cell that was observed.

    Parameters
    ----------
    n_components, window
        The number of phenotypes, and their length in steps.
    loss
        "bernoulli" for presence, "poisson" for counts, or "squared".
    alpha, beta
        The weights above. `beta=None` is the paper's 0.5, or 0 under the squared loss.
    bounded
        Keep W in [0, 1], and P between 0 and the largest value of the data.
    background
        Give each code a constant rate, so that phenotypes hold only what exceeds it.
    learn_lengths
        Treat `window` as an upper bound, and let admission and discharge cut an occurrence off.
    max_gap
        How many idle steps may fall inside one occurrence.
    distinctness
        With an outcome: from 0, where three phenotypes in eight may be ordered pairs, to 1, where none is.
    n_rounds
        The most rounds of re-centring and re-seeding.
    random_state, n_jobs
        The seed, and the threads (None: all cores). The result does not depend on the threads.

    Attributes
    ----------
    components_ : (n_components, codes, window), forwards in time, the most used first
    lengths_ : (n_components,), from each phenotype's first step that holds a code to its last
    from_outcome_ : (n_components,), True for the ordered pairs that the outcome chose, which come first
    empty_phenotypes_ : positions of the phenotypes that hold no code
    background_ : (codes,), an odds under the Bernoulli loss
    objective_, n_iter_ : the objective's last value, and the number of sweeps
    """

    def __init__(
        self,
        n_components: int = 8,
        window: int = 3,
        *,
        loss: str = "bernoulli",
        alpha: float = 1.0,
        beta: float | None = None,
        bounded: bool = True,
        background: bool = False,
        learn_lengths: bool = False,
        max_gap: int = 0,
        distinctness: float = 0.5,
        n_rounds: int = 16,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.window = window
        self.loss = loss
        self.alpha = alpha
        self.beta = beta
        self.bounded = bounded
        self.background = background
        self.learn_lengths = learn_lengths
        self.max_gap = max_gap
        self.distinctness = distinctness
        self.n_rounds = n_rounds
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, mask: Any = None, groups: Any = None) -> Self:
        """Learn the phenotypes and, with `y` (0, 1, or NaN where unknown), the risks.

        `groups` names each stay's patient, so that an inner split can keep a patient's stays together.
        """
        X, y = self._begin(X, y, mask, groups)
        rng = self._generator()
        with Workers(self.n_jobs) as workers:
            solver = Solver(workers, self._layout(), self._objective(), self.n_components, rng)
            fitted = solver.fit(X, self.n_rounds)
            self._take(fitted, n_pairs=0)
            if y is not None:
                pairs = self._pairs(X, y, rng)
                if len(pairs):
                    self._take(solver.make_room(X, fitted, pairs), len(pairs))
                self._fit_risks(X, y, rng)
        self.forecast_regression_ = prediction.learn_forecast(self._projector(), X, self.code_rates_, rng)
        return self

    def _begin(self, X: Any, y: Any, mask: Any, groups: Any) -> tuple[Sequences, np.ndarray | None]:
        """Forget any earlier fit, and check the parameters and the data."""
        self._forget()
        self._check_parameters()
        X = self._checked(X, mask)
        labels = None if y is None else check_outcome(y, len(X))
        if groups is not None and np.shape(groups) != (len(X),):
            raise InputError(f"groups has shape {np.shape(groups)}, but there are {len(X):,} patients")
        largest = float(np.nanmax(X.values, initial=float(X.untimed is not None)))
        if largest == 0:
            raise InputError("the data holds no event")
        self.largest_value_ = largest
        return X, labels

    def _take(self, fitted: Fitted, n_pairs: int) -> None:
        self.components_, self.background_, self.code_rates_, self.objective_, self.n_iter_ = fitted
        self.lengths_, self.thresholds_ = lengths_of(self.components_), np.full(n_pairs, THRESHOLD)
        self.from_outcome_ = np.arange(len(self.components_)) < n_pairs
        self.empty_phenotypes_ = np.flatnonzero(~self.components_.any(axis=(1, 2)))

    def _pairs(self, X: Sequences, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The ordered pairs that say more of the outcome than the phenotypes so far."""
        taught, places = teaching_rows(y, rng), (1 - self.distinctness) * self.n_components
        return telling_pairs(X[taught], y[taught], self._risk_features(X[taught]), self._layout(), places)

    def _fit_risks(self, X: Sequences, y: np.ndarray, rng: np.random.Generator) -> None:
        rows = np.flatnonzero(~np.isnan(y))
        if len(rows) > MAX_LABELLED:
            rows = np.sort(rng.choice(rows, MAX_LABELLED, replace=False))
        self._fit_labelled(X[rows], check_outcome(y[rows], len(rows)))

    def _fit_labelled(self, X: Sequences, y: np.ndarray) -> None:
        self._fit_head(self._risk_features(X), y)

    def fit_transform(self, X: Any, y: Any = None, mask: Any = None, groups: Any = None) -> np.ndarray:
        X = as_sequences(X, mask)
        return self.fit(X, y, groups=groups).transform(X)

    def transform(self, X: Any, mask: Any = None) -> np.ndarray:
        """(patients, n_components): how often each phenotype occurs. One that is half there counts a quarter.

        For an ordered pair it is the weight that the best window of the stay meets, above a threshold.
        """
        check_is_fitted(self)
        return self._memberships(self._checked(X, mask))

    def pathways(self, X: Any, mask: Any = None) -> list[np.ndarray]:
        """W, as one (n_components, starts) array a stay.

        Column 0 is the first step, unless `learn_lengths` adds `window + max_gap - 1` starts before admission.
        """
        return self._projector().each(projection.pathways, self._checked(X, mask))

    def occurrences(self, X: Any, mask: Any = None, least: float = 0.5) -> Occurrences:
        """The starts that count `least` or more towards membership, and the steps that they were matched on."""
        check_is_fitted(self)
        parts = self._occurrences(self._checked(X, mask), least)
        found = Occurrences(*map(np.concatenate, zip(*parts, strict=True)))
        order = np.argsort(found.stays, kind="stable")
        return Occurrences(*(column[order] for column in found))

    def _occurrences(self, X: Sequences, least: float) -> list[tuple[np.ndarray, ...]]:
        return self._projector().map(projection.occurrences, X, least)[1]

    def reconstruct(self, X: Any, mask: Any = None) -> list[np.ndarray]:
        """P ⊛ W, without the background, as one (codes, steps) array a stay."""
        return self._projector().each(projection.reconstructions, self._checked(X, mask))

    def forecast(self, X: Any, mask: Any = None) -> np.ndarray:
        """(patients, codes): the mean of each cell of the step after the last, a probability for binary data."""
        projector, X = self._projector(), self._checked(X, mask)
        return prediction.forecast(projector, X, self.forecast_regression_, binary=self.largest_value_ <= 1)

    def start_profile(self, X: Any) -> np.ndarray:
        """(n_components, steps): the memberships of all stays, by the step on which occurrences start."""
        X = self._checked(X)
        _, phenotypes, weights, steps = self.occurrences(X, least=0)
        profile = np.zeros((len(self.components_), X.shape[2]))
        np.add.at(profile, (phenotypes, steps[:, 0].clip(min=0)), weights)
        return profile

    def fit_score(self, X: Any, mask: Any = None, capped: bool = False) -> float:
        """The paper's FIT_X of `reconstruct`. `capped` scores min(P ⊛ W, 1) instead."""
        norms = self._projector().stack(
            projection.error_norms, self._checked(X, mask), 1.0 if capped else np.inf
        )
        errors, sizes = norms.sum(axis=0)
        return float(1 - errors / sizes) if sizes else float("nan")

    def predict_hidden(self, X: Any, seed: int = 0) -> prediction.HiddenCells:
        """Hide a tenth of the cells, project on the rest, and predict which hidden cells hold an event."""
        projector, rng = self._projector(), np.random.default_rng(seed)
        return prediction.predict_hidden(projector.at_entries, self._checked(X), self.code_rates_, rng)

    def hidden_scores(self, X: Any, seed: int = 0) -> dict[str, float]:
        """The log loss and average precision of `predict_hidden`."""
        cells = self.predict_hidden(X, seed)
        return cell_scores(cells.present, cells.predicted, cells.weights)

    def score(self, X: Any, y: Any = None) -> float:
        """With `y`, after a fit with an outcome: the AUC. Otherwise minus the log loss on hidden cells.

        Unlike FIT_X, that loss does not reward phenotypes of a single event.
        """
        if y is None or not hasattr(self, "coef_"):
            return -self.hidden_scores(X)["log_loss"]
        from sklearn.metrics import roc_auc_score

        log_odds = self.decision_function(X)
        labels = check_outcome(y, len(log_odds))
        return float(roc_auc_score(labels[~np.isnan(labels)], log_odds[~np.isnan(labels)]))

    def risk_by_step(self, X: Any, mask: Any = None) -> list[np.ndarray]:
        """For each stay, the risk after each step, from the events up to that step only."""
        check_is_fitted(self)
        X = self._checked(X, mask)
        offsets = offsets_of(X.lengths)
        risks, reached = np.empty(offsets[-1]), np.arange(len(X))
        for step in range(X.shape[2]):
            going_on = X.lengths > step
            X, reached = X[going_on], reached[going_on]
            risks[offsets[reached] + step] = self.predict_proba(X.first(step + 1))[:, 1]
        return np.split(risks, offsets[1:-1])

    def risk_features(self, memberships: np.ndarray) -> np.ndarray:
        """What `coef_` multiplies, from the result of `transform`. A first occurrence counts for most."""
        return np.where(self.from_outcome_, memberships, memberships / (1 + memberships))

    def decision_function(self, X: Any, **inputs: Any) -> np.ndarray:
        """The log-odds of the outcome: (patients,). It takes `mask`, as `predict_proba` and `predict` do."""
        X = self._checked(X, **inputs)
        return super().decision_function(X) + self.adjustment(X)

    def adjustment(self, X: Sequences) -> np.ndarray:
        """What each stay's log-odds holds beside `intercept_` and the phenotypes' part: here, nothing."""
        return np.zeros(len(X))

    def _risk_features(self, X: Any, **inputs: Any) -> np.ndarray:
        return self.risk_features(self._memberships(self._checked(X, **inputs)))

    def _memberships(self, X: Sequences) -> np.ndarray:
        return self._projector().stack(projection.memberships, X)

    def _layout(self) -> WindowGeometry:
        # The kernels index the weights by the layout, so it follows them if `window` is set anew.
        window = self.components_.shape[2] if hasattr(self, "components_") else self.window
        return WindowGeometry(
            window, self.max_gap, open_start=self.learn_lengths, open_end=self.learn_lengths
        )

    def _objective(self) -> Objective:
        beta = self.beta if self.beta is not None else 0.0 if self.loss == "squared" else 0.5
        bounds = (max(self.largest_value_, 1.0), 1.0) if self.bounded else (1e9, 1e9)
        return Objective(LOSSES[self.loss], float(self.alpha), float(beta), *bounds, bool(self.background))

    def _projector(self) -> Projector:
        check_is_fitted(self)
        phenotypes = Phenotypes.from_dense(self._layout(), self.components_, self.background_)
        return Projector(phenotypes, self._objective(), self.thresholds_, self.n_jobs)

    def _check_parameters(self) -> None:
        if self.loss not in LOSSES:
            raise InputError(f"loss must be one of {', '.join(LOSSES)}, not {self.loss!r}")
        self._require("n_components", at_least=1, at_most=MAX_PHENOTYPES, whole=True)
        self._require("window", at_least=1, at_most=MAX_WINDOW, whole=True)
        self._require("max_gap", at_least=0, at_most=MAX_WINDOW, whole=True)
        self._require("n_rounds", at_least=1, whole=True)
        self._require("alpha", at_least=0)
        self._require("distinctness", at_least=0, at_most=1)
        if self.beta is not None:
            self._require("beta", at_least=0)
        if comb(self.window - 1 + self.max_gap, self.max_gap) > MAX_VARIANTS:
            raise InputError(
                f"{self.max_gap} idle steps fit into a window of {self.window} in more than {MAX_VARIANTS} "
                "ways; lower max_gap or the window, or take longer steps"
            )

    def _checked(self, X: Any, mask: Any = None) -> Sequences:
        X = as_sequences(X, mask)
        if not len(X):
            raise InputError("there are no patients")
        if hasattr(self, "components_") and X.n_codes != self.components_.shape[1]:
            raise InputError(f"the data has {X.n_codes} codes, and the model {self.components_.shape[1]}")
        if self.loss == "bernoulli" and (wrong := (X.values > 0) & (X.values != 1)).any():
            at = np.argmax(wrong)
            raise InputError(
                f"patient {X.stays[at]}, code {X.codes[at]}, step {X.steps[at]}: the Bernoulli loss takes 0 or 1, "
                f'not {X.values[at]:g}; use loss="poisson" for counts'
            )
        return X
