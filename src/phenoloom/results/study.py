"""What a run or an external validation found (`report.json`), and what a model keeps of it."""

from typing import Any, Literal

from pydantic import Field

from phenoloom.results.analysis import Analysis
from phenoloom.results.base import Estimate, Interval, Number, Real, Record
from phenoloom.results.performance import CellScores, Performance, Terms
from phenoloom.results.phenotypes import Beside, Phenotype, QualityFlags

FORMAT_VERSION = 2  # in format 1, members were set by a share of the typical membership

Design = Literal["folds", "split", "external"]


class Exclusion(Record):
    rules: list[str]
    reasons: list[str] = Field(default_factory=list)  # as in "893 ended before 24 hours"
    left_out: int | None


class DroppedRows(Record):
    reasons: list[str]
    rows: int


class Rows(Record):
    read: int | None
    kept: int
    dropped: list[DroppedRows]
    adjusted: list[tuple[str, int | None]]


class CohortSummary(Record):
    """Where the stays and the rows went. None stands for a count that may not be published."""

    source: str
    stays: int | None = None
    patients: int | None = None
    flow: list[Exclusion] = Field(default_factory=list)
    rows: Rows | None = None
    notes: list[tuple[str, int | None]] = Field(default_factory=list)
    codes: dict[str, int]  # by domain
    criteria: list[str] = Field(default_factory=list)  # every rule's reason, also if it left out nobody
    age: tuple[float, float, float] | None = None  # the median, and the lower and upper quartiles
    female: Number = None
    sites: int | None = None
    noun: Literal["stays", "people"] = "stays"
    window: str | None = None  # ends "the events of", such as "the first 24 hours"
    outcome: str | None = None  # such as "death in hospital"
    retrospective: bool | None = None  # the window reaches up to the outcome


class Rules(Record):
    """The thresholds that the report states."""

    site: float
    stable: float
    loose: float
    twin: float
    shadow: float
    price: float
    enough: float


class ChoiceCurve(Record):
    """The ranks, or windows, that were tried."""

    chosen: int
    values: list[int]
    losses: list[Real]
    stabilities: list[Real]
    recurring: float | None = None  # set where the choice was by rank x (stability - recurring)


class DomainCoverage(Record):
    domain: str
    known: int
    seen: int
    unknown: int


class Transfer(Record):
    """How the model's codes cover another cohort. The first four are figures of its own study."""

    prevalence: list[Number]
    fit: Number
    auc: Number
    training_row_share: Number
    domains: list[DomainCoverage]
    missing: list[str] = Field(default_factory=list)
    measurable: list[bool] = Field(default_factory=list)  # by phenotype
    codes_seen: int
    row_share: Number
    holds_training_stays: bool
    odds_ratios: list[Estimate | None] = Field(default_factory=list)  # in its own study


class PaperBand(Record):
    low: float = Field(validation_alias="from", serialization_alias="from")
    high: float = Field(validation_alias="to", serialization_alias="to")
    rate: float


class PaperRow(Record):
    name: str
    coefficient: Number
    p_value: Number
    weight: Number
    common: bool
    nearest: int
    similarity: float
    prevalence: Number
    bands: list[PaperBand]


class PaperTables(Record):
    """Tables 2, 3 and 5 of Kim et al. 2017."""

    scores: dict[str, Interval]
    selected: list[PaperRow]


class ReportData(Record):
    """Everything that a report says."""

    format_version: int = FORMAT_VERSION
    versions: dict[str, str]
    data: str
    synthetic: bool = False
    estimator: str
    settings: dict[str, Any]  # as in study.toml
    rules: Rules
    terms: Terms = Terms()
    design: Design
    sampled: bool
    predicts: bool
    unscored: str  # why a model that predicts may have no `performance`
    true_rate: Number
    cohort: CohortSummary
    prevalence_among: Literal["all", "scored", "others"]
    phenotypes: list[Phenotype]
    timed: bool  # the phenotypes are patterns over steps
    steps: int
    background: list[str] = Field(default_factory=list)
    orders_tested: bool = False
    fit: Number
    held_out_fit: Number
    overlap: Number
    relative_length: Number
    performance: Performance | None
    predictions: dict[str, dict[str, CellScores]]  # by task and rule
    refits: list[list[float]] = Field(default_factory=list)  # (refits, phenotypes) similarities
    choices: dict[str, ChoiceCurve] = Field(default_factory=dict)
    chosen_in_folds: bool = False
    analysis: Analysis | None = None
    paper: PaperTables | None = None
    transfer: Transfer | None = None
    beside: Beside | None = None

    @property
    def names(self) -> list[str]:
        return [phenotype.name for phenotype in self.phenotypes]

    def named(self, names: list[str]) -> "ReportData":
        pairs = zip(self.phenotypes, names, strict=True)
        return self.replace(phenotypes=[phenotype.replace(name=name) for phenotype, name in pairs])


class StudyRecord(Record):
    """What a model file keeps of its study, as the estimator's `study_`: only figures that may be published."""

    names: list[str]
    prevalence: list[Number]
    stability: list[Number]
    marks: list[QualityFlags]
    fit: Number
    auc: Number
    odds_ratios: list[Estimate | None] = Field(default_factory=list)
    row_share: Number
    domain_shares: dict[str, float] = Field(default_factory=dict)
    fingerprints: list[str]
    vocabulary: dict[str, tuple[Any, ...]]
    settings: dict[str, Any]
    typical: Any  # arrays, as in `StudyModel`
    floor: Any = None
