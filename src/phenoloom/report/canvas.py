"""The look that all figures share. Users' labels are drawn as they are, never as mathematics."""

import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# From Okabe and Ito's palette, which people with any common colour blindness can tell apart.
BLUE, VERMILLION, GREY, INK = "#0072B2", "#D55E00", "#8A939B", "#1F2933"

_STYLE: Any = {
    "axes.edgecolor": GREY,
    "axes.spines.right": False,
    "axes.spines.top": False,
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

    def to_svg(self) -> str:
        text = io.StringIO()
        with mpl.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            self.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        return text.getvalue()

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
