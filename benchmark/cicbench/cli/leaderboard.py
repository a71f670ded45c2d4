from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cicbench.cli import options
from cicbench.cli.compare import allow_changed_code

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
@click.option("--note", metavar="TEXT", default="", help="A note that describes the board.")
@click.option("--title", metavar="NAME", default="", help="A name in place of the benchmark's.")
@click.option("--closed", is_flag=True, help="Leave out the steps for submitting an entry.")
@allow_changed_code
@options.force
def command(results: tuple[Path, ...], out: Path, **choices: Any) -> None:
    """Rank results of one benchmark, as CSVs, plots, pages and LaTeX."""
    from cicbench.boards.board import publish_board
    from cicbench.boards.notes import verification

    board = publish_board(results, out, **choices)
    print_board(board)
    if board.unverified is not None:
        click.echo(verification(board))
    click.echo(f"Leaderboard written to {out}; open {out / 'index.html'}")


def print_board(scores: "Scores") -> None:
    from cicbench.boards.notes import footnotes
    from cicbench.boards.pages import track_table
    from cicbench.ui.terminal import print_tables

    print_tables(*(track_table(track, brief=True) for track in scores.tracks()))
    for note in footnotes(scores):
        click.echo(f"{note}\n")
