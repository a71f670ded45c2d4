"""Tables on standard output."""

import rich.table
from rich import box
from rich.console import Console

from cicbench.ui.tables import Table


def print_tables(*tables: Table) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000  # in a file or a pipe, nothing is folded
    for table in tables:
        drawn = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for column, heading in enumerate(table.header):
            if table.is_numeric(column):
                drawn.add_column(heading, justify="right", overflow="fold", min_width=6)
            else:
                drawn.add_column(heading, overflow="fold")
        for row in table.cells():
            drawn.add_row(*row)
        console.print(table.title, style="bold", soft_wrap=True)
        console.print(drawn)
        console.print()
