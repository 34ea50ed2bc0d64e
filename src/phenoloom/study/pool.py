"""From the sites' files to one model and its report; and from their summaries to calibrated risks."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from phenoloom import __version__
from phenoloom.config.settings import OPTIONS, Settings
from phenoloom.core.durations import DAY, duration
from phenoloom.core.errors import InputError
from phenoloom.evaluate.stability import STABLE, PhenotypeSet
from phenoloom.pooling.accounts import cautions, site_account
from phenoloom.pooling.bands import unbanded
from phenoloom.pooling.files import LAYOUT, read_shared, require_agreement, site_names
from phenoloom.pooling.second_round import LINEAR, LOG, LOGIT, MIN_SLOPE, common_calibration, random_effects
from phenoloom.pooling.stand_ins import first_risk, simulate_memberships
from phenoloom.pooling.sums import Pool, joint_vocabulary
from phenoloom.report import tables
from phenoloom.report.pooling import pooled_metrics, pooled_summary, write_pooled_report
from phenoloom.results.performance import Terms
from phenoloom.results.phenotypes import Phenotype
from phenoloom.results.pooling import PooledReport, SecondRound, SiteCounts, SiteSummary
from phenoloom.study.families import FAMILIES
from phenoloom.study.fit import membership_scale
from phenoloom.study.models import StudyModel
from phenoloom.study.names import Names, default_names, renamed
from phenoloom.study.output import OutputFolder
from phenoloom.study.progress import Progress, quiet
from phenoloom.study.share import Place, model_digest, require_poolable
from phenoloom.study.summarise import phenotype_codes

FILES = (
    "report.html",
    "pooled.json",
    "metrics.json",
    "phenotypes.csv",
    "names.csv",
    "model.npz",
    "effects.csv",
)
OF_THE_FIT = ("rank", "phenotype_size", "distinctness", "seed")
_TIMED = Terms(key="concordance", score="Concordance", effect="Hazard ratio")


@dataclass(frozen=True, repr=False)
class Pooled:
    """A model of several hospitals, and what its report says."""

    study_model: StudyModel
    report: PooledReport

    @property
    def model(self) -> Any:
        """The fitted estimator."""
        return self.study_model.estimator

    @property
    def names(self) -> list[str]:
        return [phenotype.name for phenotype in self.report.phenotypes]

    @property
    def metrics(self) -> dict[str, Any]:
        return pooled_metrics(self.report)

    def __repr__(self) -> str:
        return pooled_summary(self.report)


def pool(
    *files: Place | Iterable[Place],
    out: Place | None = None,
    config: Place | None = None,
    pooled: Place | None = None,
    names: Names | None = None,
    progress: Progress = quiet,
    **options: Any,
) -> Pooled:
    """Fit one model to the files that `share` wrote at each site: `phenoloom pool`, in Python.

    `options` are `rank`, `phenotype_size`, `distinctness` and `seed`; by default, those of `config`, or else
    those that the sites gave. In the second round the files are summaries, and `pooled` is the folder of the
    first. Files are written only with `out`.

    Returns
    -------
    The model, which `apply`, `score` and `export` take from `out`, and the contents of its report.
    """
    paths = [path for each in files for path in ([each] if isinstance(each, str | os.PathLike) else each)]
    options = {name: value for name, value in options.items() if value is not None}
    if not paths:
        raise InputError("give the files that `phenoloom share` wrote, one for each site")
    if other := options.keys() - (OF_THE_FIT if pooled is None else ()):
        raise InputError(
            f"--{min(other).replace('_', '-')} was settled by an earlier step, and cannot change here"
        )
    given = Settings.gather(config, **options)
    require_poolable(given)
    inputs = (*paths, *(() if pooled is None else (Path(pooled) / "model.npz",)))
    folder = None if out is None else OutputFolder(out, "pool", inputs)
    if folder:
        folder.check(FILES)
    progress("Reading the files", 0)
    sites, contents = site_names(paths), [read_shared(path) for path in paths]
    for path, file in zip(paths, contents, strict=True):
        if not isinstance(file, SiteCounts if pooled is None else SiteSummary):
            raise InputError(
                f"{path} is a file of another round. `pool` takes files of counts or, with --pooled DIR, "
                "the summaries that `share --pooled` wrote"
            )
    require_agreement(sites, contents)
    shared: Any = contents
    model, report = (
        _first_round(sites, shared, given, progress)
        if pooled is None
        else _second_round(sites, shared, Path(pooled))
    )
    model.rename(renamed(model.record.names, names or given.names))
    named = [
        each.replace(name=name) for each, name in zip(report.phenotypes, model.record.names, strict=True)
    ]
    result = Pooled(model, report.replace(phenotypes=named))
    if folder:
        with folder.draft() as draft:
            write_pooled_report(result.report, draft)
            tables.write_names(result.report, draft)  # type: ignore[arg-type]
            (draft / "metrics.json").write_text(json.dumps(result.metrics, indent=2) + "\n", encoding="utf-8")
            result.model.save(draft / "model.npz")
    return result


def _settings(files: Sequence[SiteCounts], given: Settings) -> Settings:
    """What all sites have in common. Where they grouped a domain differently, the largest site decides."""
    by_size = sorted(files, key=lambda file: file.stays)
    largest, chosen = by_size[-1].settings, given.chosen()
    common = {
        name: value for name, value in largest.items() if all(f.settings.get(name) == value for f in files)
    }
    for name in OF_THE_FIT[:-1]:
        if name not in common | chosen and any(name in file.settings for file in files):
            raise InputError(
                f"the sites gave different values of --{name.replace('_', '-')}; give it to `pool`"
            )
    common |= {name: largest[name] for name in ("outcome", "follow_up", "index_time") if name in largest}
    domains = [domain for file in by_size for domain in file.domains]
    learnt = {
        "predicting": "outcome" in largest,
        "group": {each.domain: each.rule for each in domains},
        "code_systems": {each.domain: each.systems for each in domains},
        "code_map": {code: group for file in by_size for code, group in file.code_map.items()},
        "measured": any(file.scales or file.measurements_left_out for file in files),
    }
    settings = Settings.restore(
        common | {name: chosen[name] for name in OF_THE_FIT if name in chosen} | learnt
    )
    if settings.timed and settings.horizon:
        horizon = duration(settings.horizon, "--horizon") / DAY
        settings = replace(settings, fitted=replace(settings.learnt, horizon_days=horizon))
    return settings.completed()


def _first_round(
    sites: list[str], files: list[SiteCounts], given: Settings, progress: Progress
) -> tuple[StudyModel, PooledReport]:
    settings = _settings(files, given)
    estimator, vocabulary = (
        FAMILIES["static"].estimator(settings),
        joint_vocabulary(files, settings.max_codes),
    )
    rank = estimator.n_components
    progress("Fitting the phenotypes", 0.2)
    sums = Pool(files, vocabulary, rank, estimator.search_settings())
    (search, outcome), generator = sums.search(), np.random.default_rng(settings.seed)
    estimator.adopt(search.solve(rank, outcome, generator), search, sums.sizes)
    components = np.hstack(estimator.components_)
    memberships = simulate_memberships(search, components, generator)
    if sums.gives_risks:
        _set_risk(estimator, *first_risk(memberships, search, components, outcome, sums.rate))
        estimator.horizon_days_ = settings.learnt.horizon_days
    model = StudyModel(estimator, vocabulary, settings, *membership_scale(memberships))

    without = np.full((len(files), rank), np.nan)
    for number, site in enumerate(sums.sites if len(files) > 1 else ()):
        progress("Leaving out each site", 0.4 + 0.5 * number / len(files))
        others, column = sums.search(without=site)
        refit = others.solve(rank, column, np.random.default_rng(settings.seed)).components
        without[number] = model.phenotypes.counterparts(PhenotypeSet(refit[:, :, None], vocabulary))[1]
    phenotypes = _phenotypes(model, without.mean(axis=0))
    domains = [domain for file in files for domain in file.domains]
    model.keep(
        names=[each.name for each in phenotypes],
        prevalence=[None] * rank,
        stability=[each.stability for each in phenotypes],
        marks=[{"marks": each.marks, "twin_of": each.twin_of} for each in phenotypes],
        fit=None,
        auc=None,
        row_share=None,
        domain_shares={
            name: round(
                sum(each.reached for each in domains if each.domain == name) / sum(f.stays for f in files), 2
            )
            for name in vocabulary.by_domain()
        },
        fingerprints=sorted({digest for file in files for digest in file.fingerprints}),
    )
    shown = {
        name: value
        for name, value in settings.chosen().items()
        if value not in ([], {}) and value is not False
    }
    return model, PooledReport(
        phenoloom=__version__,
        settings={
            name: value for name, value in shown.items() if name in OPTIONS and name not in {*LAYOUT, "folds"}
        },
        terms=_TIMED if settings.timed else Terms(),
        stable=STABLE,
        risk="uncalibrated" if model.predicts else "none",
        codes=len(vocabulary),
        cautions=cautions(sites, sums),
        sites=[
            site_account(sums, number, name, components, without[number]) for number, name in enumerate(sites)
        ],
        phenotypes=phenotypes,
    )


def _set_risk(estimator: Any, coef: np.ndarray, intercept: float) -> None:
    estimator.coef_, estimator.intercept_, estimator.classes_ = coef, float(intercept), np.array([0, 1])
    estimator.covariate_coef_ = estimator.covariate_mean_ = np.zeros(0)


def _phenotypes(model: StudyModel, stability: np.ndarray) -> list[Phenotype]:
    described, twins = [], model.phenotypes.twins
    for r, name in enumerate(default_names(model)):
        codes = phenotype_codes(model.phenotypes, r)
        doubts = {"twin": r in twins, "unstable": round(stability[r], 2) < STABLE}
        described.append(
            Phenotype(
                marks=[mark for mark, applies in doubts.items() if applies] if codes else ["empty"],
                twin_of=twins[r] + 1 if r in twins else None,
                number=r + 1,
                name=name,
                codes=codes,
                leaning=0,
                members=None,
                prevalence=None,
                stability=stability[r],
            )
        )
    return described


def _second_round(
    sites: list[str], files: list[SiteSummary], folder: Path
) -> tuple[StudyModel, PooledReport]:
    try:
        report = PooledReport.model_validate_json((folder / "pooled.json").read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"--pooled needs the folder that the first `pool` wrote; {folder} is not one"
        ) from error
    model, rank = StudyModel.load(folder), len(report.phenotypes)
    for site, file in zip(sites, files, strict=True):
        if file.model != model_digest(model) or not len(file.members) == len(file.effects) == rank:
            raise InputError(f"{site} is the summary of another model than the one in {folder}")
    slope = random_effects([file.calibration.slope if file.calibration else None for file in files], LINEAR)
    shifts, estimator = np.full(len(files), np.nan), model.estimator
    if slope.pooled:
        factor = max(slope.pooled.value, MIN_SLOPE)
        intercept, shifts = common_calibration(files, factor)
        _set_risk(estimator, factor * estimator.coef_, factor * estimator.intercept_ + intercept)
    stays, members = (
        unbanded([getattr(file, name) for file in files], files[0].min_patients)
        for name in ("stays", "members")
    )
    second = SecondRound(
        names=sites,
        held_out=[file.held_out for file in files],
        stays=[file.stays for file in files],
        events=[file.events for file in files],
        auc=random_effects([file.auc for file in files], LOGIT),
        slope=slope,
        shifts=shifts.tolist(),
        prevalence=np.where(members.T > 0, members.T / stays, np.nan).tolist(),
        effects=[random_effects([file.effects[r] for file in files], LOG) for r in range(rank)],
    )
    prevalence = [float(count / stays.sum()) or None for count in members.sum(axis=0)]
    phenotypes = [
        each.replace(prevalence=share, odds_ratio=forest.pooled)
        for each, share, forest in zip(report.phenotypes, prevalence, second.effects, strict=True)
    ]
    auc = second.auc.pooled.value if second.auc.pooled and all(second.held_out) else None
    estimator.study_ = model.record.replace(prevalence=prevalence, auc=auc).model_dump()
    risk = "calibrated" if slope.pooled else report.risk
    return model, report.replace(second=second, phenotypes=phenotypes, risk=risk)
