"""The forest plots, and the incidence curves with their numbers at risk."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from phenoloom.report import wording
from phenoloom.report.canvas import BLUE, GREY, INK, VERMILLION, Picture, as_percent, styled
from phenoloom.results.analysis import Effect
from phenoloom.results.study import ReportData

WIDTH, LINE = 7.2, 0.155  # in inches: a journal's page, and a line of a label
MAX_CURVES = 12  # those of the commonest phenotypes; the table of curves has all
_LABEL_WIDTH = 44  # in characters
_COLOURS = (BLUE, VERMILLION, "#009E73", "#CC79A7", "#E69F00", INK)


@styled
def forest(report: ReportData) -> Picture:
    """Each phenotype's crude and adjusted ratio, for members against everyone else."""
    assert report.analysis
    return _forest(report, report.analysis.effects, f"{report.terms.effect}, members against the others")


@styled
def treatment(report: ReportData) -> Picture:
    """The treatment's association with the outcome among each phenotype's members."""
    assert report.analysis
    effects = report.analysis.treatment
    notes = [f"\ninteraction p {p_value(effect.corrected_p_value, '= ')}" for effect in effects]
    return _forest(report, effects, f"{report.terms.effect}, treated against untreated", notes)


@styled
def survival(report: ReportData) -> Picture:
    """The cumulative incidence among each phenotype's members, above the numbers at risk."""
    assert report.analysis and report.analysis.survival
    drawn = report.analysis.survival
    commonest = sorted(drawn.curves, key=lambda curve: -(curve.points[0].at_risk or 0))[:MAX_CURVES]
    curves = [curve for curve in drawn.curves if curve in commonest]
    labels = [_label(report, curve.phenotype) for curve in curves]
    table = LINE * sum(len(label) + 0.3 for label in labels) + 0.85
    figure = Picture(figsize=(WIDTH, height := table + 3.1))
    axes = figure.add_axes((3.15 / WIDTH, table / height, 3.7 / WIDTH, 3 / height))
    axes.set(
        xlabel=f"{drawn.unit.capitalize()} of follow-up", ylabel="Cumulative incidence", xticks=drawn.ticks
    )
    page, row = figure.dpi_scale_trans, table - 0.7
    figure.text(0.1, row, "Number at risk", transform=page, size=9, weight="bold")
    for place, (curve, label) in enumerate(zip(curves, labels, strict=True)):
        colour, dashes = _COLOURS[place % len(_COLOURS)], "-" if place < len(_COLOURS) else "--"
        points = np.array([(point.time, point.incidence) for point in curve.points])
        axes.plot(*points.T, dashes, color=colour, marker=".", markersize=3, linewidth=1.2, clip_on=False)
        axes.annotate(
            str(curve.phenotype), points[-1], (4, -3), textcoords="offset points", color=colour, size=8
        )
        top: dict[str, Any] = {"transform": page, "size": 8, "va": "top"}
        figure.text(0.1, row - 0.05, "\n".join(label), color=colour, **top)
        at_risk = {point.time: point.at_risk for point in curve.points}
        for tick in drawn.ticks:
            text = "–" if at_risk.get(tick) is None else f"{at_risk[tick]:,}"
            figure.text(3.15 + 3.7 * tick / drawn.ticks[-1], row - 0.05, text, ha="center", **top)
        row -= LINE * (len(label) + 0.3)
    axes.set(xlim=(0, drawn.ticks[-1]), ylim=(0, None))
    axes.yaxis.set_major_formatter(as_percent)
    return figure


def available(report: ReportData) -> dict[str, Callable[[ReportData], Picture]]:
    """By name, those that this report can fill."""
    if not (analysis := report.analysis):
        return {}
    filled = {forest: analysis.effects, treatment: analysis.treatment, survival: analysis.survival}
    return {draw.__name__: draw for draw, content in filled.items() if content}


def p_value(p: float, equals: str = "") -> str:
    return "< 0.001" if p < 0.001 else f"{equals}{p:.{3 if p < 0.1 else 2}f}"


def _forest(report: ReportData, effects: Sequence[Effect], axis: str, notes: Sequence[str] = ()) -> Picture:
    labels = [_label(report, effect.phenotype) for effect in effects]
    sizes = np.array([max(len(label), 2) + 0.4 for label in labels])
    rows, lines = np.cumsum(sizes) - sizes / 2, sizes.sum()
    figure = Picture(figsize=(WIDTH, height := LINE * lines + 0.95))
    axes = figure.add_axes((2.95 / WIDTH, 0.55 / height, 2.65 / WIDTH, LINE * lines / height))
    for name, colour, marker, shift in (("crude", GREY, "o", -0.4), ("adjusted", BLUE, "s", 0.4)):
        shown = [
            (*ratio, row + shift)
            for each, row in zip(effects, rows, strict=True)
            if (ratio := getattr(each, name))
        ]
        if shown:
            values, lows, highs, places = np.transpose(shown)
            axes.hlines(places, lows, highs, color=colour, linewidth=1.2)
            axes.plot(values, places, marker, color=colour, markersize=4, label=name.capitalize())
    beside: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "size": 8, "va": "center"}
    for place, (effect, label, row) in enumerate(zip(effects, labels, rows, strict=True)):
        axes.text(-1.08, row, "\n".join(label), **beside)
        axes.text(
            1.04,
            row,
            (wording.ratio(effect.adjusted) if effect.adjusted else "–") + (notes[place] if notes else ""),
            **beside,
        )
    axes.text(1.04, -1, "Adjusted (95% CI)", weight="bold", **beside)
    axes.axvline(1, color=INK, linewidth=0.6)
    axes.set(xscale="log", xlabel=axis, ylim=(lines, 0), yticks=[])
    axes.spines["left"].set_visible(False)
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5), numticks=9))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, fontsize=8, borderaxespad=0)
    return figure


def _label(report: ReportData, number: int) -> list[str]:
    return textwrap.wrap(
        wording.shorten(f"{number}. {report.names[number - 1]}", 6 * _LABEL_WIDTH), _LABEL_WIDTH
    )
