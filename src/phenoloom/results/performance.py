"""Held-out scores and tables of the outcome. Every count has passed the small-cell rule."""

from pydantic import Field

from phenoloom.results.base import Estimate, Number, Record


class Terms(Record):
    """What a kind of outcome calls the fields `auc` and `odds_ratio`."""

    key: str = "auc"  # in metrics.json
    score: str = "AUC"
    effect: str = "Odds ratio"
    horizon: str | None = None  # of a time to an event: rates and risks are cumulative incidences by then
    competing: bool = False  # whether death competes with the event
    covariates: list[str] = Field(default_factory=list)  # by which risks and effects are adjusted


class Cell(Record):
    """The outcome in a group of stays, and their mean risk."""

    stays: int
    events: int
    rate: Number
    predicted: Number


class Band(Cell):
    band: str


class Subgroup(Cell):
    levels: list[str]
    auc: Estimate | None


class RiskScores(Record):
    auc: Estimate
    brier: Estimate
    slope: Number
    predicted: Number
    bins: list[Cell]  # by rising risk; they draw the ROC and calibration curves


class Performance(Cell):
    absorbed: bool  # a few stays of unknown outcome are in the totals
    model: RiskScores
    reference: RiskScores | None = Field(validation_alias="yardstick", serialization_alias="yardstick")
    gap: Estimate | None  # the model's score less the reference model's
    covariates: RiskScores | None = None  # of the covariates alone
    covariate_gap: Estimate | None = None
    subgroups: dict[str, list[Subgroup]]
    by_step: list[Estimate]


class CellScores(Record):
    """How well events that the model was not shown are predicted."""

    log_loss: Number
    average_precision: Number
