"""The one table that cicbench shows.

It renders itself as Markdown. `ui.terminal` prints it, `report.latex` sets it in LaTeX, and a
board's page has the HTML.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

_NUMBER_OR_INTERVAL = r"-?[0-9][0-9.,%]*( to -?[0-9.]+)?( \(.*\))?"


class Heading(NamedTuple):
    name: str
    higher_is_better: bool | None = None
    part: str = ""
    """A task, say. In LaTeX, neighbours with the same `name` then stand under it together."""
    key: str = ""
    """What the code calls the column. A user's metric may have the same name as another."""

    @property
    def arrow(self) -> str:
        return {True: " ↑", False: " ↓", None: ""}[self.higher_is_better]

    @property
    def better(self) -> str:
        return {True: "higher", False: "lower", None: ""}[self.higher_is_better]

    def __str__(self) -> str:
        return f"{self.name} on {self.part}" if self.part else self.name


class Cell(NamedTuple):
    """A mean with its spread and its marks, as a paper shows it."""

    mean: str = ""
    """Empty if it is undefined."""
    sd: str = ""
    is_best: bool = False
    is_marked: bool = False
    is_text: bool = False
    """Whether `mean` is a setting as it was typed, which LaTeX must not read as a formula."""

    def __str__(self) -> str:
        return (self.mean or "–") + f" ± {self.sd}" * bool(self.sd) + " *" * self.is_marked


class Table(NamedTuple):
    """Its cells are text, numbers or `Cell`s. Whole numbers are formatted as they are shown."""

    title: str
    header: Sequence[str | Heading]
    rows: Sequence[Sequence[Any]]
    about: str = ""
    """What a reader should know of it."""

    @property
    def headings(self) -> list[Heading]:
        return [Heading(each, key=each) if isinstance(each, str) else each for each in self.header]

    def cells(self) -> list[list[str]]:
        return [list(map(_text, row)) for row in self.rows]

    def is_numeric(self, column: int) -> bool:
        cells = (row[column] for row in self.rows)
        return column > 0 and any(
            isinstance(cell, Cell) or re.fullmatch(_NUMBER_OR_INTERVAL, str(cell)) for cell in cells
        )

    def markdown(self, arrows: bool = False) -> str:
        header = [as_markdown(f"{each}{each.arrow * arrows}") for each in self.headings]
        rule = ["--:" if self.is_numeric(column) else "---" for column in range(len(header))]
        rows = (list(map(_markdown_cell, row)) for row in self.rows)
        return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def _text(cell: object) -> str:
    return f"{cell:,}" if isinstance(cell, int) else str(cell)


def _markdown_cell(cell: object) -> str:
    text = as_markdown(_text(cell))
    if isinstance(cell, Cell) and cell.is_best:
        return f"**{cell.mean}**{text.removeprefix(cell.mean)}"
    return text


def as_markdown(text: str) -> str:
    """Text that a Markdown page shows as typed."""
    return re.sub(r"[\\`*_\[\]<>|$&~#]", r"\\\g<0>", " ".join(text.split()))


def number_text(value: float | None, digits: int = 4, absent: str = "undefined") -> str:
    return absent if value is None else f"{value:z.{digits}f}"


def interval_text(low: float | None, high: float | None, digits: int = 4) -> str:
    return "" if low is None else f"{number_text(low, digits)} to {number_text(high, digits)}"
