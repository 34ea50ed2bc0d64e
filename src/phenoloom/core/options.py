"""The settings that decide which records become a cohort. Standard library only."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class DataOptions:
    """How to read and prepare data. `None` and empty values mean the source's own default."""

    source: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    outcome: str | None = None
    observe: str | None = None
    step: str | None = None  # None prepares a static cohort
    domains: tuple[str, ...] = ()
    min_patients: int = 11
    max_codes: int | None = None
    sites: tuple[str, ...] = ()
    exclude_sites: tuple[str, ...] = ()
    preset: str | None = None
