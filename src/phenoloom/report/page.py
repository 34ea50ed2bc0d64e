"""The files that are drawn from findings: the page, its figures and the tables of phenotypes."""

import csv
import json
import re
from base64 import b64encode
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from phenoloom.evaluate import outcome_tables, rank_choice, stability
from phenoloom.report import figures, wording
from phenoloom.report.wording import Findings


def draw_figures(findings: Findings) -> dict[str, str]:
    return {name: draw().to_svg() for name, draw in figures.available(findings).items()}


def render_page(findings: Findings, svgs: dict[str, str]) -> str:
    """One HTML file that needs nothing else."""
    environment = Environment(
        loader=PackageLoader("phenoloom.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for name in ("count", "direction", "interval", "leading_codes", "number", "peak", "percent", "ratio"):
        environment.filters[name] = getattr(wording, name)
    environment.globals.update(
        f=findings,
        s=findings["settings"],
        images={name: b64encode(svg.encode()).decode() for name, svg in svgs.items()},
        title=wording.title(findings),
        outcome=wording.outcome_name(findings),
        retrospective=wording.is_retrospective(findings),
        temporal=findings["settings"]["model"] == "temporal",
        external=findings["design"] == "external",
        step_label=wording.step_label,
        step_unit=wording.step_unit,
        rules={
            "stable": stability.STABLE,
            "loose": stability.LOOSE,
            "twin": stability.TWIN,
            "member": outcome_tables.MEMBER,
            "strong": outcome_tables.STRONG,
            "price": rank_choice.PRICE,
            "enough": rank_choice.ENOUGH,
        },
    )
    return environment.get_template("page.html").render()


def write_report(findings: Findings, folder: Path) -> None:
    """Write `report.html`, `figures/*.svg`, and `report.json`, from which both can be drawn again."""
    svgs = draw_figures(findings)
    (folder / "figures").mkdir()
    for name, svg in svgs.items():
        (folder / "figures" / f"{name}.svg").write_text(svg, encoding="utf-8")
    (folder / "report.html").write_text(render_page(findings, svgs), encoding="utf-8")
    (folder / "report.json").write_text(json.dumps(findings, allow_nan=False), encoding="utf-8")


def column_name(phenotype: dict[str, Any]) -> str:
    return f"phenotype_{phenotype['number']}"


def phenotype_rows(findings: Findings) -> list[dict[str, Any]]:
    """One row for each code and step with a weight. Steps count from 0; a static model has none."""
    temporal = findings["settings"]["model"] == "temporal"
    return [
        {"phenotype": column_name(phenotype)}
        | {name: row[name] for name in ("domain", "code", "label")}
        | {"step": step if temporal else None, "weight": weight}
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
