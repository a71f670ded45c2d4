import json
from typing import Any

import click

from cicbench.cli import options

allow_changed_code = click.option(
    "--allow-changed-code",
    is_flag=True,
    help="Aggregate seeds that differ only in your own code, and say so in the output.",
)
images_only = click.option(
    "--images-only",
    is_flag=True,
    help="Test the captions over the images alone. It needs no second seed, and shows that runs "
    "differ, not that methods do.",
)


@click.command("compare")
@options.results
@click.option("--baseline", metavar="NAME", required=True, help="The entry to compare with.")
@click.option(
    "--metric",
    "metrics",
    metavar="KEY",
    multiple=True,
    help="Such as cider, cider_forgetting, cider_mean_over_stages or cider@TASK; by default "
    "bleu4. May be repeated.",
)
@options.entries
@images_only
@allow_changed_code
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def command(metrics: tuple[str, ...], as_json: bool, **choices: Any) -> None:
    """Test whether each entry differs from a baseline."""
    from cicbench.statistics.comparison import compared
    from cicbench.storage.tables import lines_of
    from cicbench.ui.terminal import print_tables

    comparison = compared(metrics=",".join(metrics), **choices)
    if as_json:
        click.echo(json.dumps(lines_of(comparison.frame())))
    else:
        print_tables(*comparison.tables())
    if comparison.p:
        text = f"p is two-sided, and {comparison.correction}. The intervals are not corrected."
        click.echo(text, err=as_json)
