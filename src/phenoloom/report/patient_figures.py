"""Figures of one stay, for notebooks. They are patient-level, so none of them enters a report."""

from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator

from phenoloom.report import wording
from phenoloom.report.canvas import BLUE, Picture, as_percent, plot, styled

MAX_CODES = 40


@styled
def record(
    observed: np.ndarray,
    pathway: np.ndarray,
    reconstruction: np.ndarray,
    labels: Sequence[str],
    names: Sequence[str],
    step: str | None = None,
    early: int = 0,
) -> Picture:
    """A stay's (codes, steps) record beside its (phenotypes, starts) pathway and its reconstruction.

    The pathway's first `early` starts lie before admission, and are drawn on the first step.
    """
    pathway = np.maximum.reduceat(pathway, np.r_[0, early + 1 : pathway.shape[1]], axis=1)
    salience = 2 * np.nanmax(observed, axis=1).clip(0, 1) + reconstruction.max(axis=1).clip(0, 1)
    codes = np.argsort(-salience, kind="stable")[: np.clip((salience > 0.3).sum(), 1, MAX_CODES)]
    codes = codes[np.argsort(np.argmax(observed[codes] + reconstruction[codes] > 0.5, axis=1), kind="stable")]
    used = np.flatnonzero(pathway.max(axis=1) >= min(0.05, pathway.max()))
    starts = np.pad(pathway[used], ((0, 0), (0, max(observed.shape[1] - pathway.shape[1], 0))))
    figure = Picture(figsize=(11, 1.8 + 0.22 * (len(codes) + len(used))), layout="constrained")
    layout = [["Record", "Reconstruction"], [".", "Pathway: where each phenotype starts"]]
    panels = figure.subplot_mosaic(layout, height_ratios=[len(codes), len(used)], sharex=True)  # type: ignore[arg-type]
    contents = (
        (observed[codes], [labels[code] for code in codes], "Greys"),
        (reconstruction[codes], [""] * len(codes), "Blues"),
        (starts, [f"{number + 1}. {names[number]}" for number in used.tolist()], "Oranges"),
    )
    for (heading, axes), (values, texts, colours) in zip(panels.items(), contents, strict=True):
        extent = (0.5, values.shape[1] + 0.5, len(values) - 0.5, -0.5)
        axes.imshow(values, cmap=colours, vmin=0, vmax=1, aspect="auto", interpolation="none", extent=extent)
        axes.set(title=heading, xlabel=wording.step_unit(step).capitalize(), yticks=[])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.tick_params(labelbottom=True)
        for line, text in enumerate(texts):
            place = axes.get_yaxis_transform()
            label = axes.text(
                -0.02, line, wording.shorten(text, 48), transform=place, ha="right", va="center"
            )
            label.set_in_layout(values is not starts)
    return figure


@styled
def risk_curve(risks: np.ndarray, step: str | None = None) -> Picture:
    """A stay's risk at each step, from its events up to that step."""
    figure, axes = plot(7, 3, wording.step_unit(step).capitalize(), "Risk")
    axes.plot(1 + np.arange(len(risks)), risks, "o-", color=BLUE)
    axes.set_ylim(0, min(1, 1.2 * risks.max()))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(as_percent)
    return figure
