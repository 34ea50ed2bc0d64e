"""The tables of phenotypes and names, safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from phenoloom.report.wording import Findings


def column_name(phenotype: dict[str, Any]) -> str:
    return f"phenotype_{phenotype['number']}"


def phenotype_rows(findings: Findings) -> list[dict[str, Any]]:
    """One row for each code and step with a weight. Steps count from 0; a static model or an untimed code has none."""
    temporal = findings["settings"]["model"] == "temporal"
    return [
        {"phenotype": column_name(phenotype)}
        | {name: row[name] for name in ("domain", "code", "label")}
        | {"step": step if temporal and not row.get("untimed") else None, "weight": weight}
        for phenotype in findings["phenotypes"]
        for row in phenotype["codes"]
        for step, weight in enumerate(row["weights"])
        if weight
    ]


def write_phenotypes(findings: Findings, folder: Path) -> None:
    header = ["phenotype", "domain", "code", "label", "step", "weight"]
    write_csv(folder / "phenotypes.csv", header, (row.values() for row in phenotype_rows(findings)))


def write_names(findings: Findings, folder: Path) -> None:
    rows = ([column_name(phenotype), phenotype["name"]] for phenotype in findings["phenotypes"])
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
