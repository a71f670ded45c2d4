from pathlib import Path
from typing import Any

import click

from cicbench.cli import options


@click.command("evaluate")
@options.bench
@click.argument("submission", type=options.PATH, required=False)
@options.out("RESULT", required=False)
@click.option("--features", type=options.PATH, metavar="FEATURES", help="For our checkpoints.")
@click.option(
    "--model",
    metavar="MODULE:FACTORY|hf:MODEL",
    help="A function that opens your own checkpoints, or a pretrained model to score untrained.",
)
@click.option("--prompt", metavar="TEXT", help="What hf:MODEL is asked about each image.")
@options.images_are
@options.images("A folder of the images, for a run from pixels, --model or a metric.")
@click.option("--name", help="The entry's name, in place of the declared one.")
@click.option("--split", type=click.Choice(["test", "val"]), help="By default, test.")
@options.metrics()
@options.meteor
@click.option(
    "--task-identity/--no-task-identity",
    default=True,
    help="Whether the model is told the images' task. By default it is.",
)
@options.beam
@click.option(
    "--batch-size",
    type=click.IntRange(min=1),
    help="Captions that a pretrained model writes at once.",
)
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help="Take a quick look at N images of each task. It cannot go on a board.",
)
@options.trust_code
@options.allow_changed_code
@options.id_key
@click.option(
    "--caption-key",
    "--hypothesis-key",
    "caption_key",
    metavar="KEY",
    help="The column or key that holds the captions.",
)
@click.option("--compact", is_flag=True, help="Keep only the statistics that tables need.")
@click.option("--floor", is_flag=True, help="Score the image-blind floor, with no SUBMISSION.")
@click.option("--check", is_flag=True, help="List every problem, and score nothing.")
@options.device
@options.force
def command(
    bench: Path,
    submission: Path | None,
    out: Path | None,
    metrics: tuple[str, ...],
    meteor: tuple[str, ...],
    floor: bool,
    check: bool,
    force: bool,
    **inputs: Any,
) -> None:
    """Score a submission on every task, at every stage.

    SUBMISSION is a RUN, one checkpoint, a folder of after-<task>.json caption files, or with
    --model a folder of your own after-<task> checkpoints. It may also be a RESULT, whose stored
    captions are scored again, to add a metric. With --model hf:MODEL, give no SUBMISSION.
    """
    from cicbench.report.result_tables import result_tables
    from cicbench.scoring.evaluate import check_submission, evaluate, evaluate_floor
    from cicbench.ui.terminal import print_tables

    if floor == bool(submission or inputs["model"]):
        raise click.UsageError("Give either a SUBMISSION or --floor, or --model hf:MODEL.")
    if check:
        if not submission:
            raise click.UsageError("--check is for a SUBMISSION; nothing else has files to check.")
        stages = check_submission(bench, submission, **inputs)
        click.echo(f"{submission} has no problems. Its stages are: {', '.join(stages)}.")
        return
    if out is None:
        raise click.UsageError("Give --out, the folder to write the result to.")
    if floor:
        applicable = {key: inputs[key] for key in ("split", "images")}
        result = evaluate_floor(bench, out, metrics=metrics + meteor, force=force, **applicable)
    else:
        result = evaluate(bench, submission, out, metrics=metrics + meteor, force=force, **inputs)
    print_tables(*result_tables(result))
    if accuracies := result.router_accuracy_by_task:
        mean = f"{sum(accuracies) / len(accuracies):.1%} of the images, as a mean over the tasks"
        click.echo(f"The router chose the right task for {mean}.")
    click.echo(
        f"Track: {result.track}" + (f" ({result.track_reason})" if result.track_reason else "")
    )
    click.echo(f"Signature: {result.signature}\nResult written to {out}")
