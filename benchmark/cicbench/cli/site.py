from pathlib import Path

import click

from cicbench.cli import options


@click.command("site")
@click.argument("boards", type=options.PATH, nargs=-1, required=True)
@options.out("FILE", help="The front page to write, such as index.html.")
@click.option("--note", metavar="TEXT", default="", help="A note for the top of the page.")
@options.force
def command(boards: tuple[Path, ...], out: Path, note: str, force: bool) -> None:
    """Make one front page for several boards, and link each board back to it."""
    from cicbench.boards.site import build_site

    click.echo(f"Front page written to {build_site(boards, out, note=note, force=force)}")
