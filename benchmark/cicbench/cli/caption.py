from pathlib import Path
from typing import Any

import click

from cicbench.cli import options


@click.command("caption")
@click.argument("checkpoint", type=options.PATH)
@click.argument("images", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--task", metavar="NAME", default="", help="Use this task's words. By default the last learned."
)
@options.beam
@click.option(
    "--attention", type=options.PATH, metavar="DIR", help="Draw where the model looks at each word."
)
@options.trust_code
@options.allow_changed_code
@options.device
@options.force
def command(
    checkpoint: Path,
    images: tuple[Path, ...],
    task: str,
    attention: Path | None,
    force: bool,
    **loading: Any,
) -> None:
    """Caption image files with a checkpoint. Prints each path, a tab and its caption."""
    from cicbench.checkpoints.attention_pictures import draw_attention
    from cicbench.checkpoints.captioning import load_captioner
    from cicbench.images import check_readable

    check_readable(images)
    captioner = load_captioner(checkpoint, **loading)
    if attention:
        captions = draw_attention(captioner, images, task, attention, force)
    else:
        captions = captioner.caption(images, task)
    for path, caption in zip(images, captions, strict=True):
        click.echo(f"{path}\t{caption}")
