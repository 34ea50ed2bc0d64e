"""What `compare` found (`comparison.json`)."""

from typing import Any

from pydantic import Field

from phenoloom.results.base import Interval, Record
from phenoloom.results.performance import Terms
from phenoloom.results.study import CohortSummary

_NONE: Interval = (None, None, None)


class MethodNotes(Record):
    """How a baseline was tuned, or how many of a severity score's `items` the average stay is `missing`."""

    parameter: str | None = None
    values: list[Any] = Field(default_factory=list)
    relative: bool = False
    fixed: dict[str, Any] = Field(default_factory=dict)
    chosen: list[tuple[Any, int]] = Field(default_factory=list)  # each value, and in how many folds
    items: int | None = None
    missing: float | None = None


class MethodRow(Record):
    """One method's measures. One that a single fold gave has no bounds."""

    name: str
    kind: str  # "ours", "yardstick" (the reference model), "baseline" or "score"
    auc: Interval = _NONE
    auc_gap: Interval = _NONE
    brier: Interval = _NONE
    hidden_precision: Interval = _NONE
    forecast_precision: Interval = _NONE
    fit: Interval = _NONE
    size: Interval = _NONE
    coherence: Interval = _NONE
    overlap: Interval = _NONE
    relative_length: Interval = _NONE
    stability: Interval = _NONE
    fit_seconds: Interval = _NONE
    tuning_seconds: Interval = _NONE
    notes: MethodNotes


class MissingValues(Record):
    """What the severity scores lacked: the share of stays with no value, by item, and whole tables."""

    shares: dict[str, float | None]
    tables: list[str]


class ComparisonData(Record):
    version: str
    data: str
    settings: dict[str, Any]  # as in study.toml
    timed: bool
    cohort: CohortSummary
    sample: int | None
    folds: int
    predicts: bool
    terms: Terms = Terms()
    methods: list[MethodRow]
    left_out: dict[str, str]  # why, by method
    missing: MissingValues | None
