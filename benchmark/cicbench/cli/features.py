from pathlib import Path
from typing import Any

import click

from cicbench.cli import options


@click.command("features")
@options.bench
@options.images("A folder that holds images, at any depth.")
@options.out("FEATURES")
@click.option(
    "--encoder",
    metavar="TIMM_NAME|hf:MODEL",
    help="By default the paper's, resnet152.tv_in1k. hf:MODEL is a vision model, or a captioner "
    "whose image tokens are stored.",
)
@click.option(
    "--image-size", type=click.IntRange(min=1), metavar="N", help="Encode at N by N pixels."
)
@click.option("--grid", is_flag=True, help="Also store the grid of cells, for attention.")
@click.option(
    "--views",
    type=click.IntRange(min=0),
    default=0,
    help="Also store this many random crops and flips of each training image.",
)
@click.option("--seed", default=0, help="The seed of the views.")
@options.images_are
@click.option(
    "--import",
    "imported",
    type=options.PATH,
    metavar="FILE",
    help="In place of --images: your own features in an .npz or HDF5 file, or "
    "published:flickr8k-topics.",
)
@click.option("--batch-size", type=click.IntRange(min=1), help="8 on the CPU, else 128.")
@options.device
@options.precision(default="auto")
@options.force
def command(bench: Path, images: tuple[Path, ...], imported: Path | None, **rest: Any) -> None:
    """Store the images' features. A stopped run resumes."""
    if imported and not images:
        from cicbench.features.importing import import_features

        keys = ("out", "encoder", "images_are", "force")
        import_features(bench, imported, **{key: rest[key] for key in keys})
    elif images and not imported:
        from cicbench.features.extract import extract_features

        extract_features(bench, images, **{k: v for k, v in rest.items() if v is not None})
    else:
        raise click.UsageError("Give either --images or --import.")
    click.echo(f"Features written to {rest['out']}")
