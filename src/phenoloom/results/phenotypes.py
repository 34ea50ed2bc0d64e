"""Phenotypes as a report shows them."""

from pydantic import Field

from phenoloom.results.base import Estimate, Number, Record
from phenoloom.results.performance import Band


class Runs(Record):
    """The median `steps` that an order lasts, and whether most last `to_end` of the record."""

    steps: int
    to_end: bool


class Code(Record):
    domain: str
    code: str
    label: str
    weights: list[float]  # one a step
    untimed: bool = False
    runs: Runs | None = None


class Bar(Record):
    first: int
    last: int | None  # the last bar is open, since its true end would be that of a single patient
    share: float


class Onset(Record):
    """The step of the members' first occurrence."""

    median: int
    bars: list[Bar]


class OrderEvidence(Record):
    z: Number
    ratio: Number  # how often patients follow the order, against with their steps shuffled


class QualityFlags(Record):
    """Why a reader should doubt a phenotype."""

    marks: list[str]
    twin_of: int | None
    site_share: Number = None


class Phenotype(QualityFlags):
    number: int
    name: str
    codes: list[Code]  # heaviest first
    leaning: int  # 1 or -1 for a list of signs of higher or lower risk
    members: int | None
    prevalence: Number
    stability: Number
    length: int | None = None
    odds_ratio: Estimate | None = None
    bands: list[Band] = Field(default_factory=list)
    order: OrderEvidence | None = None
    onset: Onset | None = None


class OtherPhenotype(Record):
    number: int
    name: str
    codes: list[Code]
    partner: int | None
    similarity: float


class Beside(Record):
    """Another model's phenotypes, each with its partner in this one."""

    step: str | None
    phenotypes: list[OtherPhenotype]
