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
def command(
    bench: Path,
    images: tuple[Path, ...],
    out: Path,
    encoder: str | None,
    imported: Path | None,
    images_are: str,
    force: bool,
    **extraction: Any,
) -> None:
    """Store the images' features. A stopped run resumes."""
    if imported and not images:
        from cicbench.features.importing import import_features

        import_features(bench, imported, out, encoder=encoder, images_are=images_are, force=force)
    elif images and not imported:
        from cicbench.features.extract import extract_features

        if encoder:
            extraction["encoder"] = encoder
        extract_features(bench, images, out, images_are=images_are, force=force, **extraction)
    else:
        raise click.UsageError("Give either --images or --import.")
    click.echo(f"Features written to {out}")
