"""A board on standard output."""

import click

from cicbench.reporting import frames, notes
from cicbench.reporting.board import Board
from cicbench.reporting.views import LIKE_ABOVE, track_views
from cicbench.ui.terminal import print_tables


def print_board(board: Board) -> None:
    print_tables(*(view.table for view in track_views(board, frames.overview(board), brief=True)))
    for note in notes.warnings(board):
        click.echo(f"{note}\n")
    if any(row.is_like_above for row in board.rows):
        metric = board.metrics[board.rank_by].name
        click.echo(f"{LIKE_ABOVE} cannot be told from the entry above in {metric}.\n")
