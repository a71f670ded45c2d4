from pathlib import Path

import click

from cicbench.cli import options


@click.command("leaderboard")
@click.argument("results", type=options.PATH, nargs=-1, required=True)
@options.out("DIR")
@click.option("--rank-by", metavar="METRIC", default="bleu4", show_default=True)
@click.option(
    "--verify",
    type=options.PATH,
    metavar="BENCH",
    help="Score every stored caption again, and fail on any difference.",
)
@options.force
def command(
    results: tuple[Path, ...], out: Path, rank_by: str, verify: Path | None, force: bool
) -> None:
    """Rank results of one benchmark, as CSVs, plots, pages and LaTeX."""
    from cicbench.cli.board_printing import print_board
    from cicbench.leaderboard.build import build_leaderboard

    print_board(
        build_leaderboard(results, out, rank_by=rank_by, verify=verify, force=force), rank_by
    )
    checked = "Every result follows from its captions. " if verify else ""
    click.echo(f"{checked}Leaderboard written to {out}; open {out / 'index.html'}")
