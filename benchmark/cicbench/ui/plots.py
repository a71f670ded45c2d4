"""One style for every plot: safe for colour-blind readers, with users' text shown as typed."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

# Okabe and Ito's palette, less its yellow, which is faint on white.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_LETTERS_AN_INCH = 11
MOST_NAMED_TASKS = 20
"""A plot of more tasks than this gives their numbers, and not their names."""
_MARKERS = "osD^vPX*"
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 11,
    "font.size": 10,
    "legend.frameon": False,
    "svg.fonttype": "none",  # text stays text, to select and to edit
    "svg.hashsalt": "cicbench",  # the same plot is the same file
    "text.parse_math": False,
    "text.usetex": False,
}


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def series_style(index: int) -> dict[str, Any]:
    """Series differ in marker as well as in colour."""
    return {"color": colour(index), "marker": _MARKERS[index % len(_MARKERS)]}


@contextmanager
def figure(
    path: Path, title: str, width: float, height: float, also_svg: bool = False
) -> Iterator[Figure]:
    """Draw on the figure, and it is saved as the block ends. Sizes are in inches."""
    with matplotlib.rc_context(_STYLE):
        drawing = Figure((width, height), layout="constrained")
        # matplotlib's own wrapping reads text between two $ as a formula, whatever it is told.
        drawing.suptitle(textwrap.fill(title, int(width * _LETTERS_AN_INCH)))
        yield drawing
        drawing.savefig(path, dpi=110, metadata={"Title": title, "Software": None})
        if also_svg:
            metadata = {"Title": title, "Creator": None, "Date": None}
            drawing.savefig(path.with_suffix(".svg"), metadata=metadata)


def panels(drawing: Figure, count: int, columns: int, **sharing: Any) -> list[Axes]:
    """`count` axes, in rows of up to `columns`."""
    grid = drawing.subplots(-(-count // columns), min(count, columns), squeeze=False, **sharing)
    for spare in grid.flat[count:]:
        spare.remove()
    return list(grid.flat[:count])


def mark_tasks(axis: Axis, names: Sequence[str], by_name: bool = True, shift: float = 0) -> None:
    """Mark an axis on which the first task is at 1, moved by `shift`."""
    if by_name and len(names) <= MOST_NAMED_TASKS:
        axis.set_ticks(np.arange(len(names)) + 1 + shift, names)
        if isinstance(axis, XAxis) and len(names) > 3:
            axis.set_ticklabels(names, rotation=35, ha="right", rotation_mode="anchor")
    else:
        steps = MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]).tick_values(1, len(names))
        numbers = sorted({1, *(int(step) for step in steps if 1 <= step <= len(names))})
        axis.set_ticks(np.add(numbers, shift), list(map(str, numbers)))


def heat_map(
    axes: Axes, matrix: ArrayLike, names: Sequence[str], top: float = 1, form: str | None = ".0%"
) -> AxesImage:
    """Draw a square matrix of numbers from 0 to `top`. NaN is left blank.

    Each number is written in its cell in the format `form`. With None, the caller should add a
    colour bar, and the columns are numbered.
    """
    edges = 0.5, len(names) + 0.5
    image = axes.imshow(matrix, cmap="Blues", vmin=0, vmax=top, extent=(*edges, *edges[::-1]))
    numbered = [f"{name} ({number})" for number, name in enumerate(names, start=1)]
    mark_tasks(axes.xaxis, names, by_name=form is not None)
    mark_tasks(axes.yaxis, names if form else numbered)
    if form:
        axes.set_xticklabels(names, rotation=30, ha="right")
        for (row, column), value in np.ndenumerate(np.array(matrix)):
            if not np.isnan(value):
                ink = "white" if value > 0.6 * top else "black"
                axes.text(column + 1, row + 1, f"{value:{form}}", ha="center", va="center", c=ink)
    return image
