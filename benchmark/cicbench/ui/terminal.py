"""Printing to the terminal."""

import io
import sys
from collections.abc import Sequence
from typing import Literal

from cicbench.ui.tables import Table

_GAP, _LONGEST_WORD = 3, 24


def print_tables(*tables: Table) -> None:
    import rich.table  # slow to import, and `--help` does without it
    from rich import box
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000  # in a file or a pipe, nothing is folded
    for table in tables:
        rows, header = table.cells(), list(map(str, table.header))
        widths = [_least_width(texts) for texts in zip(header, *rows, strict=True)]
        console.print(table.title, style="bold", soft_wrap=True)
        for columns in _side_by_side(widths, console.width):
            drawn = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
            for at in columns:
                side: Literal["left", "right"] = "right" if table.is_numeric(at) else "left"
                # rich overruns the width if it has to narrow columns that are at their least.
                is_least = console.is_terminal and all(len(row[at]) <= widths[at] for row in rows)
                most = widths[at] if is_least else None
                drawn.add_column(
                    header[at], justify=side, overflow="fold", min_width=widths[at], width=most
                )
            for row in rows:
                drawn.add_row(*(row[at] for at in columns))
            console.print(drawn, crop=False)
            console.print()


def _least_width(texts: Sequence[str]) -> int:
    """A column may fold between words, but not inside a word or a number."""
    longest = max((len(word) for text in texts for word in text.split()), default=0)
    return min(longest, _LONGEST_WORD)


def _side_by_side(widths: list[int], room: int) -> list[list[int]]:
    """Cut a table that is too wide into several, each of which starts with its first column."""
    parts = [[0]]
    for column in range(1, len(widths)):
        if parts[-1][1:] and sum(widths[at] + _GAP for at in parts[-1]) + widths[column] > room:
            parts.append([0])
        parts[-1].append(column)
    return parts


def tolerate_missing_characters() -> None:
    """Where a stream lacks a character, as on Windows, write its escape sequence."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
