"""What a study asks of a kind of model, so that its steps are written once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from phenoloom.config.settings import Settings
from phenoloom.core.cohort import Cohort
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.evaluate.rank_choice import Halves, Trial
from phenoloom.prepare import tensors
from phenoloom.results.study import (
    ReportData,
)

if TYPE_CHECKING:
    from phenoloom.study.models import StudyModel

Predictions = dict[str, dict[str, dict[str, float]]]  # by task, rule and score


class Refit(NamedTuple):
    """A model fitted to the `train` rows of a cohort, which never saw the patients of the `test` rows."""

    model: "StudyModel"
    train: np.ndarray
    test: np.ndarray
    left_out: np.ndarray  # its whole fold, of which `test` is the part that is scored


class Family(ABC):
    """The methods with a body are those in which a model without steps has nothing to add."""

    max_refit_stays = 40_000  # a fold's refit is made on a sample of about this size, where there are more
    max_compared_stays = 10_000  # what the slowest baselines get through in a few minutes
    max_tuning_stays = 3000
    timed = False  # whether phenotypes are patterns over steps

    @abstractmethod
    def tensor(self, cohort: Cohort, vocabulary: Vocabulary) -> Any:
        """What the family's estimators take as `X`."""

    @abstractmethod
    def estimator(self, settings: Settings) -> Any:
        """An unfitted estimator, for settings whose rank and window are numbers."""

    @abstractmethod
    def weights(self, model: Any) -> np.ndarray:
        """The phenotypes as (phenotypes, codes, steps)."""

    @abstractmethod
    def linear_predictor(self, model: Any, X: Any, memberships: np.ndarray) -> np.ndarray:
        """What the outcome turns into the risks of `X`, whose memberships are known already."""

    @abstractmethod
    def baseline_tensor(self, cohort: Cohort, vocabulary: Vocabulary, modes: list[np.ndarray]) -> Any:
        """What the family's baselines take. `modes` gathers the codes, for those that need it."""

    @abstractmethod
    def n_cells(self, X: Any) -> int:
        """How many cells of `X` the slowest baselines visit."""

    @abstractmethod
    def comparison_scores(self, model: Any, X: Any, n_modes: int, seed: int) -> dict[str, float]:
        """The measures of `compare` that depend on the family, by their fields in `MethodRow`."""

    def variants(self, settings: Settings) -> dict[str, dict[str, Any]]:
        """By name, the changes of settings under which `compare` also shows the trial estimator."""
        return {}

    def step_risks(self, model: Any, X: Any, chosen: np.ndarray, n_steps: int) -> np.ndarray:
        """(chosen stays, n_steps): the risk from the events up to each step. NaN where there is none."""
        return np.full((chosen.sum(), n_steps), np.nan)

    def fit_inputs(self, cohort: Cohort, vocabulary: Vocabulary, settings: Settings) -> dict[str, Any]:
        """What `fit` takes beside `X` and `y`, learnt from these stays."""
        return {}

    def trial_estimator(self, settings: Settings) -> Any:
        """The estimator by which a rank or a window is judged."""
        return self.estimator(settings)

    def judge(
        self, cohort: Cohort, vocabulary: Vocabulary, settings: Settings
    ) -> Callable[[Settings], Trial]:
        """What tries the rank and the window of any settings, on two halves of these stays."""
        halves = Halves(self.tensor(cohort, vocabulary), cohort.patients, self.weights, settings.seed)
        return lambda sized: halves.trial(self.trial_estimator(sized))

    def outcome_lists(self, model: Any) -> np.ndarray | bool:
        """Which phenotypes are lists of signs of risk. Only model files of format 1 hold any."""
        return getattr(model, "from_outcome_", False)

    def revise(self, model: "StudyModel", cohort: Cohort, refits: Sequence[Refit]) -> bool:
        """Withdraw what the refits' held-out patients do not bear out. True if the estimator changed."""
        return False

    def prediction_scores(self, model: "StudyModel", training: Cohort, tested: Cohort) -> Predictions:
        """How well the model predicts events of `tested` that it is not shown, by task and rule."""
        return {}

    def describe(
        self, report: ReportData, model: "StudyModel", cohort: Cohort, members: np.ndarray
    ) -> ReportData:
        """`report` with what only this family can say. `members` is (stays, phenotypes)."""
        return report


def code_counts(cohort: Cohort, vocabulary: Vocabulary) -> sparse.csr_array:
    """(stays, codes), in the vocabulary's order."""
    return sparse.hstack(list(tensors.to_matrices(cohort, vocabulary).values()), format="csr")


def presence(cohort: Cohort, vocabulary: Vocabulary) -> sparse.csr_array:
    """(stays, codes), 1 where a stay has a code, and a measurement's grades."""
    return code_counts(cohort, vocabulary).minimum(1).astype(float)
