"""Any of timm's encoders, and a tiny one that needs no weights."""

from collections.abc import Sequence
from typing import Any

import msgspec
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from cicbench.devices import autocast, without_tf32
from cicbench.errors import CicbenchError, nearest
from cicbench.features.encoder import Encoder
from cicbench.features.store import Transform

WEIGHTLESS_ENCODER = "fixed-filters"


class TimmEncoder(Encoder):
    def __init__(
        self,
        name: str,
        device: torch.device,
        precision: str = "auto",
        transform: Transform | None = None,
    ):
        super().__init__(device, precision)
        self._model = _load(name).eval().to(device, memory_format=torch.channels_last)
        weights = self._model.pretrained_cfg
        # A bare `resnet50` means other weights in other releases of timm.
        is_bare = name == weights.get("architecture") and weights.get("tag")
        self.name = f"{name}.{weights['tag']}" if is_bare else name
        config = timm.data.resolve_model_data_config(self._model)
        self.transform = transform or msgspec.convert(config, Transform)
        self._prepare = timm.data.create_transform(**msgspec.structs.asdict(self.transform))

    def prepare(self, image: Image.Image) -> Any:
        return self._prepare(image)

    @torch.inference_mode()
    def __call__(self, batch: Sequence[Any] | Tensor, grid: bool = False) -> dict[str, Tensor]:
        batch = batch if isinstance(batch, Tensor) else torch.stack(list(batch))
        with autocast(self.device, self.precision), without_tf32():
            maps = self._model.forward_features(
                batch.to(self.device, memory_format=torch.channels_last)
            )
            arrays = {"pooled": self._model.forward_head(maps)}
        if grid:
            arrays["grid"] = self._cells(maps)
        return {kind: array.float().cpu() for kind, array in arrays.items()}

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
        cells: Tensor = maps[:, -shape[0] * shape[1] :].unflatten(1, shape)  # not class tokens
        return cells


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
