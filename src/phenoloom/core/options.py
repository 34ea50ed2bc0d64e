"""The settings that decide which records become a cohort, and how a setting is declared.

Standard library only, so that `--help` is quick. `phenoloom.config.checking` hands the types to pydantic.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from phenoloom.core.endpoint import Endpoint, parse_endpoint

Section = Literal["model", "preparation", "cohort"]
STANDARD_COVARIATES = ("age", "sex", "site")  # which every source gives under these names
FOLLOW_UP = "follow_up"  # the column of an outcome file that needs no --follow-up


class Option(NamedTuple):
    """What the command, Python and `study.toml` know of a setting besides its type."""

    help: str
    placeholder: str | None = None  # in `--help`; a switch or a choice needs none
    section: Section = "cohort"  # a saved model fixes all but "cohort"
    limits: tuple[float, float] | None = None
    only: Mapping[str, Any] = {}  # the estimators that take it, each with its default; empty for all
    of_input: bool = False  # it shapes what `fit` is given, and is no argument of the estimator
    file: bool = False  # it may name a file, which `study.toml` finds from its own folder
    joiner: str | None = None  # joins the values of an option that is typed several times


def option(help: str, placeholder: str | None = None, *, default: Any = None, **details: Any) -> Any:
    """Declare a setting as a dataclass field. `details` are those of `Option`."""
    if isinstance(default, tuple | dict):
        details["joiner"] = ","
    metadata = {"option": Option(help, placeholder, **details)}
    if isinstance(default, dict):
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class FittedPreparation:
    """What preparation learnt from the training data, so that other data is prepared in the same way."""

    predicting: bool = False  # leave out stays that ended inside the window, and codes of death
    group: Mapping[str, str] = field(default_factory=dict)  # domain -> the rule that was applied
    code_map: Mapping[str, str] = field(default_factory=dict)  # "domain/code" -> its group
    code_systems: Mapping[str, str] = field(default_factory=dict)  # domain -> the ICD systems of its codes
    measured: bool = False  # some rows had values; a model fitted without any leaves them aside
    horizon_days: float | None = None  # at which a model of a time to an event gives its risks


@dataclass(frozen=True)
class DataOptions:
    """How to read and prepare data. `None` and empty values mean the source's own default."""

    source: str | None = option("Override the source that was recognised.", "NAME")
    columns: Mapping[str, str] = option("Name the columns of an event table.", "code=ITEM,...", default={})
    codes: Mapping[str, str] = option(
        "Wide table: columns whose cells are codes.", "DOMAIN=PATTERN,...", default={}
    )
    flags: Mapping[str, str] = option(
        "Wide table: columns whose name is the code, and whose cell says no, yes or a level.",
        "DOMAIN=PATTERN,...",
        default={},
    )
    values: str | None = option("Wide table: columns of measurements.", "PATTERN", joiner="|")
    repeated: Literal["mean", "last"] | None = option(
        "What stands for a measurement's repeated values: their mean (default), or the last.",
        section="preparation",
    )
    outcome: str | None = option(
        "The source's own outcome, a table of ids and outcome, the value of a column that is the event, "
        "or the first such code after the window.",
        "mortality|FILE|COLUMN=VALUE|code:PATTERN",
        file=True,
    )
    follow_up: str | None = option(
        "The column of times to the event or to censoring. Its unit is in its name, or given, or days.",
        "COLUMN[:UNIT]",
    )
    horizon: str | None = option(
        "How far ahead an outcome by code counts, or a risk over time is given.", "DURATION"
    )
    covariates: tuple[str, ...] = option(
        "Columns that adjust the risk and every effect.", "age,sex,...", default=(), section="preparation"
    )
    treatment: str | None = option(
        "Codes that are kept out of the phenotypes, and whose association with the outcome is given within each.",
        "PATTERN",
        joiner="|",
    )
    observe: str | None = option(
        "Which events count. Default: 24h with an outcome, stay without.",
        "24h|48h|stay",
        section="preparation",
    )
    step: str | None = option(  # None prepares a static cohort
        "Length of one step of the temporal model. Default 1d, 6h within 24h or 48h, and longer in a long --lookback.",
        "1d|6h|event",
        section="preparation",
        only={"temporal": None},
        of_input=True,
    )
    running: Literal["starts", "presence"] | None = option(
        "An order that lasts counts where it starts (default), or on every step.",
        section="preparation",
        only={"temporal": "starts"},
        of_input=True,
    )
    domains: tuple[str, ...] = option("Kinds of code to use, such as diagnosis,drug.", "A,B", default=())
    min_patients: int = option(
        "Leave out codes of fewer patients, and hide smaller counts.", "N", default=11, limits=(1, 10**9)
    )
    max_codes: int | None = option(
        "Keep only the most frequent codes.", "N", section="preparation", limits=(1, 10**9)
    )
    sites: tuple[str, ...] = option("Keep only these sites.", "A,B", default=())
    exclude_sites: tuple[str, ...] = option("Leave out these sites.", "A,B", default=())
    preset: str | None = option(
        "The cohort, model and analyses of Kim et al. 2017.", "kim2017", section="preparation"
    )
    unit: Literal["stay", "patient"] | None = option("What one row of the study is.", section="preparation")
    min_age: float | None = option("Youngest age kept.", "YEARS")
    max_age: float | None = option("Oldest age kept.", "YEARS")
    min_stay: str | None = option("Shortest stay kept, such as 2d.", "DURATION")
    max_stay: str | None = option("Longest stay kept.", "DURATION")
    first_stay: bool = option("Keep only each patient's first stay.", default=False)
    index_time: str | None = option(
        "A table of ids and the times at which their windows open.", "FILE", file=True
    )
    cohort_id: int | None = option("Keep one cohort of an OMOP database.", "N")
    cohort_table: str | None = option("The table of --cohort-id, if it is not named cohort.", "[SCHEMA.]NAME")
    group: Mapping[str, str] = option(
        "Roll codes up: category, ccs, prefix:N, ancestor:..., none or a map file.",
        "DOMAIN=RULE,...",
        default={},
        file=True,
    )
    with_code: str | None = option(
        "Keep only those who have such a code in the window.", "PATTERN", joiner="|"
    )
    without_code: str | None = option(
        "Leave out those who have such a code in the window.", "PATTERN", joiner="|"
    )
    index_code: str | None = option(
        "Close each person's window at their first such code.", "PATTERN", joiner="|"
    )
    lookback: str | None = option(
        "How far the window reaches back from its index, such as 5y.", "DURATION", section="preparation"
    )
    drop_codes: str | None = option(
        "Codes that are no features, such as 'note:*|Z51.5'.", "PATTERN", joiner="|"
    )
    known: Mapping[str, str] = option(
        "When codes were known: before (history), time (as dated) or discharge.",
        "PATTERN=WHEN,...",
        default={},
    )
    date_order: str | None = option("How to read a date such as 01/02/2024.", "dmy|mdy")
    encoding: str | None = option("Encoding of text files. Default UTF-8.", "NAME")
    missing: tuple[str, ...] = option(
        "Further cells that mean no value, such as ? or -1.", "TEXT,...", default=()
    )
    accept_missing: tuple[str, ...] = option(
        "Apply a model although the data lacks these tables or domains.", "A,B", default=()
    )
    seed: int = option("Seed of every random choice.", "N", default=0, limits=(0, 2**31 - 1))
    time_unit: str | None = option(
        "What 1 means in numeric times: 1d (the default), or 1s since 1960.", "DURATION"
    )
    wild_gap: str | None = option(
        "A lone time this far from the rest of its stay is a mistake.", "DURATION|none"
    )

    fitted: FittedPreparation | None = None  # no option: a cohort and a saved model have it

    @property
    def endpoint(self) -> Endpoint | None:
        """What `outcome` asks for."""
        return parse_endpoint(self.outcome) if self.outcome else None

    @property
    def timed(self) -> bool:
        """Whether the outcome is a time to an event. An outcome file may make it one, so ask a cohort's options."""
        endpoint = self.endpoint
        return endpoint.is_timed(self.follow_up, self.horizon) if endpoint else bool(self.follow_up)

    @property
    def follow_up_column(self) -> str:
        """The name in `follow_up` without its unit, or the usual one."""
        return (self.follow_up or FOLLOW_UP).rsplit(":", 1)[0]

    @property
    def extra_columns(self) -> tuple[str, ...]:
        """The further columns that a reader brings along where it finds them, as text named `extra:NAME`."""
        names = [name for name in self.covariates if name.lower() not in STANDARD_COVARIATES]
        return tuple(dict.fromkeys(names + [self.follow_up_column] * bool(self.outcome)))

    @property
    def code_patterns(self) -> dict[str, str]:
        """The patterns that choose the cohort, its index, its outcome and its treatment, by option."""
        patterns = {
            "--index-code": self.index_code,
            "--with-code": self.with_code,
            "--without-code": self.without_code,
            "--outcome": self.endpoint and self.endpoint.pattern,
            "--treatment": self.treatment,
        }
        return {name: pattern for name, pattern in patterns.items() if pattern}

    @property
    def settled(self) -> bool:
        """Whether these options come from an earlier preparation, such as that of a saved model."""
        return self.fitted is not None

    @property
    def learnt(self) -> FittedPreparation:
        """`fitted`, or an empty one before any preparation."""
        return self.fitted or FittedPreparation()
