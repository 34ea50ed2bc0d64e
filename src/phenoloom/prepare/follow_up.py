"""What happens after the window: the time to an outcome, to a competing death, or to the end of observation."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from phenoloom.core.durations import DAY, duration
from phenoloom.core.errors import InputError
from phenoloom.core.records import NEVER, NO_TIME, Records
from phenoloom.prepare.by_code import occurrences, timelines
from phenoloom.prepare.columns import flags, look_up, positions, put, times
from phenoloom.prepare.covariates import as_numbers, extra_column, unreadable
from phenoloom.prepare.outcomes import first_after
from phenoloom.prepare.plan import Plan
from phenoloom.prepare.spans import find_spans
from phenoloom.prepare.stays import Stays, window_closes

_UNIT_IN_A_NAME = re.compile(r"(?<![a-z])(minute|hour|day|week|month|year)s?(?![a-z])")
_SHORT_UNITS = {"mins": "minutes", "hrs": "hours", "wks": "weeks", "mo": "months", "mos": "months"}
_SHORT_UNITS |= {"mths": "months", "permth": "months", "yr": "years", "yrs": "years"}


def with_follow_up(stays: Stays, records: Records, plan: Plan, marked: np.ndarray | None) -> Stays:
    """`stays` with an outcome by the `marked` codes and, for a time to an event, `follow_up` and `competing`.

    `follow_up` is in days from the window's close. It is negative for a stay whose column of follow-up ends
    inside the window.
    """
    endpoint = plan.endpoint
    if endpoint is None or not (endpoint.kind == "code" or plan.options.timed):
        return stays
    if endpoint.kind == "recorded":
        return _from_column(stays, records, plan)
    if records.clock is None:
        raise InputError(f"--outcome {plan.options.outcome} needs times, and the data has none")
    if stays.unit == "patient" and not plan.observe and not (records.index and records.index.closes):
        raise InputError(
            f"nothing comes after a whole record, so --outcome {plan.options.outcome} needs a window; "
            "give --index-code PATTERN, or --observe with a length"
        )
    close, line = window_closes(stays, records, plan), timelines(stays, records)[0]
    until, death = _end_of_observation(stays, records, plan)
    if marked is not None:
        event = first_after(*occurrences(marked, stays, records, plan)[:2], line, close)
    else:
        patient, opens, _ = stays.visits
        admitted = np.where(opens > -NEVER, opens + DAY, NO_TIME)
        if records.stays is None:  # stays that their events imply
            patient, admitted = stays.patient, times(stays.table, "start")
        event = first_after(patient, admitted, line, np.maximum(close, times(stays.table, "last")))
    # A death and an outcome that are dated by the day may stand in either order.
    happened = (event <= until) & (event <= death + DAY)
    competing = ~happened & (death <= until + DAY)
    elapsed = np.where(happened, event, np.where(competing, death, until)) - close
    followed = (close != NO_TIME) & (elapsed > 0)
    marks = {"with no record after the window: outcome unknown": ~followed}
    if plan.options.timed:
        columns = {
            "outcome": np.where(followed, happened, np.nan),
            "follow_up": np.where(followed, elapsed / DAY, np.nan),
            "competing": pa.array(followed & competing),
        }
        return replace(stays, table=put(stays.table, **columns), marks=marks)
    horizon = duration(str(plan.options.horizon), "--horizon")
    lost = followed & ~happened & ~competing & (elapsed < horizon)
    marks["whose record ends before the horizon: outcome unknown"] = lost
    marks["with a death before the horizon: without the outcome"] = followed & competing & (elapsed < horizon)
    outcome = np.where(followed & ~lost, happened & (elapsed <= horizon), np.nan)
    return replace(stays, table=put(stays.table, outcome=outcome), marks=marks)


def _end_of_observation(stays: Stays, records: Records, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """For each stay, until when an outcome could have been recorded, and the patient's death or `NEVER`.

    The source's own end of observation counts where it has one, and otherwise the patient's last record.
    """
    table, (line, of_subject) = stays.table, timelines(stays, records)
    last = find_spans(records, of_subject, max(len(stays), len(stays.patient_ids))).last
    np.maximum.at(last, line, times(table, "last"))
    if records.clock == "stay":
        last = np.where(flags(table["end"].is_valid()), times(table, "end"), last[line])
    died = np.bincount(line, weights=table["outcome"].to_numpy() == 1)[line] > 0
    last, death = last[line], times(table, "death")
    death = np.where(death != NO_TIME, death, np.where(died, last, NEVER))
    until = np.full(len(stays), NO_TIME)
    if records.patients is not None and "observed_until" in records.patients.column_names:
        rows = positions(table["patient_id"], records.patients["patient_id"])
        until = look_up(times(records.patients, "observed_until"), rows, NO_TIME)
    if plan.endpoint and plan.endpoint.kind == "readmission":
        # Whoever does not come back has no later record, so only the source's own end can censor.
        if records.clock == "calendar" and not records.shifted_dates:
            return np.where(until == NO_TIME, times(table, "start").max(), until), death
        if (until == NO_TIME).all():
            raise InputError(
                f"{records.source} does not say until when a readmission would have been recorded, so there "
                "is no time to censor at; give --outcome readmission:30d"
            )
    return np.where(until == NO_TIME, np.maximum(last, np.where(death == NEVER, last, death)), until), death


def _from_column(stays: Stays, records: Records, plan: Plan) -> Stays:
    """The column counts from a stay's start, or from its prediction time."""
    name = plan.options.follow_up_column
    cells = extra_column(name, "--follow-up", stays, records, None)
    units = as_numbers(cells)
    if units is None:
        raise InputError(
            f"the column {name} must hold numbers, not {unreadable(cells)!r}; write times without marks of "
            "thousands, and name a cell that means no value with --missing"
        )
    lengths, unit = (
        units.to_numpy(zero_copy_only=False),
        duration(follow_up_unit(plan), "the unit of --follow-up"),
    )
    if (lengths < 0).any():
        raise InputError(
            f"the follow-up {name} holds {np.nanmin(lengths):g}, and a time cannot be negative; if it means "
            "no value, name it with --missing"
        )
    window = 0 if records.index and records.index.closes else plan.observe or 0
    elapsed, outcome = lengths * unit - window, stays.table["outcome"].to_numpy()
    # Whole units are rounded down, so a time of 0 lies somewhere in the first, before every other.
    least = np.min(elapsed[elapsed > 0], initial=unit)
    marks = {
        "with an outcome but no follow-up: outcome unknown": np.isnan(elapsed) & ~np.isnan(outcome),
        "with no time after the window: taken as half the shortest": elapsed == 0,
    }
    columns = {
        "outcome": np.where(np.isnan(elapsed), np.nan, outcome),
        "follow_up": np.where(elapsed == 0, least / 2, elapsed) / DAY,
        "competing": pa.array(np.zeros(len(stays), dtype=bool)),
    }
    return replace(stays, table=put(stays.table, **columns), marks=marks)


def follow_up_unit(plan: Plan) -> str:
    """What 1 means in the column of follow-up: as given, as its name says, as in other times, or a day."""
    options = plan.options
    if given := (options.follow_up or "").removeprefix(options.follow_up_column)[1:]:
        return given
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", options.follow_up_column)
    named = _UNIT_IN_A_NAME.search(" ".join(_SHORT_UNITS.get(word.lower(), word.lower()) for word in words))
    if named:
        return named[0]
    return options.time_unit if options.time_unit and "since" not in options.time_unit else "days"
