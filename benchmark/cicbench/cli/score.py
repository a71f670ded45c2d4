import json
from pathlib import Path
from typing import Any

import click

from cicbench.cli import options
from cicbench.cli.lean import without_torch


@click.command("score")
@click.option(
    "--references",
    type=options.PATH,
    metavar="FILE",
    multiple=True,
    required=True,
    help="COCO captions JSON, or one reference a line. May be repeated.",
)
@click.option(
    "--hypothesis",
    type=options.PATH,
    metavar="FILE",
    required=True,
    help="COCO results JSON, JSON Lines or CSV; or one caption a line.",
)
@click.option(
    "--tokenizer",
    type=click.Choice(["standard", "none"]),
    default="standard",
    show_default=True,
    help="none splits at spaces only, as nlg-eval does.",
)
@click.option("--subset", is_flag=True, help="Score only the images that have a hypothesis.")
@options.meteor
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@without_torch()
def command(references: tuple[Path, ...], hypothesis: Path, as_json: bool, **choices: Any) -> None:
    """Score any captions against any references."""
    from cicbench.evaluation.any_captions import score
    from cicbench.evaluation.report import scores_table
    from cicbench.ui.terminal import print_tables

    scores = score(references, hypothesis, **choices)
    if as_json:
        click.echo(json.dumps(scores))
    else:
        print_tables(scores_table(scores))
        click.echo(f"Signature: {scores['signature']}")
