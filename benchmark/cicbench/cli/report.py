from pathlib import Path
from typing import Any

import click

from cicbench.cli import options


def _as_labels(
    context: click.Context, _: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    labels: dict[str, str] = {}
    for name, sign, label in (text.partition("=") for text in given):
        if not (name and label.strip()):
            raise click.BadParameter(
                f"write NAME=TEXT, such as ewc=EWC, and not '{name}{sign}{label}'."
            )
        if labels.setdefault(name, label) != label:
            raise click.BadParameter(f"{name} has two labels. Leave one out.")
    return labels


_labels = click.option(
    "--label",
    "labels",
    metavar="NAME=TEXT",
    multiple=True,
    callback=_as_labels,
    help="Your own text for an entry, a task or a metric. May be repeated.",
)


def _width(default: float) -> options.Decorator:
    return click.option("--width", default=default, show_default=True, help="In inches.")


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
    "cider@TASK or cider@tasks; training_minutes, parameters, parameters_per_task, memory or "
    "memory_mb.",
)
@click.option("--baseline", metavar="NAME", help="Mark each real difference from this entry.")
@options.entries
@_labels
@click.option("--digits", type=int, help="Of a score, after the point.  [default: 3]")
@click.option(
    "--width", type=float, help="In inches. A wider LaTeX table is folded.  [default: 6.75]"
)
@click.option("--no-notes", is_flag=True, help="Print the notes, for a caption of your own.")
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
@click.option("--metric", metavar="KEY", help="The metric to draw.  [default: bleu4]")
@click.option("--over", metavar="KEY", help="The setting of the setting plot, such as memory.")
@options.entries
@click.option("--tasks", metavar="TASK,...", default="", help="The panels of stages and epochs.")
@_labels
@_width(3.25)
@options.force
def plot(kind: str, results: tuple[Path, ...], out: Path, **choices: Any) -> None:
    """Draw one of a board's plots at a paper's column width.

    KIND is summary, stages, forgetting, matrices, epochs or units. It may also be setting, for the
    final score against the setting that --over names.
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
@click.option("--seed", type=int, help="Draws the images at random.  [default: 0]")
@click.option("--count", type=int, help="The number of images.  [default: 3]")
@click.option("--tasks", metavar="TASK,...", default="", help="By default, all but the last.")
@options.entries
@_labels
@_width(6.75)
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
@options.force
def cite(results: tuple[Path, ...], out: Path | None, **choices: Any) -> None:
    """Give a paragraph that states the benchmark, fingerprint and signature, with BibTeX."""
    from cicbench.report.citation import cite

    citation = cite(results, out, **choices)
    if out:
        click.echo(f"Paragraph written to {out}, and BibTeX to {out.with_suffix('.bib')}")
    else:
        click.echo(f"{citation.paragraph}\n\n{citation.bibtex}", nl=False)
