from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cicbench.cli import options

if TYPE_CHECKING:
    from cicbench.statistics.scores import Scores


@click.command("leaderboard")
@options.results
@options.out("DIR")
@click.option("--rank-by", metavar="METRIC", default="bleu4", show_default=True)
@click.option(
    "--verify",
    type=options.PATH,
    metavar="BENCH",
    multiple=True,
    help="Score every stored caption again, and fail on any difference. Repeat it for each task "
    "order.",
)
@options.metrics("Your own module:Class, which --verify may then import and check.")
@options.images(
    "With --verify, a folder of the images: to show some on the page, and to verify a metric that "
    "needs them."
)
@click.option("--note", metavar="TEXT", default="", help="A note for the top of the pages.")
@options.force
def command(results: tuple[Path, ...], out: Path, **choices: Any) -> None:
    """Rank results of one benchmark, as CSVs, plots, pages and LaTeX."""
    from cicbench.boards.board import publish_board
    from cicbench.statistics.notes import verification

    board = publish_board(results, out, **choices)
    print_board(board)
    if board.unverified is not None:
        click.echo(
            verification(board) if board.unverified else "Every result follows from its captions."
        )
    click.echo(f"Leaderboard written to {out}; open {out / 'index.html'}")


def print_board(scores: "Scores") -> None:
    from cicbench.boards.pages import track_tables
    from cicbench.statistics.columns import LIKE_ABOVE
    from cicbench.statistics.notes import warnings
    from cicbench.ui.terminal import print_tables

    print_tables(*track_tables(scores, brief=True))
    for note in warnings(scores):
        click.echo(f"{note}\n")
    if any(entry.is_like_above for entry in scores.entries):
        metric = scores.metrics[scores.ranked_by].name
        click.echo(f"{LIKE_ABOVE} cannot be told from the entry above in {metric}.\n")
