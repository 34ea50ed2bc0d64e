"""The options with their defaults filled in, and their lengths of time as numbers."""

from dataclasses import dataclass, replace

from phenoloom.config.presets import find_preset
from phenoloom.core.durations import duration
from phenoloom.core.endpoint import Endpoint
from phenoloom.core.errors import InputError
from phenoloom.core.options import FOLLOW_UP, DataOptions
from phenoloom.core.records import Purpose, Records
from phenoloom.prepare.patterns import TIMINGS


@dataclass(frozen=True)
class Plan:
    """`observe` is None for the whole stay. `step` is None for a static cohort, and for one step an event."""

    options: DataOptions
    observe: int | None
    step: int | None
    min_stay: int | None
    max_stay: int | None
    endpoint: Endpoint | None = None
    default_window: bool = False  # nobody chose `observe`

    @property
    def by_event(self) -> bool:
        return self.options.step == "event"

    @property
    def predicting(self) -> bool:
        return bool(self.options.outcome) or self.options.learnt.predicting

    @property
    def settled(self) -> bool:
        return self.options.settled

    @property
    def purpose(self) -> Purpose:
        """Which of a source's default sets of domains applies."""
        if self.options.index_code or self.options.lookback:  # history counts, bills and all
            return "temporal" if self.options.step else "stay"
        if self.options.step and not (self.predicting and self.observe):
            return "temporal"
        return "window" if self.observe else "stay"


def make_plan(given: DataOptions) -> Plan:
    """Check the options before any data is read."""
    preset = find_preset(given.preset)
    if unknown := [when for when in given.known.values() if when.lower() not in TIMINGS]:
        raise InputError(
            f"--known takes PATTERN=before, PATTERN=time or PATTERN=discharge, not {unknown[0]!r}"
        )
    outcome = given.outcome or (None if given.fitted else preset.outcome)
    if given.lookback and given.observe and given.observe.lower() != given.lookback.lower():
        raise InputError("--lookback and --observe both give the window's length; give one")
    chosen = given.lookback or given.observe or preset.observe
    options = replace(
        given,
        outcome=outcome,
        observe=(chosen or ("24h" if outcome and not given.index_code else "stay")).lower(),
        step=given.step and given.step.lower(),
        group=given.fitted.group if given.fitted else given.group,
    )

    def length(text: str | None, option: str, unless: str | None = None) -> int | None:
        return None if text in (None, unless) else duration(str(text), option)

    length(options.lookback, "--lookback")
    length(options.horizon, "--horizon")
    endpoint = options.endpoint
    if not options.settled:
        if options.follow_up and not (endpoint and endpoint.kind == "recorded"):
            raise InputError("--follow-up goes with an --outcome that is a column or a file")
        for name in ("horizon", "treatment", "covariates"):
            if getattr(options, name) and not endpoint:
                raise InputError(f"--{name} needs an --outcome")
    return Plan(
        options,
        length(options.observe, '--observe, if not "stay",', "stay"),
        length(options.step, '--step, if not "event",', "event"),
        length(options.min_stay, "--min-stay"),
        length(options.max_stay, "--max-stay"),
        endpoint,
        default_window=not chosen,
    )


def fit_to_records(plan: Plan, records: Records) -> Plan:
    """`plan` with what only the data can settle: whether its outcomes have times, and a wide table's window."""
    options, labels = plan.options, records.outcomes
    columns = labels.details.column_names if labels and labels.details else ()
    if f"extra:{FOLLOW_UP}" in columns and not options.follow_up and not options.settled:
        options = replace(options, follow_up=FOLLOW_UP)
    endpoint = plan.endpoint
    if options.horizon and not (options.settled or options.timed or (endpoint and endpoint.pattern)):
        raise InputError("--horizon goes with --outcome code:PATTERN, or with a time to an event")
    if plan.default_window and records.clock is None and (options.codes or options.flags or options.values):
        return replace(plan, options=replace(options, observe="stay"), observe=None)
    return replace(plan, options=options)
