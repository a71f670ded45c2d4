from pathlib import Path

import click

from cicbench.cli import options


@click.command("leaderboard")
@click.argument("results", type=options.PATH, nargs=-1, required=True)
@options.out("DIR")
@click.option("--rank-by", metavar="METRIC", default="bleu4", show_default=True)
@options.force
def command(results: tuple[Path, ...], out: Path, rank_by: str, force: bool) -> None:
    """Rank results of one benchmark, as CSVs and a plot."""
    from cicbench.cli.printing import print_tables
    from cicbench.leaderboard.build import build_leaderboard
    from cicbench.leaderboard.frames import printed

    board = build_leaderboard(results, out, rank_by=rank_by, force=force)
    print_tables(*printed(board, rank_by))
    click.echo(f"Leaderboard written to {out}")
