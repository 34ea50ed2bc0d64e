"""A saved model as JSON or SQL: `phenoloom export`."""

import os
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from phenoloom import __version__
from phenoloom.core.errors import InputError
from phenoloom.core.options import DataOptions
from phenoloom.evaluate.outcome_tables import MEMBER
from phenoloom.outcomes.formula import RiskFormula
from phenoloom.portable.code_lists import code_lists
from phenoloom.portable.definition import Definition, Feature, Phenotype
from phenoloom.sources.opening import open_records
from phenoloom.static.supervised import SupervisedCP
from phenoloom.study.models import StudyModel

_SEXES = {"f": "female", "m": "male"}  # a study reads both spellings


def export(
    model: str | os.PathLike[str], format: str = "json", *, dialect: str | None = None, codes_of: Any = None
) -> str:
    """The whole definition of a static model, from its file or the folder of its run.

    `format` is "json" or "sql", and `dialect` a warehouse's own SQL. `codes_of` is data, as for `run`, whose
    spellings of the model's codes are listed too.

    Returns
    -------
    The text of the definition.
    """
    if format.lower() not in ("json", "sql"):
        raise InputError(f"--format takes json or sql, not {format!r}")
    definition = define(StudyModel.load(model), codes_of)
    if format.lower() == "json":
        return definition.model_dump_json(indent=1) + "\n"
    from phenoloom.portable.sql import to_sql

    return to_sql(definition, dialect and dialect.lower())


def define(model: StudyModel, codes_of: Any = None) -> Definition:
    estimator, vocabulary, settings = model.estimator, model.vocabulary, model.settings
    if not isinstance(estimator, SupervisedCP):
        raise InputError(
            f"this model ({type(estimator).__name__}) needs Python to be applied: a temporal model, KimCP and "
            "NonNegativeCP solve for each stay's memberships. Use phenoloom apply, or export a default static study"
        )
    if any(grade and grade.summary != "mean" for grade in vocabulary.grades):
        raise InputError("the export has no times, so it cannot take last values; fit with --repeated mean")
    weights, spellings = np.hstack(estimator.components_), _spellings(codes_of, settings.data_options)
    forms, features = {}, []
    for domain in vocabulary.by_domain():
        forms[domain], lists = code_lists(
            vocabulary.sources, domain, settings.data_options, spellings[domain]
        )
        features += [
            Feature(
                domain=domain,
                code=vocabulary.codes[position],
                label=vocabulary.labels[position],
                grade=vocabulary.grades[position] if vocabulary.grades else None,
                weights=weights[:, position].tolist(),
                **own._asdict(),
            )
            for position, own in lists.items()
            if weights[:, position].any()
        ]
    splits = model.floor + MEMBER * (model.typical - model.floor)
    return Definition(
        written_by=f"phenoloom {__version__}",
        window=f"{settings.lookback} before the index" if settings.lookback else str(settings.observe),
        forms=forms,
        phenotypes=[
            Phenotype(name=name, threshold=threshold, member_from=split or None)
            for name, threshold, split in zip(model.record.names, estimator.thresholds_, splits, strict=True)
        ],
        features=features,
        risk=_with_both_spellings_of_sex(RiskFormula.of(estimator)) if model.predicts else None,
    )


def _spellings(data: Any, options: DataOptions) -> dict[str, list[str]]:
    spellings = defaultdict(list)
    if data is not None:
        bare = DataOptions(source=options.source, columns=options.columns, encoding=options.encoding)
        with open_records(data, bare, "stay", None) as records:
            for raw in records.codes:
                spellings[raw.domain].append(raw.code)
    return spellings


def _with_both_spellings_of_sex(risk: RiskFormula) -> RiskFormula:
    terms = [
        replace(
            term, levels=term.levels | {_SEXES[key]: term.levels[key] for key in _SEXES if key in term.levels}
        )
        if term.name == "sex"
        else term
        for term in risk.covariates
    ]
    return replace(risk, covariates=terms)
