"""The methods that `compare` runs, and how each is tuned and fitted on the training stays of one fold."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from phenoloom import baselines, static
from phenoloom.baselines import general
from phenoloom.config.settings import Settings
from phenoloom.core.cohort import Cohort
from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.core.vocabulary import DRUG_DOMAINS, Vocabulary
from phenoloom.evaluate.stability import PhenotypeSet
from phenoloom.outcomes.base import Outcome
from phenoloom.outcomes.covariates import CovariateCoding
from phenoloom.outcomes.folds import patient_folds, sample_patients
from phenoloom.outcomes.kinds import outcome_of
from phenoloom.prepare import tensors
from phenoloom.static.base import TensorModel
from phenoloom.study.families import FAMILIES
from phenoloom.study.families.base import Family
from phenoloom.study.fit import fit_model
from phenoloom.study.reference import reference_risk

_CARE = DRUG_DOMAINS | {"infusion", "procedure", "procedures", "treatment", "treatments"}
_TUNING_FOLDS = 4  # of which one scores the settings


@dataclass(frozen=True)
class Training:
    """The training stays of one fold, and all that is learnt from them before any method sees them."""

    cohort: Cohort
    settings: Settings

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return tensors.learn_vocabulary(self.cohort)

    @property
    def family(self) -> Family:
        return FAMILIES[self.settings.model]

    @property
    def outcome(self) -> Outcome:
        return outcome_of(self.cohort)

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
        return FAMILIES["static"].baseline_tensor(cohort, self.vocabulary, [np.arange(len(self.vocabulary))])

    def tensor(self, cohort: Cohort) -> Any:
        """What the baselines take: the same stays, codes and window as our model."""
        return self.family.baseline_tensor(cohort, self.vocabulary, self.modes)

    def phenotypes(self, estimator: Any) -> PhenotypeSet:
        weights = self.family.weights(estimator)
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
            (lambda cohort: model.score(model.tensor(cohort), cohort.covariates)[1])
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
        estimator = training.family.trial_estimator(replace(training.settings, **self.changes)).fit(X)
        return _fold_fit(estimator, X, training, training.tensor, start)


@dataclass(frozen=True)
class Regression:
    """Ridge regression on the presence of every code, and the covariates."""

    name = "Regression on all codes"
    kind = "yardstick"

    def fit(self, training: Training) -> FoldFit:
        if not training.outcome.informative:
            return FoldFit(None, 0.0)
        start = perf_counter()
        risk = reference_risk(training.cohort, training.vocabulary, training.settings.seed)
        return FoldFit(risk, perf_counter() - start)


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
            estimator = self._fit_with(chosen, training, X, training.outcome.target)
        return replace(
            _fold_fit(estimator, X, training, tensor, tuned), chosen=chosen, tuning_seconds=tuned - start
        )

    def _tune(self, training: Training, X: Any) -> Any:
        """The value that best predicts the outcome or, without one, hidden events."""
        cohort, seed = training.cohort, training.settings.seed
        rows = sample_patients(cohort.patients, training.family.max_tuning_stays, seed)
        outcome = outcome_of(replace(cohort, true_rate=None)).take(rows)  # the sample is scored as it is
        inner, check = patient_folds(cohort.patients[rows], outcome.strata, _TUNING_FOLDS, seed)[0]
        learnt = outcome.take(inner)

        def validation_score(value: Any) -> float:
            estimator = self._fit_with(value, training, X[rows[inner]], learnt.target)
            if not learnt.informative:
                return np.nan_to_num(estimator.hidden_scores(X[rows[check]], seed)["average_precision"])
            return -outcome.take(check).loss(_read_out(estimator, X[rows[inner]], learnt)(X[rows[check]]))

        return max(self.values, key=validation_score)

    def _fit_with(self, value: Any, training: Training, X: Any, y: np.ndarray | None) -> Any:
        settings = training.settings
        estimator = self.model(settings.rank, random_state=settings.seed, **self.fixed)
        estimator.set_params(**{self.parameter: value * X.squared_norm() if self.relative else value})
        if "n_jobs" in estimator.get_params():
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
    family = FAMILIES[settings.model]
    name = type(family.estimator(settings)).__name__
    return [Ours(f"{name} (as in run)"), *(Variant(*each) for each in family.variants(settings).items())]


def _fold_fit(
    estimator: Any, X: Any, training: Training, tensor: Callable[[Cohort], Any], start: float
) -> FoldFit:
    """An estimator that was fitted to `X` from the time `start` on, with risks from its memberships."""
    risk, outcome = None, training.outcome
    if outcome.informative:
        coding = CovariateCoding.learn(training.cohort)
        predictor = _read_out(estimator, X, outcome, coding.design(training.cohort))

        def risk(cohort: Cohort) -> np.ndarray:
            return outcome.risk(predictor(tensor(cohort), coding.design(cohort)))

    return FoldFit(risk, perf_counter() - start, estimator, tensor, training.phenotypes(estimator))


def _read_out(estimator: Any, X: Any, outcome: Outcome, *covariates: np.ndarray) -> Callable[..., np.ndarray]:
    """The linear predictor from a baseline's memberships. The papers differ on the scale, so both kinds are given."""
    memberships = estimator.transform(X)
    usual = np.maximum(memberships.mean(axis=0), 1e-12)

    def features(memberships: np.ndarray) -> np.ndarray:
        totals = np.maximum(memberships.sum(axis=1, keepdims=True), 1e-12)
        return np.hstack([np.log1p(memberships / usual), memberships / totals])

    predictor = outcome.regress(features(memberships), *covariates)
    return lambda X, *covariates: predictor(np.hstack([features(estimator.transform(X)), *covariates]))
