"""The page and its figures, drawn from a `ReportData`."""

import re
from base64 import b64encode
from functools import partial
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from phenoloom.report import analysis_figures, figures, study_tables, verdicts, wording
from phenoloom.results.study import (
    ReportData,
)


def draw_figures(report: ReportData) -> dict[str, str]:
    return {name: draw().to_svg() for name, draw in figures.available(report).items()}


def environment() -> Environment:
    """The templates, with the filters of `wording`. Every value is escaped."""
    templates = Environment(
        loader=PackageLoader("phenoloom.report"),
        autoescape=True,
        undefined=StrictUndefined,
        optimized=False,  # it costs more than the one rendering
    )
    for name in (
        "count",
        "direction",
        "interval",
        "leading_codes",
        "listed",
        "number",
        "peak",
        "percent",
        "ratio",
        "sentence",
    ):
        templates.filters[name] = getattr(wording, name)
    templates.globals.update(
        {name: getattr(wording, name) for name in ("duration", "heading", "lag_label", "span", "first_step")}
    )
    templates.filters.update(p_value=analysis_figures.p_value, table1_cell=study_tables.table1_cell)
    templates.filters["shifts"] = lambda phenotype: []  # only an external validation has any
    templates.globals.update(verdicts=verdicts, wording=wording)
    return templates


def _menu(sections: str) -> list[tuple[str, str]]:
    found = re.findall(r'<section id="([\w-]+)"(?: data-menu="([^"]+)")?', sections)
    return [(name, label or name.capitalize()) for name, label in found]


def render_page(report: ReportData, svgs: dict[str, str]) -> str:
    """One HTML file that needs nothing else."""
    templates = environment()
    templates.filters["shifts"] = partial(verdicts.shifts, report)
    templates.globals.update(
        f=report,
        s=report.settings,
        images={name: b64encode(svg.encode()).decode() for name, svg in svgs.items()},
        title=wording.title(report),
        outcome=wording.outcome_name(report),
        retrospective=wording.is_retrospective(report),
        external=report.design == "external",
        auc_kind=wording.auc_kind(report),
        step_label=wording.step_label,
        steps_label=wording.steps_label,
        step_unit=wording.step_unit,
        rules=report.rules,
        found=wording.found(report),
        unit=wording.unit(report),
        units=wording.units(report),
        menu=_menu,
    )
    return re.sub(r"\n\s+", "\n", templates.get_template("page.html").render())


def write_report(report: ReportData, folder: Path) -> None:
    """Write `report.html`, `figures/` (SVG and PDF), and `report.json`, from which both can be drawn again."""
    svgs = {name: draw().save(folder / "figures", name) for name, draw in figures.available(report).items()}
    (folder / "report.html").write_text(render_page(report, svgs), encoding="utf-8")
    (folder / "report.json").write_text(report.model_dump_json(by_alias=True), encoding="utf-8")
