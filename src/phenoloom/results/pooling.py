"""The files that hospitals exchange, and what `pool` reports.

In a shared file every count is rounded down to a multiple of `min_patients`: with 11, 22 stands for 22 to 32.
"""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt

from phenoloom.results.base import Estimate, Number, Record
from phenoloom.results.performance import Terms
from phenoloom.results.phenotypes import Phenotype

Count = Annotated[int, Field(ge=0, le=2**53)]
Sum = Annotated[int | float, Field(ge=0, le=2**53)]  # a count of stays, or a sum of their grades


class SharedFile(Record):
    """What every file says of itself."""

    format_version: Literal[1] = 1
    phenoloom: str
    source: str  # the kind of data, such as OMOP
    min_patients: int = Field(ge=1)
    settings: dict[str, Any]


class DomainCounts(Record):
    domain: str
    rule: str  # by which its codes were grouped
    systems: str
    sent: Count  # the stays of the sites that record it
    reached: Count  # those with a code of it


class StratumCounts(Record):
    """Stays of one hospital that have records of the same domains."""

    domains: list[str]
    stays: Count
    labelled: Count  # of known outcome
    events: Count


class CodeCounts(Record):
    domain: str
    code: str
    label: str
    key: str
    stays: Sum
    events: Sum
    by_stratum: list[Sum] | None = None  # where there are several
    labelled: list[Sum] | None = None  # by stratum, where some outcomes are unknown
    expected: Sum | None = None  # the events that its stays' follow-up would give
    squares: Sum | None = None  # of a measurement's grades


class Cutoffs(Record):
    """The fields of a `Grade`."""

    code: str
    key: str
    name: str
    unit: str
    start: float
    full: float
    lowest: float | None = None
    highest: float | None = None
    summary: Literal["mean", "last"] = "mean"


class Scale(Record):
    """One side of a measurement, as a code of the model."""

    domain: str
    code: str
    label: str
    key: str
    grade: Cutoffs


class SiteCounts(SharedFile):
    """The first round. A pair is two positions in `codes` and the stays with both; those of 0 are not listed."""

    kind: Literal["counts"] = "counts"
    patients: Count
    stays: Count
    events: Count  # 0 also where too few are without the event: the file then says nothing of the outcome
    residual_sd: float | None = Field(None, gt=0)  # of events less expected events, for a time to an event
    measurements_left_out: bool = False
    scales: list[Scale] = Field(default_factory=list)
    fingerprints: list[str]
    domains: list[DomainCounts]
    strata: list[StratumCounts] = Field(min_length=1)
    code_map: dict[str, str]
    codes: list[CodeCounts] = Field(min_length=1)
    pairs: list[tuple[NonNegativeInt, NonNegativeInt, Sum]]


class Scales(SharedFile):
    """The cut-offs by which all sites grade their measurements."""

    kind: Literal["scales"] = "scales"
    scales: list[Scale] = Field(min_length=1)


class Calibration(Record):
    """The site's own linear predictor is `level + slope * (the model's - centre)`."""

    slope: Estimate
    level: float
    centre: float


class SiteSummary(SharedFile):
    """The second round: how a pooled model does at one site. None stands for a figure of too few patients."""

    kind: Literal["summary"] = "summary"
    model: str  # its digest
    held_out: bool  # they are the source's own held-out patients, who gave no counts
    stays: Count
    events: Count
    auc: Estimate | None = None
    calibration: Calibration | None = None
    members: list[Count]
    effects: list[Estimate | None]


class Site(Record):
    """One site's part in a pooled model. The three lists have an entry for each phenotype."""

    name: str
    source: str
    outcome: str | None
    stays: int
    events: int
    codes: int
    hidden_pairs: float  # as a share of the pairs of the counted codes
    domains_unsent: list[str]
    never_sent: list[tuple[str, str, str]]  # domain, code and label, the most frequent first
    only_here: list[tuple[str, str, str]]  # likewise, the codes that no other site lists
    weight_listed: list[float]
    relative_score: list[Number]
    without: list[Number]  # the similarity to the fit that leaves this site out


class Forest(Record):
    """One figure at each site, and its random-effects mean."""

    sites: list[Estimate | None]
    pooled: Estimate | None
    i_squared: Number
    tau: Number  # the standard deviation between sites, on the log or logit scale


class SecondRound(Record):
    names: list[str]
    held_out: list[bool]
    stays: list[int]
    events: list[int]
    auc: Forest
    slope: Forest
    shifts: list[Number]  # what each site would add to the calibrated log-odds
    prevalence: list[list[Number]]  # by phenotype and site
    effects: list[Forest]


class PooledReport(Record):
    """`pooled.json`: everything that the report of `pool` says."""

    phenoloom: str
    settings: dict[str, Any]
    terms: Terms
    stable: float
    risk: Literal["none", "uncalibrated", "calibrated"]
    codes: int
    cautions: list[str]
    sites: list[Site]
    phenotypes: list[Phenotype]
    second: SecondRound | None = None
