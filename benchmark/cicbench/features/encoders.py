"""Frozen image encoders: their interface, timm's, transformers', and each by its name."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from cicbench import hub
from cicbench.devices import autocast, choose_device, choose_precision, logit_error, without_tf32
from cicbench.errors import CicbenchError, nearest
from cicbench.features.prompts import VISION_LANGUAGE_MODEL, Prompter
from cicbench.features.store import Kind, Provenance, Transform, dtype_of
from cicbench.hub import HF_PREFIX
from cicbench.io.files import StrPath
from cicbench.io.images import open_image
from cicbench.io.parsing import parse_json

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


_TOLERANCE = {"float32": 1e-3, "bfloat16": 5e-2}


class TokenEncoder(Encoder):
    """Its grid is the image tokens in one row, and its pooled vector is their mean."""

    always_stores_grid = True

    def __init__(self, model: str, device: torch.device, precision: str = "auto"):
        super().__init__(device, precision)
        model = hub.pinned(model)
        name, self.transform = hub.split_revision(model)
        self.name = hub.HF_PREFIX + name
        self._model = hub.load_weights(VISION_LANGUAGE_MODEL, model, self.precision).to(device)
        self._prompter = Prompter(model)

    def prepare(self, image: Image.Image) -> Any:
        return self._prompter.pixels(image).to(self.device, self._model.dtype)

    @torch.inference_mode()
    def __call__(self, batch: Sequence[Any] | Tensor, grid: bool = False) -> dict[str, Tensor]:
        pixels = {key: torch.cat([each[key] for each in batch]) for key in batch[0]}
        with without_tf32():
            found = self._model.get_image_features(**pixels, return_dict=True).pooler_output
        tokens = torch.stack(list(found)).float().cpu()
        return {"pooled": tokens.mean(1)} | ({"grid": tokens[:, None]} if grid else {})

    @torch.inference_mode()
    def check(self) -> None:
        try:
            problem = self._problem()
        except (AttributeError, TypeError, ValueError, LookupError, RuntimeError) as error:
            problem = f"it lacks transformers' common interface for image tokens ({error})"
        if problem:
            raise CicbenchError(
                f"cicbench cannot train {self.name} from stored image tokens, since {problem}. "
                "Train it in a loop of your own, and write its captions with "
                "cicbench.SubmissionWriter. `evaluate --model` can still score it untrained."
            )

    def _problem(self) -> str:
        """Put an image's tokens into the prompt as training will, and compare with `forward`."""
        model, gradient = self._model, Image.linear_gradient("L").convert("RGB")
        images = [gradient.resize(size) for size in ((300, 300), (900, 200))]
        square, wide = (self._prompter.inputs([image]) for image in images)
        if square["input_ids"].shape != wide["input_ids"].shape:
            return "their number depends on the image"
        inputs = square.to(self.device, model.dtype)
        ids, tokens = inputs["input_ids"], self([self.prepare(images[0])], grid=True)["grid"]
        embedded = model.get_input_embeddings()(ids)
        embedded[ids == model.config.image_token_id] = tokens[0, 0].to(embedded)
        states = model.get_decoder()(inputs_embeds=embedded, use_cache=False).last_hidden_state
        ours, own = model.get_output_embeddings()(states), model(**inputs).logits
        if logit_error(ours, own) > _TOLERANCE[self.precision]:
            return "its language model does not read them as it reads text"
        return ""


PAPER_ENCODER = "resnet152.tv_in1k"


def open_encoder(
    name: str,
    device: torch.device,
    precision: str = "auto",
    transform: Transform | str | None = None,
) -> Encoder:
    """`transform` is that of stored features, which new ones must then match."""
    if name.startswith(HF_PREFIX):
        model = name.removeprefix(HF_PREFIX) + (f"@{transform}" if transform else "")
        return TokenEncoder(model, device, precision)
    return TimmEncoder(name, device, precision, None if isinstance(transform, str) else transform)


def encoder_like(made_by: Provenance, device: torch.device) -> Encoder:
    if made_by.transform is None:
        raise CicbenchError(
            f"The features of {made_by.encoder} were imported, so cicbench cannot make them from "
            "an image. Caption from the stored features, as `cicbench evaluate --features` does."
        )
    return open_encoder(made_by.encoder, device, made_by.precision, made_by.transform)


def load_encoder(method: str, device: str = "auto") -> Encoder:
    """The encoder that made some features. `method` is their `Features.method`."""
    return encoder_like(parse_json(method, Provenance, "The method"), choose_device(device))
