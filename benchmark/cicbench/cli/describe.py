from pathlib import Path

import click

from cicbench.cli import options


@click.command("describe")
@options.bench
@options.out("DIR", required=False, help="Also write a card with plots to this folder.")
@click.option("--images-only", is_flag=True, help="Leave out all that depends on the captions.")
@options.force
def command(bench: Path, out: Path | None, images_only: bool, force: bool) -> None:
    """Show a benchmark's sizes, vocabularies and captions."""
    from cicbench.splits.benchmark import load_benchmark
    from cicbench.splits.card import describe, write_card
    from cicbench.splits.describe import TextDescription
    from cicbench.ui.terminal import print_tables

    loaded = load_benchmark(bench)
    text = None if images_only else TextDescription(loaded)
    if out:
        write_card(loaded, text, out, force)
    print_tables(*describe(loaded, text))
    click.echo(f"{loaded.name}: {loaded.status}." + (f" Card written to {out}" if out else ""))
