"""The interface of a frozen image encoder."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cicbench.devices import choose_precision
from cicbench.features.store import Kind, Transform, dtype_of
from cicbench.io.files import StrPath
from cicbench.io.images import open_image

CPU_BATCH = 8  # a small batch stays in the processor's cache


class Encoder:
    """Gives an image's pooled vector and its grid of cells."""

    name: str
    transform: Transform | str
    always_stores_grid = False

    def __init__(self, device: torch.device, precision: str):
        self.device, self.precision = device, choose_precision(precision, device)

    def prepare(self, image: Image.Image) -> Any:
        """Resize and normalise one image. Several threads call this at once."""
        raise NotImplementedError

    def __call__(self, batch: Sequence[Any] | Tensor, grid: bool = False) -> dict[str, Tensor]:
        """`pooled` is (images, size), and `grid` is (images, rows, columns, size)."""
        raise NotImplementedError

    def check(self) -> None:
        """Refuse a model whose features could not stand in for the images."""

    def batches(self, image_paths: Sequence[StrPath], kind: Kind) -> Iterator[Tensor]:
        """The features of image files, rounded as stored ones are."""
        return (arrays[kind] for arrays in self.encode(image_paths, grid=kind == "grid"))

    def encode(self, image_paths: Sequence[StrPath], grid: bool) -> Iterator[dict[str, Tensor]]:
        """Give batches of the pooled features and, with `grid`, of the cells too."""
        for start in range(0, len(image_paths), CPU_BATCH):
            paths = image_paths[start : start + CPU_BATCH]
            arrays = self([self.prepare(open_image(path)) for path in paths], grid)
            yield {k: v.to(getattr(torch, dtype_of(k).name)).float() for k, v in arrays.items()}

    def pooled(self, image_paths: Sequence[StrPath]) -> Tensor:
        """One vector for each image file, on the CPU."""
        return torch.cat(list(self.batches(image_paths, "pooled")))
