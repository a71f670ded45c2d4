from pathlib import Path
from typing import Any

import click

from cicbench.cli import options
from cicbench.cli.compare import allow_changed_code, images_only


def _as_labels(
    context: click.Context, _: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    pairs = [text.partition("=")[::2] for text in given]
    if not all(name and label.strip() for name, label in pairs):
        raise click.BadParameter("write NAME=TEXT, such as ewc=EWC.")
    return dict(pairs)


_labels = click.option(
    "--label",
    "labels",
    metavar="NAME=TEXT",
    multiple=True,
    callback=_as_labels,
    help="Your own text for an entry, a task or a metric. May be repeated.",
)


def _width(default: float) -> options.Decorator:
    inches = click.FloatRange(2, 20)
    return click.option(
        "--width", type=inches, default=default, show_default=True, help="In inches."
    )


@click.group("report")
def command() -> None:
    """Make a paper's tables, figures and citation from results."""


@command.command()
@options.results
@options.out("FILE", help="A .tex, .md or .csv file.")
@click.option(
    "--columns",
    metavar="KEY,...",
    default="bleu4,image_use,cider,forgetting",
    show_default=True,
    help="Any metric, as in cider, cider_forgetting, cider_whole, cider_learning_score, "
    "cider@TASK or cider@tasks; training_minutes, parameters, parameters_per_task, memory, "
    "memory_mb or trials; or a setting, as in settings.learning_rate.",
)
@click.option(
    "--baseline", metavar="NAME", help="Mark each significant difference from this entry."
)
@images_only
@options.entries
@_labels
@click.option("--digits", type=click.IntRange(1), default=3, show_default=True, help="Of a score.")
@_width(6.75)
@click.option("--no-notes", is_flag=True, help="Print the notes, for a caption of your own.")
@allow_changed_code
@options.force
def table(results: tuple[Path, ...], out: Path, no_notes: bool, **choices: Any) -> None:
    """Write a table of entries, as mean ± sd over their seeds."""
    from cicbench.report.table import report_table

    report_table(results, out, notes=not no_notes, **choices)
    click.echo(f"Table written to {out}")


@command.command()
@click.argument("kind")
@options.results
@options.out("FILE", help="A .pdf, .svg or .png file.")
@click.option(
    "--metric", metavar="KEY", default="bleu4", show_default=True, help="The metric to draw."
)
@click.option("--over", metavar="KEY", help="The setting of the setting plot, such as memory.")
@options.entries
@click.option("--tasks", metavar="TASK,...", default="", help="The panels of stages and epochs.")
@_labels
@_width(3.25)
@allow_changed_code
@options.force
def plot(kind: str, results: tuple[Path, ...], out: Path, **choices: Any) -> None:
    """Draw one of a board's plots at a paper's column width.

    KIND is summary, stages, forgetting, matrices, epochs, units or storage. It may also be setting,
    for the final score against the setting that --over names.
    """
    from cicbench.report.figures import report_plot

    report_plot(kind, results, out, **choices)
    click.echo(f"Plot written to {out}")


@command.command()
@options.results
@click.option("--bench", type=options.PATH, metavar="BENCH", required=True, help="The benchmark.")
@options.images("A folder that holds the images.", required=True)
@options.out("FILE", help="A .pdf, .svg or .png file.")
@click.option(
    "--image", "image_ids", metavar="ID", multiple=True, help="An image to show. May be repeated."
)
@click.option("--most-forgotten", is_flag=True, help="Show the images whose CIDEr fell most.")
@click.option("--seed", default=0, show_default=True, help="Picks the images at random.")
@click.option("--count", type=click.IntRange(1), default=3, show_default=True, help="Of images.")
@click.option("--tasks", metavar="TASK,...", default="", help="By default, all but the last.")
@options.entries
@_labels
@_width(6.75)
@allow_changed_code
@options.force
def examples(results: tuple[Path, ...], **choices: Any) -> None:
    """Show photographs with each entry's caption, when just learned and at the end."""
    from cicbench.report.examples import report_examples

    report_examples(results, **choices)
    click.echo(f"Examples written to {choices['out']}")


@command.command()
@options.results
@options.out("FILE", required=False, help="A .tex file for the paragraph, with a .bib beside it.")
@options.entries
@allow_changed_code
@options.force
def cite(results: tuple[Path, ...], out: Path | None, **choices: Any) -> None:
    """Write a paragraph that states the benchmark, fingerprint and signature, with BibTeX."""
    from cicbench.report.citation import cite

    citation = cite(results, out, **choices)
    if out:
        click.echo(f"Paragraph written to {out}, and BibTeX to {out.with_suffix('.bib')}")
    else:
        click.echo(f"{citation.paragraph}\n\n{citation.bibtex}", nl=False)
