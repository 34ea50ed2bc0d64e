"""The time at which the risk of a time-to-event outcome is given."""

from dataclasses import replace

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.core.durations import DAY, HOUR, YEAR, duration
from phenoloom.core.errors import InputError

# Round times, so that a default never repeats one patient's follow-up.
ROUND_HORIZONS = ("1h", "6h", "1d", "3d", "7d", "14d", "30d", "90d", "180d", "1y", "2y", "3y", "5y", "10y")
MIN_SHARE_FOLLOWED = 0.25  # of the stays, at a default horizon; with fewer, observed rates are noisy


def horizon_of(cohort: Cohort) -> float:
    """In days: a saved model's, or `--horizon`, or the longest round time that enough stays are followed to."""
    options, saved = cohort.options, cohort.options.learnt.horizon_days
    given = duration(options.horizon, "--horizon") / DAY if options.horizon else None
    if saved and given and given != saved:
        raise InputError(f"this model gives risks at {horizon_text(saved)}, so --horizon cannot be changed")
    if days := saved or given:
        return days
    times = cohort.stays["follow_up"].to_numpy()
    times = times[~np.isnan(times)]
    reach = np.quantile(times, 1 - MIN_SHARE_FOLLOWED) if len(times) else 0
    ladder = [duration(text, "--horizon") / DAY for text in ROUND_HORIZONS]
    return max((days for days in ladder if days <= reach), default=ladder[0])


def with_horizon(cohort: Cohort) -> Cohort:
    """A cohort with follow-up keeps its horizon in its options, so that all folds and the model share it."""
    if "follow_up" not in cohort.stays.column_names:
        return cohort
    fitted = replace(cohort.options.learnt, horizon_days=horizon_of(cohort))
    return replace(cohort, options=replace(cohort.options, fitted=fitted))


def horizon_text(days: float) -> str:
    """As in "5 years" or "30 days"."""
    length = round(days * DAY)
    units = (("year", YEAR), ("month", YEAR // 12), ("day", DAY))
    name, unit = next((each for each in units if length % each[1] == 0), ("hour", HOUR))
    return f"{length / unit:g} {name}{'s' * (length != unit)}"
