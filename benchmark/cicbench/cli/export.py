from pathlib import Path

import click

from cicbench.cli import options


@click.command("export")
@click.argument("source", metavar="BENCH|CHECKPOINT", type=options.PATH)
@click.option("--format", "form", type=click.Choice(["coco", "nlg-eval", "peft"]), required=True)
@click.option("--task", help="With peft, the task whose adapter to write, if each has its own.")
@options.trust_code
@options.out("DIR")
@options.force
def command(
    source: Path, form: str, task: str | None, trust_code: bool, out: Path, force: bool
) -> None:
    """Write a benchmark's tasks, or a checkpoint's adapter, in another tool's format."""
    if form == "peft":
        from cicbench.checkpoints.export import export_adapter

        export_adapter(source, out, task=task, trust_code=trust_code, force=force)
    else:
        from cicbench.splits.benchmark import load_benchmark
        from cicbench.splits.export import export_benchmark

        export_benchmark(load_benchmark(source), form, out, force)
    click.echo(f"Written to {out}")
