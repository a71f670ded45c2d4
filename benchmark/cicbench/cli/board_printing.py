"""A board on standard output."""

import click
import pandas as pd

from cicbench.cli.printing import print_tables
from cicbench.leaderboard.views import LIKE_ABOVE, track_tables


def print_board(overview: pd.DataFrame, rank_by: str = "bleu4") -> None:
    print_tables(*track_tables(overview, rank_by, brief=True))
    if overview["like_above"].any():
        click.echo(f"{LIKE_ABOVE} cannot be told from the entry above.\n")
