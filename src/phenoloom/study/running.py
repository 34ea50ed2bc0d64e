"""From tables to a finished study."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.core.outcome import check_outcome
from phenoloom.evaluate.rank_choice import Choice
from phenoloom.prepare.tensors import final_flow
from phenoloom.study.findings import gather_findings, known_share, plain, short_description
from phenoloom.study.fitting import choose_sizes, fit_model
from phenoloom.study.loading import load_cohort
from phenoloom.study.models import StudyModel
from phenoloom.study.names import Names, default_names, read_names
from phenoloom.study.output import OutputFolder
from phenoloom.study.progress import Progress, quiet, within
from phenoloom.study.results import FILES, Result, gather_metrics, score_stays
from phenoloom.study.settings import Settings
from phenoloom.study.validating import bounded, own_split, validate


def run(
    data: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    names: Names | None = None,
    progress: Progress = quiet,
    **options: Any,
) -> Result:
    """Find phenotypes in `data` and validate them: `phenoloom run`, in Python.

    `data` is a folder, a database URL, an event table's file, or a pandas, Polars or Arrow frame. `options`
    are the command's, with underscores, and override those of `config`. Files are written only with `out`.
    `progress(step, share)` is told how far the work has come.
    """
    names_file = names if isinstance(names, str | os.PathLike) else None
    given = Settings.gather(config, names=names_file, **options).completed()
    inputs = (data, given.outcome, given.index_time, *given.group.values())
    if out is not None:
        OutputFolder(out, "run", inputs).check(FILES["run"])
    if names := names or given.names:
        names = {
            1 + n: name for n, name in read_names(names, given.rank if given.rank != "auto" else None).items()
        }

    cohort = load_cohort(data, given.data_options, progress=within(progress, 0, 0.15))
    result = replace(study(cohort, given, within(progress, 0.15, 0.95)), inputs=inputs).rename(names)
    result.findings["data"] = short_description(data)
    if out is not None:
        progress("Drawing the report", 0.95)
        result.save(out)
    return result


def study(cohort: Cohort, given: Settings, progress: Progress = quiet) -> Result:
    """Fit, validate and describe a prepared cohort."""
    settings = given.prepared_as(cohort.options)
    split = own_split(cohort)
    training = cohort.take(split.train) if split else cohort
    if settings.outcome:
        check_outcome(training.outcome, len(training))
    sized, choices = choose_sizes(training, settings, lambda step: progress(step, 0.1))
    progress("Fitting the phenotypes", 0.2)
    model = fit_model(training, sized)
    held_out, refits = validate(model, cohort, split, within(progress, 0.35, 0.9))

    progress("Scoring every stay", 0.9)
    memberships, table = score_stays(model, cohort)
    flow = final_flow(cohort, model.vocabulary)
    stability = refits.mean(axis=0) if len(refits) else np.full(refits.shape[1], np.nan)
    fitted_on = training.take(bounded(training, np.arange(len(training)), settings.seed))
    findings = gather_findings(model, settings, cohort, flow, memberships, held_out, stability) | {
        "data": flow.source,
        "fit": model.estimator.fit_score(model.tensor(fitted_on)),
        "refits": refits.round(3),
        "choices": {name: _curve(choice) for name, choice in choices.items()},
    }
    if settings.preset:
        from phenoloom.study.paper import paper_tables

        findings["paper"] = paper_tables(model, training, held_out, progress)
    findings = plain(findings)
    for phenotype, name in zip(findings["phenotypes"], default_names(model.phenotypes), strict=True):
        phenotype["name"] = name
    _record(model, findings, cohort)
    repeatable = replace(settings, group=given.group)
    return Result(
        model, repeatable, cohort, held_out, table, gather_metrics(findings, cohort, flow, held_out), findings
    )


def _curve(choice: Choice) -> dict[str, Any]:
    losses, stabilities = zip(*choice.trials.values(), strict=True)
    return {
        "chosen": choice.chosen,
        "values": list(choice.trials),
        "losses": losses,
        "stabilities": stabilities,
    }


def _record(model: StudyModel, findings: dict[str, Any], cohort: Cohort) -> None:
    """Give the model what `apply` compares a new cohort with: only figures that the report publishes."""
    scores = findings["performance"]
    model.record(
        names=[phenotype["name"] for phenotype in findings["phenotypes"]],
        prevalence=[phenotype["prevalence"] for phenotype in findings["phenotypes"]],
        stability=[phenotype["stability"] for phenotype in findings["phenotypes"]],
        fit=findings["held_out_fit"],
        auc=scores and scores["model"]["auc"][0],
        row_share=known_share(cohort, model),
    )
