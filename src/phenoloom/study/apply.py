"""Score another cohort with a saved model: external validation."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from phenoloom.config.settings import Settings
from phenoloom.core.cohort import Cohort
from phenoloom.core.endpoint import parse_endpoint
from phenoloom.results.phenotypes import (
    Phenotype,
)
from phenoloom.study.cross_validate import HeldOut, bounded
from phenoloom.study.models import StudyModel
from phenoloom.study.output import OutputFolder
from phenoloom.study.progress import Progress, quiet, timed, within
from phenoloom.study.result import FILES, Result
from phenoloom.study.score import membership_table, prepare_for, score_stays
from phenoloom.study.summarise import require_same_kind, short_description, summarise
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
    memberships, risks = score_stays(model, cohort)
    held_out = HeldOut.blank(cohort, bounded(cohort, np.arange(len(cohort)), settings.seed), "external")
    held_out.add_scores(model, np.arange(len(held_out.rows)))
    recorded, coverage = model.record, transfer(model, cohort)
    stability = np.array(recorded.stability, dtype=float)
    report = summarise(
        model, settings, cohort, memberships, risks, held_out, stability, recorded.names, coverage.measurable
    )
    pairs = zip(report.phenotypes, coverage.measurable, strict=True)
    phenotypes = [each if measurable else _unmeasured(each) for each, measurable in pairs]
    report = report.replace(data=description, transfer=coverage, phenotypes=phenotypes)
    return Result(
        model, settings, cohort, held_out, membership_table(model, cohort, memberships, risks), report
    )


def _unmeasured(phenotype: Phenotype) -> Phenotype:
    marks = [*(mark for mark in phenotype.marks if mark != "rare"), "codes absent"]
    return phenotype.replace(
        members=None, prevalence=None, odds_ratio=None, onset=None, bands=[], marks=marks
    )


def _outcome_file(outcome: Any) -> str | None:
    return parse_endpoint(str(outcome)).file if outcome else None


def _opened(saved: Saved) -> StudyModel:
    return saved.study_model if isinstance(saved, Result) else StudyModel.load(saved)
