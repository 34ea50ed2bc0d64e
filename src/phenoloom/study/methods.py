"""The methods that `compare` runs, and how each is tuned and fitted on the training stays of one fold."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

from phenoloom import baselines, static
from phenoloom.baselines import general
from phenoloom.config.settings import Settings
from phenoloom.core.cohort import Cohort
from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.vocabulary import DRUG_DOMAINS, Vocabulary
from phenoloom.evaluate.stability import PhenotypeSet
from phenoloom.outcomes.binary_scores import has_both_classes, sampling_shift
from phenoloom.outcomes.folds import patient_folds, sample_patients
from phenoloom.outcomes.logistic import fit_head, log_losses
from phenoloom.outcomes.reference_model import fit_reference_model
from phenoloom.prepare import tensors
from phenoloom.static.base import TensorModel
from phenoloom.study.families import FAMILIES
from phenoloom.study.fit import fit_model

_CARE = DRUG_DOMAINS | {"infusion", "procedure", "procedures", "treatment", "treatments"}
MAX_STAYS_FOR_TUNING = {"static": 3000, "temporal": 400}
_TUNING_FOLDS = 4  # of which one scores the settings


def code_counts(cohort: Cohort, vocabulary: Vocabulary) -> sparse.csr_array:
    """(stays, codes), in the vocabulary's order."""
    return sparse.hstack(list(tensors.to_matrices(cohort, vocabulary).values()), format="csr")


@dataclass(frozen=True)
class Training:
    """The training stays of one fold, and all that is learnt from them before any method sees them."""

    cohort: Cohort
    settings: Settings

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return tensors.learn_vocabulary(self.cohort)

    @property
    def labels(self) -> np.ndarray | None:
        return self.cohort.outcome if has_both_classes(self.cohort.outcome) else None

    @cached_property
    def modes(self) -> list[np.ndarray]:
        """The codes of the static baselines' modes. They were made for two, so more domains are gathered into
        what was found and what was done: each further mode would empty the slices of the stays that lack it.
        """
        domains = self.vocabulary.by_domain()
        if len(domains) <= 2:
            return list(domains.values())
        done = np.isin(self.vocabulary.domains, list(_CARE))
        if done.all() or not done.any():
            done = np.array(self.vocabulary.domains) != self.vocabulary.domains[0]
        return [np.flatnonzero(~done), np.flatnonzero(done)]

    def matrix(self, cohort: Cohort) -> Cooccurrence:
        """What the general-purpose methods take: all codes side by side."""
        return Cooccurrence.from_matrices(code_counts(cohort, self.vocabulary))

    def tensor(self, cohort: Cohort) -> Any:
        """What the baselines take: the same stays, codes and window as our model."""
        if self.settings.model == "temporal":
            return tensors.to_sequences(cohort, self.vocabulary)
        counts = code_counts(cohort, self.vocabulary)
        return Cooccurrence.from_matrices(*(counts[:, codes] for codes in self.modes))

    def phenotypes(self, estimator: Any) -> PhenotypeSet:
        weights = FAMILIES[self.settings.model].weights(estimator)
        if isinstance(estimator, TensorModel):
            weights = weights[:, np.argsort(np.concatenate(self.modes))]
        return PhenotypeSet(weights, self.vocabulary)

    @cached_property
    def similarity(self) -> Any:
        codes = self.vocabulary.take(np.concatenate(self.modes))
        sequences = tensors.code_sequences(self.cohort, codes)
        return static.code_similarities(*sequences, list(map(len, self.modes)), self.settings.seed)


@dataclass(frozen=True)
class FoldFit:
    """A method after one fold's fit. One with no phenotypes has only a `risk`."""

    risk: Callable[[Cohort], np.ndarray] | None
    seconds: float
    estimator: Any = None
    tensor: Callable[[Cohort], Any] | None = None
    phenotypes: PhenotypeSet | None = None
    chosen: Any = None
    tuning_seconds: float | None = None


@dataclass(frozen=True)
class Ours:
    """The model that `run` fits. It is not tuned."""

    name: str
    kind = "ours"

    def fit(self, training: Training) -> FoldFit:
        start = perf_counter()
        model = fit_model(training.cohort, training.settings)
        risk = (
            (lambda cohort: model.estimator.predict_proba(model.tensor(cohort))[:, 1])
            if model.predicts
            else None
        )
        return FoldFit(risk, perf_counter() - start, model.estimator, model.tensor, model.phenotypes)


@dataclass(frozen=True)
class Variant:
    """The paper's SWoTTeD on the baselines' terms: fitted without the outcome, and read out as they are."""

    name: str
    changes: Mapping[str, Any]
    kind = "ours"

    def fit(self, training: Training) -> FoldFit:
        X, start = training.tensor(training.cohort), perf_counter()
        estimator = FAMILIES["temporal"].trial_estimator(replace(training.settings, **self.changes)).fit(X)
        return _fold_fit(estimator, X, training, training.tensor, start)


@dataclass(frozen=True)
class Regression:
    """Ridge logistic regression on the presence of every code."""

    name = "Regression on all codes"
    kind = "yardstick"

    def fit(self, training: Training) -> FoldFit:
        def presence(cohort: Cohort) -> sparse.csr_array:
            return (code_counts(cohort, training.vocabulary) > 0).astype(float)

        start, own = perf_counter(), training.cohort
        if training.labels is None:
            return FoldFit(None, 0.0)
        model = fit_reference_model(presence(own), own.outcome, own.patients, training.settings.seed)
        shift = sampling_shift(own.outcome, own.true_rate)
        return FoldFit(
            lambda cohort: expit(model.decision_function(presence(cohort)) + shift), perf_counter() - start
        )


@dataclass(frozen=True)
class Baseline:
    """A published method. Each of `values` is tried for `parameter`, on a split of the training stays."""

    name: str
    model: type
    parameter: str
    values: tuple[Any, ...]
    fixed: Mapping[str, Any] = field(default_factory=dict)
    relative: bool = False  # the values are multiples of the tensor's squared norm
    kind = "baseline"

    def fit(self, training: Training) -> FoldFit:
        tensor = training.matrix if issubclass(self.model, general.MatrixModel) else training.tensor
        X, start = tensor(training.cohort), perf_counter()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the number of sweeps is a stated budget
            chosen = self._tune(training, X)
            tuned = perf_counter()
            estimator = self._fit_with(chosen, training, X, training.labels)
        return replace(
            _fold_fit(estimator, X, training, tensor, tuned), chosen=chosen, tuning_seconds=tuned - start
        )

    def _tune(self, training: Training, X: Any) -> Any:
        """The value that best predicts the outcome or, without one, hidden events."""
        cohort, seed = training.cohort, training.settings.seed
        rows = sample_patients(cohort.patients, MAX_STAYS_FOR_TUNING[training.settings.model], seed)
        outcome = cohort.outcome[rows]
        inner, check = patient_folds(cohort.patients[rows], outcome, _TUNING_FOLDS, seed)[0]
        y = outcome[inner] if has_both_classes(outcome[inner]) else None

        def validation_score(value: Any) -> float:
            estimator = self._fit_with(value, training, X[rows[inner]], y)
            if y is None:
                return np.nan_to_num(estimator.hidden_scores(X[rows[check]], seed)["average_precision"])
            log_odds = _read_out(estimator, X[rows[inner]], y)(X[rows[check]])
            return -np.nansum(log_losses(log_odds, outcome[check]))

        return max(self.values, key=validation_score)

    def _fit_with(self, value: Any, training: Training, X: Any, y: np.ndarray | None) -> Any:
        settings = training.settings
        estimator = self.model(settings.rank, random_state=settings.seed, **self.fixed)
        estimator.set_params(**{self.parameter: value * X.squared_norm() if self.relative else value})
        if settings.model == "static":
            estimator.set_params(n_jobs=settings.jobs)
        if self.model is static.KimCP:
            return estimator.fit(X, y, similarity=training.similarity)
        return estimator.fit(X)


Method = Ours | Variant | Regression | Baseline

BASELINES = {
    "static": (
        Baseline("KimCP", static.KimCP, "mu", (0, None, 1000)),
        Baseline("CP", static.NonNegativeCP, "loss", ("squared", "poisson")),
        Baseline("Rubik", baselines.Rubik, "orthogonality", (1e-4, 1e-2, 1.0), relative=True),
        Baseline("Marble", baselines.Marble, "threshold", (1e-3, 3e-3, 1e-2), {"max_iter": 50}),
        Baseline("Limestone", baselines.Limestone, "threshold", (1e-4, 1e-3, 1e-2), {"max_iter": 50}),
        Baseline("NMF", general.NMF, "loss", ("frobenius", "kullback-leibler")),
        Baseline("LDA", general.LDA, "prior", (0.01, None, 1.0), {"max_iter": 30}),
        Baseline("k-means", general.KMeans, "soft", (False, True)),
        Baseline("StepMix", general.LatentClasses, "n_init", (1, 3)),
    ),
    "temporal": (
        Baseline("CNTF", baselines.CNTF, "beta", (1.0, 10.0, 100.0), {"hidden_size": 32}),
        Baseline("LogPar", baselines.LogPar, "prior", (0.001, 0.005, 0.025)),
        Baseline("PARAFAC2", baselines.PARAFAC2, "max_iter", (5, 15, 50)),
        Baseline("SWIFT", baselines.SWIFT, "marginal", (0.1, 1.0, 10.0), {"max_iter": 30}),
    ),
}


def our_models(settings: Settings) -> list[Ours | Variant]:
    """First the model that `run` would fit. The temporal one is also shown on the baselines' terms."""
    name = type(FAMILIES[settings.model].estimator(settings)).__name__
    variants = []
    if settings.model == "temporal" and settings.window != 1:
        variants.append(Variant("SWoTTeD, one step", {"window": 1, "max_gap": 0, "learn_lengths": False}))
    if settings.model == "temporal" and settings.loss != "squared":
        variants.append(Variant("SWoTTeD, squared loss", {"loss": "squared", "background": False}))
    return [Ours(f"{name} (as in run)"), *variants]


def _fold_fit(
    estimator: Any, X: Any, training: Training, tensor: Callable[[Cohort], Any], start: float
) -> FoldFit:
    """An estimator that was fitted to `X` from the time `start` on, with risks from its memberships."""
    risk, y = None, training.labels
    if y is not None:
        log_odds, shift = _read_out(estimator, X, y), sampling_shift(y, training.cohort.true_rate)

        def risk(cohort: Cohort) -> np.ndarray:
            return expit(log_odds(tensor(cohort)) + shift)

    return FoldFit(risk, perf_counter() - start, estimator, tensor, training.phenotypes(estimator))


def _read_out(estimator: Any, X: Any, y: np.ndarray) -> Callable[[Any], np.ndarray]:
    """Log-odds from a baseline's memberships. The papers differ on the scale, so both kinds are given."""
    memberships = estimator.transform(X)
    usual = np.maximum(memberships.mean(axis=0), 1e-12)

    def features(memberships: np.ndarray) -> np.ndarray:
        totals = np.maximum(memberships.sum(axis=1, keepdims=True), 1e-12)
        return np.hstack([np.log1p(memberships / usual), memberships / totals])

    coef, intercept = fit_head(features(memberships), y)
    return lambda X: features(estimator.transform(X)) @ coef + intercept
