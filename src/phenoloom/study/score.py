"""Memberships and risks of new stays, from a saved model. It loads nothing that draws or validates."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.config.settings import PART_OF_THE_MODEL, Settings
from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError, OutcomeAbsent
from phenoloom.evaluate.outcome_tables import MEMBER
from phenoloom.study.explain import Explanation, explain_stay
from phenoloom.study.loading import load_cohort
from phenoloom.study.models import StudyModel
from phenoloom.study.needs import parts_to_read, require_inputs
from phenoloom.study.progress import Progress, quiet, timed

# These chose the training stays or served one command, so a new cohort does not inherit them.
_NOT_INHERITED = (
    "sites",
    "exclude_sites",
    "cohort_id",
    "cohort_table",
    "names",
    "jobs",
    "accept_missing",
    "outcome",
)


def score(model: str | os.PathLike[str], data: Any, **options: Any) -> pa.Table:
    """The table of `memberships.parquet` for `data`, with no report. `options` are those of `apply`."""
    fitted = StudyModel.load(model)
    cohort, _ = prepare_for(fitted, data, options)
    return membership_table(fitted, cohort, *score_stays(fitted, cohort))


def explain(model: str | os.PathLike[str], data: Any, stay: object = None, **options: Any) -> Explanation:
    """Why one stay of `data` has its risk. `stay` is a stay_id or patient_id, unless there is only one."""
    fitted = StudyModel.load(model)
    cohort, _ = prepare_for(fitted, data, options)
    if stay is None and len(cohort) > 1:
        raise InputError(f"the data holds {len(cohort):,} stays; name one with --stay ID")
    return explain_stay(fitted, cohort if stay is None else find_stay(cohort, stay))


def find_stay(cohort: Cohort, identifier: object) -> Cohort:
    """The cohort of the one stay with this `stay_id`, or failing that with this `patient_id`."""
    for column in ("stay_id", "patient_id"):
        rows = np.flatnonzero(pc.equal(cohort.stays[column], str(identifier)).fill_null(False).to_numpy())
        if len(rows) == 1:
            return cohort.take(rows)
        if len(rows) > 1:
            raise InputError(f"{len(rows)} stays have the {column} {identifier}; give the id of one stay")
    raise InputError(f"no stay of the cohort has the stay_id or patient_id {identifier}")


@timed("scoring")
def score_stays(model: StudyModel, cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    """The (stays, phenotypes) memberships, and the risks: NaN if the model had no outcome."""
    return model.score(model.tensor(cohort), cohort.covariates)


def membership_table(
    model: StudyModel, cohort: Cohort, memberships: np.ndarray, risks: np.ndarray
) -> pa.Table:
    """The table of `memberships.parquet`. `dominant` is the phenotype of which a member is most typical."""
    strengths = model.strengths(memberships)
    members = strengths >= MEMBER
    columns = {name: cohort.stays[name] for name in ("patient_id", "stay_id")}
    columns |= zip(model.estimator.get_feature_names_out(), memberships.T, strict=True)
    columns |= {"risk": risks} if model.predicts else {}
    columns |= {f"member_{r + 1}": column for r, column in enumerate(members.T.astype(np.int8))}
    dominant = np.where(members.any(axis=1), strengths.argmax(axis=1) + 1, 0)
    return pa.table(columns | {"dominant": dominant.astype(np.int32)})


@timed("reading")
def prepare_for(
    model: StudyModel, data: Any, options: dict[str, Any], progress: Progress = quiet
) -> tuple[Cohort, Settings]:
    """The cohort that `data` gives under the model's preparation, and the settings that made it."""
    options = {name: value for name, value in options.items() if value is not None}
    if fixed := [name for name in options if name in PART_OF_THE_MODEL]:
        raise InputError(f"{fixed[0]} is part of the model, and cannot be changed when it is applied")
    trained = model.settings
    if trained.index_time and "index_time" not in options:
        raise InputError(
            "this model's windows open at index times; give this cohort's with --index-time FILE"
        )
    given = Settings.gather(**options)
    inherited = {name: value for name, value in trained.plain().items() if name not in _NOT_INHERITED}
    values: dict[str, Any] = inherited | options | {"group": {**trained.learnt.group, **given.group}}
    if given.outcome and model.predicts and Settings.restore(values).timed != trained.timed:
        kind = "the time to an event" if trained.timed else "a yes or no"
        raise InputError(
            f"this model predicts {kind}; give --outcome, --horizon and --follow-up of that kind"
        )
    faults = []
    for layout in _layouts(trained, given):
        try:
            cohort, settings = _read(model, data, Settings.restore(values | layout), given, progress)
        except InputError as fault:
            faults.append(fault)
            continue
        model.estimator.n_jobs = settings.jobs
        return require_inputs(model, cohort), settings.prepared_as(cohort.options)
    raise faults[0]


def _layouts(trained: Settings, given: Settings) -> list[dict[str, Any]]:
    """The files may be laid out as the training data's were, or in the usual way."""
    own = {name: getattr(given, name) or getattr(trained, name) for name in ("source", "columns", "encoding")}
    # The outcome's column is kept, or a fault in it could pass for its absence.
    columns = given.columns or {key: name for key, name in trained.columns.items() if key == "outcome"}
    usual = {"source": given.source, "columns": columns, "encoding": given.encoding}
    return [own] if own == usual else [own, usual] if trained.columns else [usual, own]


def _read(
    model: StudyModel, data: Any, settings: Settings, given: Settings, progress: Progress
) -> tuple[Cohort, Settings]:
    """With the model's own outcome if the data records it. A fault in that outcome is an error."""
    settings = replace(settings, domains=given.domains or parts_to_read(model, data, settings))
    own = model.settings.outcome or ""
    if not given.outcome and (own == "mortality" or own.lower().startswith("code:")):
        with suppress(OutcomeAbsent):
            labelled = replace(settings, outcome=own)
            return load_cohort(data, labelled.data_options, progress=progress), labelled
    return load_cohort(data, settings.data_options, progress=progress), settings
