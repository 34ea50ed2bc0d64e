"""Memberships and risks of new stays, from a saved model. It loads nothing that draws or validates."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.prepare.tensors import coverage
from phenoloom.study.explaining import Explanation, explain_stay
from phenoloom.study.loading import load_cohort
from phenoloom.study.models import StudyModel
from phenoloom.study.progress import Progress, quiet, timed
from phenoloom.study.settings import OWN_SETTINGS, Settings

# These describe the training data rather than the study, so other data may not have them.
_OF_THE_FILES: dict[str, Any] = {"source": None, "columns": {}, "encoding": None}
_FIXED = {"model", "estimator", "rank", "observe", "domains", "max_codes", "unit", "preset"}.union(
    *OWN_SETTINGS.values()
)


def score(model: str | os.PathLike[str], data: Any, **options: Any) -> pa.Table:
    """The table of `memberships.parquet` for `data`, with no report. `options` are those of `apply`."""
    fitted = StudyModel.load(model)
    return score_stays(fitted, prepare_for(fitted, data, options)[0])[1]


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
def score_stays(model: StudyModel, cohort: Cohort) -> tuple[np.ndarray, pa.Table]:
    """The (stays, phenotypes) memberships, and the table of them with ids and risks."""
    memberships, risks = model.score(model.tensor(cohort))
    columns = {name: cohort.stays[name] for name in ("patient_id", "stay_id")}
    columns |= zip(model.estimator.get_feature_names_out(), memberships.T, strict=True)
    return memberships, pa.table(columns | ({"risk": risks} if model.predicts else {}))


@timed("reading")
def prepare_for(
    model: StudyModel, data: Any, options: dict[str, Any], progress: Progress = quiet
) -> tuple[Cohort, Settings]:
    """The cohort that `data` gives under the model's preparation, and the settings that made it."""
    options = {name: value for name, value in options.items() if value is not None}
    if fixed := [name for name in options if name in _FIXED]:
        raise InputError(f"{fixed[0]} is part of the model, and cannot be changed when it is applied")
    trained = model.settings
    if trained.index_time and "index_time" not in options:
        raise InputError(
            "this model's windows open at index times; give this cohort's with --index-time FILE"
        )
    anew = {"sites": (), "exclude_sites": (), "cohort_id": None, "names": None, "jobs": None}
    own_outcome = trained.outcome if trained.outcome == "mortality" else None
    inherited = replace(trained, outcome=own_outcome, **anew).plain()  # type: ignore[arg-type]
    # The files may be laid out as the training data's were, or not; and they may hold no outcome.
    attempts = [inherited | _OF_THE_FILES, inherited]
    attempts += [attempt | {"outcome": None} for attempt in attempts if own_outcome]
    if trained.columns:
        attempts = [attempts[i ^ 1] for i in range(len(attempts))]
    faults: list[tuple[Settings, InputError]] = []
    for attempt in attempts:
        settings = Settings.gather(**attempt | options)
        if any(settings == tried for tried, _ in faults):
            continue
        try:
            cohort = load_cohort(data, settings.data_options, progress=progress)
        except InputError as fault:
            faults.append((settings, fault))
            continue
        if not coverage(cohort, model.vocabulary).rows_inside:
            raise InputError(
                f"none of the model's {len(model.vocabulary):,} codes occurs in this data. It has "
                f"codes such as {model.vocabulary.codes[0]!r} ({model.vocabulary.domains[0]}); map the "
                "data's codes to the model's first"
            )
        model.estimator.n_jobs = settings.jobs
        return cohort, settings.prepared_as(cohort.options)
    raise faults[0][1]
