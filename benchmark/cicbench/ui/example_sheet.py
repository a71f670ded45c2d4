"""A figure of photographs, each beside a small table of its captions."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from cicbench.ui import plots

_POINTS = 7
_LINE = 1.25 * _POINTS / 72  # this and the other lengths are in inches
_GAP = 0.07
_MOST_LINES = 6
_BOLD: dict[str, Any] = {"weight": "bold"}
_FAINT: dict[str, Any] = {"color": "0.35"}


class Example(NamedTuple):
    photograph: Image.Image
    heading: str
    human: str
    captions: Mapping[str, tuple[str | None, str | None]]
    """By entry, when just learned and at the end. None was not given."""


class _Text(NamedTuple):
    text: str
    left: float
    right: float
    style: dict[str, Any] = {}  # noqa: RUF012


class _Sheet:
    """Lays out from the top down, since the figure's height is known only at the end."""

    def __init__(self) -> None:
        self.depth = _GAP / 2
        self.lines: list[tuple[float, float, str, dict[str, Any]]] = []

    def add_row(self, *cells: _Text) -> None:
        wrapped = [_wrapped(cell) for cell in cells]
        for cell, lines in zip(cells, wrapped, strict=True):
            for number, line in enumerate(lines):
                self.lines.append(
                    (cell.left, self.depth + _LINE * (number + 0.8), line, cell.style)
                )
        self.depth += _LINE * (max(map(len, wrapped)) + 0.25)


def example_sheet(examples: Sequence[Example], note: str, width: float) -> Figure:
    side, edge = min(1.1, 0.24 * width), width - _GAP / 2
    longest = max(
        plots.text_width(name, _POINTS, **_BOLD) for name in ["human", *examples[0].captions]
    )
    names = side + _GAP, side + _GAP + min(longest, 0.17 * width) + 0.01
    start = names[1] + _GAP
    middle = (start + edge) / 2
    stages = (start, middle - _GAP / 2), (middle + _GAP / 2, edge)

    sheet, rules, tops = _Sheet(), [], []
    sheet.add_row(_Text("just learned", *stages[0], _BOLD), _Text("at the end", *stages[1], _BOLD))
    for example in examples:
        rules.append(sheet.depth)
        sheet.depth = top = sheet.depth + _GAP
        sheet.add_row(_Text(example.heading, names[0], edge, _FAINT))
        italic = {"style": "italic"}
        sheet.add_row(_Text("human", *names, _BOLD), _Text(example.human, start, edge, italic))
        for name, captions in example.captions.items():
            cells = (_caption(text, *place) for text, place in zip(captions, stages, strict=True))
            sheet.add_row(_Text(name, *names, _BOLD), *cells)
        photograph = example.photograph
        tall = side * min(1, photograph.height / photograph.width)
        sheet.depth = max(sheet.depth, top + tall + _GAP)
        tops.append((top, tall))
    rules.append(sheet.depth)
    sheet.depth += _GAP / 2
    sheet.add_row(_Text(note, 0, edge, _FAINT))

    height = sheet.depth
    with plots.styled(width, height) as drawing:
        drawing.set_layout_engine("none")
        for left, depth, text, style in sheet.lines:
            drawing.text(left / width, 1 - depth / height, text, size=_POINTS, **style)
        for depth in rules:
            drawing.add_artist(Line2D([0, 1], [1 - depth / height] * 2, color="0.6", lw=0.4))
        for example, (top, tall) in zip(examples, tops, strict=True):
            axes = drawing.add_axes((0, 1 - (top + tall) / height, side / width, tall / height))
            axes.imshow(example.photograph)
            axes.set_axis_off()
    return drawing


def _caption(text: str | None, left: float, right: float) -> _Text:
    if text and text.strip():
        return _Text(text, left, right)
    return _Text("(not given)" if text is None else "(empty)", left, right, _FAINT)


def _wrapped(cell: _Text) -> list[str]:
    """Break between words where that is possible, and cut a caption that runs on and on."""
    font = {key: value for key, value in cell.style.items() if key != "color"}
    rest, lines = " ".join(cell.text.split()), list[str]()
    while rest and len(lines) < _MOST_LINES:
        end = min(len(rest), 200)
        while end > 1 and plots.text_width(rest[:end], _POINTS, **font) > cell.right - cell.left:
            space = rest.rfind(" ", 0, end)
            end = space if space > 0 else end - 1
        lines.append(rest[:end])
        rest = rest[end:].lstrip()
    return [*lines[:-1], f"{lines[-1][:-2]}…"] if rest else lines
