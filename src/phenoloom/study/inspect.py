"""An account of what a study would read, keep and leave out."""

import os
from typing import Any

import numpy as np

from phenoloom.config.settings import Settings
from phenoloom.core.cohort import Cohort
from phenoloom.core.errors import InputError
from phenoloom.core.vocabulary import Vocabulary
from phenoloom.prepare.tensors import final_flow, learn_vocabulary
from phenoloom.report.wording import shorten
from phenoloom.study.accounts import remarks
from phenoloom.study.loading import describe_data, load_cohort
from phenoloom.study.progress import Progress, quiet

MAX_LABELS_SHOWN = 12  # of those that a pattern fits


def inspect_data(
    data: Any, *, config: str | os.PathLike[str] | None = None, progress: Progress = quiet, **options: Any
) -> str:
    """The text of `phenoloom inspect`. It is for the analyst, so its counts are exact however small."""
    if options.get("step") and not options.get("model"):
        options["model"] = "temporal"
    settings = Settings.gather(config, **options).completed()
    cohort = load_cohort(data, settings.data_options, progress=progress, strict=False)
    obstacles = list(cohort.flow.faults)
    try:
        vocabulary = learn_vocabulary(cohort)
    except InputError as error:
        vocabulary = Vocabulary((), (), ())
        obstacles.append(str(error))
    flow = final_flow(cohort, vocabulary)
    sections = {
        "Stays": [(stage.stays, f"{stage.rule} ({stage.patients:,} patients)") for stage in flow.stages],
        "Stays to note": _counted(flow.stay_notes),
        "Outcome": _outcomes(cohort),
        **{f"Rows that {option} names": _commonest(rows) for option, rows in flow.matched.items()},
        "Rows": [
            (flow.rows_read, "read"),
            *((-rows, reason) for rows, reason in _counted(flow.rows_dropped)),
            (flow.rows_kept, "kept"),
        ],
        "Rows under a stated rule": _counted(flow.rows_adjusted),
        "Rows by type of record": _counted(flow.row_types),
        "Cells under a stated rule": _counted(flow.cleaned),
        "Codes": _codes(cohort, vocabulary),
    }
    lines = [
        f"Data: {describe_data(data)}",
        f"Recognised as: {flow.source}",
        f"Observed: {cohort.options.observe}",
    ]
    if tables := dict.fromkeys(table for own in flow.tables.values() for table in own):
        lines.append(f"Tables of events: {', '.join(tables)}")
    lines += [
        f"Not in the data: {part}" + f" ({', '.join(own)})" * bool(own) for part, own in flow.absent.items()
    ]
    for heading, rows in sections.items():
        lines += ["", heading, *(f"{count:>13,}  {text}" for count, text in rows)] if rows else []
    closing = [*remarks(flow, brief=False), *(f"A run would stop: {obstacle}" for obstacle in obstacles)]
    return "\n".join([*lines, *(["", *closing] if closing else [])])


def _counted(counts: dict[str, int]) -> list[tuple[int, str]]:
    return sorted(((count, reason) for reason, count in counts.items() if count), reverse=True)


def _commonest(rows: dict[str, int]) -> list[tuple[int, str]]:
    counted = _counted(rows)
    rest = counted[MAX_LABELS_SHOWN:]
    return counted[:MAX_LABELS_SHOWN] + [(sum(n for n, _ in rest), f"of {len(rest):,} other codes")] * bool(
        rest
    )


def _outcomes(cohort: Cohort) -> list[tuple[int, str]]:
    if not cohort.options.outcome:
        return []
    kinds = {"with": cohort.outcome == 1, "without": cohort.outcome == 0, "unknown": np.isnan(cohort.outcome)}
    rows = [(int(stays.sum()), kind) for kind, stays in kinds.items()]
    if cohort.options.timed:
        days = np.nanmedian(cohort.stays["follow_up"].to_numpy())
        rows.append((round(days), "days of follow-up, at the median"))
    if cohort.options.treatment:
        rows.append((int(cohort.stays["treated"].to_numpy().sum()), "treated"))
    return rows


def _codes(cohort: Cohort, vocabulary: Vocabulary) -> list[tuple[int, str]]:
    rows = np.bincount(cohort.events.code, minlength=len(cohort.codes))
    kept, described = vocabulary.by_domain(), []
    for domain, codes in cohort.codes.by_domain().items():
        commonest = codes[np.argsort(-rows[codes], kind="stable")[:3]]
        examples = "; ".join(shorten(cohort.codes.labels[code], 60) for code in commonest)
        rule, systems = (
            cohort.options.learnt.group.get(domain),
            cohort.options.learnt.code_systems.get(domain),
        )
        how = f" Read as {systems.replace('+', ' and ')}." if systems else ""
        how += f" Grouped by {rule}." if rule not in (None, "none", "icd", "name") else ""
        described.append(
            (len(kept.get(domain, ())), f"{domain}, of {len(codes):,} found.{how} Commonest: {examples}")
        )
    return described
