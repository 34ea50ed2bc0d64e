"""Everything that a report says, as plain data that holds no patient's id or row.

Counts enter only through `evaluate.disclosure`.
"""

import json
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
from phenoloom.core.cohort import Cohort, Flow
from phenoloom.core.errors import InputError
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.evaluate.disclosure import SmallCellSuppressor
from phenoloom.evaluate.distinctness import overlap, relative_length
from phenoloom.evaluate.outcome_tables import MEMBER, OutcomeTables
from phenoloom.evaluate.stability import PhenotypeSet
from phenoloom.outcomes import binary_scores
from phenoloom.outcomes.folds import sample_patients
from phenoloom.study.accounts import cohort_findings
from phenoloom.study.cross_validate import HeldOut
from phenoloom.study.marks import mark_phenotypes
from phenoloom.study.models import StudyModel

FORMAT_VERSION = 1
_AGE_EDGES = (45, 65, 80)
_AGE_BANDS = ("under 45", "45 to 64", "65 to 79", "80 and over", "unknown")
MAX_LEVELS = 20
MAX_STAYS_FOR_DESCRIPTION = 10_000


def gather_findings(
    model: StudyModel,
    settings: Settings,
    cohort: Cohort,
    flow: Flow,
    memberships: np.ndarray,
    held_out: HeldOut,
    stability: np.ndarray,
) -> dict[str, Any]:
    """The findings that a run and an external validation share. `stability` has one value a phenotype."""
    suppressor = SmallCellSuppressor(cohort.patients, settings.min_patients)
    tested = held_out.cohort
    tables = OutcomeTables(
        SmallCellSuppressor(tested.patients, suppressor.min_cell_count),
        tested.outcome,
        held_out.risk,
        cohort.true_rate,
    )
    counted = _counted_for_prevalence(cohort, held_out, tables)
    members = model.strengths(memberships) >= MEMBER
    sample = np.flatnonzero(counted)
    sample = sample[sample_patients(cohort.patients[sample], MAX_STAYS_FOR_DESCRIPTION, settings.seed)]
    sampled = cohort.take(sample)
    if held_out.design == "external":
        marks = model.estimator.study_["marks"]
    else:
        marks = mark_phenotypes(model, sampled, memberships[sample], stability)
    phenotypes = _phenotypes(model, suppressor.among(counted), members[counted], stability, marks)
    if tables.estimable:
        _add_associations(phenotypes, held_out, tables, suppressor.min_cell_count)
    enough = suppressor.enough(np.ones(len(cohort), dtype=bool))  # or a mean would describe a few patients
    by_domain = model.vocabulary.by_domain()
    modes = [model.phenotypes.weights[:, codes].reshape(len(phenotypes), -1) for codes in by_domain.values()]
    findings = {
        "format_version": FORMAT_VERSION,
        "versions": {"phenoloom": __version__, "Python": python_version()}
        | {name: version(name) for name in ("numpy", "scipy", "numba", "scikit-learn", "duckdb")},
        "estimator": type(model.estimator).__name__,
        "settings": settings.with_paths(lambda path: Path(path).name).chosen(),
        "design": held_out.design,
        "sampled": held_out.design != "split" and len(tested) < len(cohort),
        "predicts": model.predicts,
        "unscored": _why_unscored(held_out, suppressor.min_cell_count),
        "true_rate": round(cohort.true_rate, 3) if cohort.true_rate and tables.estimable else None,
        "steps": model.phenotypes.weights.shape[2],
        "cohort": cohort_findings(suppressor, flow)
        | {"codes": {name: len(codes) for name, codes in by_domain.items()}},
        "prevalence_among": "all"
        if counted.all()
        else "scored"
        if counted[held_out.rows[tables.counted]].any()
        else "others",
        "phenotypes": phenotypes,
        "held_out_fit": np.mean(held_out.fits) if held_out.fits and enough else None,
        "overlap": overlap(modes),
        "relative_length": relative_length(modes),
        "performance": _performance(held_out, tables, suppressor.min_cell_count)
        if tables.estimable
        else None,
        "predictions": _mean_scores(held_out.predictions if enough else []),
    }
    model.family.describe(findings, model, sampled, members[sample])
    return findings


def plain(value: Any) -> Any:
    """As JSON holds it: lists for arrays and tuples, and `None` for what is not finite."""
    text = json.dumps(value, default=lambda array: array.tolist())
    return json.loads(text, parse_constant=lambda _: None)


def phenotype_set(findings: dict[str, Any]) -> PhenotypeSet:
    """The phenotypes that the findings list."""
    rows = [(number, row) for number, each in enumerate(findings["phenotypes"]) for row in each["codes"]]
    labels = {(row["domain"], row["code"]): row["label"] for _, row in rows}
    positions = {key: position for position, key in enumerate(labels)}
    weights = np.zeros((len(findings["phenotypes"]), len(labels), findings["steps"]))
    for number, row in rows:
        weights[number, positions[row["domain"], row["code"]]] = row["weights"]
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


def side_by_side(findings: dict[str, Any], other: StudyModel) -> dict[str, Any]:
    """Another model's phenotypes, each with its partner among those of the findings."""
    require_same_kind(findings["settings"]["model"], other)
    partner, similarity = other.phenotypes.match(phenotype_set(findings))
    return plain(
        {
            "step": other.settings.step,
            "phenotypes": [
                {
                    "number": number + 1,
                    "name": name,
                    "codes": _codes(other.phenotypes, number),
                    "partner": partner[number] + 1 if similarity[number] > 0 else None,
                    "similarity": similarity[number],
                }
                for number, name in enumerate(other.estimator.study_["names"])
            ],
        }
    )


def _why_unscored(held_out: HeldOut, min_cell_count: int) -> str:
    if np.isnan(held_out.cohort.outcome).all():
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
    suppressor: SmallCellSuppressor,
    members: np.ndarray,
    stability: np.ndarray,
    marks: list[dict[str, Any]],
) -> list[dict[str, Any]]:
    described = []
    lengths = model.estimator.lengths_ if model.settings.learn_lengths else None
    for number, (leaning, marked) in enumerate(zip(model.leanings, marks, strict=True)):
        count = suppressor.count(members[:, number])
        others = [mark for mark in marked["marks"] if mark != "rare"]
        rare = "empty" not in others and not count and members[:, number].mean() < 0.5
        described.append(
            {
                "number": number + 1,
                "codes": _codes(model.phenotypes, number),
                "leaning": leaning,
                "members": count,
                "prevalence": None if count is None else count / len(suppressor),
                "stability": stability[number],
                "marks": others + ["rare"] * bool(rare),
                "twin_of": marked["twin_of"],
                "site_share": marked.get("site_share"),  # models of format 1 have none
                "length": None if lengths is None else lengths[number],
                "odds_ratio": None,
                "bands": [],
            }
        )
    return described


def _add_associations(
    phenotypes: list[dict[str, Any]], held_out: HeldOut, tables: OutcomeTables, min_cell_count: int
) -> None:
    """Odds ratios and the outcome by membership, from models that never saw the stay."""
    # Two twins in one regression would share one effect between them.
    distinct = [each for each in phenotypes if not each["twin_of"]]
    strengths = held_out.strengths[:, [each["number"] - 1 for each in distinct]]
    suppressor, unknown = SmallCellSuppressor(held_out.cohort.patients, min_cell_count), np.isnan(strengths)
    # A fold whose refit lacks a phenotype is left out of its table. That tells folds apart by subtraction.
    may_leave_out = tables.keeps_apart(
        np.unique(np.packbits(unknown, axis=1), axis=0, return_inverse=True)[1].ravel()
    )
    for phenotype, strength, ratio in zip(distinct, strengths.T, tables.odds_ratios(strengths), strict=True):
        known = ~np.isnan(strength)
        if known.mean() < 0.5 or not (phenotype["leaning"] or suppressor.count(strength >= MEMBER)):
            continue
        phenotype["odds_ratio"] = ratio
        if known.all() or may_leave_out:
            risk = np.where(known, held_out.risk, np.nan)
            own = OutcomeTables(suppressor, held_out.cohort.outcome, risk, held_out.cohort.true_rate)
            phenotype["bands"] = (own.by_third if phenotype["leaning"] else own.by_membership)(strength)


def _codes(phenotypes: PhenotypeSet, number: int) -> list[dict[str, Any]]:
    """The codes of one phenotype, heaviest first, each with its weight at every step."""
    weights, vocabulary = phenotypes.weights[number], phenotypes.vocabulary
    peaks = weights.max(axis=1)
    return [
        {
            "domain": vocabulary.domains[code],
            "code": vocabulary.codes[code],
            "label": vocabulary.labels[code],
            "weights": [float(f"{weight:.6g}") for weight in weights[code]],
        }
        for code in np.argsort(-peaks, kind="stable")[: np.count_nonzero(peaks)]
    ]


def _performance(held_out: HeldOut, tables: OutcomeTables, min_cell_count: int) -> dict[str, Any]:
    stays = held_out.cohort.stays
    compared = not np.isnan(held_out.yardstick).all()
    age = stays["age"].cast(pa.float64()).fill_null(np.nan).to_numpy()
    age_band = np.where(np.isnan(age), len(_AGE_EDGES) + 1, np.searchsorted(_AGE_EDGES, age, side="right"))
    bands, age_level = np.unique(age_band, return_inverse=True)
    return tables.totals() | {
        "absorbed": tables.absorbed,
        "model": tables.scores(held_out.risk),
        "yardstick": tables.scores(held_out.yardstick) if compared else None,
        "gap": tables.auc_gap(held_out.yardstick) if compared else None,
        "subgroups": {
            "Sex": tables.subgroups(*_largest_first(stays["sex"])),
            "Age": tables.subgroups(age_level, [_AGE_BANDS[band] for band in bands]),
            "Site": tables.subgroups(*_largest_first(stays["site"])),
        },
        "by_step": _auc_by_step(held_out, min_cell_count),
    }


def _largest_first(column: pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    """Each stay's level and the levels' names, so that the small ones are pooled with one another."""
    encoded = pc.dictionary_encode(column.cast(pa.string()).fill_null("unknown").combine_chunks())
    positions = encoded.indices.to_numpy()
    order = np.argsort(-np.bincount(positions), kind="stable")
    names = encoded.dictionary.take(order[:MAX_LEVELS]).to_pylist()
    return np.minimum(np.argsort(order)[positions], MAX_LEVELS), [*names, "all others"]


def _auc_by_step(held_out: HeldOut, min_cell_count: int) -> list[binary_scores.Estimate]:
    """Among the stays that last to each step, for as long as enough do. Their numbers are not published."""
    outcome, patients, estimates = held_out.cohort.outcome, held_out.cohort.patients, []
    for risk in held_out.step_risks.T:
        present = ~np.isnan(risk) & ~np.isnan(outcome)
        if not present.any() or not SmallCellSuppressor(patients[present], min_cell_count).count(
            outcome[present] == 1
        ):
            break
        if not binary_scores.has_both_classes(outcome[present]):
            break
        estimates.append(binary_scores.auc(risk[present], outcome[present], patients[present]))
    return estimates


def _mean_scores(folds: list[Any]) -> Any:
    """The mean over folds of nested dicts of scores."""
    if folds and not isinstance(folds[0], dict):
        finite = [score for score in folds if np.isfinite(score)]
        return np.mean(finite) if finite else None
    keys = dict.fromkeys(key for fold in folds for key in fold)
    return {key: _mean_scores([fold[key] for fold in folds if key in fold]) for key in keys}
