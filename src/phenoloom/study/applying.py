"""Score another cohort with a saved model: external validation."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.prepare.tensors import final_flow
from phenoloom.study.findings import gather_findings, known_share, plain, require_same_kind, short_description
from phenoloom.study.loading import load_cohort
from phenoloom.study.models import StudyModel
from phenoloom.study.output import OutputFolder
from phenoloom.study.progress import Progress, quiet, within
from phenoloom.study.results import FILES, Result, gather_metrics, score_stays
from phenoloom.study.settings import Settings
from phenoloom.study.validating import HeldOut, bounded

Saved = str | os.PathLike[str] | Result

# These describe the training data rather than the study, so other data may not have them.
_OF_THE_FILES: dict[str, Any] = {"source": None, "columns": {}, "encoding": None}
_FIXED = ("model", "rank", "window", "observe", "step", "domains", "max_codes", "unit", "preset", "loss")


def apply(
    model: Saved,
    data: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    beside: Saved | None = None,
    progress: Progress = quiet,
    **options: Any,
) -> Result:
    """Prepare `data` as the model's own data was prepared, and score it: `phenoloom apply`, in Python.

    `model` is a model file, the folder of a run, or a `Result`. `options` choose the stays and say how to
    read the files and the outcome.
    """
    fitted, other = (saved and _opened(saved) for saved in (model, beside))
    assert isinstance(fitted, StudyModel)
    if isinstance(other, StudyModel):
        require_same_kind(fitted.settings.model, other)
    inputs = (model, data, options.get("outcome"), options.get("index_time"))
    if out is not None:
        OutputFolder(out, "apply", inputs).check(FILES["apply"])
    cohort, settings = prepare_for(fitted, data, options, within(progress, 0, 0.5))

    progress("Scoring every stay", 0.5)
    memberships, table = score_stays(fitted, cohort)
    rank, recorded = memberships.shape[1], fitted.estimator.study_
    held_out = HeldOut.blank(cohort, bounded(cohort, np.arange(len(cohort)), settings.seed), "external", rank)
    held_out.add(fitted, np.arange(len(held_out.rows)))
    flow = final_flow(cohort, fitted.vocabulary)
    stability = np.array(recorded["stability"], dtype=float)
    findings = gather_findings(fitted, settings, cohort, flow, memberships, held_out, stability)
    findings |= {"data": short_description(data), "fit": findings["held_out_fit"]}
    findings = plain(findings | {"transfer": _transfer(fitted, cohort)})
    for phenotype, name in zip(findings["phenotypes"], recorded["names"], strict=True):
        phenotype["name"] = name
    metrics = gather_metrics(findings, cohort, flow, held_out) | {"transfer": findings["transfer"]}
    result = Result(fitted, settings, cohort, held_out, table, metrics, findings, inputs)
    if beside is not None:
        result.beside(beside)
    if out is not None:
        progress("Drawing the report", 0.9)
        result.save(out)
    return result


def _opened(saved: Saved) -> StudyModel:
    return saved.study_model if isinstance(saved, Result) else StudyModel.load(saved)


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
    faults = []
    for attempt in attempts:
        settings = Settings.gather(**attempt | options)
        if any(settings == tried for tried, _ in faults):
            continue
        try:
            cohort = load_cohort(data, settings.data_options, progress=progress)
        except InputError as fault:
            faults.append((settings, fault))
            continue
        if not known_codes(model, cohort).any():
            raise InputError(
                f"none of the model's {len(model.vocabulary):,} codes occurs in this data. It has "
                f"codes such as {model.vocabulary.codes[0]!r} ({model.vocabulary.domains[0]}); map the "
                "data's codes to the model's first"
            )
        model.estimator.n_jobs = settings.jobs
        return cohort, settings.prepared_as(cohort.options)
    raise faults[0][1]


def known_codes(model: StudyModel, cohort: Cohort) -> np.ndarray:
    """For each of the model's codes, whether the cohort has it."""
    return cohort.codes.take(_used(cohort)).locate(model.vocabulary) >= 0


def _used(cohort: Cohort) -> np.ndarray:
    return np.flatnonzero(np.bincount(cohort.events.code))


def _transfer(model: StudyModel, cohort: Cohort) -> dict[str, Any]:
    """How the model's codes cover the cohort, and the figures of its own study."""
    recorded, seen, used = (
        model.estimator.study_,
        known_codes(model, cohort),
        cohort.codes.take(_used(cohort)),
    )
    unknown, theirs = model.vocabulary.locate(used) < 0, used.by_domain()
    domains = [
        {
            "domain": domain,
            "known": len(codes),
            "seen": seen[codes].sum(),
            "unknown": unknown[theirs.get(domain, [])].sum(),
        }
        for domain, codes in model.vocabulary.by_domain().items()
    ]
    return {name: recorded[name] for name in ("prevalence", "fit", "auc")} | {
        "domains": domains,
        "codes_seen": seen.sum(),
        "row_share": known_share(cohort, model),
        "training_row_share": recorded["row_share"],
    }
