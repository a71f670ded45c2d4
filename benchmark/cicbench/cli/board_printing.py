"""A board on standard output."""

import click
import pandas as pd

from cicbench.leaderboard.views import LIKE_ABOVE, track_tables
from cicbench.metrics.continual import UNDEFINED_FORGETTING
from cicbench.ui.terminal import print_tables


def print_board(overview: pd.DataFrame, rank_by: str = "bleu4") -> None:
    print_tables(*track_tables(overview, rank_by, brief=True))
    if overview.dropna(subset="seeds")["forgetting"].isna().any():
        click.echo(f"{UNDEFINED_FORGETTING}\n")
    if overview["like_above"].any():
        click.echo(f"{LIKE_ABOVE} cannot be told from the entry above.\n")
