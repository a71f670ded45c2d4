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
@click.option("--dry-run", is_flag=True, help="Check the plan and list its jobs; needs no data.")
def command(plan: Path, out: Path, workers: int, slurm: bool, dry_run: bool, **data: Any) -> None:
    """Run a plan of learners, settings, seeds and task orders."""
    from cicbench.sweep.run import listed_jobs, orders_of, run_sweep
    from cicbench.sweep.summary import summary_table
    from cicbench.ui.tables import Table
    from cicbench.ui.terminal import print_tables

    if dry_run:
        rows = listed_jobs(orders_of(plan, out, **data))
        print_tables(Table(f"The jobs of {plan}", ["order", "result", "state"], rows))
    else:
        print_tables(summary_table(run_sweep(plan, out, workers=workers, slurm=slurm, **data)))
        click.echo(
            f"Summary written to {out / 'summary.csv'}, and boards to {out / 'order-*/board'}"
        )
