"""What one hospital sends: its counts, its scales for measurements, or how a pooled model does there."""

import os
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from phenoloom import __version__
from phenoloom.config.settings import OPTIONS, Settings
from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.core.scratch import scratch_folder
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.evaluate.disclosure import SmallCellSuppressor
from phenoloom.evaluate.outcome_tables import MEMBER
from phenoloom.outcomes.adjustment import expected_events
from phenoloom.outcomes.kinds import outcome_of
from phenoloom.pooling.bands import banded
from phenoloom.pooling.counting import SiteCounter, count_outcome_and_codes, shareable_strata
from phenoloom.pooling.files import PRIVATE, read_shared, to_text
from phenoloom.pooling.second_round import rounded, site_calibration
from phenoloom.pooling.sums import scaled_vocabulary
from phenoloom.prepare.tensors import learn_vocabulary
from phenoloom.report.pooling import PAGE_MARK, render_shared_page
from phenoloom.results.pooling import (
    Cutoffs,
    DomainCounts,
    Scale,
    Scales,
    SharedFile,
    SiteCounts,
    SiteSummary,
)
from phenoloom.study.cross_validate import own_split
from phenoloom.study.families import FAMILIES
from phenoloom.study.loading import load_cohort
from phenoloom.study.models import StudyModel
from phenoloom.study.progress import Progress, quiet, within
from phenoloom.study.score import prepare_for
from phenoloom.study.summarise import shown_settings
from phenoloom.study.transfer import fingerprints

Place = str | os.PathLike[str]
_NEED_ROWS = ("covariates", "treatment", "similarity", "preset")


@dataclass(frozen=True, repr=False)
class Shared:
    """What `share` wrote: the `contents` of the file at `path`, and the `page` that explains them."""

    contents: SharedFile
    path: Path
    page: Path

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        left_out = getattr(self.contents, "measurements_left_out", False)
        note = "Measurements are left out: they need --scales, from one site's --propose-scales.\n" * left_out
        return f"{note}File to send: {self.path}\nWhat is in it: {self.page}"


def share(
    data: Any,
    *,
    out: Place,
    config: Place | None = None,
    pooled: Place | None = None,
    scales: Place | None = None,
    propose_scales: bool = False,
    progress: Progress = quiet,
    **options: Any,
) -> Shared:
    """Write one hospital's counts to the file `out`, for `pool`: `phenoloom share`, in Python.

    `data`, `config` and `options` are those of `run`. With `pooled`, a folder or model that `pool` wrote, the
    file says how that model does here. With `propose_scales` it holds cut-offs for the measurements, which
    every site then gives as `scales`.

    Returns
    -------
    The file, and beside it a page for whoever must approve it.
    """
    if (pooled is not None) + (scales is not None) + propose_scales > 1:
        raise InputError("give only one of --pooled, --scales and --propose-scales")
    given, path = Settings.gather(config, **options), Path(out)
    page = path.with_name(f"{path.name}.html")
    _require_own(path, page, scales)
    if pooled is not None:
        contents: SharedFile = _summary(StudyModel.load(pooled), data, given, within(progress, 0, 0.8))
    else:
        require_poolable(given)
        agreed = None if scales is None else read_shared(scales)
        if not isinstance(agreed, Scales | None):
            raise InputError(f"{scales} holds no scales; one site writes them with --propose-scales")
        cohort = load_cohort(data, given.completed().data_options, progress=within(progress, 0, 0.6))
        if cohort.options.timed and not given.horizon:
            raise InputError("all sites must give risks at one time: name it with --horizon, such as 5y")
        if split := own_split(cohort):
            cohort = cohort.take(split.train)
        progress("Counting", 0.6)
        settings = replace(given, observe=cohort.options.observe, follow_up=cohort.options.follow_up)
        vocabulary = learn_vocabulary(replace(cohort, options=replace(cohort.options, max_codes=None)))
        heading = _heading(cohort, settings)
        contents = (
            _scales(vocabulary, heading) if propose_scales else _counts(cohort, vocabulary, agreed, heading)
        )
    text = to_text(contents)
    _write({page: render_shared_page(contents, path.name, sha256(text.encode()).hexdigest()), path: text})
    return Shared(contents, path, page)


def require_poolable(settings: Settings) -> None:
    """Refuse what cannot be fitted from sums."""
    refused = [f"--{name}" for name in _NEED_ROWS if getattr(settings, name)]
    refused += ["--model temporal"] * (settings.model != "static") + ["--rank auto"] * (
        settings.rank == "auto"
    )
    refused += [f"--estimator {settings.estimator}"] * (settings.estimator not in (None, "supervised"))
    if refused:
        raise InputError(
            f"{refused[0]} needs the patients' rows, so it cannot be pooled from counts; leave it out"
        )


def model_digest(model: StudyModel) -> str:
    """By which a summary names the model that it is of."""
    risk = [model.estimator.coef_, model.estimator.intercept_] if model.predicts else []
    arrays = (np.asarray(each, dtype="<f8").tobytes() for each in [*model.estimator.components_, *risk])
    return sha256(b"".join(arrays)).hexdigest()


def _heading(cohort: Cohort, settings: Settings) -> dict[str, Any]:
    shown = {name: value for name, value in shown_settings(settings).items() if name not in PRIVATE}
    shown["group"] = {domain: cohort.options.learnt.group.get(domain.casefold()) for domain in settings.group}
    return {
        "phenoloom": __version__,
        "source": cohort.flow.source,
        "min_patients": settings.min_patients,
        "settings": {
            name: value for name, value in shown.items() if value not in ([], {}) and value is not False
        },
    }


def _graded(vocabulary: Vocabulary) -> list[Scale]:
    rows = zip(
        vocabulary.domains,
        vocabulary.codes,
        vocabulary.labels,
        vocabulary.keys,
        vocabulary.grades,
        strict=False,
    )
    return [
        Scale(domain=domain, code=code, label=label, key=key, grade=Cutoffs(**asdict(grade)))
        for domain, code, label, key, grade in rows
        if grade
    ]


def _scales(vocabulary: Vocabulary, heading: dict[str, Any]) -> Scales:
    if not vocabulary.graded.any():
        raise InputError("this data has no measurement of enough patients, so there are no scales to propose")
    return Scales(**heading, scales=_graded(vocabulary))


def _counts(cohort: Cohort, own: Vocabulary, agreed: Scales | None, heading: dict[str, Any]) -> SiteCounts:
    least, patients, learnt = cohort.options.min_patients, cohort.patients, cohort.options.learnt
    scales, family = agreed.scales if agreed else [], FAMILIES["static"]
    plain = [(own.domains[i], own.codes[i], own.labels[i], own.keys[i]) for i in np.flatnonzero(~own.graded)]
    if not plain and not scales:
        raise InputError(
            "this data has only measurements, whose scales must be agreed first: run `share --propose-scales` "
            "at one site, and give its file to every site as --scales"
        )
    vocabulary = scaled_vocabulary(plain, scales)
    X = family.tensor(cohort, vocabulary)
    if scales:  # the sides that too few patients reach here are not listed
        listed = np.flatnonzero(SiteCounter(X.presence() > 0, patients, least).codes(np.ones(len(X))))
        if not len(listed):
            raise InputError("this data has none of the measurements in --scales, and no codes")
        vocabulary = vocabulary.take(listed)
        X = family.tensor(cohort, vocabulary)
    counter, y, expected = SiteCounter(X.presence(), patients, least), cohort.outcome, None
    residual_sd = None
    if not (counter.stays(y == 1) and counter.stays(y == 0)):
        y = np.full(len(y), np.nan)
    elif (expected := expected_events(cohort)) is not None:
        residual_sd = float(f"{np.nanstd(y - expected):.{2 if least > 1 else 17}g}")
    strata = shareable_strata(X, cohort.sites, patients, least)
    totals, codes = count_outcome_and_codes(counter, vocabulary, strata, y, expected)
    domains = [
        DomainCounts(
            domain=domain,
            rule=learnt.group.get(domain, "none"),
            systems=learnt.code_systems.get(domain, ""),
            sent=counter.stays(~cohort.unsent(domain)),
            reached=counter.stays(np.diff(matrix.indptr) > 0),
        )
        for domain, matrix in zip(vocabulary.by_domain(), X.modes, strict=True)
    ]
    # A user's map may list any code, however few have it. Other rules learn only codes of enough patients.
    learning = tuple(f"{each.domain}/" for each in domains if each.rule != "map")
    return SiteCounts(
        **heading,
        patients=banded(patients.max() + 1, least),
        stays=counter.stays(np.ones(len(y), dtype=bool)),
        events=counter.stays(y == 1),
        residual_sd=residual_sd,
        measurements_left_out=bool(own.graded.any()) and not scales,
        scales=scales,
        fingerprints=fingerprints(cohort),
        domains=domains,
        strata=totals,
        code_map={code: group for code, group in learnt.code_map.items() if code.startswith(learning)},
        codes=codes,
        pairs=counter.pairs(),
    )


def _summary(model: StudyModel, data: Any, given: Settings, progress: Progress) -> SiteSummary:
    """On the source's own held-out patients, where it has any."""
    require_poolable(model.settings)
    trained, unset = model.settings.chosen(), Settings().chosen()
    options = {
        name: value
        for name, value in given.chosen().items()
        if OPTIONS[name].section != "model" and value not in (unset.get(name), trained.get(name))
    }
    # What is hidden is the site's own choice, never the model's.
    options |= {"min_patients": given.min_patients, "outcome": given.outcome or trained.get("outcome")}
    cohort, settings = prepare_for(model, data, options, progress)
    split = own_split(cohort)
    cohort = cohort.take(split.test) if split else cohort
    least, outcome, patients = settings.min_patients, outcome_of(cohort), cohort.patients
    X = model.tensor(cohort)
    counter, memberships = SiteCounter(X.presence(), patients, least), model.estimator.transform(X)
    if not (stays := counter.stays(np.ones(len(cohort), dtype=bool))):
        raise InputError(f"there are under {least} patients to score here, so nothing may be said of them")
    strengths, known = model.strengths(memberships), outcome.known
    summary = SiteSummary(
        **_heading(cohort, replace(settings, group={})),
        model=model_digest(model),
        held_out=split is not None,
        stays=stays,
        events=0,
        members=[counter.stays(column >= MEMBER) for column in strengths.T],
        effects=[None] * strengths.shape[1],
    )
    if not (counter.stays(outcome.events) and counter.stays(outcome.strata == 0)):
        return summary
    outcome, patients, strengths = outcome.take(known), patients[known], strengths[known]
    suppressor = SmallCellSuppressor(patients, least)
    effects = [
        rounded(effect) if suppressor.enough(members) and suppressor.enough(~members) else None
        for effect, members in zip(outcome.effects(strengths, patients), (strengths >= MEMBER).T, strict=True)
    ]
    summary = summary.replace(events=counter.stays(cohort.outcome == 1), effects=effects)
    if not model.predicts:
        return summary
    predictor = memberships[known] @ model.estimator.coef_ + model.estimator.intercept_
    auc = rounded(outcome.discrimination(outcome.risk(predictor), patients))
    return summary.replace(auc=auc, calibration=site_calibration(outcome, predictor))


def _require_own(path: Path, page: Path, scales: Place | None) -> None:
    """Refuse, before any long work, to overwrite what `share` did not write."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; --out needs the name of a file, such as north.json")
    if scales is not None and Path(scales).resolve() == path.resolve():
        raise InputError(f"{path} is an input, and would be overwritten; choose another --out")
    for target, mark in ((path, '{\n"kind": "'), (page, PAGE_MARK)):
        if target.exists() and not (target.is_file() and _begins(target, mark)):
            raise InputError(
                f"{target} was not written by `phenoloom share`, and would be overwritten; choose another --out"
            )


def _begins(path: Path, mark: str) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        return mark in file.read(200)


def _write(texts: dict[Path, str]) -> None:
    """Each file whole or not at all."""
    folder = next(iter(texts)).parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with scratch_folder(folder, ".phenoloom-draft-") as draft:
            for path, text in texts.items():
                (draft / path.name).write_bytes(text.encode())
            for path in texts:
                (draft / path.name).replace(path)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror or error}") from error
