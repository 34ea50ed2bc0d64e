"""The report of `phenoloom compare`: a page, a figure and a table."""

from base64 import b64encode
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from phenoloom.report import wording
from phenoloom.report.canvas import BLUE, GREY, INK, PAGE_WIDTH, VERMILLION, Picture, styled
from phenoloom.report.page import environment
from phenoloom.report.tables import write_csv
from phenoloom.results.base import Interval
from phenoloom.results.comparison import ComparisonData, MethodRow

FILES = (
    "report.html",
    "comparison.csv",
    "comparison.json",
    "figures/comparison.svg",
    "figures/comparison.pdf",
)


class Measure(NamedTuple):
    title: str
    digits: int
    meaning: str
    better: int = 0  # 1 if higher is better, -1 if lower is, 0 if neither


MEASURES = {
    "auc": Measure("AUC", 3, "of the pooled out-of-fold risks; 0.5 is chance.", 1),
    "auc_gap": Measure("Lead of the first row", 3, "its score less this method's, on the same stays."),
    "brier": Measure("Brier score", 3, "mean squared error of the risks.", -1),
    "hidden_precision": Measure(
        "Hidden events", 3, "average precision for events that were hidden from the model.", 1
    ),
    "forecast_precision": Measure(
        "Next step", 3, "average precision for the events that start on a step, from the steps before it.", 1
    ),
    "fit": Measure(
        "Fit", 3, "1 less the relative error of the rebuilt records. It favours squared losses.", 1
    ),
    "size": Measure("Size", 0, "codes in the average phenotype that is not empty."),
    "coherence": Measure(
        "Coherence",
        2,
        "mean normalised pointwise mutual information between a phenotype's ten leading codes, in held-out "
        "stays; 0 if they are independent, 1 if they never occur apart.",
        1,
    ),
    "overlap": Measure("Overlap", 3, "mean cosine between two phenotypes; 0 if they share no code.", -1),
    "relative_length": Measure("Relative length", 3, "share of all codes that a phenotype holds."),
    "stability": Measure("Stability", 2, "mean similarity of matched phenotypes between two folds.", 1),
    "fit_seconds": Measure("Seconds to fit", 2, "median over folds.", -1),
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


def title(report: ComparisonData, name: str) -> str:
    return report.terms.score if name == "auc" else MEASURES[name].title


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


def best(report: ComparisonData, name: str) -> list[MethodRow]:
    """The methods with the best value of a measure, as printed. None if there is no contest."""
    measure = MEASURES[name]
    values = [(method, _of(method, name)[0]) for method in report.methods]
    scored = [(method, measure.better * round(x, measure.digits)) for method, x in values if x is not None]
    top = [method for method, score in scored if score == max(score for _, score in scored)]
    return top if len(top) < len(scored) else []


def verdict(report: ComparisonData) -> str:
    """Where the first method stands: by its paired differences in AUC, or else by hidden events."""
    name = next(iter(measured(report, ("auc", "hidden_precision"))), None)
    if name is None or (own := _of(report.methods[0], name)[0]) is None:
        return ""
    values = [x for method in report.methods if (x := _of(method, name)[0]) is not None]
    place, measure = 1 + sum(x > own for x in values), title(report, name)
    measure = measure if measure.isupper() else measure.lower()
    sentences = [f"By {measure}, {report.methods[0].name} is number {place} of {len(values)}."]
    sides: dict[str, list[str]] = {
        "is clearly ahead of": [],
        "is clearly behind": [],
        "cannot be told from": [],
    }
    ahead, behind, level = sides.values()
    for method in report.methods[1:]:
        _, low, high = method.auc_gap
        if low is not None and high is not None:
            (ahead if low > 0 else behind if high < 0 else level).append(method.name)
    if level and not ahead and not behind:
        return f"{sentences[0]} Every difference from it has an interval that includes 0."
    return " ".join(sentences + [f"It {side}: {'; '.join(names)}." for side, names in sides.items() if names])


def summary(report: ComparisonData) -> str:
    """The headline measures as plain text, and what was sampled or left out."""
    names = measured(report, _HEADLINES)
    rows = [["", *(title(report, name) for name in names)]]
    for method in report.methods:
        values = (wording.number(_of(method, name)[0], MEASURES[name].digits) for name in names)
        rows.append([method.name, *(text.replace("−", "-").replace("–", "") for text in values)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    ]
    if report.sample:
        lines.append(f"All methods ran on a sample of about {report.sample:,} stays; --stays sets its size.")
    if wording.is_retrospective(report):
        lines.append("Retrospective: whole stays were read, and late events give the outcome away.")
    return "\n".join(lines + [f"Left out: {name}: {why}" for name, why in report.left_out.items()])


@styled
def figure(report: ComparisonData) -> Picture:
    """One panel a headline measure, with a row a method."""
    methods, names = report.methods, measured(report, _HEADLINES)
    columns, tall = min(len(names), 3), 0.2 * len(methods)
    rows, margin = -(-len(names) // columns), 0.2 + 0.07 * max(len(method.name) for method in methods)
    width, height = (PAGE_WIDTH - margin) / columns, rows * (tall + 0.8)
    picture = Picture(figsize=(PAGE_WIDTH, height))
    for position, name in enumerate(names):
        row, column = divmod(position, columns)
        left, bottom = margin + column * width, height - (row + 1) * (tall + 0.8) + 0.35
        axes = picture.add_axes(
            (left / PAGE_WIDTH, bottom / height, (width - 0.25) / PAGE_WIDTH, tall / height)
        )
        for place, method in enumerate(methods):
            value, low, high = np.array(_of(method, name), dtype=float)
            colour, marker = _LOOKS[method.kind]
            axes.plot([low, high], [place, place], color=colour, alpha=0.6)
            axes.plot(value, place, marker, color=colour, markersize=6)
        way = {1: "higher is better", -1: "lower is better", 0: ""}[MEASURES[name].better]
        axes.set_title(f"{title(report, name)}\n{way}", fontsize=9, y=1)
        axes.hlines(range(len(methods)), 0, 1, GREY, alpha=0.15, transform=axes.get_yaxis_transform())
        labels = [] if column else [method.name for method in methods]
        axes.set_yticks(range(len(labels)), labels)
        axes.set_ylim(len(methods) - 0.5, -0.5)
        axes.tick_params(labelsize=9)
        axes.xaxis.set_major_locator(MaxNLocator(3))
        if name == "fit_seconds":
            decades = np.log10([x for method in methods if (x := _of(method, name)[0])] or [1])
            axes.set(
                xscale="log", xlim=(10 ** np.floor(decades.min() - 0.1), 10 ** np.ceil(decades.max() + 0.1))
            )
            axes.xaxis.set_major_locator(LogLocator(numticks=4))
            axes.xaxis.set_minor_locator(NullLocator())
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    return picture


def write_comparison(report: ComparisonData, folder: Path) -> None:
    svg, rows = figure(report).save(folder / "figures", "comparison"), table(report)
    templates = environment()
    templates.globals.update(
        f=report,
        s=report.settings,
        images={"comparison": b64encode(svg.encode()).decode()},
        external=False,
        measures={name: measure._replace(title=title(report, name)) for name, measure in MEASURES.items()},
        sections={heading: measured(report, names) for heading, names in SECTIONS.items()},
        cell=cell,
        best={name: best(report, name) for name in MEASURES},
        verdict=verdict(report),
    )
    page, sheet, data, *_ = (folder / name for name in FILES)
    page.write_text(templates.get_template("comparison.html").render(), encoding="utf-8")
    write_csv(sheet, list(rows[0]), (row.values() for row in rows))
    data.write_text(report.model_dump_json(indent=1, exclude_unset=True), encoding="utf-8")
