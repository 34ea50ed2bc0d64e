"""The report's figures. Each takes a `ReportData`, as in `report.json`, and gives a Matplotlib figure."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from phenoloom.report import analysis_figures, wording
from phenoloom.report.canvas import BLUE, GREY, INK, VERMILLION, Picture, as_percent, plot, styled
from phenoloom.results.phenotypes import (
    Phenotype,
)
from phenoloom.results.study import (
    ReportData,
)

_DIRECTIONS = {"higher": VERMILLION, "lower": BLUE, "unclear": "#66707A"}
MAX_NAMED = 20
_METHODS = {"model": ("Phenotypes", BLUE, "o-"), "reference": ("Regression on all codes", GREY, "s--")}


@styled
def risk_map(report: ReportData) -> Picture:
    """How common each phenotype is, against its odds ratio (Kim et al. 2017, Fig. 4)."""
    mapped = _mapped(report)
    named = len(mapped) <= MAX_NAMED
    figure, axes = plot(
        10.5,
        4.4,
        "Share of stays that are members",
        f"{report.terms.effect}, adjusted (95% interval)",
        right=4.1 if named else 0.2,
    )
    shares = np.array([each.prevalence for each in mapped])
    ratios, lows, highs = np.array([each.odds_ratio for each in mapped]).T
    colours = [_DIRECTIONS[wording.direction(each)] for each in mapped]
    axes.vlines(shares, lows, highs, colors=colours, alpha=0.4)
    axes.scatter(shares, ratios, s=210, c=colours, edgecolors="white", zorder=3)
    for each, share, ratio in zip(mapped, shares, ratios, strict=True):
        axes.text(
            share,
            ratio,
            str(each.number),
            color="white",
            size=8,
            weight="bold",
            ha="center",
            va="center_baseline",
        )
    for line, each in enumerate(
        sorted(mapped, key=lambda each: -(each.odds_ratio or [1])[0]) if named else ()
    ):
        label, colour = (
            f"{each.number}. {wording.shorten(each.name, 56)}",
            _DIRECTIONS[wording.direction(each)],
        )
        axes.text(1.04, 0.97 - 0.054 * line, label, transform=axes.transAxes, size=9, color=colour)
    axes.axhline(1, color=INK, linewidth=0.6)
    axes.set(yscale="log", xlim=(0.85 * min(shares), 1.08 * max(shares)))
    axes.xaxis.set_major_formatter(as_percent)
    axes.xaxis.set_major_locator(MaxNLocator(steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.yaxis.set_minor_locator(NullLocator())
    return figure


def _mapped(report: ReportData) -> list[Phenotype]:
    return [each for each in report.phenotypes if each.odds_ratio and each.prevalence and not each.leaning]


@styled
def roc(report: ReportData) -> Picture:
    """The held-out ROC curves, through the edges of the risk groups."""
    figure, axes = plot(4.7, 4.3, "1 − specificity", "Sensitivity")
    axes.plot([0, 1], [0, 1], ":", color=GREY, linewidth=1)
    for method, (name, colour, style) in _METHODS.items():
        if scores := getattr(report.performance, method):
            cells = [(each.stays - each.events, each.events) for each in reversed(scores.bins)]
            totals = np.cumsum([(0, 0), *cells], axis=0)
            label = f"{name}, {report.terms.score} {scores.auc[0]:.2f}"
            axes.plot(*(totals / totals[-1]).T, style, color=colour, markersize=3, label=label, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.legend(loc="lower right")
    return figure


@styled
def calibration(report: ReportData) -> Picture:
    """The observed rate in each risk group, against its mean held-out risk."""
    figure, axes = plot(4.7, 4.3, "Risk given by the model", "Observed rate")
    top = 0.02
    for method, (name, colour, style) in _METHODS.items():
        if scores := getattr(report.performance, method):
            points = np.array([(each.predicted, each.rate) for each in scores.bins], dtype=float)
            axes.plot(*points.T, style, color=colour, markersize=4, linewidth=1, label=name, clip_on=False)
            top = min(1, max(top, 1.1 * np.nanmax(points)))
    axes.plot([0, top], [0, top], ":", color=GREY, linewidth=1)
    axes.set(xlim=(0, top), ylim=(0, top))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(as_percent)
    axes.legend(loc="upper left")
    return figure


@styled
def auc_by_step(report: ReportData) -> Picture:
    """The held-out AUC of the risk at each step, from the events up to that step."""
    values, lows, highs = np.transpose(report.performance.by_step if report.performance else [])
    figure, axes = plot(9.5, 3, "Events known up to and including", "AUC (95% interval)")
    steps = np.arange(len(values))
    axes.fill_between(steps, lows, highs, color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(steps, values, "o-", color=BLUE)
    axes.axhline(0.5, color=GREY, linestyle=":")
    ticks = steps[:: 1 + len(steps) // 12]
    axes.set_xticks(ticks, [wording.step_label(report.settings["step"], tick) for tick in ticks])
    axes.set(ylim=(min(0.45, lows.min()), 1))
    return figure


@styled
def stability(report: ReportData) -> Picture:
    """Each phenotype's similarity to its counterpart in each refit, and the mean."""
    figure, axes = plot(9.5, 2.8, "Phenotype", "Similarity in refits")
    similarities = np.array(report.refits)
    means, numbers = similarities.mean(axis=0), 1 + np.arange(similarities.shape[1])
    axes.bar(
        numbers,
        means,
        0.7,
        color=np.where(means.round(2) < report.rules.stable, VERMILLION, BLUE).tolist(),
        alpha=0.45,
    )
    axes.plot(np.tile(numbers, len(similarities)), similarities.ravel(), ".", color=INK, markersize=4)
    axes.axhline(report.rules.stable, color=INK, linestyle="--", linewidth=0.8)
    axes.set(ylim=(0, 1.04), xlim=(0.4, len(numbers) + 0.6))
    axes.xaxis.set_major_locator(MaxNLocator(25, integer=True, min_n_ticks=1))
    return figure


@styled
def choice(report: ReportData, name: str) -> Picture:
    """Held-out loss and stability for each rank, or window, that was tried."""
    tried = report.choices[name]
    figure, axes = plot(9.5, 3, name.capitalize(), "Held-out loss", right=0.75)
    twin = axes.twinx()
    lines = axes.plot(tried.values, tried.losses, "o-", color=BLUE, label="Loss (left; lower is better)")
    lines += twin.plot(tried.values, tried.stabilities, "s--", color=GREY, label="Stability (right)")
    lines.append(axes.axvline(tried.chosen, color=VERMILLION, label=f"Chosen: {tried.chosen}"))
    twin.set(ylim=(0, 1.04), ylabel="Stability")
    twin.spines["right"].set_visible(True)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    twin.legend(handles=lines, loc="center right")
    return figure


@styled
def phenotypes(report: ReportData, numbers: Sequence[int] | None = None, most_codes: int = 10) -> Picture:
    """The leading codes of the numbered phenotypes, or of all: bars, or a heat map for one with an order."""
    chosen = [each for each in report.phenotypes if numbers is None or each.number in numbers]
    rows = [wording.leading_codes(each, most_codes) for each in chosen]
    steps, columns = report.steps, min(2, max(len(chosen), 1))
    height = 3 + max(map(len, rows), default=0)
    lines = height * max(-(-len(chosen) // columns), 1)
    # One plot holds every panel, in units of a panel's width and a line of text: a plot apiece is slow.
    figure = Picture(figsize=(5.6 * columns, 0.21 * lines))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, columns), ylim=(lines, 0))
    axes.set_axis_off()
    boxes, colours = [], []
    for place, (phenotype, codes) in enumerate(zip(chosen, rows, strict=True)):
        left, top = place % columns, place // columns * height
        heading = wording.shorten(f"{phenotype.number}. {phenotype.name}", 66)
        axes.text(left + 0.02, top + 1, heading, weight="bold")
        span = wording.span(phenotype)
        cell = 0.42 / (steps if span > 1 else 1)
        for step in range(0, span, 1 + steps // 6) if span > 1 else ():
            label = wording.lag_label(report.settings["step"], step)
            axes.text(left + 0.55 + cell * step, top + 1.9, label, size=7)
        for line, row in enumerate(codes, top + 2):
            axes.text(left + 0.02, line + 0.75, wording.shorten(row.label, 46), size=9)
            for step, weight in enumerate(row.weights[:span]):
                share = weight / wording.peak(phenotype.codes[0])
                begin = left + 0.55 + cell * step
                end = begin + (0.96 if span > 1 else share) * cell
                boxes.append([(begin, line + 0.1), (end, line + 0.1), (end, line + 0.9), (begin, line + 0.9)])
                colours.append(to_rgba(BLUE, 0.04 + 0.96 * share if span > 1 else 1))
    axes.add_collection(PolyCollection(boxes, facecolors=colours, linewidths=0), autolim=False)
    return figure


def available(report: ReportData) -> dict[str, Callable[..., Picture]]:
    """By name, the figures that this report can fill."""
    scores = report.performance
    curves = scores and len(scores.model.bins) > 2
    drawn: dict[str, Any] = {
        "phenotypes": phenotypes,
        "risk_map": len(_mapped(report)) > 1 and risk_map,
        "roc": curves and roc,
        "calibration": curves and calibration,
        "auc_by_step": scores and len(scores.by_step) > 1 and auc_by_step,
        "stability": report.refits and stability,
    }
    drawn |= analysis_figures.available(report)
    drawn |= {name: partial(choice, name=name) for name in report.choices}
    return {name: partial(draw, report) for name, draw in drawn.items() if draw}
