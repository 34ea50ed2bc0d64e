"""The settings that decide which records become a cohort. Standard library only."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from phenoloom.core.endpoint import Endpoint, parse_endpoint


@dataclass(frozen=True)
class DataOptions:
    """How to read and prepare data. `None` and empty values mean the source's own default."""

    source: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    outcome: str | None = None
    observe: str | None = None
    step: str | None = None  # None prepares a static cohort
    running: Literal["starts", "presence"] | None = None  # how the steps show an order that lasts
    domains: tuple[str, ...] = ()
    min_patients: int = 11
    max_codes: int | None = None
    sites: tuple[str, ...] = ()
    exclude_sites: tuple[str, ...] = ()
    preset: str | None = None
    unit: str | None = None  # "stay" or "patient"
    min_age: float | None = None
    max_age: float | None = None
    min_stay: str | None = None  # a duration, such as "2d"
    max_stay: str | None = None
    first_stay: bool = False
    index_time: str | None = None  # a file of ids and the times at which their windows open
    cohort_id: int | None = None  # a row of OMOP's cohort_definition
    group: Mapping[str, str] = field(default_factory=dict)  # domain -> grouping
    drop_codes: str | None = None  # a pattern of codes that are no features
    known: Mapping[str, str] = field(default_factory=dict)  # a pattern of codes -> when they were known
    date_order: str | None = None  # "dmy" or "mdy"
    encoding: str | None = None
    missing: tuple[str, ...] = ()  # further cells that mean no value
    accept_missing: tuple[str, ...] = ()  # tables or domains that a saved model may be applied without
    seed: int = 0
    time_unit: str | None = None  # what 1 stands for where times are plain numbers; "1d" if not given

    # What preparation decides for itself, kept so that other data can be prepared in the same way.
    predicting: bool | None = None  # leave out stays that ended inside the window, and codes of death
    wild_gap: str | None = None  # a lone time this far from the rest of its stay is a mistake; or "none"
    code_map: Mapping[str, str] = field(default_factory=dict)  # "domain/code" -> its group
    code_systems: Mapping[str, str] = field(default_factory=dict)  # domain -> the ICD systems of its codes

    @property
    def endpoint(self) -> Endpoint | None:
        """What `outcome` asks for."""
        return parse_endpoint(self.outcome) if self.outcome else None

    @property
    def settled(self) -> bool:
        """Whether these options come from an earlier preparation, such as that of a saved model."""
        return self.predicting is not None
