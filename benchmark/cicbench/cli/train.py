from pathlib import Path
from typing import Any

import click

from cicbench.cli import options


def _parse_settings(
    _: click.Context, __: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    if wrong := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"'{wrong[0]}' is not of the form key=value.")
    return {key.strip(): value.strip() for key, value in (pair.split("=", 1) for pair in pairs)}


@click.command("train")
@options.bench
@click.option("--features", type=options.PATH, metavar="FEATURES", help="The images' features.")
@options.images("In place of --features, to train hf:MODEL from pixels.")
@options.images_are
@click.option(
    "--learner",
    default="ft",
    help="ft (the default), ewc, lwf, ratt, si, nscl, magmax, gfr, replay, derpp, adapters, olora, "
    "joint, separate or module:Class.",
)
@click.option("--decoder", help="lstm (the default), attention, gpt2, hf:MODEL or module:Class.")
@options.out("RUN", required=False)
@click.option("--seed", default=0, show_default=True)
@click.option(
    "--set",
    "settings",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_parse_settings,
    help="Change a setting, such as epochs=1. May be repeated.",
)
@click.option("--config", type=options.PATH, metavar="FILE", help="Read settings from TOML.")
@click.option("--show-settings", is_flag=True, help="Print the settings as TOML, and stop.")
@click.option("--init", type=options.PATH, metavar="CHECKPOINT", help="Start from these weights.")
@click.option(
    "--no-task-identity",
    is_flag=True,
    help="Train and validate over all the words so far, with no task told.",
)
@click.option("--name", help="The entry's name. By default the learner's.")
@click.option(
    "--overfit", type=click.IntRange(min=1), metavar="N", help="A sanity check on N images."
)
@options.device
@options.precision(default="float32")
@options.force
def command(bench: Path, out: Path | None, show_settings: bool, **choices: Any) -> None:
    """Train a learner on each task in turn. A stopped run resumes."""
    choices["task_identity"] = not choices.pop("no_task_identity")
    if show_settings:
        _show_settings(bench, choices)
        return
    if not (choices["features"] or choices["images"]):
        raise click.UsageError("Missing option '--features' or '--images'.")
    if out is None:
        raise click.UsageError("Missing option '--out'.")
    from cicbench.report.result_tables import training_table
    from cicbench.storage.history import read_history
    from cicbench.training.run import train
    from cicbench.ui.terminal import print_tables

    history = read_history(train(bench, out=out, **choices))
    assert history
    print_tables(training_table(history))
    click.echo(f"Run written to {out}")


def _show_settings(bench: Path, choices: dict[str, Any]) -> None:
    from cicbench.splits.benchmark import as_benchmark
    from cicbench.training.config import configure_run

    benchmark = as_benchmark(bench)
    keys = ("learner", "decoder", "settings", "config", "overfit", "task_identity")
    given = {key: choices[key] for key in keys}
    config = configure_run(benchmark.recipe.preset, from_pixels=bool(choices["images"]), **given)
    click.echo(config.listing(benchmark.name), nl=False)
