"""The demo's synthetic dataset: coloured shapes, in COCO's layout."""

import math
import random
from itertools import product
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

from cicbench.storage.formats import json_bytes

DESCRIPTION = "synthetic data, drawn by the cicbench demo"

_SIDE = 64
_GROUPS = {
    "round": ("circle", "oval"),
    "blocky": ("square", "bar"),
    "pointed": ("triangle", "star"),
}
RECIPE = f"""\
name = "synthetic-shapes"
description = "Coloured shapes: {DESCRIPTION}"
dataset = "coco"
collection = "synthetic-shapes"
""" + "".join(f'\n[[tasks]]\nname = "{name}"\nsupercategories = ["{name}"]\n' for name in _GROUPS)
_COLOURS = {
    "red": (230, 40, 40),
    "green": (40, 210, 60),
    "blue": (50, 90, 240),
    "yellow": (235, 220, 40),
}
_RADII = {"small": 10, "large": 20}
# The tasks share sizes, colours and some small words, and each has its own shapes and phrasing.
_PHRASES = {
    "round": (
        "a {size} {colour} {shape} floats in the dark",
        "a {size} {colour} {shape} floats on a dark background",
        "a {size} {colour} {shape} in the dark",
        "a {colour} {shape} floats in the dark",
        "one {size} {colour} {shape} on its own",
    ),
    "blocky": (
        "a {colour} {shape} that is {size} on a black background",
        "a {colour} {shape} that is {size} in a black frame",
        "the {colour} {shape} is {size} on a black background",
        "a {colour} {shape} on a black background",
        "one {shape} that is {size} and {colour}",
    ),
    "pointed": (
        "the {shape} is {colour} and {size} with sharp corners",
        "the {shape} is {colour} and {size} with sharp points",
        "a {shape} that is {colour} and {size} with corners",
        "the {shape} is {colour} with sharp corners",
        "one {size} {shape} in {colour} on the dark",
    ),
}


def draw_dataset(folder: Path, copies: int) -> None:
    """Draw each shape, colour and size `copies` times for training, and as often held out."""
    rng = random.Random(0)
    shapes = [(group, shape) for group, members in _GROUPS.items() for shape in members]
    categories = [
        {"id": number, "name": shape, "supercategory": group}
        for number, (group, shape) in enumerate(shapes)
    ]
    kinds = list(product(range(copies), enumerate(shapes), _COLOURS, _RADII))
    (folder / "annotations").mkdir(parents=True)
    for first_id, part in ((1, "train2014"), (1 + len(kinds), "val2014")):
        (folder / part).mkdir()
        images, objects = [], []
        captions: list[dict[str, Any]] = []
        for image_id, (_, (category, (group, shape)), colour, size) in enumerate(kinds, first_id):
            file_name = f"synthetic_{image_id:06}.png"
            _picture(shape, colour, size, rng).save(folder / part / file_name)
            images.append({"id": image_id, "file_name": file_name})
            objects.append({"id": image_id, "image_id": image_id, "category_id": category})
            for phrase in _PHRASES[group]:
                text = phrase.format(size=size, colour=colour, shape=shape).capitalize() + "."
                captions.append({"id": len(captions), "image_id": image_id, "caption": text})
        head = {"info": {"description": DESCRIPTION}, "images": images, "categories": categories}
        for kind, annotations in (("captions", captions), ("instances", objects)):
            path = folder / "annotations" / f"{kind}_{part}.json"
            path.write_bytes(json_bytes({**head, "annotations": annotations}))


def _picture(shape: str, colour: str, size: str, rng: random.Random) -> Image.Image:
    radius = _RADII[size] * rng.uniform(0.9, 1.1)
    x, y = (rng.uniform(radius + 2, _SIDE - radius - 2) for _ in "xy")
    fill = tuple(level + rng.randint(-15, 15) for level in _COLOURS[colour])
    image = Image.new("RGB", (_SIDE, _SIDE), (rng.randint(5, 40),) * 3)
    corners = [(x + radius * across, y + radius * down) for across, down in _outline(shape)]
    ImageDraw.Draw(image).polygon(corners, fill=fill)
    return image


def _outline(shape: str) -> list[tuple[float, float]]:
    flattened = 0.45 if shape in ("oval", "bar") else 1
    if shape in ("square", "bar"):
        return [(-1, -flattened), (1, -flattened), (1, flattened), (-1, flattened)]
    radii = {"triangle": [1.0] * 3, "star": [1, 0.45] * 5}.get(shape, [1.0] * 48)
    angles = [2 * math.pi * corner / len(radii) for corner in range(len(radii))]
    return [
        (radius * math.sin(angle), -radius * math.cos(angle) * flattened)
        for radius, angle in zip(radii, angles, strict=True)
    ]
