"""Table 1 and the effects, from the memberships that a study exports."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoloom.core.cohort import Cohort
from phenoloom.evaluate.curves import incidence_curves
from phenoloom.evaluate.disclosure import SmallCellSuppressor
from phenoloom.evaluate.effects import Effects
from phenoloom.evaluate.table1 import Factor, Table1
from phenoloom.outcomes.covariates import covariate_design
from phenoloom.outcomes.kinds import outcome_of
from phenoloom.outcomes.time_to_event import TimeToEvent
from phenoloom.prepare.grades import stay_values
from phenoloom.results.analysis import AGE, OUTCOME, STAYS, Analysis, Characteristic
from phenoloom.results.study import CohortSummary
from phenoloom.study.models import StudyModel

_AGE_EDGES = (45, 65, 80)
_AGE_BANDS = ("under 45", "45 to 64", "65 to 79", "80 and over", "unknown")
MAX_LEVELS = 20
MAX_VALUES_OF_A_CATEGORY = 5  # a covariate with so few distinct numbers is counted by level
MAX_MEASUREMENTS = 12


class Population(NamedTuple):
    """Masks of the cohort's stays: those that are `analysed` here, and those behind the held-out scores."""

    analysed: np.ndarray
    scored: np.ndarray
    has_outcome: bool  # enough of the analysed have the event, and enough do not


def analyse(
    model: StudyModel,
    cohort: Cohort,
    everyone: SmallCellSuppressor,
    members: np.ndarray,
    factors: dict[str, Factor],
    population: Population,
    described: np.ndarray,
    tested: np.ndarray,
) -> Analysis | None:
    """Table 1 of the `described` phenotypes, and the effects of the `tested`. None for too few patients.

    `members` is (stays, phenotypes), and `factors` are the cohort's `demographics`.
    """
    analysed, events = population.analysed, outcome_of(cohort).events
    if not everyone.enough(analysed):
        return None
    suppressor, members = everyone.among(analysed), members[analysed]
    factors = {
        name: _nested(factor.named_safely(everyone), everyone, events, population.scored, analysed)
        for name, factor in factors.items()
    }
    if not analysed.all():
        cohort = cohort.take(np.flatnonzero(analysed))
    table = Table1(suppressor, members, described.tolist())
    analysis = Analysis(covariates=[], table1=_table1(model, cohort, table, factors))
    if not population.has_outcome:
        return analysis
    analysis = analysis.replace(table1=analysis.table1 + table.flag(OUTCOME, events[analysed]))
    return _with_effects(analysis, cohort, table, tested)


def with_demographics(summary: CohortSummary, cohort: Cohort, analysis: Analysis | None) -> CohortSummary:
    """With the figures of Table 1 that say who was studied."""
    if analysis is None:
        return summary
    overall = {(row.variable, row.level.casefold()): row.overall for row in analysis.table1}
    levels = ["f", "female"]
    if (
        len(cohort) >= 100 * cohort.options.min_patients
    ):  # a few who were pooled with them then move no percent
        levels += [f"{level}; others" for level in levels]
    age = overall.get((AGE, ""))
    female = next((overall["Sex", level] for level in levels if ("Sex", level) in overall), None)
    sites = pc.count_distinct(cohort.stays["site"].cast(pa.string())).as_py()
    return summary.replace(age=age and age.quartiles, female=female and female.share, sites=sites or None)


def names_any(levels: Iterable[Sequence[str]]) -> bool:
    """Whether a table with these rows says anything: it does not if none of its values may be named."""
    return any(set(names) - {"others", "all others"} for names in levels)


def demographics(cohort: Cohort) -> dict[str, Factor]:
    """Sex, age band and site: what both Table 1 and the scores are broken down by."""
    age = _numbers(cohort.stays["age"])
    band = np.where(np.isnan(age), len(_AGE_EDGES) + 1, np.searchsorted(_AGE_EDGES, age, side="right"))
    return {
        "Sex": _largest_first(cohort.stays["sex"]),
        "Age": Factor(band, [[name] for name in _AGE_BANDS]),
        "Site": _largest_first(cohort.stays["site"]),
    }


def _table1(
    model: StudyModel, cohort: Cohort, table: Table1, factors: dict[str, Factor]
) -> list[Characteristic]:
    """The rows, for the stays of `cohort`. `factors` are its `demographics`, pooled as other tables need."""
    rows = [table.sizes(STAYS), *table.number(AGE, _numbers(cohort.stays["age"]))]
    for name, factor in factors.items():
        if names_any(factor.names):
            rows += table.factor("Age band" if name == "Age" else name, factor)
    for name, column in _other_covariates(cohort):
        if pa.types.is_string(column.type) or pc.count_distinct(column).as_py() <= MAX_VALUES_OF_A_CATEGORY:
            rows += table.factor(name, _largest_first(column).named_safely(table.suppressor))
        else:
            rows += table.number(name, _numbers(column))
    listed = {"age"} | {row.variable.casefold() for row in rows}
    for name, values, flag in _leading_measurements(model, cohort):
        if name.casefold() not in listed:
            rows += table.flag(name, values > 0) if flag else table.number(name, values)
    if "treated" in cohort.stays.column_names:
        rows += table.flag("Treated", cohort.stays["treated"].to_numpy())
    return rows


def _with_effects(analysis: Analysis, cohort: Cohort, table: Table1, tested: np.ndarray) -> Analysis:
    """With the ratios of the phenotypes in Table 1. Only the `tested` are adjusted for each other."""
    suppressor, members = table.suppressor, table.members
    columns = {
        number: members[:, number - 1] for number in analysis.described if not members[:, number - 1].all()
    }
    numbers = [number for number in columns if tested[number - 1]]
    outcome, design = outcome_of(cohort), covariate_design(cohort)
    effects = Effects(
        suppressor, outcome, members[:, [n - 1 for n in numbers]], numbers, design, cohort.options.seed
    )
    found = effects.of_membership({number: own for number, own in columns.items() if number not in numbers})
    withheld = table.withheld(outcome.events)
    found = [each for each in found if (each.crude or each.adjusted) and each.phenotype - 1 not in withheld]
    if isinstance(outcome, TimeToEvent):
        counted = [effect.phenotype for effect in found if effect.crude and effect.adjusted]
        curves = incidence_curves(suppressor, outcome, members[:, [n - 1 for n in counted]], counted)
        analysis = analysis.replace(survival=curves)
    if "treated" in cohort.stays.column_names:
        treated = cohort.stays["treated"].to_numpy()
        no_counts, no_events = (
            table.withheld(treated),
            withheld | table.withheld(2 * treated + outcome.events),
        )
        treatment = [
            each.replace(events=None, crude=None) if each.phenotype - 1 in no_events else each
            for each in effects.of_treatment(treated)
            if each.phenotype - 1 not in no_counts
        ]
        analysis = analysis.replace(treatment=treatment)
    return analysis.replace(
        covariates=cohort.covariates.column_names if cohort.covariates and design.size else [],
        effects=found,
        sampled=effects.sampled,
    )


def _nested(
    factor: Factor,
    everyone: SmallCellSuppressor,
    events: np.ndarray,
    scored: np.ndarray,
    analysed: np.ndarray,
) -> Factor:
    """The factor of the `analysed` stays, pooled so that the subgroups of the `scored` cannot be subtracted from it.

    Each level is then made of whole subgroups, and has either no stays outside them or enough.
    """
    subgroups = factor.pooled(everyone.among(scored, events), scored)
    if len(subgroups.names) > 1:  # or they are not published
        factor = subgroups.pooled(everyone.among(analysed, scored), analysed)
    return replace(factor, levels=factor.levels[analysed])


def _other_covariates(cohort: Cohort) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """Those that do not repeat an earlier variable, whose rows could be subtracted from theirs."""

    def partition(column: pa.ChunkedArray) -> pa.Array:
        return column.cast(pa.string()).combine_chunks().dictionary_encode(null_encoding="encode").indices

    if cohort.covariates is None:
        return
    seen = [partition(cohort.stays[name]) for name in ("age", "sex", "site")]
    for name, column in zip(cohort.covariates.column_names, cohort.covariates.columns, strict=True):
        own = partition(column)
        few = pc.max(own).as_py() < len(own) - 1  # two columns without a tie are not the same for that
        if name.casefold() not in ("age", "sex", "site") and not (few and any(map(own.equals, seen))):
            seen.append(own)
            yield name, column


def _leading_measurements(model: StudyModel, cohort: Cohort) -> Iterator[tuple[str, np.ndarray, bool]]:
    """The name, each stay's value, and whether it is a flag. Each phenotype's heaviest comes before any second."""
    vocabulary = model.vocabulary
    graded = np.flatnonzero(vocabulary.graded)
    weights = model.phenotypes.weights.max(axis=2)[:, graded]
    by_turn = np.argsort(-weights, axis=1, kind="stable")
    leading = graded[by_turn.T[np.take_along_axis(weights, by_turn, 1).T > 0]]
    codes = list({vocabulary.slots[code]: code for code in leading}.values())[:MAX_MEASUREMENTS]
    if not codes:
        return
    means = stay_values(cohort, vocabulary.take(codes)).tocsc()
    for column, code in enumerate(codes):
        entries, grade = slice(*means.indptr[column : column + 2]), vocabulary.grades[code]
        values = np.full(len(cohort), np.nan)
        values[means.indices[entries]] = means.data[entries]
        name = f"{grade.name}, {grade.unit}" if grade.unit else grade.name
        yield name, values, (grade.lowest, grade.highest) == (0, 1)


def _numbers(column: pa.ChunkedArray) -> np.ndarray:
    return column.cast(pa.float64()).fill_null(np.nan).to_numpy()


def _largest_first(column: pa.ChunkedArray) -> Factor:
    """In that order, so that the small levels are pooled with one another."""
    encoded = pc.dictionary_encode(column.cast(pa.string()).fill_null("unknown").combine_chunks())
    positions = encoded.indices.to_numpy()
    order = np.argsort(-np.bincount(positions), kind="stable")
    names = [*encoded.dictionary.take(order[:MAX_LEVELS]).to_pylist(), "all others"]
    return Factor(np.minimum(np.argsort(order)[positions], MAX_LEVELS), [[name] for name in names])
