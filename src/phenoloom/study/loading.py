"""From a path, a database URL or a data frame to a cohort."""

import os
from collections.abc import Callable
from typing import Any

from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions
from phenoloom.outcomes.horizon import with_horizon
from phenoloom.prepare.assembly import assemble
from phenoloom.prepare.plan import make_plan
from phenoloom.sources.databases import is_url, without_password
from phenoloom.sources.opening import open_records


def load_cohort(
    data: Any,
    options: DataOptions,
    *,
    progress: Callable[[str, float], None] | None = None,
    strict: bool = True,
) -> Cohort:
    """Read and prepare `data`. `progress` is called with a task's name and the share of it that is done.

    The cohort's own `options` have every default filled in, and prepare other data in the same way.
    A design that the data contradicts is an error or, if not `strict`, is listed in `flow.faults`.
    """
    plan = make_plan(options)
    with open_records(data, plan.options, plan.purpose, progress) as records:
        if progress:
            progress("Preparing the cohort", 0.0)
        cohort = assemble(records, plan)
    if progress:
        progress("Preparing the cohort", 1.0)
    if strict and cohort.flow.faults:
        raise InputError(cohort.flow.faults[0])
    return with_horizon(cohort)


def describe_data(data: Any) -> str:
    """A name for `data` that is safe to show: it never holds a password."""
    if isinstance(data, str | os.PathLike):
        return without_password(str(data)) if is_url(data) else str(data)
    return "a data frame"
