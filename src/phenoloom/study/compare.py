"""Our model beside the baselines, on the same stays, codes, window and folds."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from threadpoolctl import threadpool_limits

from phenoloom import __version__
from phenoloom.config.settings import Settings
from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.evaluate.disclosure import SmallCellSuppressor
from phenoloom.evaluate.outcome_tables import OutcomeTables
from phenoloom.outcomes.folds import sample_patients
from phenoloom.outcomes.kinds import outcome_of
from phenoloom.prepare.tensors import learn_vocabulary
from phenoloom.report import comparison
from phenoloom.results.comparison import ComparisonData
from phenoloom.study.accounts import cohort_summary
from phenoloom.study.cross_validate import cross_validation, own_split
from phenoloom.study.families import FAMILIES
from phenoloom.study.fit import choose_sizes
from phenoloom.study.loading import load_cohort
from phenoloom.study.method_scores import SEVERITY, MethodScores, severity_cards
from phenoloom.study.methods import BASELINES, Method, Regression, Training, our_models
from phenoloom.study.output import OutputFolder
from phenoloom.study.progress import Progress, quiet, within
from phenoloom.study.summarise import short_description, shown_settings

FILES = (*comparison.FILES, "study.toml")
MIN_PATIENTS = 20
MAX_CELLS = 3_000_000  # what the slowest baselines get through in a few minutes


@dataclass(frozen=True)
class Comparison:
    """What `compare` gives back. It has no patient's id or row."""

    report: ComparisonData
    settings: Settings

    @property
    def findings(self) -> dict[str, Any]:
        """What `comparison.json` holds."""
        return self.report.plain(exclude_unset=True)

    @property
    def table(self) -> list[dict[str, Any]]:
        """One row a method, as in `comparison.csv`."""
        return comparison.table(self.report)

    def __str__(self) -> str:
        return comparison.summary(self.report)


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
    if cohort.patients.max(initial=0) + 1 < MIN_PATIENTS:
        raise InputError(f"a comparison needs at least {MIN_PATIENTS} patients")
    if settings.outcome:
        outcome_of(cohort).check()
    compared: list[Method] = [*our_models(settings), *[Regression()] * bool(settings.outcome)]
    compared += [each for each in BASELINES[settings.model] if each.name in wanted]
    with threadpool_limits(settings.jobs if (settings.jobs or 0) > 0 else None):
        cards = _run_folds(compared, cohort, settings, within(progress, 0.1, 0.9))
    missing = None
    if settings.outcome and SEVERITY in wanted:
        progress("Working out the severity scores", 0.9)
        scores, missing = severity_cards(data, cohort, settings)
        cards += scores

    min_count = settings.min_patients
    tables = OutcomeTables(SmallCellSuppressor(cohort.patients, min_count), outcome_of(cohort), cards[0].risk)
    for card in cards:
        if not tables.estimable and card.kind in ("yardstick", "score") and not card.left_out:
            card.left_out = (
                f"a score needs at least {min_count} patients with the outcome, and as many without"
            )
    found = ComparisonData(
        terms=outcome_of(cohort).terms,
        version=__version__,
        data=short_description(data),
        settings=shown_settings(settings),
        timed=FAMILIES[settings.model].timed,
        cohort=cohort_summary(whole, learn_vocabulary(whole), min_count),
        sample=round(len(cohort), -1) if len(cohort) < len(whole) else None,
        folds=len(cards[0].phenotypes),
        predicts=tables.estimable,
        methods=[card.row(tables, is_first=card is cards[0]) for card in cards if not card.left_out],
        left_out={card.name: card.left_out for card in cards if card.left_out},
        missing=missing,
    )
    result = Comparison(found, settings)
    if folder:
        progress("Drawing the report", 0.95)
        with folder.draft() as draft:
            comparison.write_comparison(result.report, draft)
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
        family = FAMILIES[settings.model]
        part = whole.take(sample_patients(whole.patients, family.max_compared_stays, settings.seed))
        X = Training(part, settings).tensor(part)
        stays = min(family.max_compared_stays, max(MAX_CELLS * len(part) // max(family.n_cells(X), 1), 200))
    if len(whole) < 1.2 * stays:
        return whole
    return whole.take(sample_patients(whole.patients, stays, settings.seed))


def _run_folds(
    compared: list[Method], cohort: Cohort, settings: Settings, progress: Progress
) -> list[MethodScores]:
    cards = [MethodScores.blank(each, len(cohort)) for each in compared]
    for (train, test), seeded, tell in cross_validation(cohort, settings, progress, own_split(cohort)):
        part, tested = cohort.take(train), cohort.take(test)
        training = Training(part, choose_sizes(part, seeded)[0])
        for place, (method, card) in enumerate(zip(compared, cards, strict=True)):
            if card.left_out:
                continue
            tell(method.name, place / len(cards))
            try:
                card.add(method.fit(training), training, tested, test)
            except InputError as error:
                if place == 0:
                    raise
                card.left_out = str(error)
    return cards
