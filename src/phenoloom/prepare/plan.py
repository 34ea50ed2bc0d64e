"""The options with their defaults filled in, and their lengths of time as numbers."""

from dataclasses import dataclass, replace

from phenoloom.config.presets import find_preset
from phenoloom.core.durations import duration
from phenoloom.core.endpoint import Endpoint
from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions
from phenoloom.core.records import Purpose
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
    options = replace(
        given,
        outcome=outcome,
        observe=(given.observe or preset.observe or ("24h" if outcome else "stay")).lower(),
        step=given.step and given.step.lower(),
        group=given.fitted.group if given.fitted else given.group,
    )

    def length(text: str | None, option: str, unless: str | None = None) -> int | None:
        return None if text in (None, unless) else duration(str(text), option)

    return Plan(
        options,
        length(options.observe, '--observe, if not "stay",', "stay"),
        length(options.step, '--step, if not "event",', "event"),
        length(options.min_stay, "--min-stay"),
        length(options.max_stay, "--max-stay"),
        options.endpoint,
    )
