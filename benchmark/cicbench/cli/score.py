import json
from pathlib import Path
from typing import Any

import click

from cicbench.cli import options


@click.command("score")
@click.option(
    "--references",
    type=options.PATH,
    metavar="FILE",
    multiple=True,
    required=True,
    help="JSON, a table or Parquet with image ids, or one reference a line. May be repeated.",
)
@click.option(
    "--hypothesis",
    type=options.PATH,
    metavar="FILE",
    required=True,
    help="The captions to score, in any of the same layouts.",
)
@click.option(
    "--tokenizer",
    type=click.Choice(["standard", "none"]),
    default="standard",
    show_default=True,
    help="none splits at spaces only, as nlg-eval does.",
)
@click.option("--language", metavar="CODE", help="Tokenize by spaCy's rules for de, hi, zh...")
@options.id_key
@options.caption_key
@click.option("--subset", is_flag=True, help="Score only the images that both sides have.")
@options.metrics()
@options.meteor
@options.images("A folder that holds the images, for a metric that needs them.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(references: tuple[Path, ...], hypothesis: Path, as_json: bool, **choices: Any) -> None:
    """Score any captions against any references."""
    from cicbench.metrics.description import describe
    from cicbench.metrics.meteor import with_meteor
    from cicbench.metrics.registry import ALWAYS_SCORED, find_metrics
    from cicbench.scoring.any_captions import score
    from cicbench.ui.tables import Table, figure_text
    from cicbench.ui.terminal import print_tables

    metrics = find_metrics(
        with_meteor(choices.pop("metrics"), choices.pop("meteor")), ALWAYS_SCORED
    )
    scores = score(references, hypothesis, metrics=metrics, **choices)
    if as_json:
        click.echo(json.dumps(scores))
    else:
        row = [figure_text(scores[metric.key]) for metric in metrics]
        print_tables(Table("Scores", [describe(metric).name for metric in metrics], [row]))
        click.echo(f"Signature: {scores['signature']}")
