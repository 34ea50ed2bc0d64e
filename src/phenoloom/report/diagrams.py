"""The figures that are mostly text: the flow of the cohort, and the phenotypes' codes.

Each is drawn on one sheet, in inches, since a Matplotlib plot for each panel would be slow.
"""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba

from phenoloom.report import wording
from phenoloom.report.canvas import BLUE, INK, PAGE_WIDTH, Picture, sheet, styled
from phenoloom.results.phenotypes import Code, Phenotype
from phenoloom.results.study import ReportData

_LINE = 0.145  # the height of a line of text
_PANEL = PAGE_WIDTH / 2
_LABELS, _PLOT = 2.25, 1.1  # a panel's widths


@styled
def flow(report: ReportData) -> Picture:
    """From the source to the cohort, with those left out at the side."""
    boxes = [(box.kept, wording.wrap(f"{box.size} {box.text}", 36)) for box in wording.flow(report)]
    heights = [0.17 * len(lines) + 0.2 for _, lines in boxes]
    figure, axes = sheet(4.7, sum(heights) + 0.15 * len(boxes) + 0.05)
    top, spine, frames, strokes = 0.1, 1.4, [], []
    for place, ((kept, lines), height) in enumerate(zip(boxes, heights, strict=True)):
        left, middle = 0.05 if kept else 1.95, top + height / 2
        frames.append(_box(left, top, 2.7, height))
        axes.text(left + 1.35, middle, "\n".join(lines), ha="center", va="center", size=9.5)
        if not kept:
            strokes += [[(spine, top - 0.15), (spine, top + height)], [(spine, middle), (left, middle)]]
            strokes.append([(left - 0.07, middle - 0.04), (left, middle), (left - 0.07, middle + 0.04)])
        elif place:
            strokes.append([(spine, top - 0.15), (spine, top)])
            strokes.append([(spine - 0.04, top - 0.07), (spine, top), (spine + 0.04, top - 0.07)])
        top += height + 0.15
    axes.add_collection(PolyCollection(frames, facecolors="none", edgecolors=INK, linewidths=0.8))
    axes.add_collection(LineCollection(strokes, colors=INK, linewidths=0.8))
    return figure


@styled
def phenotypes(report: ReportData, numbers: Sequence[int] | None = None, most_codes: int = 10) -> Picture:
    """The leading codes of the numbered phenotypes, or of all: bars, or a heat map for one with an order."""
    chosen = [
        each for each in wording.found(report) if each.codes and (not numbers or each.number in numbers)
    ]
    figure, axes = sheet(_PANEL * min(2, max(len(chosen), 1)), 1)
    top = 0.1
    for first in range(0, len(chosen), 2):
        pair = enumerate(chosen[first : first + 2])
        top = max(_panel(axes, report, each, most_codes, side * _PANEL, top) for side, each in pair)
    figure.set_figheight(top)
    axes.set_ylim(top, 0)
    return figure


def _panel(axes: Axes, report: ReportData, phenotype: Phenotype, most: int, left: float, top: float) -> float:
    """Draw one phenotype, and return where it ends."""
    title = wording.wrap(f"{phenotype.number}. {phenotype.name}", 44)
    axes.text(left + 0.05, top, "\n".join(title), weight="bold", size=9, va="top")
    codes, heaviest = wording.leading_codes(phenotype, most), wording.peak(phenotype.codes[0])
    first, span, origin = wording.first_step(phenotype), wording.span(phenotype), left + _LABELS
    if span == 1:
        codes.sort(key=wording.peak, reverse=True)
    top = begin = top + _LINE * len(title) + 0.06
    boxes, shades = [], []
    for row in codes:
        lines = wording.wrap(_label(row, codes), 36)
        middle = top + (height := 0.125 * len(lines) + 0.035) / 2
        axes.text(origin - 0.05, middle, "\n".join(lines), size=8, ha="right", va="center_baseline")
        for step, weight in enumerate(row.weights[first : first + span]):
            length = 0.96 / span if span > 1 else weight / heaviest
            boxes.append(_box(origin + _PLOT * step / span, middle - 0.06, _PLOT * length, 0.12))
            shades.append(to_rgba(BLUE, 0.04 + 0.96 * weight / heaviest if span > 1 else 1))
        top += height
    if span > 1:
        steps = range(0, span, 1 + (span - 1) // 3)
        ticks = {(step + 0.5) / span: wording.lag_label(report.settings["step"], step) for step in steps}
        meaning = f"Darkest: weight {heaviest:.2g}"
    else:
        ticks, meaning = {0: "0", 1: f"{heaviest:.2g}"}, "Weight"
    strokes = [[(origin, begin), (origin, top), (origin + _PLOT, top)]]
    for share, text in ticks.items():
        strokes.append([(origin + _PLOT * share, top), (origin + _PLOT * share, top + 0.04)])
        axes.text(origin + _PLOT * share, top + 0.15, text, size=7, ha="center")
    axes.text(origin + _PLOT / 2, top + (0.28 if span > 1 else 0.15), meaning, size=7, ha="center")
    axes.add_collection(PolyCollection(boxes, facecolors=shades, linewidths=0), autolim=False)
    axes.add_collection(LineCollection(strokes, colors=INK, linewidths=0.6), autolim=False)
    return top + 0.38


def _label(row: Code, rows: list[Code]) -> str:
    shared = sum(other.label == row.label for other in rows) > 1
    return f"{row.label} ({row.domain})" if shared else row.label


def _box(left: float, top: float, width: float, height: float) -> list[tuple[float, float]]:
    return [(left, top), (left + width, top), (left + width, top + height), (left, top + height)]
