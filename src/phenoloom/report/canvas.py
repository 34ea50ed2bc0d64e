"""The look that all figures share. Users' labels are drawn as they are, never as mathematics."""

import io
import logging
import warnings
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

# From Okabe and Ito's palette, which people with any common colour blindness can tell apart.
BLUE, VERMILLION, GREY, INK = "#0072B2", "#D55E00", "#8A939B", "#1F2933"

PAGE_WIDTH = 7.1  # inches: two columns of a journal, and what an A4 page prints unscaled

# Matplotlib's own font has no Chinese, Japanese or Korean. These come with Linux, Windows and macOS.
_CJK_FONTS = (
    "Noto Sans CJK JP",
    "WenQuanYi Micro Hei",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Arial Unicode MS",
)

# Some have no bold, of which Matplotlib would warn even for Latin labels.
logging.getLogger("matplotlib.font_manager").addFilter(
    lambda record: not any(font in record.getMessage() for font in _CJK_FONTS)
)

_STYLE: Any = {
    "axes.edgecolor": GREY,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.family": ["sans-serif", *sorted(set(_CJK_FONTS) & set(fontManager.get_font_names()))],
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "phenoloom",
    "text.color": INK,
    "text.parse_math": False,
    "text.usetex": False,
}

Arguments = ParamSpec("Arguments")


class Picture(Figure):
    """A Matplotlib figure that shows itself in a notebook and needs no display."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with mpl.rc_context(_STYLE):
            super().savefig(*args, **kwargs)

    def to_svg(self) -> str:
        """Text stays text, so it can be edited, and the viewer's fonts draw it."""
        return self._encoded("svg", ("Creator", "Date", "Format", "Type")).decode()

    def save(self, folder: Path, name: str) -> str:
        """Write `name`.svg and `name`.pdf, and return the SVG."""
        svg = self.to_svg()
        folder.mkdir(exist_ok=True)
        (folder / f"{name}.svg").write_text(svg, encoding="utf-8")
        (folder / f"{name}.pdf").write_bytes(self._encoded("pdf", ("Creator", "CreationDate", "Producer")))
        return svg

    def _encoded(self, kind: str, stamps: tuple[str, ...]) -> bytes:
        """Without the `stamps` of its metadata, so that equal figures give equal files."""
        file = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            self.savefig(file, format=kind, metadata=dict.fromkeys(stamps))
        return file.getvalue()

    _repr_svg_ = to_svg


def styled(draw: Callable[Arguments, Picture]) -> Callable[Arguments, Picture]:
    @wraps(draw)
    def with_style(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Picture:
        with mpl.rc_context(_STYLE):
            return draw(*args, **kwargs)

    return with_style


def as_percent(share: float, _position: object = None) -> str:
    return f"{100 * share:.3g}%"


def plot(width: float, height: float, x: str, y: str, right: float = 0.2) -> tuple[Picture, Axes]:
    """A figure with one labelled plot. Sizes are in inches; fixed margins spare a costly layout pass."""
    figure = Picture(figsize=(width, height))
    axes = figure.add_axes((0.75 / width, 0.55 / height, 1 - (0.75 + right) / width, 1 - 0.7 / height))
    axes.set(xlabel=x, ylabel=y)
    return figure, axes


def sheet(width: float, height: float) -> tuple[Picture, Axes]:
    """A figure to draw on freely, in inches from its top left corner."""
    figure = Picture(figsize=(width, height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    return figure, axes
