from pathlib import Path

import click

from cicbench.cli import options


@click.command("export")
@options.bench
@click.option("--format", "form", type=click.Choice(["coco", "nlg-eval"]), required=True)
@options.out("DIR")
@options.force
def command(bench: Path, form: str, out: Path, force: bool) -> None:
    """Write each task and split in another tool's format."""
    from cicbench.splits.export import export_coco, export_nlg_eval
    from cicbench.splits.storage import load_benchmark

    export = export_coco if form == "coco" else export_nlg_eval
    export(load_benchmark(bench), out, force)
    click.echo(f"Written to {out}")
