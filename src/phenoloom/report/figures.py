"""The report's figures. Each takes a `ReportData`, as in `report.json`, and gives a Matplotlib figure."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from phenoloom.report import analysis_figures, diagrams, wording
from phenoloom.report.canvas import BLUE, GREY, INK, PAGE_WIDTH, VERMILLION, Picture, as_percent, plot, styled
from phenoloom.results.phenotypes import (
    Phenotype,
)
from phenoloom.results.study import (
    ReportData,
)

_DIRECTIONS = {"higher": VERMILLION, "lower": BLUE, "unclear": "#66707A"}
MAX_NAMED = 20  # in the risk map's key; the cards name any more
_METHODS = {"model": ("Phenotypes", BLUE, "o-"), "reference": ("Regression on all codes", GREY, "s--")}


@styled
def risk_map(report: ReportData) -> Picture:
    """How common each phenotype is, against its odds ratio (Kim et al. 2017, Fig. 4)."""
    mapped = _mapped(report)
    named = sorted(mapped, key=lambda each: -(each.odds_ratio or [1])[0]) if len(mapped) <= MAX_NAMED else []
    key = [(each, wording.wrap(f"{each.number}. {each.name}", 42)) for each in named]
    height = max(3.9, 0.3 + sum(0.145 * len(lines) + 0.05 for _, lines in key))
    right = 2.9 if key else 0.2
    x, y = f"Share of {wording.units(report)} that are members", f"{report.terms.effect} (95% interval)"
    figure, axes = plot(PAGE_WIDTH, height, x, y, right=right)
    shares = np.array([each.prevalence for each in mapped])
    ratios, lows, highs = np.array([each.odds_ratio for each in mapped]).T
    colours = [_DIRECTIONS[wording.direction(each)] for each in mapped]
    axes.vlines(shares, lows, highs, colors=colours, alpha=0.4, linewidth=1)
    axes.scatter(shares, ratios, s=28, c=colours, zorder=3)
    axes.axhline(1, color=INK, linewidth=0.6)
    axes.set(yscale="log", xlim=(0, 1.12 * max(shares)), ylim=(min(*lows, 1) / 1.2, max(*highs, 1) * 1.2))
    points = axes.transData.transform(np.column_stack([shares, ratios])) / figure.dpi
    for each, place, colour in zip(mapped, _apart(points), colours, strict=True):
        options: Any = {"transform": figure.dpi_scale_trans, "ha": "center", "va": "center_baseline"}
        axes.text(place[0], place[1], str(each.number), color=colour, size=9, weight="bold", **options)
    top = height - 0.15
    for each, lines in key:
        left, colour = 1 - (right - 0.15) / PAGE_WIDTH, _DIRECTIONS[wording.direction(each)]
        figure.text(left, top / height, "\n    ".join(lines), size=9, color=colour, va="top")
        top -= 0.145 * len(lines) + 0.05
    axes.xaxis.set_major_formatter(as_percent)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(LogLocator(subs=_ratio_ticks(max(*highs, 1) / min(*lows, 1))))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.yaxis.set_minor_locator(NullLocator())
    return figure


def _ratio_ticks(spread: float) -> tuple[float, ...]:
    """The ticks in each decade of an axis whose ends differ by this factor."""
    return (1, 1.5, 2, 3, 5, 7) if spread < 8 else (1, 2, 5) if spread < 300 else (1,)


def _apart(points: np.ndarray) -> np.ndarray:
    """For each point, in inches, the nearest place for its number that no point or earlier number takes."""
    angles, room = np.linspace(0, 2 * np.pi, 8, endpoint=False), 0.13
    around = np.vstack([reach * room * np.c_[np.cos(angles), np.sin(angles)] for reach in (1.01, 1.6, 2.2)])
    taken = points
    for point in points:
        clearance = np.linalg.norm((point + around)[:, None] - taken, axis=2).min(axis=1)
        taken = np.vstack([taken, point + around[np.argmax(np.minimum(clearance, room))]])
    return taken[len(points) :]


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
    figure, axes = plot(
        PAGE_WIDTH, 3, "Events known up to and including", f"{report.terms.score} (95% interval)"
    )
    steps = np.arange(len(values))
    axes.fill_between(steps, lows, highs, color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(steps, values, "o-", color=BLUE)
    axes.axhline(0.5, color=GREY, linestyle=":")
    ticks = steps[:: 1 + len(steps) // 8]
    axes.set_xticks(ticks, [wording.step_label(report.settings["step"], tick) for tick in ticks])
    axes.set(ylim=(min(0.45, lows.min()), 1))
    return figure


@styled
def stability(report: ReportData) -> Picture:
    """Each phenotype's similarity to its counterpart in each refit, and the mean."""
    figure, axes = plot(PAGE_WIDTH, 2.8, "Phenotype", "Similarity in refits")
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
    axes.xaxis.set_major_locator(MaxNLocator(20, integer=True, min_n_ticks=1))
    return figure


@styled
def choice(report: ReportData, name: str) -> Picture:
    """Held-out loss and stability for each rank, or window, that was tried."""
    tried = report.choices[name]
    figure, axes = plot(PAGE_WIDTH, 3, name.capitalize(), "Held-out loss", right=0.75)
    twin = axes.twinx()
    lines = axes.plot(tried.values, tried.losses, "o-", color=BLUE, label="Loss (left; lower is better)")
    lines += twin.plot(tried.values, tried.stabilities, "s--", color=GREY, label="Stability (right)")
    lines.append(axes.axvline(tried.chosen, color=VERMILLION, label=f"Chosen: {tried.chosen}"))
    twin.set(ylim=(0, 1.04), ylabel="Stability")
    twin.spines["right"].set_visible(True)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    twin.legend(handles=lines, loc="center right")
    return figure


def available(report: ReportData) -> dict[str, Callable[..., Picture]]:
    """By name, the figures that this report can fill."""
    scores = report.performance
    curves = scores and len(scores.model.bins) > 2
    drawn: dict[str, Any] = {
        "flow": report.cohort.stays and diagrams.flow,
        "phenotypes": diagrams.phenotypes,
        "risk_map": len(_mapped(report)) > 1 and risk_map,
        "roc": curves and not report.terms.horizon and roc,
        "calibration": curves and calibration,
        "auc_by_step": scores and len(scores.by_step) > 1 and auc_by_step,
        "stability": report.refits and stability,
    }
    drawn |= analysis_figures.available(report)
    drawn |= {name: partial(choice, name=name) for name in report.choices}
    return {name: partial(draw, report) for name, draw in drawn.items() if draw}
