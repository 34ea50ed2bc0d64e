"""The tables of a paper: the cohort by phenotype, effects, and curves. All have passed the small-cell rule."""

from pydantic import Field

from phenoloom.results.base import Estimate, Number, Record

STAYS, AGE, OUTCOME = "N", "Age, years", "Outcome"  # variables of Table 1


class Summary(Record):
    """One cell of Table 1: the `stays` at a level and their `share`, or a number's median and quartiles."""

    stays: int | None = None
    share: Number = None
    quartiles: tuple[float, float, float] | None = None  # the median, the first and the third
    difference: Number = None  # standardised, between a phenotype's members and the other stays


class Characteristic(Record):
    """One row of Table 1. None stands for a cell that may not be published."""

    variable: str
    level: str = ""
    overall: Summary
    members: list[Summary | None]  # by phenotype


class Effect(Record):
    """An odds or hazard ratio, with the stays that were exposed and their events."""

    phenotype: int
    stays: int | None
    events: int | None
    crude: Estimate | None
    covariate_adjusted: Estimate | None = None
    adjusted: Estimate | None  # for the covariates and the other phenotypes


class TreatmentEffect(Effect):
    """Treated against untreated members. `interaction` is the adjusted ratio over that among non-members."""

    interaction: Estimate
    p_value: float
    corrected_p_value: float  # by Holm's method


class CurvePoint(Record):
    time: float
    at_risk: int | None  # given at the ticks
    incidence: float


class Curve(Record):
    """The cumulative incidence among one phenotype's members."""

    phenotype: int
    points: list[CurvePoint]


class Curves(Record):
    unit: str
    ticks: list[float]
    curves: list[Curve]


class Analysis(Record):
    covariates: list[str]
    table1: list[Characteristic]
    effects: list[Effect] = Field(default_factory=list)
    treatment: list[TreatmentEffect] = Field(default_factory=list)
    sampled: bool = False  # the ratios are from a sample of the patients
    survival: Curves | None = None

    @property
    def described(self) -> list[int]:
        """The numbers of the phenotypes that have a column in Table 1."""
        return [number for number, size in enumerate(self.table1[0].members, 1) if size]
