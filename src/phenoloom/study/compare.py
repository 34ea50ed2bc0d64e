"""Our model beside the baselines, on the same stays, codes, window and folds."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from phenoloom import __version__
from phenoloom.config.settings import Settings
from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.evaluate.disclosure import SmallCellSuppressor
from phenoloom.evaluate.outcome_tables import OutcomeTables
from phenoloom.outcomes.folds import Fold, patient_folds, sample_patients
from phenoloom.outcomes.logistic import check_outcome
from phenoloom.prepare.tensors import final_flow, learn_vocabulary
from phenoloom.report import comparison as report
from phenoloom.study.accounts import cohort_findings
from phenoloom.study.cross_validate import own_split
from phenoloom.study.fit import choose_sizes
from phenoloom.study.loading import load_cohort
from phenoloom.study.method_scores import SEVERITY, MethodScores, severity_cards
from phenoloom.study.methods import BASELINES, Method, Regression, Training, our_models
from phenoloom.study.output import OutputFolder
from phenoloom.study.progress import Progress, quiet, within
from phenoloom.study.summarise import plain, short_description

FILES = (*report.FILES, "study.toml")
MIN_PATIENTS = 20
# What the slowest baselines get through in a few minutes: stays, and the cells that they visit.
_USUAL_STAYS = {"static": 10_000, "temporal": 2_000}
_USUAL_CELLS = 3_000_000


@dataclass(frozen=True)
class Comparison:
    """`findings` is what `comparison.json` holds. It has no patient's id or row."""

    findings: dict[str, Any]
    settings: Settings

    @property
    def table(self) -> list[dict[str, Any]]:
        """One row a method, as in `comparison.csv`."""
        return report.table(self.findings)

    def __str__(self) -> str:
        return report.summary(self.findings)


def compare(
    data: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    methods: str | Iterable[str] | None = None,
    stays: int | None = None,
    progress: Progress = quiet,
    **options: Any,
) -> Comparison:
    """`phenoloom compare`, in Python. `data`, `config` and `options` are those of `run`.

    `methods` names the baselines to run; the default is all that apply. A cohort of more than about `stays`
    stays is sampled by patient, for all methods alike; the default is what takes a few minutes.
    """
    given = Settings.gather(config, **options).completed()
    wanted = _wanted(methods, given.model)
    if stays is not None and not (isinstance(stays, Integral) and stays >= 5 * MIN_PATIENTS):
        raise InputError(f"--stays must be a whole number of at least {5 * MIN_PATIENTS}, not {stays!r}")
    inputs = (data, given.outcome, given.index_time, *given.group.values())
    folder = None if out is None else OutputFolder(out, "compare", inputs)
    if folder:
        folder.check(FILES)

    whole = load_cohort(data, given.data_options, progress=within(progress, 0, 0.1))
    settings = given.prepared_as(whole.options)
    cohort = _sample(whole, settings, stays)
    folds = _folds(cohort, settings)
    compared: list[Method] = [*our_models(settings), *[Regression()] * bool(settings.outcome)]
    compared += [each for each in BASELINES[settings.model] if each.name in wanted]
    with threadpool_limits(settings.jobs if (settings.jobs or 0) > 0 else None):
        cards = _run_folds(compared, cohort, folds, settings, within(progress, 0.1, 0.9))
    missing = None
    if settings.outcome and SEVERITY in wanted:
        progress("Working out the severity scores", 0.9)
        scores, missing = severity_cards(data, cohort, settings)
        cards += scores

    findings = _gather(cards, whole, cohort, settings) | {
        "data": short_description(data),
        "folds": len(folds),
        "missing": missing,
    }
    result = Comparison(plain(findings), settings)
    if folder:
        progress("Drawing the report", 0.95)
        with folder.draft() as draft:
            report.write_comparison(result.findings, draft)
            toml = result.settings.to_toml().replace("phenoloom run", "phenoloom compare", 1)
            (draft / "study.toml").write_text(toml, encoding="utf-8")
    return result


def _wanted(methods: str | Iterable[str] | None, model: str) -> set[str]:
    known = {_option_name(name): name for name in (*(each.name for each in BASELINES[model]), SEVERITY)}
    if methods is None:
        return set(known.values())
    asked = [text.strip() for text in (methods.split(",") if isinstance(methods, str) else methods)]
    if unknown := [text for text in asked if text and _option_name(text) not in known]:
        raise InputError(f"there is no {model} baseline {unknown[0]}; --methods takes {', '.join(known)}")
    return {known[_option_name(text)] for text in asked if text}


def _option_name(method: str) -> str:
    return method.lower().replace("-", "")


def _sample(whole: Cohort, settings: Settings, stays: int | None) -> Cohort:
    if stays is None:
        part = whole.take(sample_patients(whole.patients, _USUAL_STAYS[settings.model], settings.seed))
        X = Training(part, settings).tensor(part)
        cells = X.nnz if settings.model == "static" else int(X.lengths.sum()) * X.n_codes
        stays = min(_USUAL_STAYS[settings.model], max(_USUAL_CELLS * len(part) // max(cells, 1), 200))
    if len(whole) < 1.2 * stays:
        return whole
    return whole.take(sample_patients(whole.patients, stays, settings.seed))


def _folds(cohort: Cohort, settings: Settings) -> list[Fold]:
    """Those of `run`."""
    if cohort.patients.max(initial=0) + 1 < MIN_PATIENTS:
        raise InputError(f"a comparison needs at least {MIN_PATIENTS} patients")
    if settings.outcome:
        check_outcome(cohort.outcome, len(cohort))
    split = own_split(cohort)
    return (
        [split]
        if split
        else patient_folds(cohort.patients, cohort.outcome, settings.folds or 5, settings.seed)
    )


def _run_folds(
    compared: list[Method], cohort: Cohort, folds: list[Fold], settings: Settings, progress: Progress
) -> list[MethodScores]:
    cards = [MethodScores.blank(each, len(cohort)) for each in compared]
    for number, (train, test) in enumerate(folds):
        part, tested = cohort.take(train), cohort.take(test)
        seed = settings.seed + (len(folds) > 1) * (1 + number)
        training = Training(part, choose_sizes(part, replace(settings, seed=seed), quiet)[0])
        for place, (method, card) in enumerate(zip(compared, cards, strict=True)):
            if card.left_out:
                continue
            done = (number + place / len(cards)) / len(folds)
            progress(f"Fold {number + 1} of {len(folds)}: {method.name}", done)
            try:
                card.add(method.fit(training), training, tested, test)
            except InputError as error:
                if place == 0:
                    raise
                card.left_out = str(error)
    return cards


def _gather(cards: list[MethodScores], whole: Cohort, cohort: Cohort, settings: Settings) -> dict[str, Any]:
    vocabulary, min_cell_count = learn_vocabulary(whole), settings.min_patients
    tables = OutcomeTables(
        SmallCellSuppressor(cohort.patients, min_cell_count), cohort.outcome, cards[0].risk, cohort.true_rate
    )
    if not tables.estimable:
        for card in cards:
            if card.kind in ("yardstick", "score") and not card.left_out:
                card.left_out = (
                    f"an AUC needs at least {min_cell_count} patients with the outcome, and as many without"
                )
    codes = {name: len(members) for name, members in vocabulary.by_domain().items()}
    return {
        "version": __version__,
        "settings": settings.with_paths(lambda path: Path(path).name).chosen(),
        "cohort": cohort_findings(
            SmallCellSuppressor(whole.patients, min_cell_count), final_flow(whole, vocabulary)
        )
        | {"codes": codes},
        "sample": round(len(cohort), -1) if len(cohort) < len(whole) else None,
        "predicts": tables.estimable,
        "methods": [card.row(tables, is_reference=card is cards[0]) for card in cards if not card.left_out],
        "left_out": {card.name: card.left_out for card in cards if card.left_out},
    }
