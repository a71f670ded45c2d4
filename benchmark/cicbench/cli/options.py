"""Arguments and options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH = click.Path(path_type=Path)

bench = click.argument("bench", type=PATH)
results = click.argument("results", type=PATH, nargs=-1, required=True)
entries = click.option(
    "--entries", metavar="NAME,...", default="", help="Only these entries, in this order."
)
force = click.option("--force", is_flag=True, help="Replace an earlier output.")
meteor = click.option(
    "--meteor",
    is_flag=True,
    callback=lambda context, option, is_given: ("meteor",) if is_given else (),
    help="The same as --metric meteor.",
)
device = click.option(
    "--device", default="auto", help="cpu, cuda, cuda:1, mps... By default a GPU when present."
)
images_are = click.option(
    "--images-are",
    metavar="TEXT",
    default="original",
    help="Declare what was done to the images, such as 'resized to 224x224'.",
)
trust_code = click.option(
    "--trust-code",
    is_flag=True,
    help="Import the outside decoder or learner that a checkpoint names.",
)
allow_changed_code = click.option(
    "--allow-changed-code",
    is_flag=True,
    help="Use that decoder or learner even if it has been edited since training.",
)
id_key = click.option("--id-key", metavar="KEY", help="The column or key that holds the image ids.")
caption_key = click.option(
    "--caption-key", metavar="KEY", help="The column or key that holds the captions."
)
beam = click.option(
    "--beam", type=click.IntRange(1, 100), default=1, help="The beam's width; 1 is greedy."
)


def metrics(
    purpose: str = "Also score meteor, similarity, clipscore or your own module:Class.",
) -> Decorator:
    text = f"{purpose} May be repeated."
    return click.option("--metric", "metrics", metavar="NAME", multiple=True, help=text)


def images(purpose: str, **settings: Any) -> Decorator:
    text = f"{purpose} May be repeated."
    return click.option("--images", type=PATH, metavar="DIR", multiple=True, help=text, **settings)


def precision(default: str) -> Decorator:
    return click.option(
        "--precision",
        type=click.Choice(["auto", "float32", "bfloat16"]),
        default=default,
        show_default=True,
        help="auto is bfloat16 where the hardware has it, else float32.",
    )


def out(metavar: str, **settings: Any) -> Decorator:
    settings = {"required": "default" not in settings, "help": "The folder to write.", **settings}
    return click.option("--out", type=PATH, metavar=metavar, **settings)
