from pathlib import Path
from typing import Any

import click

from cicbench.cli import options


@click.group("study")
def command() -> None:
    """Ask people which of two systems writes the better captions."""


@command.command()
@click.argument("results", type=options.PATH, nargs=2, metavar="RESULT RESULT")
@options.images("A folder that holds the images.", required=True)
@options.out("STUDY")
@click.option(
    "--bench", type=options.PATH, metavar="BENCH", help="If the files are not named by image id."
)
@click.option(
    "--per-task", type=click.IntRange(min=1), default=40, show_default=True, help="Images."
)
@click.option("--seed", default=0, show_default=True, help="Picks the images.")
@options.force
def create(results: tuple[Path, Path], images: tuple[Path, ...], out: Path, **choices: Any) -> None:
    """Make a blind page for raters, from two results."""
    from cicbench.study.create import create_study
    from cicbench.study.files import KEY_FILE, PAGE_FILE

    create_study(*results, images, out, **choices)
    click.echo(
        f"Send {out / PAGE_FILE} to the raters. Keep {out / KEY_FILE} from them, and safe: their "
        "picks cannot be tallied without it."
    )


@command.command()
@click.argument("study", type=options.PATH)
@click.argument("picks", type=options.PATH, nargs=-1, required=True)
@options.out("DIR", required=False, help="Also write tally.csv to this folder.")
@options.force
def tally(study: Path, picks: tuple[Path, ...], out: Path | None, force: bool) -> None:
    """Count the picks that raters saved, task by task."""
    from cicbench.study.tally import tally_study, tally_table
    from cicbench.ui.terminal import print_tables

    print_tables(tally_table(tally_study(study, picks, out, force=force)))
