"""Printing to the terminal."""

import codecs
import io
import sys

from cicbench.ui.tables import Table

_STAND_INS = str.maketrans({"−": "-", "–": "-", "≈": "~", "×": "x", "±": "+/-", "†": "*"})


def print_tables(*tables: Table) -> None:
    import rich.table  # slow to import, and `--help` does without it
    from rich import box
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000  # in a file or a pipe, nothing is folded
    for table in tables:
        drawn = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for column, heading in enumerate(map(str, table.header)):
            if table.is_numeric(column):
                drawn.add_column(heading, justify="right", overflow="fold", min_width=6)
            else:
                drawn.add_column(heading, overflow="fold")
        for row in table.cells():
            drawn.add_row(*row)
        console.print(table.title, style="bold", soft_wrap=True)
        console.print(drawn)
        console.print()


def tolerate_missing_characters() -> None:
    """Where a stream lacks a character, as on Windows, write a plain stand-in or an escape."""
    codecs.register_error("cicbench", _stand_in)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="cicbench")


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_STAND_INS)
    return text.encode("ascii", "backslashreplace").decode(), error.end
