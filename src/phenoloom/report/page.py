"""The page and its figures, drawn from findings."""

import json
import re
from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from phenoloom.evaluate import rank_choice, stability
from phenoloom.report import figures, wording
from phenoloom.report.wording import Findings


def draw_figures(findings: Findings) -> dict[str, str]:
    return {name: draw().to_svg() for name, draw in figures.available(findings).items()}


def environment() -> Environment:
    """The templates, with the filters of `wording`. Every value is escaped."""
    templates = Environment(
        loader=PackageLoader("phenoloom.report"),
        autoescape=True,
        undefined=StrictUndefined,
        optimized=False,  # it costs more than the one rendering
    )
    for name in ("count", "direction", "interval", "leading_codes", "number", "peak", "percent", "ratio"):
        templates.filters[name] = getattr(wording, name)
    templates.globals.update(
        {name: getattr(wording, name) for name in ("duration", "heading", "lag_label", "span")}
    )
    return templates


def render_page(findings: Findings, svgs: dict[str, str]) -> str:
    """One HTML file that needs nothing else."""
    templates = environment()
    templates.globals.update(
        f=findings,
        s=findings["settings"],
        images={name: b64encode(svg.encode()).decode() for name, svg in svgs.items()},
        title=wording.title(findings),
        outcome=wording.outcome_name(findings),
        retrospective=wording.is_retrospective(findings),
        temporal=findings["settings"]["model"] == "temporal",
        external=findings["design"] == "external",
        auc_kind=wording.auc_kind(findings),
        step_label=wording.step_label,
        steps_label=wording.steps_label,
        step_unit=wording.step_unit,
        rules={
            "site": stability.HABIT,
            "stable": stability.STABLE,
            "loose": stability.LOOSE,
            "twin": stability.TWIN,
            "shadow": stability.SHADOW,
            "recurring": rank_choice.RECURRING,
            "price": rank_choice.PRICE,
            "enough": rank_choice.ENOUGH,
        },
    )
    return re.sub(r"\n\s+", "\n", templates.get_template("page.html").render())


def write_report(findings: Findings, folder: Path) -> None:
    """Write `report.html`, `figures/*.svg`, and `report.json`, from which both can be drawn again."""
    svgs = draw_figures(findings)
    (folder / "figures").mkdir()
    for name, svg in svgs.items():
        (folder / "figures" / f"{name}.svg").write_text(svg, encoding="utf-8")
    (folder / "report.html").write_text(render_page(findings, svgs), encoding="utf-8")
    (folder / "report.json").write_text(json.dumps(findings, allow_nan=False), encoding="utf-8")
