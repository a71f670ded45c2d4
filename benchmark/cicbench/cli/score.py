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
@click.option("--reference-key", metavar="KEY", help="The column or key of the references.")
@click.option("--hypothesis-key", metavar="KEY", help="The column or key of the model's captions.")
@click.option("--subset", is_flag=True, help="Score only the images that both sides have.")
@options.metrics()
@options.meteor
@options.images("A folder that holds the images, for a metric that needs them.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(
    references: tuple[Path, ...],
    hypothesis: Path,
    metrics: tuple[str, ...],
    meteor: tuple[str, ...],
    as_json: bool,
    **choices: Any,
) -> None:
    """Score any captions against any references. A KEY may be a dotted path, as in best.text."""
    from cicbench.metrics.description import describe
    from cicbench.metrics.registry import ALWAYS_SCORED, find_metrics
    from cicbench.scoring.score import score
    from cicbench.ui.tables import Table, number_text
    from cicbench.ui.terminal import print_tables

    chosen = find_metrics(metrics + meteor, ALWAYS_SCORED)
    scores = score(references, hypothesis, metrics=chosen, **choices)
    if as_json:
        click.echo(json.dumps(scores))
    else:
        row = [number_text(scores[metric.key]) for metric in chosen]
        print_tables(Table("Scores", [describe(metric).name for metric in chosen], [row]))
        click.echo(f"Signature: {scores['signature']}")
