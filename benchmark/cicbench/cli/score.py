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
@options.meteor
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(references: tuple[Path, ...], hypothesis: Path, as_json: bool, **choices: Any) -> None:
    """Score any captions against any references."""
    from cicbench.evaluation.any_captions import score
    from cicbench.metrics.pooling import METRICS
    from cicbench.ui.tables import Table, figure_text
    from cicbench.ui.terminal import print_tables

    scores = score(references, hypothesis, **choices)
    if as_json:
        click.echo(json.dumps(scores))
    else:
        row = [
            figure_text(scores[key], absent="" if key == "meteor" else "undefined")
            for key in METRICS
        ]
        print_tables(Table("Scores", list(METRICS.values()), [row]))
        click.echo(f"Signature: {scores['signature']}")
