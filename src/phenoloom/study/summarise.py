"""Everything that a report says, gathered into a `ReportData`.

Counts enter only through `evaluate.disclosure`.
"""

import os
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
    SHADOW,
    STABLE,
    TWIN,
    PhenotypeSet,
    shadows,
    site_shares,
)
from phenoloom.outcomes.base import Outcome
from phenoloom.outcomes.folds import sample_patients
from phenoloom.outcomes.kinds import outcome_of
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
from phenoloom.study.cross_validate import HeldOut
from phenoloom.study.families.base import presence
from phenoloom.study.models import StudyModel

RULES = Rules(site=HABIT, stable=STABLE, loose=LOOSE, twin=TWIN, shadow=SHADOW, price=PRICE, enough=ENOUGH)
_AGE_EDGES = (45, 65, 80)
_AGE_BANDS = ("under 45", "45 to 64", "65 to 79", "80 and over", "unknown")
MAX_LEVELS = 20
MAX_STAYS_FOR_DESCRIPTION = 10_000


def summarise(
    model: StudyModel,
    settings: Settings,
    cohort: Cohort,
    memberships: np.ndarray,
    held_out: HeldOut,
    stability: np.ndarray,
    names: list[str],
) -> ReportData:
    """What a run and an external validation both report. `stability` has one value a phenotype."""
    suppressor = SmallCellSuppressor(cohort.patients, settings.min_patients)
    tested = SmallCellSuppressor(held_out.cohort.patients, settings.min_patients)
    outcome = outcome_of(held_out.cohort)
    tables = OutcomeTables(tested, outcome, held_out.risk)
    counted = _counted_for_prevalence(cohort, held_out, tables)
    members = model.strengths(memberships) >= MEMBER
    sample = np.flatnonzero(counted)
    sample = sample[sample_patients(cohort.patients[sample], MAX_STAYS_FOR_DESCRIPTION, settings.seed)]
    sampled = cohort.take(sample)
    if held_out.design == "external":
        flags = model.record.marks
    else:
        flags = quality_flags(model, sampled, memberships[sample], stability)
    phenotypes = _phenotypes(model, names, suppressor.among(counted), members[counted], stability, flags)
    enough = suppressor.enough(np.ones(len(cohort), dtype=bool))  # or a mean would describe a few patients
    fit = float(np.mean(held_out.fits)) if held_out.fits and enough else None
    modes, in_tables = model.phenotypes.modes, counted[held_out.rows[tables.counted]].any()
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
        prevalence_among="all" if counted.all() else "scored" if in_tables else "others",
        phenotypes=_with_effects(phenotypes, held_out, tables, tested) if tables.estimable else phenotypes,
        timed=model.family.timed,
        steps=model.phenotypes.weights.shape[2],
        fit=fit,
        held_out_fit=fit,
        overlap=overlap(modes),
        relative_length=relative_length(modes),
        performance=_performance(held_out, tables, tested) if tables.estimable else None,
        predictions=_mean_scores(held_out.predictions if enough else []),
    )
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
            codes=_codes(other.phenotypes, r),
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


def _counted_for_prevalence(cohort: Cohort, held_out: HeldOut, tables: OutcomeTables) -> np.ndarray:
    """The stays among which members are counted.

    Where one model gives both the prevalence and the outcome by membership, the two must cover the same
    stays or none in common. Otherwise their difference would count the members among the few others.
    """
    if held_out.design == "folds" or not tables.estimable:
        return np.ones(len(cohort), dtype=bool)
    tabled = np.zeros(len(cohort), dtype=bool)
    tabled[held_out.rows[tables.counted]] = True
    return tabled if tabled.mean() >= 0.5 else ~tabled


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
                codes=_codes(model.phenotypes, r),
                leaning=leaning,
                members=count,
                prevalence=None if count is None else count / len(suppressor),
                stability=stability[r],
                length=model.estimator.lengths_[r] if model.settings.learn_lengths else None,
            )
        )
    return described


def _with_effects(
    phenotypes: list[Phenotype], held_out: HeldOut, tables: OutcomeTables, suppressor: SmallCellSuppressor
) -> list[Phenotype]:
    """With odds ratios and the outcome by membership, from models that never saw the stay."""
    # Two twins in one regression would share one effect between them.
    distinct = [r for r, each in enumerate(phenotypes) if not each.twin_of]
    strengths, phenotypes = held_out.strengths[:, distinct], list(phenotypes)
    # A fold whose refit lacks a phenotype is left out of its table. That tells folds apart by subtraction.
    gaps = np.unique(np.packbits(np.isnan(strengths), axis=1), axis=0, return_inverse=True)[1]
    may_leave_out = tables.keeps_apart(gaps.ravel())
    for r, strength, ratio in zip(distinct, strengths.T, tables.effects(strengths), strict=True):
        known, leaning, bands = ~np.isnan(strength), phenotypes[r].leaning, []
        if known.mean() < 0.5 or not (leaning or suppressor.count(strength >= MEMBER)):
            continue
        if known.all() or may_leave_out:
            own = OutcomeTables(
                suppressor, outcome_of(held_out.cohort), np.where(known, held_out.risk, np.nan)
            )
            bands = (own.by_third if leaning else own.by_membership)(strength)
        phenotypes[r] = phenotypes[r].replace(odds_ratio=ratio, bands=bands)
    return phenotypes


def _codes(phenotypes: PhenotypeSet, number: int) -> list[Code]:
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


def _performance(held_out: HeldOut, tables: OutcomeTables, suppressor: SmallCellSuppressor) -> Performance:
    stays = held_out.cohort.stays
    compared = not np.isnan(held_out.reference).all()
    age = stays["age"].cast(pa.float64()).fill_null(np.nan).to_numpy()
    age_band = np.where(np.isnan(age), len(_AGE_EDGES) + 1, np.searchsorted(_AGE_EDGES, age, side="right"))
    bands, age_level = np.unique(age_band, return_inverse=True)
    return Performance(
        **dict(tables.totals()),
        absorbed=tables.absorbed,
        model=tables.scores(held_out.risk),
        reference=tables.scores(held_out.reference) if compared else None,
        gap=tables.gap(held_out.reference) if compared else None,
        subgroups={
            "Sex": tables.subgroups(*_largest_first(stays["sex"])),
            "Age": tables.subgroups(age_level, [_AGE_BANDS[band] for band in bands]),
            "Site": tables.subgroups(*_largest_first(stays["site"])),
        },
        by_step=discrimination_by_step(held_out.step_risks, outcome_of(held_out.cohort), suppressor),
    )


def _largest_first(column: pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    """Each stay's level and the levels' names, so that the small ones are pooled with one another."""
    encoded = pc.dictionary_encode(column.cast(pa.string()).fill_null("unknown").combine_chunks())
    positions = encoded.indices.to_numpy()
    order = np.argsort(-np.bincount(positions), kind="stable")
    names = encoded.dictionary.take(order[:MAX_LEVELS]).to_pylist()
    return np.minimum(np.argsort(order)[positions], MAX_LEVELS), [*names, "all others"]


def _mean_scores(folds: list[Any]) -> Any:
    """The mean over folds of nested dicts of scores."""
    if folds and not isinstance(folds[0], dict):
        finite = [score for score in folds if np.isfinite(score)]
        return np.mean(finite) if finite else None
    keys = dict.fromkeys(key for fold in folds for key in fold)
    return {key: _mean_scores([fold[key] for fold in folds if key in fold]) for key in keys}
