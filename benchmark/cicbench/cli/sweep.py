from pathlib import Path
from typing import Any

import click

from cicbench.cli import options


@click.command("sweep")
@click.argument("plan", type=options.PATH)
@options.out("DIR", help="The folder to work in. It may hold an earlier run of the sweep.")
@click.option(
    "--source", "sources", type=options.PATH, multiple=True, help="In place of the plan's sources."
)
@options.images("In place of the plan's images.")
@click.option("--features", type=options.PATH, metavar="FEATURES", help="Use stored features.")
@click.option("--workers", type=click.IntRange(min=1), default=1, help="Local jobs at a time.")
@click.option("--slurm", is_flag=True, help="Run the jobs on Slurm. Needs the slurm extra.")
@click.option(
    "--redo-stale", is_flag=True, help="Set aside work whose inputs have changed, and do it again."
)
@click.option(
    "--allow-changed-code",
    is_flag=True,
    help="Declare that the edits to your code change no result, and keep the finished work.",
)
@click.option("--dry-run", is_flag=True, help="Check the plan and list its jobs; needs no data.")
def command(plan: Path, out: Path, workers: int, slurm: bool, dry_run: bool, **rest: Any) -> None:
    """Run a plan of learners, settings, seeds and task orders."""
    from cicbench.sweep.run import Sweep, run_sweep
    from cicbench.sweep.summary import summary_table
    from cicbench.ui.tables import Table
    from cicbench.ui.terminal import print_tables

    if dry_run:
        rows = Sweep(plan, out, **rest).listed_jobs()
        print_tables(Table(f"The jobs of {plan}", ["order", "result", "state"], rows))
    else:
        summary = run_sweep(plan, out, workers=workers, slurm=slurm, **rest)
        print_tables(summary_table(summary))
        click.echo(
            f"Summary written to {out / 'summary.csv'}, and boards to {out / 'order-*/board'}"
        )
