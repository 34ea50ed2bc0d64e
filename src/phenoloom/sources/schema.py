"""A source as data: the TOML form that `docs/standard-sources.md` explains."""

import re
import tomllib
from collections.abc import Collection
from difflib import get_close_matches
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from phenoloom.core.errors import InputError
from phenoloom.core.records import Purpose
from phenoloom.sources.session import plain_name

BUILT_IN = ("eicu", "mimic-iii", "mimic-iv", "omop", "meds")
PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")  # of a table in a join

Sql = str  # an expression over the columns of a section's table
Time = Sql | list[Sql]  # of a list, the first with a value counts


def tables_in(source: str) -> list[str]:
    """The tables of a `from`: its name, or those in braces."""
    return list(dict.fromkeys(PLACEHOLDER.findall(source))) or [source]


def is_column(sql: Sql) -> bool:
    """Whether an expression is a mere name, which any database understands."""
    return sql.isidentifier()


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _suggest_keys(cls, given: Any) -> Any:
        if isinstance(given, dict):
            _refuse_unknown(given, [field.alias or key for key, field in cls.model_fields.items()], "key")
        return given


class _Rows(_Section):
    source: str = Field(alias="from")  # a table, or a join with its tables in braces

    def expressions(self, *keys: str) -> dict[str, Any]:
        """The SQL of those of `keys` that the section gives."""
        return {key: getattr(self, key) for key in keys if getattr(self, key, None) is not None}


class PatientTable(_Rows):
    patient_id: Sql
    age: Sql | None = None
    birth: Sql | None = None
    sex: Sql | None = None
    site: Sql | None = None
    split: Sql | None = None
    end: Time | None = None
    outcomes: dict[str, Sql] = {}
    covariates: dict[str, Sql] = {}


class StayTable(PatientTable):
    stay_id: Sql
    start: Time | None = None
    order: Sql | None = None
    next_start: Sql | None = None
    drop: Sql | None = None
    open: Sql | None = None
    by_day: bool = False
    conflicts: dict[str, Sql] = {}
    index_times: dict[str, Sql] = {}


class DeathTable(_Rows):
    patient_id: Sql
    time: Time
    complete: bool = False


class ObservationTable(_Rows):
    patient_id: Sql
    end: Time


class CohortTable(_Rows):
    cohort_id: Sql
    patient_id: Sql
    start: Time
    end: Time | None = None


class AncestorTable(_Rows):
    links: str | None = None
    ids: dict[str, str] = {}  # for each other table of the join, the column that holds the ancestor
    code: Sql
    ancestor: Sql
    level: Sql
    label: Sql


class Dictionary(_Rows):
    system: Sql = "''"
    code: Sql
    label: Sql
    fallback: bool = False


class Measure(_Section):
    where: Sql
    value: Sql
    unit: Sql | None = None
    possible: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None


def _as_measure(given: Any) -> Any:
    return {"where": f"({given}) IS NOT NULL", "value": given} if isinstance(given, str) else given


class EventTable(_Rows):
    name: str | None = None
    domain: str | None = None
    domain_from: Sql | None = None
    patient_id: Sql | None = None
    stay_id: Sql | None = None
    system: Sql | None = None
    code: Sql | None = None
    label: Sql | None = None
    value: Sql | None = None
    unit: Sql | None = None
    time: Time | None = None
    end: Time | None = None
    known: Time | None = None
    cancelled: Sql | None = None
    drop: Sql | None = None
    timing: Sql | None = None
    type: Sql | None = None
    dictionary: Dictionary | None = None
    measures: dict[str, Annotated[Measure, BeforeValidator(_as_measure)]] = {}
    optional: bool = False
    by_day: bool = False
    open_ended: bool = False
    wide: bool = False

    @property
    def part(self) -> str:
        """Its name in `--domains`, or "" if each row names its own domain."""
        return (self.name or self.domain) if self.domain else ""

    @field_validator("measures", mode="before")
    @classmethod
    def _known_measures(cls, given: Any) -> Any:
        if isinstance(given, str):
            _refuse_unknown([given], shipped_table("measures")["sets"], "set of measures")
            return shipped_table("measures")["sets"][given]
        return given

    @model_validator(mode="after")
    def _complete(self) -> Self:
        for either in (("code", "measures"), ("domain", "domain_from"), ("patient_id", "stay_id")):
            if not any(getattr(self, key) for key in either):
                raise ValueError(f"the events from {self.source} need {' or '.join(either)}")
        return self


class Columns(_Section):
    ids: list[str] = []
    times: list[str] = []
    births: list[str] = []
    verbatim: list[str] = []


class ConceptSet(_Section):
    ids: list[int | str] = []
    with_descendants: list[int | str] = []


class Description(_Section):
    """A source's tables, and the SQL that turns their columns into stays, patients and events."""

    title: str
    time_unit: str | None = None
    clock: Literal["stay", "calendar"] | None = None
    shifted_dates: bool = False
    recognise: dict[str, list[str]] = {}
    optional: dict[str, list[str]] = {}
    columns: Columns | None = None
    concepts: dict[str, ConceptSet] = {}
    defaults: dict[Purpose, list[str]] = {}
    aliases: dict[str, list[str]] = {}
    group: dict[str, str] = {}
    stays: StayTable | None = None
    patients: PatientTable | None = None
    deaths: DeathTable | None = None
    observation: ObservationTable | None = None
    cohorts: CohortTable | None = None
    ancestors: AncestorTable | None = None
    events: list[EventTable]

    @cached_property
    def words(self) -> frozenset[str]:
        """Every name in the description, among which are the columns to expect."""
        text = str(self.model_dump(by_alias=True, exclude_unset=True))
        return frozenset(re.findall(r"\w+", text.replace("\\n", " ").casefold()))

    @model_validator(mode="after")
    def _complete(self) -> Self:
        for entry in self.events:
            if not entry.patient_id and not self.stays:
                raise ValueError(f"the events from {entry.source} need patient_id, or a [stays] section")
        if self.deaths and not (self.stays and self.stays.start and self.stays.end):
            raise ValueError("[deaths] needs [stays] with a start and an end")
        return self


def load_description(source: str) -> Description:
    """A built-in description by its name, or a user's by its path."""
    known = {plain_name(each).replace("_", ""): each for each in BUILT_IN} | {
        "mimic3": "mimic-iii",
        "mimic4": "mimic-iv",
    }
    if stem := known.get(plain_name(source).replace("_", "")):
        return built_in(stem)
    if not source.lower().endswith(".toml"):
        raise InputError(f"--source takes {', '.join(BUILT_IN)}, events or a .toml file, not {source!r}")
    try:
        return _parse(Path(source).read_text(encoding="utf-8-sig"), Path(source).name)
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"cannot read the description {source}: {error}") from None


@cache
def built_in(stem: str) -> Description:
    return _parse(_shipped(stem), stem)


def _shipped(stem: str) -> str:
    return files("phenoloom.sources").joinpath("descriptions", f"{stem}.toml").read_text(encoding="utf-8")


def _parse(text: str, origin: str) -> Description:
    try:
        return Description.model_validate({"title": origin} | tomllib.loads(text))
    except ValidationError as error:
        fault = error.errors()[0]
        # Entries are counted from 1. The rest of a location names the members of a union.
        place = [str(key + 1 if isinstance(key, int) else key) for key in fault["loc"] if key != "str"]
        cause = fault["msg"].removeprefix("Value error, ").replace("Field required", "this key is needed")
        raise InputError(f"{', '.join([origin, *place])}: {cause}") from None


def _refuse_unknown(given: Collection[str], known: Collection[str], what: str) -> None:
    for key in given:
        if key not in known:
            hint = "".join(f"; did you mean {near}?" for near in get_close_matches(key, list(known), n=1))
            raise ValueError(f"there is no {what} {key}{hint}")


@cache
def shipped_table(stem: str) -> dict[str, Any]:
    """One of the TOML files beside the built-in descriptions."""
    return tomllib.loads(_shipped(stem))
