"""The page that goes with a shared file, and the report of a pooled model."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from phenoloom.report import tables, wording
from phenoloom.report.page import environment
from phenoloom.results.pooling import Forest, PooledReport, SharedFile

PAGE_MARK = "<!-- phenoloom share -->"  # by which `share` knows a page of its own
_EFFECT_COLUMNS = ("phenotype", "site", "ratio", "low", "high", "i_squared")


def render_shared_page(file: SharedFile, name: str, digest: str) -> str:
    return f"{PAGE_MARK}\n" + _render(
        "shared_file.html", f=file, name=name, digest=digest, title=f"What is in {name}"
    )


def write_pooled_report(report: PooledReport, folder: Path) -> None:
    page = _render("pooled.html", f=report, title="Phenotypes across hospitals", axis=_axis)
    (folder / "report.html").write_text(page, encoding="utf-8")
    (folder / "pooled.json").write_text(report.model_dump_json(), encoding="utf-8")
    rows = (
        (tables.column_name(phenotype), code.domain, code.code, code.label, None, code.weights[0])
        for phenotype in report.phenotypes
        for code in phenotype.codes
    )
    tables.write_csv(folder / "phenotypes.csv", tables.COLUMNS, rows)
    if second := report.second:
        effects = (
            (tables.column_name(phenotype), site, *estimate, None if site else forest.i_squared)
            for phenotype, forest in zip(report.phenotypes, second.effects, strict=True)
            for site, estimate in zip([*second.names, ""], [*forest.sites, forest.pooled], strict=True)
            if estimate
        )
        tables.write_csv(folder / "effects.csv", _EFFECT_COLUMNS, effects)


def pooled_metrics(report: PooledReport) -> dict[str, Any]:
    """`metrics.json`. The score is apparent, unless every site scored its own held-out patients."""
    key, second = report.terms.key, report.second
    found = {
        "rank": len(report.phenotypes),
        "sites": [site.name for site in report.sites],
        "risk": report.risk,
        "stability": [each.stability for each in report.phenotypes],
        "marks": [each.marks for each in report.phenotypes],
        "cautions": report.cautions,
        key: None,
    }
    if second and (score := second.auc.pooled):
        key = key if all(second.held_out) else f"apparent_{key}"
        found |= {
            key: score.value,
            f"{key}_interval": [score.low, score.high],
            "i_squared": second.auc.i_squared,
        }
    return found


def pooled_summary(report: PooledReport) -> str:
    """For the terminal."""
    lines = [
        f"Sites: {len(report.sites)}, with about {sum(site.stays for site in report.sites):,} stays",
        *report.cautions,
    ]
    lines += [f"{each.number:>3}  {each.name}" for each in report.phenotypes]
    if report.second and report.second.auc.pooled:
        kind = "held out" if all(report.second.held_out) else "apparent"
        lines.append(f"{report.terms.score}, {kind}: {wording.interval(report.second.auc.pooled, 3)}")
    if report.risk == "uncalibrated":
        lines.append("Risks are uncalibrated until the second round: run `share --pooled` at each site.")
    return "\n".join(wording.shorten(line, 400) for line in lines)


def _axis(forest: Forest, reference: float, logarithmic: bool) -> Callable[[float], float]:
    """From a value to its place, in percent, on an axis that holds every interval and the reference line."""

    def scaled(value: float) -> float:
        return math.log(max(value, 1e-9)) if logarithmic else value

    values = [scaled(x) for each in (*forest.sites, forest.pooled, [reference]) for x in each or ()]
    return lambda value: round(4 + 92 * (scaled(value) - min(values)) / (max(values) - min(values) or 1), 1)


def _render(template: str, **values: Any) -> str:
    templates = environment()
    templates.globals.update(values)
    return re.sub(r"\n\s+", "\n", templates.get_template(template).render())
