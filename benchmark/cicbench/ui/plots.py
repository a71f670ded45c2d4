"""One style for every plot: safe for colour-blind readers, with users' text shown as typed."""

import io
import math
import textwrap
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, SubFigure
from matplotlib.font_manager import FontProperties
from matplotlib.image import AxesImage
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.textpath import text_to_path
from matplotlib.ticker import AutoLocator, MaxNLocator
from numpy.typing import ArrayLike

from cicbench.storage.outputs import write_whole

# Okabe and Ito's palette, without its yellow, which is faint on white.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_LETTERS_AN_INCH = 11
MOST_NAMED_TASKS = 20
"""A plot of more tasks than this gives their numbers, and not their names."""
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 11,
    "axes.titley": 1,  # finding a place for each title would measure every tick again
    "font.size": 10,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # embedded TrueType, since publishers refuse the default, Type 3
    "savefig.dpi": 110,
    "svg.fonttype": "none",  # text stays text, to select and to edit
    "svg.hashsalt": "cicbench",  # the same plot is the same file
    "text.hinting": "no_hinting",  # much faster, and text is as wide in a PNG as in an SVG
    "text.parse_math": False,
    "text.usetex": False,
}
PAPER_SCALE = 0.7
"""The size of a paper's type and lines, against those of a plot for the screen."""
_PAPER_STYLE = {
    **dict.fromkeys(["font.size", "axes.titlesize", "figure.labelsize"], 10 * PAPER_SCALE),
    **dict.fromkeys(["axes.linewidth", "xtick.major.width", "ytick.major.width"], 0.5),
    **dict.fromkeys(["xtick.major.size", "ytick.major.size", "axes.labelpad"], 2.5),
    **dict.fromkeys(["xtick.major.pad", "ytick.major.pad", "axes.titlepad"], 2.5),
    "lines.linewidth": 1,
    "savefig.dpi": 300,
    "svg.fonttype": "path",  # the letters' own outlines, so that no reader needs the font
}
_LEFT_OUT = {
    ".pdf": ["Creator", "Producer", "CreationDate"],
    ".svg": ["Creator", "Date"],
    ".png": ["Software"],
}
FORMATS = tuple(_LEFT_OUT)
LETTER_WIDTH = 0.08
"""In inches, of an average letter in a plot for the screen."""


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


class _Drawing(Figure):
    """Fonts and ticks are settled as a figure is saved, so it keeps its style for then."""

    style: Any

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with matplotlib.rc_context(self.style):
            super().savefig(*arguments, **options)


@contextmanager
def styled(width: float, height: float, for_paper: bool) -> Iterator[Figure]:
    """Open a figure to draw on, in inches. A paper's has small type."""
    style = _STYLE | _PAPER_STYLE if for_paper else _STYLE
    with matplotlib.rc_context(style):
        drawing = _Drawing((width, height), layout="constrained")
        drawing.style = style
        yield drawing


def set_title(drawing: Figure, title: str) -> None:
    # matplotlib's own wrapping reads text between two $ as a formula, whatever it is told.
    drawing.suptitle(textwrap.fill(title, int(drawing.get_figwidth() * _LETTERS_AN_INCH)))


def save(drawing: Figure, path: Path, title: str) -> None:
    """Write the format that the name ends in, with no date, so that one plot is one file."""
    kind, file = path.suffix.lower(), io.BytesIO()
    metadata = {"Title": title} | dict.fromkeys(_LEFT_OUT[kind])
    # On flat colours, run-length coding is almost as small as the default, and twice as fast.
    options: Any = {"pil_kwargs": {"compress_type": zlib.Z_RLE}} if kind == ".png" else {}
    drawing.savefig(file, format=kind[1:], metadata=metadata, **options)
    write_whole(path, file.getvalue())


def fix_layout(drawing: Figure) -> None:
    """Lay a figure out once, which saving would otherwise do again for each format."""
    FigureCanvasAgg(drawing).figure.set_dpi(_STYLE["savefig.dpi"])  # measure text as a PNG will
    for axis in (axis for axes in drawing.axes for axis in (axes.xaxis, axes.yaxis)):
        if isinstance(locator := axis.get_major_locator(), AutoLocator):
            locator.set_params(nbins=5)  # text takes most of the time
        if not axis.get_label_text():
            axis.set_label_coords(0, 0)  # placing even an empty label measures every tick
    with matplotlib.rc_context(_STYLE):
        ConstrainedLayoutEngine().execute(drawing)
        drawing.set_layout_engine(None)


@contextmanager
def figure(path: Path, title: str, width: float, height: float) -> Iterator[Figure]:
    """Draw on the figure, and it is saved as the block ends."""
    with styled(width, height, for_paper=False) as drawing:
        set_title(drawing, title)
        yield drawing
    save(drawing, path, title)


def text_width(text: str, points: float, **font: Any) -> float:
    """In inches."""
    properties = FontProperties(size=points, **font)
    return float(text_to_path.get_text_width_height_descent(text, properties, False)[0]) / 72


def panels(
    drawing: Figure | SubFigure,
    count: int,
    columns: int,
    sharey: bool = False,
    sharex: bool = False,
) -> list[Axes]:
    """`count` axes, in rows of up to `columns`. A shared axis is drawn only on the outside."""
    grid = drawing.subplots(-(-count // columns), min(count, columns), squeeze=False, sharey=sharey)
    for inner in grid[:, 1:].flat:
        inner.yaxis.set_visible(not sharey)  # ticks take most of the time to draw
    for inner in grid.flat[: max(0, count - columns)]:
        inner.xaxis.set_visible(not sharex)
    for spare in grid.flat[count:]:
        spare.remove()
    return list(grid.flat[:count])


def mark_tasks(axis: Axis, names: Sequence[str], room: float = math.inf, shift: float = 0) -> None:
    """Mark an axis on which the first task is at 1, moved by `shift`.

    The tasks are named if that fits in `room`, in inches for the screen, and else numbered.
    """
    if not axis.get_visible():
        return
    each, is_across = room / len(names), isinstance(axis, XAxis)
    if len(names) <= MOST_NAMED_TASKS and each >= (0.26 if is_across else 0.15):
        axis.set_ticks(np.arange(len(names)) + 1 + shift, names)
        if is_across and each < LETTER_WIDTH * (max(map(len, names)) + 0.5):
            axis.set_ticklabels(names, rotation=35, ha="right", rotation_mode="anchor")
    else:
        steps = MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]).tick_values(1, len(names))
        numbers = sorted({1, *(int(step) for step in steps if 1 <= step <= len(names))})
        axis.set_ticks(np.add(numbers, shift), list(map(str, numbers)))


def heat_map(
    axes: Axes,
    matrix: ArrayLike,
    names: Sequence[str],
    top: float = 1,
    form: str | None = ".0%",
    room: float = math.inf,
) -> AxesImage:
    """Draw a square matrix of numbers from 0 to `top`. NaN is left blank.

    Each number is written in its cell in the format `form`. With None, the caller should add a
    colour bar, and the columns are numbered. `room` is that of `mark_tasks`, for the rows.
    """
    edges = 0.5, len(names) + 0.5
    cells: Any = {"extent": (*edges, *edges[::-1]), "interpolation_stage": "data"}
    image = axes.imshow(matrix, "Blues", vmin=0, vmax=top, interpolation="nearest", **cells)
    numbered = [f"{name} ({number})" for number, name in enumerate(names, start=1)]
    mark_tasks(axes.xaxis, names, math.inf if form else 0)
    mark_tasks(axes.yaxis, names if form else numbered, room)
    if form:
        axes.set_xticklabels(names, rotation=30, ha="right")
        for (row, column), value in np.ndenumerate(np.array(matrix)):
            if not np.isnan(value):
                ink = "white" if value > 0.6 * top else "black"
                axes.text(column + 1, row + 1, f"{value:{form}}", ha="center", va="center", c=ink)
    return image
