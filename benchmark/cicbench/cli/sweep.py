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
@click.option("--dry-run", is_flag=True, help="Check the plan and list its jobs; needs no data.")
def command(
    plan: Path, out: Path, workers: int, slurm: bool, redo_stale: bool, dry_run: bool, **data: Any
) -> None:
    """Run a plan of learners, settings, seeds and task orders."""
    if dry_run:
        options.refuse_ignored("with --dry-run", "workers", "slurm")
    if slurm:
        options.refuse_ignored("with --slurm", "workers")

    from cicbench.sweep.run import Sweep, run_sweep
    from cicbench.sweep.summary import summary_table
    from cicbench.ui.tables import Table
    from cicbench.ui.terminal import print_tables

    if dry_run:
        rows = Sweep(plan, out, **data).listed_jobs(redo_stale)
        print_tables(Table(f"The jobs of {plan}", ["order", "result", "state"], rows))
    else:
        summary = run_sweep(plan, out, workers=workers, slurm=slurm, redo_stale=redo_stale, **data)
        print_tables(summary_table(summary))
        click.echo(
            f"Summary written to {out / 'summary.csv'}, and boards to {out / 'order-*/board'}"
        )
