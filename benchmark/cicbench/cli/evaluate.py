from pathlib import Path
from typing import Any

import click

from cicbench.cli import options


@click.command("evaluate")
@options.bench
@click.argument("submission", type=options.PATH, required=False)
@options.out("RESULT", required=False)
@click.option("--features", type=options.PATH, metavar="FEATURES", help="For our checkpoints.")
@click.option("--model", metavar="MODULE:FACTORY", help="Opens your own checkpoints.")
@options.images("A folder that holds the images, for --model or a metric.")
@click.option("--name", help="The entry's name, in place of the declared one.")
@click.option("--split", type=click.Choice(["test", "val"]), default="test", show_default=True)
@options.metrics()
@options.meteor
@click.option(
    "--task-identity/--no-task-identity",
    default=True,
    help="Whether the model is told the images' task. By default it is.",
)
@options.beam
@options.trust_code
@options.id_key
@options.caption_key
@click.option("--floor", is_flag=True, help="Score the image-blind floor, with no SUBMISSION.")
@click.option("--check", is_flag=True, help="List every problem, and score nothing.")
@options.device
@options.force
def command(
    bench: Path,
    submission: Path | None,
    out: Path | None,
    name: str | None,
    split: str,
    metrics: tuple[str, ...],
    meteor: bool,
    floor: bool,
    check: bool,
    device: str,
    force: bool,
    **inputs: Any,
) -> None:
    """Score a submission on every task, at every stage.

    SUBMISSION is a RUN, one checkpoint, a folder of after-<task>.json caption files, or with
    --model a folder of your own after-<task> checkpoints. It may also be a RESULT, whose stored
    captions are scored again, to add a metric.
    """
    from cicbench.evaluation.report import result_tables
    from cicbench.ui.terminal import print_tables
    from cicbench.workflows.evaluate import check_submission, evaluate, evaluate_floor

    if floor == (submission is not None):
        raise click.UsageError("Give either a SUBMISSION or --floor.")
    if check and floor:
        raise click.UsageError("--check is for a SUBMISSION; the floor has nothing to check.")
    if check and submission:
        stages = check_submission(bench, submission, split=split, **inputs)
        click.echo(f"{submission} has no problems. Its stages are: {', '.join(stages)}.")
        return
    if out is None:
        raise click.UsageError("Give --out, the folder to write the result to.")
    shared: dict[str, Any] = {"split": split, "metrics": metrics, "meteor": meteor, "force": force}
    if submission:
        result = evaluate(bench, submission, out, name=name, device=device, **shared, **inputs)
    else:
        result = evaluate_floor(bench, out, images=inputs["images"], **shared)
    print_tables(*result_tables(result))
    if result.router_accuracy is not None:
        click.echo(
            f"The router chose the right task for {result.router_accuracy:.1%} of the images, "
            "as a mean over the tasks."
        )
    click.echo(
        f"Track: {result.track}" + (f" ({result.track_reason})" if result.track_reason else "")
    )
    click.echo(f"Signature: {result.signature}\nResult written to {out}")
