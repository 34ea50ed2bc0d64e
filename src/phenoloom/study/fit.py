"""Fit a model to a cohort, and settle the sizes that were left to `auto`."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from phenoloom.config.settings import Settings
from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.evaluate.outcome_tables import MEMBER
from phenoloom.evaluate.rank_choice import Choice, Trial, choose_rank, choose_window
from phenoloom.outcomes.adjustment import expected_events, fit_risk
from phenoloom.outcomes.folds import sample_patients
from phenoloom.outcomes.kinds import outcome_of
from phenoloom.prepare.tensors import learn_vocabulary
from phenoloom.study.families import FAMILIES
from phenoloom.study.models import StudyModel
from phenoloom.study.progress import Progress, quiet, timed

MAX_STAYS_FOR_CHOICE = 20_000
MAX_STAYS_FOR_SCALE = 10_000
MAX_WINDOW = 6


@timed("fitting")
def fit_model(cohort: Cohort, settings: Settings) -> StudyModel:
    """Learn the vocabulary, the phenotypes, the risks and the membership scale from these stays alone."""
    family, patients = FAMILIES[settings.model], cohort.patients
    with timed("tensors"):
        vocabulary = learn_vocabulary(cohort)
        X = family.tensor(cohort, vocabulary)
    y = outcome_of(cohort).target
    estimator, inputs = family.estimator(settings), family.fit_inputs(cohort, vocabulary, settings)
    if y is not None and has_fit_parameter(estimator, "groups"):
        inputs["groups"] = patients
    if has_fit_parameter(estimator, "expected"):
        inputs["expected"] = expected_events(cohort)
    estimator.fit(X, y, **inputs)
    return calibrated(estimator, vocabulary, settings, cohort)


def calibrated(estimator: Any, vocabulary: Vocabulary, settings: Settings, cohort: Cohort) -> StudyModel:
    """An estimator just fitted to `cohort`, with its risk formula and its typical memberships."""
    family, outcome = FAMILIES[settings.model], outcome_of(cohort)
    if outcome.informative:
        fit_risk(estimator, cohort, lambda stays: family.tensor(stays, vocabulary), settings.seed)
    sample = cohort.take(sample_patients(cohort.patients, MAX_STAYS_FOR_SCALE, settings.seed))
    memberships = estimator.transform(family.tensor(sample, vocabulary))
    return StudyModel(estimator, vocabulary, settings, *membership_scale(memberships))


def membership_scale(memberships: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each phenotype, the memberships that count as a strength of 1 and of 0.

    The stays are split in two where the means of the two groups lie furthest apart for their sizes (Otsu's
    method). The upper group are the members: their mean has strength 1, and the split has strength `MEMBER`.
    """
    ordered, n = np.sort(np.vstack([0 * memberships[:1], memberships]), axis=0), len(memberships) + 1
    below, totals = np.arange(1, n)[:, None], np.cumsum(ordered, axis=0, dtype=np.float64)
    lower, upper = totals[:-1] / below, (totals[-1] - totals[:-1]) / (n - below)
    best = np.argmax(below * (n - below) * (upper - lower) ** 2, axis=0), np.arange(ordered.shape[1])
    typical, split = upper[best], (lower[best] + upper[best]) / 2
    return typical, (split - MEMBER * typical) / (1 - MEMBER)


@timed("fitting")
def choose_sizes(
    cohort: Cohort, settings: Settings, progress: Progress = quiet
) -> tuple[Settings, dict[str, Choice]]:
    """The settings with numbers in place of `auto`, and how each was chosen."""
    if "auto" not in (settings.rank, settings.window):
        return settings, {}
    cohort = cohort.take(sample_patients(cohort.patients, MAX_STAYS_FOR_CHOICE, settings.seed))
    if cohort.patients.max() < 19:
        raise InputError("`auto` needs at least 20 patients; give --rank and --window as numbers")
    family, vocabulary = FAMILIES[settings.model], learn_vocabulary(cohort)
    judge = family.judge(cohort, vocabulary, settings)
    most = min(len(vocabulary), len(cohort) // 10)

    def trial(window: Any, rank: Any) -> Trial:
        progress(f"Trying rank {rank}" + f", window {window}" * (settings.window == "auto"), 0.5)
        return judge(replace(settings, rank=rank, window=window))

    @cache
    def ranks(window: Any) -> Choice:
        if isinstance(settings.rank, int):
            return Choice(settings.rank, {settings.rank: trial(window, settings.rank)})
        return choose_rank(partial(trial, window), most)

    choices, window = {}, settings.window
    if window == "auto":
        longest = int(min(MAX_WINDOW, np.quantile(cohort.stays["steps"].to_numpy(), 0.75)))
        choices["window"] = choose_window(ranks, trial(1, 1).loss, longest)
        window = choices["window"].chosen
    sized = replace(settings, rank=ranks(window).chosen, window=window)
    if settings.rank == "auto":
        choices["rank"] = ranks(window)
    return sized, choices
