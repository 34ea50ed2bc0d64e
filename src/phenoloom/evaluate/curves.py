"""Cumulative incidence by phenotype, at round times that enough patients lie between."""

from collections.abc import Sequence

import numpy as np

from phenoloom.core.durations import DAY, HOUR, YEAR
from phenoloom.evaluate.disclosure import SmallCellSuppressor
from phenoloom.outcomes.time_to_event import TimeToEvent
from phenoloom.results.analysis import Curve, CurvePoint, Curves

MAX_INTERVALS = 6  # between the times at which the numbers at risk are given
STEPS = 4  # of a curve, in each such interval
REACH = 0.9  # the quantile of follow-up at which curves end; later, few are left at risk
_UNITS = {"years": YEAR / DAY, "days": 1.0, "hours": HOUR / DAY}


def incidence_curves(
    suppressor: SmallCellSuppressor, outcome: TimeToEvent, members: np.ndarray, numbers: Sequence[int]
) -> Curves | None:
    """A curve for each column of (stays, phenotypes) `members` that has more than its starting point.

    A drop in the number at risk is a count, and so is a rise of the curve. Intervals are therefore pooled
    until each has enough events and enough other exits, or none.
    """
    reach = float(np.quantile(outcome.times[outcome.known], REACH))
    if reach <= 0:
        return None
    unit = next((name for name, days in _UNITS.items() if reach >= 3 * days), "hours")
    span = reach / _UNITS[unit]
    power = 10 ** np.floor(np.log10(span / MAX_INTERVALS))
    tick = next(size * power for size in (1, 2, 5, 10) if span // (size * power) <= MAX_INTERVALS)
    grid = (np.arange(STEPS * int(span // tick) + 1) * tick / STEPS).round(9)
    days = grid * _UNITS[unit]
    steps = np.searchsorted(days, np.where(outcome.known, outcome.times, 0), side="right") - 1
    curves = []
    for number, member in zip(numbers, members.T, strict=True):
        starts = _starts(suppressor.among(member, outcome.events), steps[member])
        # Just before each time, so that a stay counts either in the curve or among those at risk.
        incidence = outcome.take(member & outcome.known).incidence(np.nextafter(days[starts], -1))
        points = [
            CurvePoint(
                time=grid[start],
                at_risk=None if start % STEPS else np.sum(steps[member] >= start),
                incidence=round(share, 3),
            )
            for start, share in zip(starts, incidence, strict=True)
        ]
        if len(points) > 1:
            curves.append(Curve(phenotype=number, points=points))
    return Curves(unit=unit, ticks=grid[::STEPS].tolist(), curves=curves) if curves else None


def _starts(suppressor: SmallCellSuppressor, steps: np.ndarray) -> list[int]:
    """The first step of each run that may be published. Whole intervals are pooled first, to keep the ticks."""
    starts = []
    for interval in suppressor.tally(steps // STEPS):
        first, end = STEPS * interval.levels.start, STEPS * interval.levels.stop
        inside = (first <= steps) & (steps < end)
        runs = suppressor.among(inside, suppressor.events).tally(steps[inside] - first)
        starts += [first + run.levels.start for run in runs]
    return starts
