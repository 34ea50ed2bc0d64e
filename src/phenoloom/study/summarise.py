"""Everything that a report says, gathered into a `ReportData`.

Counts enter only through `evaluate.disclosure`.
"""

import os
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

import numpy as np

from phenoloom import __version__
from phenoloom.config.settings import Settings
from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.evaluate.disclosure import SmallCellSuppressor
from phenoloom.evaluate.distinctness import overlap, relative_length
from phenoloom.evaluate.outcome_tables import MEMBER, OutcomeTables, discrimination_by_step
from phenoloom.evaluate.rank_choice import ENOUGH, PRICE
from phenoloom.evaluate.stability import (
    HABIT,
    LOOSE,
    RECOGNISABLE,
    SHADOW,
    STABLE,
    TWIN,
    PhenotypeSet,
    shadows,
    site_shares,
)
from phenoloom.evaluate.table1 import Factor
from phenoloom.outcomes.base import Outcome
from phenoloom.outcomes.folds import sample_patients
from phenoloom.outcomes.kinds import outcome_of
from phenoloom.results.analysis import Analysis
from phenoloom.results.performance import Performance
from phenoloom.results.phenotypes import (
    Beside,
    Code,
    OtherPhenotype,
    Phenotype,
    QualityFlags,
)
from phenoloom.results.study import (
    ReportData,
    Rules,
)
from phenoloom.study.accounts import cohort_summary
from phenoloom.study.analyse import Population, analyse, demographics, names_any, with_demographics
from phenoloom.study.cross_validate import HeldOut
from phenoloom.study.families.base import presence
from phenoloom.study.models import StudyModel

RULES = Rules(site=HABIT, stable=STABLE, loose=LOOSE, twin=TWIN, shadow=SHADOW, price=PRICE, enough=ENOUGH)
MAX_STAYS_FOR_DESCRIPTION = 10_000


def summarise(
    model: StudyModel,
    settings: Settings,
    cohort: Cohort,
    memberships: np.ndarray,
    risks: np.ndarray,
    held_out: HeldOut,
    stability: np.ndarray,
    names: list[str],
    measurable: list[bool] | None = None,
) -> ReportData:
    """What a run and an external validation both report, from the `memberships` and `risks` that they export.

    `stability` has one value a phenotype, and so has `measurable`: whether the data holds its codes.
    """
    suppressor = SmallCellSuppressor(cohort.patients, settings.min_patients)
    tested = SmallCellSuppressor(held_out.cohort.patients, settings.min_patients)
    outcome = outcome_of(held_out.cohort)
    tables = OutcomeTables(tested, outcome, held_out.risk)
    scored = np.zeros(len(cohort), dtype=bool)
    scored[held_out.rows[tables.counted]] = tables.estimable
    whole = _tables_of_the_cohort(suppressor, outcome_of(cohort), risks, scored)
    analysed = whole.counted if whole.estimable else np.ones(len(cohort), dtype=bool)
    # Members are counted among those same stays or among all the others, or the difference would count a few.
    counted = analysed if analysed.mean() >= 0.5 else ~analysed
    strengths = model.strengths(memberships)
    members = strengths >= MEMBER
    sample = np.flatnonzero(counted)
    sample = sample[sample_patients(cohort.patients[sample], MAX_STAYS_FOR_DESCRIPTION, settings.seed)]
    sampled = cohort.take(sample)
    if held_out.design == "external":
        flags = model.record.marks
    else:
        flags = quality_flags(model, sampled, memberships[sample], stability)
    phenotypes = _phenotypes(model, names, suppressor.among(counted), members[counted], stability, flags)
    factors = demographics(cohort)
    shown = np.array(measurable or [True] * len(phenotypes))
    # Two twins in one regression would share one effect, and what few refits found is only a mix of others.
    tested_ones = shown & [not each.twin_of for each in phenotypes]
    if held_out.design != "external":
        tested_ones &= ~(stability < RECOGNISABLE)
    analysis = analyse(
        model,
        cohort,
        suppressor,
        members,
        factors,
        Population(analysed, scored, whole.estimable),
        shown,
        tested_ones,
    )
    if whole.estimable and analysis:
        phenotypes = _with_effects(phenotypes, analysis, whole, strengths)
    enough = suppressor.enough(np.ones(len(cohort), dtype=bool))  # or a mean would describe a few patients
    fit = float(np.mean(held_out.fits)) if held_out.fits and enough else None
    modes = model.phenotypes.modes
    report = ReportData(
        versions={"phenoloom": __version__, "Python": python_version()}
        | {name: version(name) for name in ("numpy", "scipy", "numba", "scikit-learn", "duckdb")},
        data=cohort.flow.source,
        estimator=type(model.estimator).__name__,
        settings=shown_settings(settings),
        rules=RULES,
        terms=outcome.terms,
        design=held_out.design,
        sampled=held_out.design != "split" and len(tested) < len(cohort),
        predicts=model.predicts,
        unscored=_why_unscored(outcome, settings.min_patients),
        true_rate=round(cohort.true_rate, 3) if cohort.true_rate and tables.estimable else None,
        cohort=cohort_summary(cohort, model.vocabulary, settings.min_patients),
        prevalence_among="all" if counted.all() else "scored" if counted is analysed else "others",
        phenotypes=phenotypes,
        analysis=analysis,
        timed=model.family.timed,
        steps=model.phenotypes.weights.shape[2],
        fit=fit,
        held_out_fit=fit,
        overlap=overlap(modes),
        relative_length=relative_length(modes),
        performance=_performance(held_out, tables, tested, factors) if tables.estimable else None,
        predictions=_mean_scores(held_out.predictions if enough else []),
    )
    report = report.replace(cohort=with_demographics(report.cohort, cohort, analysis))
    return model.family.describe(report, model, sampled, members[sample])


def quality_flags(
    model: StudyModel, cohort: Cohort, memberships: np.ndarray, stability: np.ndarray
) -> list[QualityFlags]:
    """Why a reader should doubt each phenotype."""
    phenotypes, describes = model.phenotypes, model.leanings == 0
    empty = ~phenotypes.weights.any(axis=(1, 2)) | (model.typical == 0)
    # A pattern's order has passed a test of its own.
    unordered = phenotypes.weights.any(axis=1).sum(axis=1) < 2
    loose = describes & unordered & (phenotypes.cohesion(presence(cohort, model.vocabulary)) < LOOSE)
    twins = shadows(memberships * (describes & ~loose)) | phenotypes.twins
    shares, marked = site_shares(memberships, cohort.sites).round(2), []
    for number in range(len(phenotypes)):
        doubts = {
            "twin": number in twins,
            "unstable": round(stability[number], 2) < STABLE,
            "loose": loose[number],
            "site": shares[number] >= HABIT,
        }
        marks = ["empty"] if empty[number] else [mark for mark, applies in doubts.items() if applies]
        twin_of = twins[number] + 1 if "twin" in marks else None
        marked.append(QualityFlags(marks=marks, twin_of=twin_of, site_share=shares[number]))
    return marked


def shown_settings(settings: Settings) -> dict[str, Any]:
    """For a report that travels: files without their folders."""
    return settings.with_paths(lambda path: Path(path).name).chosen()


def phenotype_set(report: ReportData) -> PhenotypeSet:
    """The phenotypes that the report lists."""
    rows = [(number, row) for number, each in enumerate(report.phenotypes) for row in each.codes]
    labels = {(row.domain, row.code): row.label for _, row in rows}
    positions = {key: position for position, key in enumerate(labels)}
    weights = np.zeros((len(report.phenotypes), len(labels), report.steps))
    for number, row in rows:
        weights[number, positions[row.domain, row.code]] = row.weights
    domains, codes = (tuple(key[part] for key in labels) for part in (0, 1))
    return PhenotypeSet(weights, Vocabulary(domains, codes, tuple(labels.values())))


def short_description(data: Any) -> str:
    """The data's name, for a report that travels: no folder above its own, no server and no password."""
    if not isinstance(data, str | os.PathLike):
        return "A data frame"
    return "A database" if "://" in str(data) else Path(data).resolve().name


def require_same_kind(kind: str, other: StudyModel) -> None:
    if other.settings.model != kind:
        raise InputError(f"--beside needs a {kind} model, not a {other.settings.model} one")


def side_by_side(report: ReportData, other: StudyModel) -> ReportData:
    """With another model's phenotypes, each beside its partner among the report's."""
    require_same_kind(report.settings["model"], other)
    partner, similarity = other.phenotypes.match(phenotype_set(report))
    phenotypes = [
        OtherPhenotype(
            number=r + 1,
            name=name,
            codes=phenotype_codes(other.phenotypes, r),
            partner=partner[r] + 1 if similarity[r] > 0 else None,
            similarity=similarity[r],
        )
        for r, name in enumerate(other.record.names)
    ]
    return report.replace(beside=Beside(step=other.settings.step, phenotypes=phenotypes))


def _why_unscored(outcome: Outcome, min_cell_count: int) -> str:
    if not outcome.known.any():
        return "no outcome is known for these stays"
    return (
        f"scoring needs at least {min_cell_count} held-out patients with the outcome, and as many without it"
    )


def _tables_of_the_cohort(
    suppressor: SmallCellSuppressor, outcome: Outcome, risks: np.ndarray, scored: np.ndarray
) -> OutcomeTables:
    """On all stays with an outcome; or on the `scored` ones, if the others' events or non-events are few."""
    tables = OutcomeTables(suppressor, outcome, risks)
    others = tables.counted & ~scored
    if scored.any() and others.any() and suppressor.among(others).count(outcome.events[others]) is None:
        return OutcomeTables(suppressor, outcome, np.where(scored, risks, np.nan))
    return tables


def _phenotypes(
    model: StudyModel,
    names: list[str],
    suppressor: SmallCellSuppressor,
    members: np.ndarray,
    stability: np.ndarray,
    flags: list[QualityFlags],
) -> list[Phenotype]:
    described = []
    for r, (leaning, flagged) in enumerate(zip(model.leanings, flags, strict=True)):
        count = suppressor.count(members[:, r])
        others = [mark for mark in flagged.marks if mark != "rare"]
        rare = "empty" not in others and not count and members[:, r].mean() < 0.5
        described.append(
            Phenotype(
                **dict(flagged.replace(marks=others + ["rare"] * bool(rare))),
                number=r + 1,
                name=names[r],
                codes=phenotype_codes(model.phenotypes, r),
                leaning=leaning,
                members=count,
                prevalence=None if count is None else count / len(suppressor),
                stability=stability[r],
                length=model.estimator.lengths_[r] if model.settings.learn_lengths else None,
            )
        )
    return described


def _with_effects(
    phenotypes: list[Phenotype], analysis: Analysis, tables: OutcomeTables, strengths: np.ndarray
) -> list[Phenotype]:
    """With the adjusted ratios, and the outcome by membership."""
    phenotypes = list(phenotypes)
    for effect in (effect for effect in analysis.effects if effect.adjusted):
        r = effect.phenotype - 1
        bands = tables.by_membership(strengths[:, r])
        # Partial members who were pooled with non-members would be left over from the table of members.
        if effect.events is not None and len(bands) < 3:
            bands = tables.by_membership(1.0 * (strengths[:, r] >= MEMBER))
        phenotypes[r] = phenotypes[r].replace(
            odds_ratio=effect.adjusted, bands=[] if phenotypes[r].leaning else bands
        )
    return phenotypes


def phenotype_codes(phenotypes: PhenotypeSet, number: int) -> list[Code]:
    """The codes of one phenotype, heaviest first, each with its weight at every step."""
    weights, vocabulary = phenotypes.weights[number], phenotypes.vocabulary
    peaks = weights.max(axis=1)
    return [
        Code(
            domain=vocabulary.domains[code],
            code=vocabulary.codes[code],
            label=vocabulary.labels[code],
            weights=[float(f"{weight:.6g}") for weight in weights[code]],
        )
        for code in np.argsort(-peaks, kind="stable")[: np.count_nonzero(peaks)]
    ]


def _performance(
    held_out: HeldOut, tables: OutcomeTables, suppressor: SmallCellSuppressor, factors: dict[str, Factor]
) -> Performance:
    compared, subgroups = not np.isnan(held_out.reference).all(), {}
    adjusted = not np.isnan(held_out.covariate_risk).all()
    for name, factor in factors.items():
        present, levels = np.unique(factor.levels[held_out.rows], return_inverse=True)
        rows = tables.subgroups(levels, [factor.names[level][0] for level in present])
        subgroups[name] = rows if names_any(row.levels for row in rows) else []
    return Performance(
        **dict(tables.totals()),
        absorbed=tables.absorbed,
        model=tables.scores(held_out.risk),
        reference=tables.scores(held_out.reference) if compared else None,
        gap=tables.gap(held_out.reference) if compared else None,
        covariates=tables.scores(held_out.covariate_risk) if adjusted else None,
        covariate_gap=tables.gap(held_out.covariate_risk) if adjusted else None,
        subgroups=subgroups,
        by_step=discrimination_by_step(held_out.step_risks, outcome_of(held_out.cohort), suppressor),
    )


def _mean_scores(folds: list[Any]) -> Any:
    """The mean over folds of nested dicts of scores."""
    if folds and not isinstance(folds[0], dict):
        finite = [score for score in folds if np.isfinite(score)]
        return np.mean(finite) if finite else None
    keys = dict.fromkeys(key for fold in folds for key in fold)
    return {key: _mean_scores([fold[key] for fold in folds if key in fold]) for key in keys}
