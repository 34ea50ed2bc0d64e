"""Everything from which a static model's memberships and risks follow."""

from typing import Literal

from pydantic import BaseModel

from phenoloom.core.grade import Grade
from phenoloom.outcomes.formula import RiskFormula
from phenoloom.portable.code_lists import Form


class Feature(BaseModel):
    """1 if a stay has one of the codes. For a measurement, the `grade` of the mean of its values."""

    domain: str
    code: str
    label: str
    equals: list[str]
    starts_with: list[str]
    grade: Grade | None
    weights: list[float]  # one for each phenotype


class Phenotype(BaseModel):
    name: str
    threshold: float
    member_from: float | None  # None where it has no members


class Definition(BaseModel):
    """`forms` says for each domain how its codes are compared. docs/export.md explains every field."""

    definition_format: Literal[1] = 1
    written_by: str
    window: str
    forms: dict[str, Form]
    phenotypes: list[Phenotype]
    features: list[Feature]
    risk: RiskFormula | None
