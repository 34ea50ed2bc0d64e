"""A fitted model with what a study knows about it, and its file."""

import os
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from phenoloom.config.settings import Settings
from phenoloom.core.errors import InputError
from phenoloom.core.estimator import restore_model
from phenoloom.core.model_file import read_model_file
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.evaluate.stability import PhenotypeSet
from phenoloom.outcomes.formula import RiskFormula
from phenoloom.results.study import (
    StudyRecord,
)
from phenoloom.study.output import heal
from phenoloom.study.progress import timed

if TYPE_CHECKING:
    from phenoloom.core.cohort import Cohort
    from phenoloom.study.families.base import Family

_HOMES = {"NonNegativeCP": "static", "KimCP": "static", "SupervisedCP": "static", "SWoTTeD": "temporal"}
_HOMES["OrderedSWoTTeD"] = "temporal"
_HOMES |= dict.fromkeys(("CNTF", "Limestone", "LogPar", "Marble", "PARAFAC2", "Rubik", "SWIFT"), "baselines")


def load_model(path: str | os.PathLike[str]) -> Any:
    """The estimator in a file that `model.save` or `phenoloom run` wrote, or in the folder of a run.

    One from a run also has `study_`: its vocabulary, preparation settings and phenotype names.
    """
    heal(path)
    file = Path(path) / "model.npz" if Path(path).is_dir() else path
    name = str(read_model_file(file).get("model"))
    known = [getattr(import_module(f"phenoloom.{_HOMES[name]}"), name)] if name in _HOMES else []
    return restore_model(file, known)


@dataclass(frozen=True)
class StudyModel:
    """An estimator, the codes that it reads, and the membership of each phenotype's typical member."""

    estimator: Any
    vocabulary: Vocabulary
    settings: Settings
    typical: np.ndarray
    floor: np.ndarray  # the membership up to which a stay has nothing of the phenotype

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "StudyModel":
        estimator = load_model(path)
        if not hasattr(estimator, "study_"):
            raise InputError(
                f"{path} has no vocabulary, because it was fitted to arrays and not by `phenoloom run`; "
                "use it from Python, with load_model"
            )
        try:
            study = StudyRecord.model_validate(estimator.study_)
            vocabulary = Vocabulary.restore(study.vocabulary)
            model = cls(
                estimator,
                vocabulary,
                Settings.restore(study.settings),
                study.typical,
                0 * study.typical if study.floor is None else study.floor,
            )
            if model.phenotypes.weights.shape[:2] != (len(study.names), len(vocabulary)):
                raise ValueError("its factors and its vocabulary differ in size")
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged, or comes from a newer phenoloom ({error})") from error
        return model

    @property
    def record(self) -> StudyRecord:
        return StudyRecord.model_validate(self.estimator.study_)

    def rename(self, names: list[str]) -> None:
        self.estimator.study_ = self.record.replace(names=names).model_dump()

    def keep(self, **facts: Any) -> None:
        """Keep the study in the estimator, so that its own file is all that `apply` needs."""
        settings = replace(self.settings, jobs=None)
        record = facts | {
            "vocabulary": asdict(self.vocabulary),
            "settings": settings.with_paths(lambda path: Path(path).name).plain(),
            "typical": self.typical,
            "floor": self.floor,
        }
        self.estimator.study_ = StudyRecord.model_validate(record).model_dump()

    @property
    def family(self) -> "Family":
        from phenoloom.study.families import FAMILIES

        return FAMILIES[self.settings.model]

    @property
    def predicts(self) -> bool:
        return hasattr(self.estimator, "coef_")

    @property
    def leanings(self) -> np.ndarray:
        """1 or -1 for a phenotype that lists codes of higher or lower risk; otherwise 0."""
        if not self.predicts:
            return np.zeros(len(self.typical), dtype=int)
        return (self.family.outcome_lists(self.estimator) * np.sign(self.estimator.coef_)).astype(int)

    @cached_property
    def phenotypes(self) -> PhenotypeSet:
        return PhenotypeSet(self.family.weights(self.estimator), self.vocabulary)

    def tensor(self, cohort: "Cohort") -> Any:
        with timed("tensors"):
            return self.family.tensor(cohort, self.vocabulary)

    def strengths(self, memberships: np.ndarray) -> np.ndarray:
        """Memberships from 0 at the floor to 1 for a typical member, so that any two phenotypes or models compare."""
        above = np.maximum(memberships - self.floor, 0)
        return np.divide(above, self.typical - self.floor, out=np.zeros_like(above), where=self.typical > 0)

    def score(self, X: Any, covariates: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The (stays, phenotypes) memberships, and the risks: NaN if the model had no outcome.

        `covariates` are those of the cohort that X was made from.
        """
        memberships = self.estimator.transform(X)
        if not self.predicts:
            return memberships, np.full(len(X), np.nan)
        formula, own = self.formula, self.family.linear_predictor(self.estimator, X, memberships)
        return memberships, formula.risk(own + formula.offset(covariates))

    @property
    def formula(self) -> RiskFormula:
        return RiskFormula.of(self.estimator)
