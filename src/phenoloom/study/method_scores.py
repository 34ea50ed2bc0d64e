"""What `compare` measures of each method, on stays that the method never saw."""

import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from phenoloom.baselines.first_day import RECIPES, read_first_day
from phenoloom.config.settings import Settings
from phenoloom.core.cohort import Cohort
from phenoloom.core.durations import DAY, duration
from phenoloom.core.errors import InputError
from phenoloom.evaluate.coherence import coherence
from phenoloom.evaluate.disclosure import part_of
from phenoloom.evaluate.distinctness import overlap, relative_length
from phenoloom.evaluate.outcome_tables import OutcomeTables
from phenoloom.evaluate.stability import PhenotypeSet
from phenoloom.outcomes.folds import mean_over_folds
from phenoloom.results.comparison import MethodNotes, MethodRow, MissingValues
from phenoloom.study.families.base import code_counts
from phenoloom.study.methods import Baseline, FoldFit, Method, Training

SEVERITY = "Severity"
_RANGES = {"fit": (-np.inf, 1), "size": (0, np.inf), "coherence": (-1, 1)}  # other measures lie from 0 to 1


@dataclass
class MethodScores:
    """One method's out-of-fold risks, and its other measures fold by fold."""

    name: str
    kind: str  # "ours", "yardstick", "baseline" or "score"
    risk: np.ndarray
    notes: dict[str, Any] = field(default_factory=dict)
    left_out: str | None = None  # why the method could not be run
    measures: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    phenotypes: list[PhenotypeSet] = field(default_factory=list)
    chosen: Counter = field(default_factory=Counter)

    @classmethod
    def blank(cls, method: Method, n_stays: int) -> "MethodScores":
        card = cls(method.name, method.kind, np.full(n_stays, np.nan))
        if isinstance(method, Baseline):
            card.notes = {
                name: getattr(method, name) for name in ("parameter", "values", "relative", "fixed")
            }
        return card

    def add(self, fitted: FoldFit, training: Training, tested: Cohort, rows: np.ndarray) -> None:
        self.seconds["fit_seconds"].append(fitted.seconds)
        if fitted.tuning_seconds is not None:
            self.seconds["tuning_seconds"].append(fitted.tuning_seconds)
            self.chosen[fitted.chosen] += 1
        if fitted.risk:
            self.risk[rows] = fitted.risk(tested)
        if fitted.tensor and fitted.phenotypes:
            self.phenotypes.append(fitted.phenotypes)
            estimator, X, seed = fitted.estimator, fitted.tensor(tested), training.settings.seed
            found = {"hidden_precision": estimator.hidden_scores(X, seed)["average_precision"]}
            found |= training.family.comparison_scores(estimator, X, len(training.modes), seed)
            found |= _readability(fitted.phenotypes, tested)
            for name, value in found.items():
                self.measures[name].append(value)

    def row(self, tables: OutcomeTables, is_first: bool) -> MethodRow:
        row: dict[str, Any] = {"name": self.name, "kind": self.kind}
        if tables.estimable:
            scores = tables.scores(self.risk)
            row |= {"auc": scores.auc, "brier": scores.brier}
            if not is_first:
                row["auc_gap"] = tables.gap(self.risk)
        row |= {
            name: _across_folds(values, *_RANGES.get(name, (0, 1))) for name, values in self.measures.items()
        }
        if pairs := list(combinations(self.phenotypes, 2)):
            row["stability"] = [
                np.mean([first.counterparts(second)[1].mean() for first, second in pairs]),
                None,
                None,
            ]
        # The median leaves out what the first fold spent on imports and compiling.
        row |= {name: [np.median(values), None, None] for name, values in self.seconds.items()}
        chosen: dict[str, Any] = {"chosen": self.chosen.most_common()} if self.chosen else {}
        return MethodRow(**row, notes=MethodNotes(**self.notes, **chosen))


def _readability(phenotypes: PhenotypeSet, tested: Cohort) -> dict[str, float]:
    """Whether the phenotypes are short and distinct, and their codes occur together in held-out stays."""
    modes = phenotypes.modes
    by_code = phenotypes.weights.max(axis=2)
    sizes = np.count_nonzero(by_code > 0, axis=1)
    coherences = coherence(by_code, code_counts(tested, phenotypes.vocabulary) > 0)
    return {
        "size": sizes.sum() / max(np.count_nonzero(sizes), 1),
        "coherence": np.nan if np.isnan(coherences).all() else np.nanmean(coherences),
        "overlap": overlap(modes),
        "relative_length": relative_length(modes),
    }


def _across_folds(values: list[float], lowest: float, highest: float) -> list[float | None]:
    mean, low, high = mean_over_folds(values)
    return [mean, None, None] if np.isnan(low) else [mean, max(low, lowest), min(high, highest)]


def severity_cards(
    data: Any, cohort: Cohort, settings: Settings
) -> tuple[list[MethodScores], MissingValues | None]:
    """The four scores and what they lacked, or one card that says why they are left out."""
    why_not = _why_not_comparable(cohort.flow.source, settings)
    if not why_not:
        try:
            day = read_first_day(
                data, cohort.stays["stay_id"], source=settings.source, encoding=settings.encoding
            )
            scores = day.scores()
        except InputError as error:
            # It can quote a patient's row, so it stays out of the report.
            warnings.warn(str(error), stacklevel=2)
            why_not = "the tables that they need are missing or could not be read"
    if why_not:
        return [MethodScores("Severity scores", "score", np.empty(0), left_out=why_not)], None
    cards = [
        MethodScores(
            name,
            "score",
            score.probability,
            {"items": len(score.items), "missing": score.missing.mean().round(1)},
        )
        for name, score in scores.items()
    ]
    counts = {
        name: part_of(count, len(cohort), settings.min_patients) for name, count in day.missing().items()
    }
    shares = {name: count and round(count / len(cohort), 2) for name, count in counts.items()}
    return cards, MissingValues(shares=shares, tables=list(day.absent_tables))


def _why_not_comparable(source: str, settings: Settings) -> str | None:
    if source not in RECIPES:
        return f"they need the tables of {' or '.join(RECIPES)}"
    index = None if source == "eICU" else "icu"
    observe, by_patient = settings.observe or "stay", settings.unit == "patient"
    if (
        observe != "stay"
        and duration(observe, "--observe") == DAY
        and settings.index_time == index
        and not by_patient
    ):
        return None
    options = "--observe 24h" + " --unit stay" * by_patient + " --index-time icu" * bool(index)
    return f"they read the first 24 hours in the ICU, and the models another window; give {options}"
