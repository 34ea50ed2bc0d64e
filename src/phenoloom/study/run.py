"""From tables to a finished study."""

import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from phenoloom.config.settings import Settings
from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.engine.backend import on_cluster, on_disk
from phenoloom.evaluate.disclosure import blur_counts
from phenoloom.evaluate.rank_choice import RECURRING, Choice, RecurrenceTrial
from phenoloom.outcomes.folds import Fold
from phenoloom.outcomes.kinds import outcome_of
from phenoloom.results.study import (
    ChoiceCurve,
)
from phenoloom.study.cross_validate import bounded, fit_on_sample, never_scored, own_split, validate
from phenoloom.study.fit import choose_sizes, fit_model
from phenoloom.study.loading import load_cohort
from phenoloom.study.names import Names, default_names, read_names
from phenoloom.study.out_of_fold import out_of_fold
from phenoloom.study.output import OutputFolder
from phenoloom.study.progress import Progress, quiet, timed, within
from phenoloom.study.result import FILES, Result
from phenoloom.study.score import membership_table
from phenoloom.study.summarise import short_description, summarise
from phenoloom.study.transfer import record_study


def run(
    data: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    names: Names | None = None,
    scratch: str | os.PathLike[str] | None = None,
    scheduler: Any = None,
    progress: Progress = quiet,
    **options: Any,
) -> Result:
    """Find phenotypes in `data` and validate them: `phenoloom run`, in Python.

    `data` is a folder, a database URL, an event table's file, or a pandas, Polars or Arrow frame. `options`
    are the command's, with underscores, and override those of `config`. Files are written only with `out`.
    `progress(step, share)` is told how far the work has come. The main fit keeps its patients in files under
    `scratch`, or on the Dask cluster at `scheduler` (an address or a client); neither changes the result.
    """
    placement = _placement(scratch, scheduler)
    names_file = names if isinstance(names, str | os.PathLike) else None
    given = Settings.gather(config, names=names_file, **options).completed()
    inputs = (data, given.endpoint and given.endpoint.file, given.index_time, *given.group.values())
    if out is not None:
        OutputFolder(out, "run", inputs).check(FILES["run"])
    if names := names or given.names:
        rank = given.rank if isinstance(given.rank, int) else None
        names = {position + 1: name for position, name in read_names(names, rank).items()}

    with timed("describing") as seconds:
        with timed("reading"):
            cohort = load_cohort(data, given.data_options, progress=within(progress, 0, 0.15))
        result = _study(cohort, given, within(progress, 0.15, 0.95), placement)
        result = replace(result, inputs=inputs, seconds=seconds).rename(names)
        result.report = result.report.replace(data=short_description(data))
        if out is not None:
            progress("Drawing the report", 0.95)
            result.save(out)
    return result


def _placement(scratch: str | os.PathLike[str] | None, scheduler: Any) -> AbstractContextManager[None]:
    if scratch is not None and scheduler is not None:
        raise InputError("give --scratch or --scheduler, not both")
    if scratch is not None:
        return on_disk(scratch)
    return nullcontext() if scheduler is None else on_cluster(scheduler)


def _study(
    cohort: Cohort, given: Settings, progress: Progress, placement: AbstractContextManager[None]
) -> Result:
    """Fit, validate and describe a prepared cohort."""
    settings = given.prepared_as(cohort.options)
    split = own_split(cohort)
    training = cohort.take(split.train) if split else cohort
    if settings.outcome:
        outcome_of(training).check()
    sized, choices, undecided = _settle_sizes(cohort, split, settings, within(progress, 0, 0.2))
    progress("Fitting the phenotypes", 0.2)
    with placement:
        model = fit_model(training, sized)
    model, held_out, refits = validate(model, cohort, split, within(progress, 0.35, 0.9), undecided)
    blur_counts(model.estimator, training, settings.min_patients)

    progress("Scoring every stay", 0.9)
    memberships, risks = out_of_fold(model, cohort, split, refits, held_out)
    similarities = np.array([model.phenotypes.counterparts(refit.model.phenotypes)[1] for refit in refits])
    stability = similarities.mean(axis=0) if refits else np.full(memberships.shape[1], np.nan)
    report = summarise(
        model, settings, cohort, memberships, risks, held_out, stability, default_names(model)
    ).replace(
        fit=fit_on_sample(model, training),
        refits=similarities.round(3).tolist(),
        choices={name: _curve(choice) for name, choice in choices.items()},
        chosen_in_folds=undecided is not None,
    )
    if held_out.paper_scores and report.performance:
        from phenoloom.study.paper import paper_tables

        progress("Selecting phenotypes as in the paper", 0.95)
        sample = training.take(bounded(training, np.arange(len(training)), settings.seed))
        report = report.replace(paper=paper_tables(model, sample, held_out))
    record_study(model, report, training)
    return Result(
        model, settings, cohort, held_out, membership_table(model, cohort, memberships, risks), report
    )


def _settle_sizes(
    cohort: Cohort, split: Fold | None, settings: Settings, progress: Progress
) -> tuple[Settings, dict[str, Choice], Settings | None]:
    """As `choose_sizes`, and the settings that the folds must decide again, if scored patients had a say."""
    if "auto" not in (settings.rank, settings.window):
        return settings, {}, None
    spare = never_scored(cohort, split, settings.seed)
    if len(spare):
        return *choose_sizes(cohort.take(spare), settings, progress), None
    return *choose_sizes(cohort, settings, progress), settings


def _curve(choice: Choice) -> ChoiceCurve:
    trials = choice.trials.values()
    return ChoiceCurve(
        chosen=choice.chosen,
        values=list(choice.trials),
        losses=[trial.loss for trial in trials],
        stabilities=[trial.stability for trial in trials],
        recurring=RECURRING if isinstance(choice.trials[choice.chosen], RecurrenceTrial) else None,
    )
