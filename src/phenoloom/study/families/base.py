"""What a study asks of a kind of model, so that its steps are written once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from phenoloom.config.settings import Settings
from phenoloom.core.cohort import Cohort
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.evaluate.rank_choice import Halves, Trial

if TYPE_CHECKING:
    from phenoloom.study.models import StudyModel


class Refit(NamedTuple):
    """A model fitted to the `train` rows of a cohort, which never saw the patients of the `test` rows."""

    model: "StudyModel"
    train: np.ndarray
    test: np.ndarray


class Family(ABC):
    """The methods with a body are those in which a model without steps has nothing to add."""

    max_refit_stays = 40_000  # a fold's refit is made on a sample of about this size, where there are more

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
    def risk(self, model: Any, X: Any, memberships: np.ndarray) -> np.ndarray:
        """The risks of `X`, whose memberships are known already."""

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

    def prediction_scores(self, model: "StudyModel", training: Cohort, tested: Cohort) -> dict[str, Any]:
        """How well the model predicts events of `tested` that it is not shown, by task and rule."""
        return {}

    def describe(
        self, findings: dict[str, Any], model: "StudyModel", cohort: Cohort, members: np.ndarray
    ) -> None:
        """Add to `findings` what only this family can say. `members` is (stays, phenotypes)."""
        return
