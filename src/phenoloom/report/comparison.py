"""The report of `phenoloom compare`: a page, a figure and a table."""

from base64 import b64encode
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from phenoloom.report import wording
from phenoloom.report.canvas import BLUE, GREY, INK, VERMILLION, Picture, styled
from phenoloom.report.page import environment
from phenoloom.report.tables import write_csv
from phenoloom.results.base import Interval
from phenoloom.results.comparison import ComparisonData, MethodRow

FILES = ("report.html", "comparison.csv", "comparison.json", "figures/comparison.svg")


class Measure(NamedTuple):
    title: str
    digits: int
    meaning: str


MEASURES = {
    "auc": Measure("AUC", 3, "of the pooled out-of-fold risks; 0.5 is chance."),
    "auc_gap": Measure("Lead of the first row", 3, "its AUC less this method's, on the same stays."),
    "brier": Measure("Brier score", 3, "lower is better."),
    "hidden_precision": Measure(
        "Hidden events", 3, "average precision for events that were hidden from the model; higher is better."
    ),
    "forecast_precision": Measure(
        "Next step", 3, "average precision for the events that start on a step, from the steps before it."
    ),
    "fit": Measure("Fit", 3, "1 less the relative error of the rebuilt records. It favours squared losses."),
    "size": Measure("Size", 0, "codes in the average phenotype that is not empty."),
    "coherence": Measure(
        "Coherence",
        2,
        "mean normalised pointwise mutual information between a phenotype's ten leading codes, in held-out "
        "stays; 0 if they are independent, 1 if they never occur apart.",
    ),
    "overlap": Measure("Overlap", 3, "mean cosine between two phenotypes; 0 if they share no code."),
    "relative_length": Measure("Relative length", 3, "share of all codes that a phenotype holds."),
    "stability": Measure("Stability", 2, "mean similarity of matched phenotypes between two folds."),
    "fit_seconds": Measure("Seconds to fit", 2, "median over folds."),
    "tuning_seconds": Measure("Seconds to tune", 2, "median over folds."),
}
SECTIONS = {
    "Predicting the outcome": ("auc", "auc_gap", "brier"),
    "Describing the records": ("hidden_precision", "forecast_precision", "fit"),
    "Reading the phenotypes": ("size", "coherence", "overlap", "relative_length", "stability"),
    "Time": ("fit_seconds", "tuning_seconds"),
}
_HEADLINES = (
    "auc",
    "hidden_precision",
    "forecast_precision",
    "fit",
    "size",
    "coherence",
    "overlap",
    "fit_seconds",
)
_LOOKS = {"ours": (BLUE, "o"), "yardstick": (INK, "D"), "baseline": (GREY, "s"), "score": (VERMILLION, "^")}


def measured(report: ComparisonData, names: Any = MEASURES) -> list[str]:
    """Those of the named measures that some method has."""
    return [name for name in names if any(_of(method, name)[0] is not None for method in report.methods)]


def _of(method: MethodRow, name: str) -> Interval:
    return getattr(method, name)


def table(report: ComparisonData) -> list[dict[str, Any]]:
    columns = [
        (name, place, name + suffix)
        for name in measured(report)
        for place, suffix in enumerate(("", "_low", "_high"))
        if any(_of(method, name)[place] is not None for method in report.methods)
    ]
    return [
        {"method": method.name, "kind": method.kind}
        | {column: _of(method, name)[place] for name, place, column in columns}
        for method in report.methods
    ]


def cell(method: MethodRow, name: str) -> str:
    return wording.interval(_of(method, name), MEASURES[name].digits)


def summary(report: ComparisonData) -> str:
    """The headline measures as plain text, and what was sampled or left out."""
    names = measured(report, _HEADLINES)
    rows = [["", *(MEASURES[name].title for name in names)]]
    for method in report.methods:
        values = (wording.number(_of(method, name)[0], MEASURES[name].digits) for name in names)
        rows.append([method.name, *(text.replace("−", "-").replace("–", "") for text in values)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    ]
    if report.sample:
        lines.append(f"All methods ran on a sample of about {report.sample:,} stays; --stays sets its size.")
    if report.settings.get("outcome") and report.settings["observe"] == "stay":
        lines.append("Retrospective: whole stays were read, and late events give the outcome away.")
    return "\n".join(lines + [f"Left out: {name}: {why}" for name, why in report.left_out.items()])


@styled
def figure(report: ComparisonData) -> Picture:
    """One panel a headline measure, with a row a method."""
    methods, names = report.methods, measured(report, _HEADLINES)
    picture = Picture(figsize=(11, 0.9 + 0.32 * len(methods)), layout="constrained")
    panels = picture.subplots(1, len(names), sharey=True, squeeze=False)[0]
    for axes, name in zip(panels, names, strict=True):
        for place, method in enumerate(methods):
            value, low, high = np.array(_of(method, name), dtype=float)
            colour, marker = _LOOKS[method.kind]
            axes.plot([low, high], [place, place], color=colour, alpha=0.6)
            axes.plot(value, place, marker, color=colour, markersize=6)
        axes.set_title(MEASURES[name].title, fontsize=10, weight="bold")
        axes.grid(axis="y", color=GREY, alpha=0.2)
        axes.tick_params(axis="y", length=0)
        axes.xaxis.set_major_locator(MaxNLocator(3))
        if name == "fit_seconds":
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(numticks=5))
            axes.xaxis.set_minor_locator(NullLocator())
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    panels[0].set_yticks(range(len(methods)), [method.name for method in methods])
    panels[0].set_ylim(len(methods) - 0.5, -0.5)
    return picture


def write_comparison(report: ComparisonData, folder: Path) -> None:
    svg, rows = figure(report).to_svg(), table(report)
    templates = environment()
    templates.globals.update(
        f=report,
        s=report.settings,
        images={"comparison": b64encode(svg.encode()).decode()},
        external=False,
        measures=MEASURES,
        sections={title: measured(report, names) for title, names in SECTIONS.items()},
        cell=cell,
    )
    page, sheet, data, drawing = (folder / name for name in FILES)
    drawing.parent.mkdir()
    drawing.write_text(svg, encoding="utf-8")
    page.write_text(templates.get_template("comparison.html").render(), encoding="utf-8")
    write_csv(sheet, list(rows[0]), (row.values() for row in rows))
    data.write_text(report.model_dump_json(indent=1, exclude_unset=True), encoding="utf-8")
