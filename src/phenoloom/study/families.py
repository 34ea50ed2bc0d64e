"""The two kinds of model behind one interface, so that a study's steps are written once."""

from typing import Any, Protocol

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.study.settings import Settings
from phenoloom.study.static_family import Static
from phenoloom.study.temporal_family import Temporal


class Family(Protocol):
    largest_typical: float  # caps the typical membership

    def tensor(self, cohort: Cohort, vocabulary: Vocabulary) -> Any:
        """What the family's estimators take as `X`."""

    def estimator(self, settings: Settings) -> Any:
        """An unfitted estimator, for settings whose rank and window are numbers."""

    def fit_inputs(self, cohort: Cohort, vocabulary: Vocabulary, settings: Settings) -> dict[str, Any]:
        """What `fit` takes beside `X` and `y`, learnt from these stays."""

    def weights(self, model: Any) -> np.ndarray:
        """The phenotypes as (phenotypes, codes, steps)."""

    def distinctiveness(self, model: Any) -> np.ndarray:
        """For each code, how much it says about a phenotype in which its weight ties with others."""

    def risk(self, model: Any, X: Any, memberships: np.ndarray) -> np.ndarray:
        """The risks of `X`, whose memberships are known already."""


FAMILIES: dict[str, Family] = {"static": Static(), "temporal": Temporal()}
