"""Score another cohort with a saved model: external validation."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from phenoloom.config.settings import Settings
from phenoloom.core.cohort import Cohort
from phenoloom.core.endpoint import parse_endpoint
from phenoloom.prepare.tensors import final_flow
from phenoloom.study.cross_validate import HeldOut, bounded
from phenoloom.study.models import StudyModel
from phenoloom.study.output import OutputFolder
from phenoloom.study.progress import Progress, quiet, timed, within
from phenoloom.study.result import FILES, Result, gather_metrics
from phenoloom.study.score import prepare_for, score_stays
from phenoloom.study.summarise import gather_findings, plain, require_same_kind, short_description
from phenoloom.study.transfer import transfer

Saved = str | os.PathLike[str] | Result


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
    inputs = (model, data, _outcome_file(options.get("outcome")), options.get("index_time"))
    with timed("describing") as seconds:
        fitted = _opened(model)
        if beside is not None:
            require_same_kind(fitted.settings.model, _opened(beside))
        if out is not None:
            OutputFolder(out, "apply", inputs).check(FILES["apply"])
        cohort, settings = prepare_for(fitted, data, options, within(progress, 0, 0.5))
        progress("Scoring every stay", 0.5)
        result = _validated(fitted, cohort, settings, short_description(data))
        result = replace(result, inputs=inputs, seconds=seconds)
        if beside is not None:
            result.beside(beside)
        if out is not None:
            progress("Drawing the report", 0.9)
            result.save(out)
    return result


def _validated(model: StudyModel, cohort: Cohort, settings: Settings, description: str) -> Result:
    memberships, table = score_stays(model, cohort)
    rank, recorded = memberships.shape[1], model.estimator.study_
    held_out = HeldOut.blank(cohort, bounded(cohort, np.arange(len(cohort)), settings.seed), "external", rank)
    held_out.strengths[:] = held_out.add_scores(model, np.arange(len(held_out.rows)))
    flow = final_flow(cohort, model.vocabulary)
    stability = np.array(recorded["stability"], dtype=float)
    findings = gather_findings(model, settings, cohort, flow, memberships, held_out, stability)
    findings = plain(
        findings | {"data": description, "fit": findings["held_out_fit"], "transfer": transfer(model, cohort)}
    )
    described = zip(
        findings["phenotypes"], recorded["names"], findings["transfer"]["measurable"], strict=True
    )
    for phenotype, name, measurable in described:
        phenotype["name"] = name
        if not measurable:
            phenotype |= dict.fromkeys(("members", "prevalence", "odds_ratio", "onset")) | {"bands": []}
            phenotype["marks"] = [*(mark for mark in phenotype["marks"] if mark != "rare"), "codes absent"]
    metrics = gather_metrics(findings) | {"transfer": findings["transfer"]}
    return Result(model, settings, cohort, held_out, table, metrics, findings)


def _outcome_file(outcome: Any) -> str | None:
    return parse_endpoint(str(outcome)).file if outcome else None


def _opened(saved: Saved) -> StudyModel:
    return saved.study_model if isinstance(saved, Result) else StudyModel.load(saved)
