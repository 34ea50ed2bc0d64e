"""`metrics.json`, and the tables of phenotypes and names, safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from phenoloom.report.wording import is_retrospective
from phenoloom.results.phenotypes import (
    Phenotype,
)
from phenoloom.results.study import (
    ReportData,
)

COLUMNS = ("phenotype", "domain", "code", "label", "step", "weight")


def column_name(phenotype: Phenotype) -> str:
    return f"phenotype_{phenotype.number}"


def phenotype_rows(report: ReportData) -> list[dict[str, Any]]:
    """One row for each code and step with a weight. Steps count from 0; a static model or an untimed code has none."""
    return [
        {"phenotype": column_name(phenotype)}
        | {name: getattr(row, name) for name in ("domain", "code", "label")}
        | {"step": step if report.timed and not row.untimed else None, "weight": weight}
        for phenotype in report.phenotypes
        for row in phenotype.codes
        for step, weight in enumerate(row.weights)
        if weight
    ]


def metrics(report: ReportData) -> dict[str, Any]:
    """`metrics.json`. It is drawn from the report alone, so it holds nothing that the report may not."""
    plain, key, cohort = report.plain(), report.terms.key, report.cohort
    found = {name: plain[name] for name in ("fit", "held_out_fit", "overlap", "relative_length")}
    found |= {name: report.settings.get(name) for name in ("model", "observe")}
    found |= {
        "rank": len(report.phenotypes),
        "window": report.steps,
        "retrospective": is_retrospective(report),
        key: None,
    }
    if scores := report.performance:
        for prefix, own in (
            ("", scores.model),
            ("reference_", scores.reference),
            ("yardstick_", scores.reference),
            ("covariates_", scores.covariates),
        ):
            if own:
                found |= {prefix + key: own.auc.value, f"{prefix}{key}_interval": [own.auc.low, own.auc.high]}
        found |= {"horizon": report.terms.horizon} if report.terms.horizon else {}
        found |= {"brier": scores.model.brier.value, "calibration_slope": scores.model.slope}
        found |= {f"{key}_by_step": [each.value for each in scores.by_step]} if scores.by_step else {}
    found |= plain["predictions"]
    found |= {
        name: [each[name] for each in plain["phenotypes"]] for name in ("stability", "site_share", "marks")
    }
    rows = cohort.rows
    found["cohort"] = {
        "patients": cohort.patients,
        "stays": cohort.stays,
        "codes": sum(cohort.codes.values()),
        "rows_read": rows and rows.read,
        "rows_kept": rows and rows.kept,
        "rows_dropped": {"; ".join(each.reasons): each.rows for each in rows.dropped} if rows else {},
    }
    return found | ({"transfer": plain["transfer"]} if report.transfer else {})


def write_phenotypes(report: ReportData, folder: Path) -> None:
    write_csv(folder / "phenotypes.csv", COLUMNS, (row.values() for row in phenotype_rows(report)))


def write_names(report: ReportData, folder: Path) -> None:
    rows = ([column_name(phenotype), phenotype.name] for phenotype in report.phenotypes)
    write_csv(folder / "names.csv", ["phenotype", "name"], rows, encoding="utf-8-sig")  # for spreadsheets


def write_csv(
    path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]], encoding: str = "utf-8"
) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        formula = (
            isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) and not re.fullmatch(r"-\d+", cell)
        )
        return f"'{cell}" if formula else cell

    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file).writerows([header, *(map(as_text, row) for row in rows)])
