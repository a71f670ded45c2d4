"""Frozen image encoders: any of timm's, and a tiny one that needs no weights."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from cicbench.devices import autocast, choose_device, choose_precision, without_tf32
from cicbench.errors import CicbenchError, nearest
from cicbench.features.store import Kind, Provenance, Transform, dtype_of
from cicbench.io.files import StrPath
from cicbench.io.images import open_image
from cicbench.io.parsing import parse_json

PAPER_ENCODER = "resnet152.tv_in1k"
WEIGHTLESS_ENCODER = "fixed-filters"
CPU_BATCH = 8  # a small batch stays in the processor's cache


class Encoder:
    """Gives an image's pooled vector and its grid of cells."""

    def __init__(
        self,
        name: str,
        device: torch.device,
        precision: str = "auto",
        transform: Transform | None = None,
    ):
        self.device = device
        self.precision = choose_precision(precision, device)
        self._model = _load(name).eval().to(device, memory_format=torch.channels_last)
        weights = self._model.pretrained_cfg
        # A bare `resnet50` means other weights in other releases of timm.
        is_bare = name == weights.get("architecture") and weights.get("tag")
        self.name = f"{name}.{weights['tag']}" if is_bare else name
        config = timm.data.resolve_model_data_config(self._model)
        self.transform = transform or msgspec.convert(config, Transform)
        self.prepare: Callable[[Image.Image], Tensor] = timm.data.create_transform(
            **msgspec.structs.asdict(self.transform)
        )

    @torch.inference_mode()
    def __call__(self, batch: Tensor, grid: bool = False) -> dict[str, Tensor]:
        """`pooled` is (images, size), and `grid` is (images, rows, columns, size)."""
        with autocast(self.device, self.precision), without_tf32():
            maps = self._model.forward_features(
                batch.to(self.device, memory_format=torch.channels_last)
            )
            arrays = {"pooled": self._model.forward_head(maps)}
        if grid:
            arrays["grid"] = self._cells(maps)
        return {kind: array.float().cpu() for kind, array in arrays.items()}

    def batches(self, image_paths: Sequence[StrPath], kind: Kind) -> Iterator[Tensor]:
        """The features of image files, rounded as stored ones are."""
        return (arrays[kind] for arrays in self.encode(image_paths, grid=kind == "grid"))

    def encode(self, image_paths: Sequence[StrPath], grid: bool) -> Iterator[dict[str, Tensor]]:
        """Give batches of the pooled features and, with `grid`, of the cells too."""
        for start in range(0, len(image_paths), CPU_BATCH):
            paths = image_paths[start : start + CPU_BATCH]
            arrays = self(torch.stack([self.prepare(open_image(path)) for path in paths]), grid)
            yield {k: v.to(getattr(torch, dtype_of(k).name)).float() for k, v in arrays.items()}

    def pooled(self, image_paths: Sequence[StrPath]) -> Tensor:
        """One vector for each image file, on the CPU."""
        return torch.cat(list(self.batches(image_paths, "pooled")))

    def _cells(self, maps: Tensor | Sequence[Tensor]) -> Tensor:
        no_grid = CicbenchError(
            f"{self.name} has no single grid of cells. Choose a ResNet or a ViT, or drop --grid."
        )
        if not isinstance(maps, Tensor):  # CrossViT, for one, has a map for each of its branches
            raise no_grid
        if maps.ndim == 4:
            channels_are_last = getattr(self._model, "output_fmt", "") == "NHWC"
            return maps if channels_are_last else maps.permute(0, 2, 3, 1)
        shape = getattr(getattr(self._model, "patch_embed", None), "grid_size", None)
        if shape is None or maps.ndim != 3 or maps.shape[1] < shape[0] * shape[1]:
            raise no_grid
        cells: Tensor = maps[:, -shape[0] * shape[1] :].unflatten(1, shape)  # less class tokens
        return cells


def encoder_like(made_by: Provenance, device: torch.device) -> Encoder:
    if made_by.transform is None:
        raise CicbenchError(
            f"The features of {made_by.encoder} were imported, so cicbench cannot make them from "
            "an image. Caption from the stored features, as `cicbench evaluate --features` does."
        )
    return Encoder(made_by.encoder, device, made_by.precision, made_by.transform)


def load_encoder(method: str, device: str = "auto") -> Encoder:
    """The encoder that made some features. `method` is their `Features.method`."""
    return encoder_like(parse_json(method, Provenance, "The method"), choose_device(device))


def _load(name: str) -> Any:
    if name == WEIGHTLESS_ENCODER:
        return _FixedFilters()
    if ":" not in name and not timm.is_model(name):
        hint = nearest(name, timm.list_pretrained())
        raise CicbenchError(f"timm has no encoder '{name}'. {hint}")
    try:
        return timm.create_model(name, pretrained=True, num_classes=0)
    except Exception as error:  # the hub's errors share no narrower base
        reason = str(error).strip().partition("\n")[0]
        raise CicbenchError(
            f"Cannot get the weights of {name}: {reason}\n"
            "Check the name and that huggingface.co can be reached, or choose another --encoder."
        ) from error


class _FixedFilters(nn.Module):
    """Colour and edge directions in a 4 × 4 grid: enough for drawn shapes, and no more."""

    def __init__(self) -> None:
        super().__init__()
        self.pretrained_cfg = {
            "input_size": (3, 64, 64),
            "mean": (0.0, 0.0, 0.0),
            "std": (1.0, 1.0, 1.0),
            "crop_pct": 1.0,
        }

    def forward_features(self, images: Tensor) -> Tensor:
        brightness = images.amax(1, keepdim=True)
        lit = (brightness > 0.3).float()
        down, across = torch.gradient(functional.avg_pool2d(lit, 3, 1, 1), dim=(2, 3))
        directions = torch.arange(12, device=images.device).view(1, 12, 1, 1) * torch.pi / 6
        alignment = torch.cos(torch.atan2(down, across) - directions).clamp(min=0) ** 16
        edges = alignment * torch.hypot(down, across) * 100
        colours = (images / brightness.clamp(min=0.3) - 0.5) * lit * 20
        return functional.adaptive_avg_pool2d(torch.cat([edges, colours, lit * 10], 1), 4)

    def forward_head(self, maps: Tensor) -> Tensor:
        return maps.mean((2, 3))
