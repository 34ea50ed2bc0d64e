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
from phenoloom.core.cohort import Cohort, Flow
from phenoloom.core.errors import InputError
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.evaluate import performance
from phenoloom.evaluate.disclosure import Census, part_of, pool_counts
from phenoloom.evaluate.distinctness import overlap, relative_length
from phenoloom.evaluate.outcome_tables import MEMBER, OutcomeTables
from phenoloom.evaluate.stability import LOOSE, STABLE, PhenotypeSet
from phenoloom.study.models import StudyModel
from phenoloom.study.settings import Settings
from phenoloom.study.validating import HeldOut, bounded, presence

FORMAT_VERSION = 1
_RECOGNISABLE = 0.5  # below this stability the refits hold no counterpart to measure an association with
_AGE_EDGES = (45, 65, 80)
_AGE_BANDS = ("under 45", "45 to 64", "65 to 79", "80 and over", "unknown")
_MOST_LEVELS = 20
_MOST_BARS = 8
_ROUTINE_RATE = 0.1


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
    census = Census(cohort.patients, settings.min_patients)
    tested = held_out.cohort
    tables = OutcomeTables(
        Census(tested.patients, census.least), tested.outcome, held_out.risk, cohort.true_rate
    )
    counted = _counted_for_prevalence(cohort, held_out, tables)
    phenotypes = _phenotypes(model, census.among(counted), memberships, counted, stability)
    if tables.estimable:
        # Two twins in one regression would share one effect between them.
        distinct = [number for number in range(len(phenotypes)) if number not in model.phenotypes.twins]
        ratios = tables.odds_ratios(np.nan_to_num(held_out.strengths[:, distinct]))
        for number, ratio in zip(distinct, ratios, strict=True):
            members = Census(tested.patients, census.least).count(held_out.strengths[:, number] >= MEMBER)
            if members and (held_out.design != "folds" or stability[number] >= _RECOGNISABLE):
                phenotypes[number]["odds_ratio"] = ratio
                phenotypes[number]["bands"] = tables.by_membership(held_out.strengths[:, number])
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
        "unscored": _why_unscored(held_out, census.least),
        "true_rate": cohort.true_rate and round(cohort.true_rate, 3),
        "steps": model.phenotypes.weights.shape[2],
        "cohort": _cohort(census, flow) | {"codes": {name: len(codes) for name, codes in by_domain.items()}},
        "prevalence_among": "all" if counted.all() else "part",
        "phenotypes": phenotypes,
        "held_out_fit": np.mean(held_out.fits) if held_out.fits else None,
        "overlap": overlap(modes),
        "relative_length": relative_length(modes),
        "performance": _performance(held_out, tables, census.least) if tables.estimable else None,
        "predictions": _mean_scores(held_out.predictions),
    }
    if settings.model == "temporal":
        _add_timing(findings, model, tested, census.least)
    elif held_out.design != "external":
        sample = cohort.take(bounded(cohort, np.arange(len(cohort)), settings.seed))
        for phenotype, cohesion in zip(
            phenotypes, model.phenotypes.cohesion(presence(sample, model)), strict=True
        ):
            phenotype["marks"] += ["loose"] * bool(cohesion < LOOSE and "empty" not in phenotype["marks"])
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


def known_share(cohort: Cohort, model: StudyModel) -> float:
    """The share of the cohort's events whose code the model knows, to a whole percent."""
    rows = np.bincount(cohort.events.code, minlength=len(cohort.codes))
    return round(float(rows[model.vocabulary.locate(cohort.codes) >= 0].sum() / rows.sum()), 2)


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


def _why_unscored(held_out: HeldOut, least: int) -> str:
    if np.isnan(held_out.cohort.outcome).all():
        return "no outcome is known for these stays"
    return f"scoring needs at least {least} held-out patients with the outcome, and as many without it"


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


def _cohort(census: Census, flow: Flow) -> dict[str, Any]:
    least, stays, patients = census.least, len(census), int(census.patients.max()) + 1
    if patients < least:
        return {"source": flow.source, "stays": None, "patients": None, "flow": [], "rows": None, "notes": []}
    remaining = [stage.stays for stage in flow.stages]
    losses = [
        (stage.rule, before - stage.stays) for before, stage in zip(remaining, flow.stages[1:], strict=False)
    ]
    losses = [(rule, lost) for rule, lost in losses if lost > 0]
    steps = [{"rules": [losses[i][0] for i in run], "left_out": lost} for run, lost in _pooled(losses, least)]
    reasons = sorted(((r, n) for r, n in flow.rows_dropped.items() if n), key=lambda pair: -pair[1])
    dropped = [{"reasons": [reasons[i][0] for i in run], "rows": n} for run, n in _pooled(reasons, least)]
    return {
        "source": flow.source,
        "stays": stays,
        "patients": part_of(patients, stays, least),
        "flow": steps or ([{"rules": [rule for rule, _ in losses], "left_out": None}] if losses else []),
        "rows": {
            "read": flow.rows_read if dropped or not reasons else None,
            "kept": flow.rows_kept,
            "dropped": dropped,
            "adjusted": [
                [rule, part_of(n, flow.rows_read, least)] for rule, n in flow.rows_adjusted.items() if n
            ],
        },
        "notes": [[note, part_of(n, stays, least)] for note, n in flow.stay_notes.items() if n],
    }


def _pooled(parts: list[tuple[str, int]], least: int) -> list[tuple[range, int]]:
    return pool_counts([count for _, count in parts], least)


def _phenotypes(
    model: StudyModel, census: Census, memberships: np.ndarray, counted: np.ndarray, stability: np.ndarray
) -> list[dict[str, Any]]:
    twins, described = model.phenotypes.twins, []
    lengths = getattr(model.estimator, "lengths_", None) if model.settings.learn_lengths else None
    for number, typical in enumerate(model.typical):
        chosen = (memberships[:, number] >= MEMBER * typical)[counted] & (typical > 0)
        members, codes = census.count(chosen), _codes(model.phenotypes, number)
        empty = not codes or typical == 0
        marks = {
            "empty": empty,
            "twin": not empty and number in twins,
            "unstable": not empty and stability[number] < STABLE,
            "rare": not empty and not members and chosen.mean() < 0.5,
        }
        described.append(
            {
                "number": number + 1,
                "codes": codes,
                "members": members,
                "prevalence": None if members is None else members / len(census),
                "stability": stability[number],
                "marks": [mark for mark, applies in marks.items() if applies],
                "twin_of": twins[number] + 1 if marks["twin"] else None,
                "length": None if lengths is None else lengths[number],
                "odds_ratio": None,
                "bands": [],
            }
        )
    return described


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


def _add_timing(findings: dict[str, Any], model: StudyModel, cohort: Cohort, least: int) -> None:
    """Routine care, and the shares of each phenotype's occurrences by the step on which they start."""
    rates = model.estimator.background_
    routine = [code for code in np.argsort(-rates, kind="stable")[:8] if rates[code] > _ROUTINE_RATE]
    findings["background"] = [model.vocabulary.labels[code] for code in routine]
    profile = model.estimator.start_profile(model.tensor(cohort))
    # The last bar gathers the later steps, and is one that enough patients reach.
    steps, patients = cohort.stays["steps"].to_numpy(), cohort.patients
    bars = sum(len(np.unique(patients[steps > step])) >= least for step in range(_MOST_BARS))
    findings["starts_pooled"] = bars < profile.shape[1]
    for phenotype, starts in zip(findings["phenotypes"], profile, strict=True):
        if bars > 1 and phenotype["members"] and starts.any():
            phenotype["starts"] = np.round(
                np.add.reduceat(starts, np.arange(bars)) / starts.sum(), 2
            ).tolist()


def _performance(held_out: HeldOut, tables: OutcomeTables, least: int) -> dict[str, Any]:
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
        "by_step": _auc_by_step(held_out, least),
    }


def _largest_first(column: pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    """Each stay's level and the levels' names, so that the small ones are pooled with one another."""
    encoded = pc.dictionary_encode(column.cast(pa.string()).fill_null("unknown").combine_chunks())
    positions = encoded.indices.to_numpy()
    order = np.argsort(-np.bincount(positions), kind="stable")
    names = encoded.dictionary.take(order[:_MOST_LEVELS]).to_pylist()
    return np.minimum(np.argsort(order)[positions], _MOST_LEVELS), [*names, "all others"]


def _auc_by_step(held_out: HeldOut, least: int) -> list[performance.Estimate]:
    """Among the stays that last to each step, for as long as enough do. Their numbers are not published."""
    outcome, patients, estimates = held_out.cohort.outcome, held_out.cohort.patients, []
    for risk in held_out.step_risks.T:
        present = ~np.isnan(risk) & ~np.isnan(outcome)
        if not present.any() or not Census(patients[present], least).count(outcome[present] == 1):
            break
        if performance.has_both_classes(outcome[present]):
            estimates.append(performance.auc(risk[present], outcome[present], patients[present]))
    return estimates


def _mean_scores(folds: list[Any]) -> Any:
    """The mean over folds of nested dicts of scores."""
    if folds and not isinstance(folds[0], dict):
        finite = [score for score in folds if np.isfinite(score)]
        return np.mean(finite) if finite else None
    keys = dict.fromkeys(key for fold in folds for key in fold)
    return {key: _mean_scores([fold[key] for fold in folds if key in fold]) for key in keys}
