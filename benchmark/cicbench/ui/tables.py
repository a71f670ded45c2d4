"""Tables to show, in a terminal or on a page."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_NUMBER_OR_INTERVAL = r"-?[0-9][0-9.,%]*( to -?[0-9.]+)?"


class Table(NamedTuple):
    """A table to show. Whole numbers are formatted by whoever shows it."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def cells(self) -> list[list[str]]:
        return [[f"{c:,}" if isinstance(c, int) else str(c) for c in row] for row in self.rows]

    def is_numeric(self, column: int) -> bool:
        cells = (str(row[column]) for row in self.rows)
        return column > 0 and any(re.fullmatch(_NUMBER_OR_INTERVAL, cell) for cell in cells)

    def markdown(self) -> str:
        header, *rows = ([as_markdown(c) for c in row] for row in [self.header, *self.cells()])
        return markdown_table(header, rows, list(map(self.is_numeric, range(len(header)))))


def markdown_table(header: list[str], rows: list[list[str]], is_numeric: list[bool]) -> str:
    """Join cells that are already Markdown."""
    rule = ["--:" if each else "---" for each in is_numeric]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def as_markdown(text: str) -> str:
    """Text that a Markdown page shows as typed."""
    return re.sub(r"[\\`*_\[\]<>|$&~#]", r"\\\g<0>", " ".join(text.split()))


def figure_text(value: float | None, digits: int = 4, absent: str = "undefined") -> str:
    return absent if value is None else f"{value:z.{digits}f}"


def interval_text(low: float | None, high: float | None, digits: int = 4) -> str:
    return "" if low is None else f"{figure_text(low, digits)} to {figure_text(high, digits)}"
