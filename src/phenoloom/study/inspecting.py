"""An account of what a study would read, keep and leave out."""

import os
from typing import Any

import numpy as np

from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.prepare.tensors import final_flow, learn_vocabulary
from phenoloom.report.wording import shorten
from phenoloom.study.loading import describe_data, load_cohort
from phenoloom.study.progress import Progress, quiet
from phenoloom.study.settings import Settings


def inspect_data(
    data: Any, *, config: str | os.PathLike[str] | None = None, progress: Progress = quiet, **options: Any
) -> str:
    """The text of `phenoloom inspect`. It is for the analyst, so its counts are exact however small."""
    settings = Settings.gather(
        config, model="temporal" if options.get("step") else None, **options
    ).completed()
    cohort = load_cohort(data, settings.data_options, progress=progress)
    try:
        vocabulary, obstacle = learn_vocabulary(cohort), ""
    except InputError as error:
        vocabulary, obstacle = Vocabulary((), (), ()), f"A run would stop: {error}"
    flow = final_flow(cohort, vocabulary)
    sections = {
        "Stays": [(stage.stays, f"{stage.rule} ({stage.patients:,} patients)") for stage in flow.stages],
        "Stays to note": _counted(flow.stay_notes),
        "Outcome": _outcomes(cohort),
        "Rows": [
            (flow.rows_read, "read"),
            *((-rows, reason) for rows, reason in _counted(flow.rows_dropped)),
            (flow.rows_kept, "kept"),
        ],
        "Rows under a stated rule": _counted(flow.rows_adjusted),
        "Codes": _codes(cohort, vocabulary),
    }
    lines = [
        f"Data: {describe_data(data)}",
        f"Recognised as: {flow.source}",
        f"Observed: {cohort.options.observe}",
    ]
    for heading, rows in sections.items():
        lines += ["", heading, *(f"{count:>13,}  {text}" for count, text in rows)] if rows else []
    return "\n".join([*lines, *(["", obstacle] if obstacle else [])])


def _counted(counts: dict[str, int]) -> list[tuple[int, str]]:
    return sorted(((count, reason) for reason, count in counts.items() if count), reverse=True)


def _outcomes(cohort: Cohort) -> list[tuple[int, str]]:
    if not cohort.options.outcome:
        return []
    kinds = {"with": cohort.outcome == 1, "without": cohort.outcome == 0, "unknown": np.isnan(cohort.outcome)}
    return [(int(stays.sum()), kind) for kind, stays in kinds.items()]


def _codes(cohort: Cohort, vocabulary: Vocabulary) -> list[tuple[int, str]]:
    rows = np.bincount(cohort.events.code, minlength=len(cohort.codes))
    kept, described = vocabulary.by_domain(), []
    for domain, codes in cohort.codes.by_domain().items():
        commonest = codes[np.argsort(-rows[codes], kind="stable")[:3]]
        examples = "; ".join(shorten(cohort.codes.labels[code], 30) for code in commonest)
        described.append(
            (len(kept.get(domain, ())), f"{domain}, of {len(codes):,} found. Commonest: {examples}")
        )
    return described
