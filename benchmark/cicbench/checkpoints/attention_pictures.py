"""Attention maps: where the attention decoder looks as it generates each word."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import torch
from matplotlib.patches import Rectangle
from PIL import Image
from torch import Tensor

from cicbench.checkpoints.captioning import CheckpointCaptioner
from cicbench.errors import CicbenchError
from cicbench.features.store import Transform
from cicbench.files import StrPath
from cicbench.images import open_image
from cicbench.models.decoders.attention import AttentionDecoder
from cicbench.storage.outputs import output_folder
from cicbench.text.vocabulary import END, START
from cicbench.ui import plots

_COLUMNS = 6


def draw_attention(
    captioner: CheckpointCaptioner,
    image_paths: Sequence[Path],
    task: str,
    out: StrPath,
    force: bool = False,
) -> list[str]:
    """Write <number>-<image's name>.png for each image, and return the captions."""
    trained, header = captioner.trained, captioner.trained.header
    if not issubclass(trained.decoder, AttentionDecoder):
        raise CicbenchError(
            f"This checkpoint's decoder, {header.decoder.reference}, has no attention to draw. "
            "Train one with --decoder attention."
        )
    if isinstance(transform := captioner.encoder.transform, str):
        raise CicbenchError(
            f"The image tokens of {header.features.encoder} have no spatial positions to draw. "
            "Train on the grid of a timm encoder."
        )
    index = captioner.task_index(task)
    captions = []
    with output_folder(out, "attention pictures", force=force) as folder:
        for number, path in enumerate(image_paths, start=1):
            encoded = captioner.encoder.encode([path], grid=True)
            if trained.routes(index):
                index = int(trained.route(encoded["pooled"]))
            model, grid = cast(AttentionDecoder, trained.model_for(index)), encoded["grid"]
            cells = grid.flatten(1, 2).to(model.device).float()
            (words,) = model.generate_ids(cells, index, captioner.beam)
            with torch.inference_mode():
                read = model.embedding(torch.tensor([[START, *words]], device=model.device))
                weights = model.attention(cells, read)[0].unflatten(1, grid.shape[1:3]).cpu()
            captions.append(model.architecture.protocol.join([header.words[i] for i in words]))
            tokens = [header.words[word] for word in [*words, END][: header.max_words]]
            title = f"{path.name} (trained on {header.benchmark}): {captions[-1]}"
            maps = list(zip(tokens, weights, strict=False))
            _draw(open_image(path), transform, maps, title, folder / f"{number}-{path.stem}.png")
    return captions


def crop_box(width: int, height: int, transform: Transform) -> tuple[float, float, float, float]:
    """Return the left, top, right and bottom of the encoder's crop, in the image's pixels."""
    _, crop_height, crop_width = transform.input_size
    scale_x = math.floor(crop_width / transform.crop_pct) / width
    scale_y = math.floor(crop_height / transform.crop_pct) / height
    if transform.crop_mode != "squash":  # `border` fits the longer side, and `center` the shorter
        scale_x = scale_y = (min if transform.crop_mode == "border" else max)(scale_x, scale_y)
    margin_x, margin_y = (width - crop_width / scale_x) / 2, (height - crop_height / scale_y) / 2
    return margin_x, margin_y, width - margin_x, height - margin_y


def _draw(
    image: Image.Image,
    transform: Transform,
    words: list[tuple[str, Tensor]],
    title: str,
    path: Path,
) -> None:
    whole = (0, image.width, image.height, 0)
    left, top, right, bottom = crop_box(image.width, image.height, transform)
    rows = math.ceil(len(words) / _COLUMNS)
    height = 0.5 + rows * (0.4 + 1.7 * min(2, image.height / image.width))
    image.thumbnail((400, 400))
    with plots.figure(path, title, 1.8 * _COLUMNS, height) as figure:
        panels = plots.panels(figure, len(words), _COLUMNS)
        for axes, (word, weights) in zip(panels, words, strict=True):
            axes.imshow(image, extent=whole)
            # A white overlay on the crop, which is more transparent where the weight is higher.
            overlay = torch.ones(*weights.shape, 4)
            overlay[..., 3] = 0.8 * (1 - weights / weights.max())
            axes.imshow(overlay.numpy(), extent=(left, right, bottom, top), interpolation="nearest")
            box = (left, top), right - left, bottom - top
            axes.add_patch(Rectangle(*box, fill=False, color=plots.colour(4), linewidth=1))
            axes.set(xlim=whole[:2], ylim=whole[2:], title=f"{word} ({weights.max():.0%})")
            axes.set_axis_off()
