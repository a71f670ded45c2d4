"""Frozen image encoders from timm and transformers, and loading one by name."""

import hashlib
import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from cicbench import hub
from cicbench.devices import autocast, choose_device, choose_precision, logit_error, without_tf32
from cicbench.errors import CicbenchError, nearest, some
from cicbench.features.prompts import VISION_LANGUAGE_MODEL, Prompter
from cicbench.features.store import Provenance, Transform, dtype_of, tagged_name
from cicbench.files import StrPath
from cicbench.hub import HF_PREFIX
from cicbench.images import load_each, open_image
from cicbench.parsing import parse_json

CPU_BATCH = 8  # a small batch stays in the processor's cache


class Encoder:
    """Computes an image's pooled vector and its grid of cells (the feature map)."""

    name: str
    transform: Transform | str
    image_size: int | None = None
    weights: str | None = None
    """These three are as in `Provenance`."""

    def __init__(self, device: torch.device, precision: str):
        self.device, self.precision = device, choose_precision(precision, device)

    def prepare(self, image: Image.Image) -> Any:
        """Resize and normalise one image. Several threads call this at once."""
        raise NotImplementedError

    def forward(self, batch: Any, grid: bool) -> dict[str, Tensor]:
        """`pooled` is (images, size). With `grid`, `grid` is (images, rows, columns, size)."""
        raise NotImplementedError

    @torch.inference_mode()
    @without_tf32()
    def __call__(self, batch: Sequence[Any] | Tensor, grid: bool = False) -> dict[str, Tensor]:
        """Encode prepared images. The features are on the CPU, in the dtypes that are stored."""
        arrays = self.forward(batch, grid).items()
        return {kind: each.to("cpu", getattr(torch, dtype_of(kind).name)) for kind, each in arrays}

    def encode(self, image_paths: Sequence[StrPath], grid: bool = False) -> dict[str, Tensor]:
        """Encode image files."""
        batches = []
        for start in range(0, len(image_paths), CPU_BATCH):
            images = load_each(open_image, image_paths[start : start + CPU_BATCH])
            batches.append(self(list(map(self.prepare, images)), grid))
        return _concatenated(batches)

    def pooled(self, image_paths: Sequence[StrPath]) -> Tensor:
        """Return one vector for each image file, on the CPU."""
        return self.encode(image_paths)["pooled"]


def _concatenated(batches: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {key: torch.cat([each[key] for each in batches]) for key in batches[0]}


WEIGHTLESS_ENCODER = "fixed-filters"


class TimmEncoder(Encoder):
    def __init__(
        self,
        name: str,
        device: torch.device,
        precision: str = "auto",
        transform: Transform | None = None,
        image_size: int | None = None,
    ):
        import timm  # it takes two seconds, and stored features do not need it

        super().__init__(device, precision)
        model = _load(name)
        config = timm.data.resolve_model_data_config(model)
        if image_size and tuple(config["input_size"][1:]) != (image_size, image_size):
            self.image_size, config["input_size"] = image_size, (3, image_size, image_size)
            if model.pretrained_cfg.get("fixed_input_size"):  # it has position embeddings
                model = _load(name, img_size=image_size)
        self._model = model.eval().to(device, memory_format=torch.channels_last)
        self.name = _with_weights_tag(name)
        self.transform = transform or msgspec.convert(config, Transform)
        self._prepare = timm.data.create_transform(**msgspec.structs.asdict(self.transform))

    def prepare(self, image: Image.Image) -> Any:
        return self._prepare(image)

    def forward(self, batch: Any, grid: bool) -> dict[str, Tensor]:
        pixels = torch.stack(list(batch)).to(self.device, memory_format=torch.channels_last)
        with autocast(self.device, self.precision):
            maps = self._model.forward_features(pixels)
            pooled = self._model.forward_head(maps)
        return {"pooled": pooled} | ({"grid": self._cells(maps)} if grid else {})

    def _cells(self, maps: Tensor | Sequence[Tensor]) -> Tensor:
        # CrossViT, for one, has a map for each of its branches.
        if isinstance(maps, Tensor) and maps.ndim == 4:
            channels_are_last = getattr(self._model, "output_fmt", "") == "NHWC"
            return maps if channels_are_last else maps.permute(0, 2, 3, 1)
        shape = getattr(getattr(self._model, "patch_embed", None), "grid_size", None)
        if (
            isinstance(maps, Tensor)
            and maps.ndim == 3
            and shape
            and maps.shape[1] >= math.prod(shape)
        ):
            return torch.unflatten(maps[:, -math.prod(shape) :], 1, shape)  # without class tokens
        raise CicbenchError(
            f"{self.name} has no single grid of cells. Choose a ResNet or a ViT, or drop --grid."
        )


def _load(name: str, **options: int) -> Any:
    import timm

    if name == WEIGHTLESS_ENCODER:
        return _FixedFilters()
    if ":" not in name and not timm.is_model(name):
        hint = nearest(name, timm.list_pretrained())
        raise CicbenchError(f"timm has no encoder '{name}'. {hint}")
    try:
        return timm.create_model(name, pretrained=True, num_classes=0, **options)
    except Exception as error:  # the hub's errors share no narrower base
        reason = str(error).strip().partition("\n")[0]
        raise CicbenchError(
            f"Cannot load the encoder {name}: {reason}\nCheck that huggingface.co can be reached, "
            "and run the same command again. Or choose another --encoder or --image-size."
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

    def __init__(self, model: str, device: torch.device, precision: str = "auto"):
        super().__init__(device, precision)
        self.name, self.transform = hub.encoder_name(model), hub.split_revision(model)[1]
        self._model = hub.load_weights(VISION_LANGUAGE_MODEL, model, self.precision).to(device)
        self._prompter = Prompter(model)

    def prepare(self, image: Image.Image) -> Any:
        return self._prompter.pixels(image)

    def forward(self, batch: Any, grid: bool) -> dict[str, Tensor]:
        pixels = _concatenated([each.to(self.device, self._model.dtype) for each in batch])
        found = self._model.get_image_features(**pixels, return_dict=True).pooler_output
        tokens = torch.stack(list(found)).float()
        return {"pooled": tokens.mean(1)} | ({"grid": tokens[:, None]} if grid else {})

    @torch.inference_mode()
    @without_tf32()
    def check(self) -> None:
        """Refuse a model whose stored tokens could not stand in for the images."""
        try:
            problem = self._problem()
        except (AttributeError, TypeError, ValueError, LookupError, RuntimeError) as error:
            problem = f"it lacks transformers' common interface for image tokens ({error})"
        if problem:
            raise CicbenchError(
                f"cicbench cannot train {self.name} from stored image tokens, since {problem}. "
                f"Train it from pixels: cicbench train BENCH --images DIR --decoder {self.name} "
                "--out RUN"
            )

    def _problem(self) -> str:
        """Insert an image's tokens in the prompt as training does, and compare with `forward`."""
        model, gradient = self._model, Image.linear_gradient("L").convert("RGB")
        images = [gradient.resize(size) for size in ((300, 300), (900, 200))]
        square, wide = (self._prompter.inputs([image]) for image in images)
        if square["input_ids"].shape != wide["input_ids"].shape:
            return "their number depends on the image"
        inputs = square.to(self.device, model.dtype)
        ids, tokens = inputs["input_ids"], self.forward([self.prepare(images[0])], True)["grid"]
        embedded = model.get_input_embeddings()(ids)
        embedded[ids == model.config.image_token_id] = tokens[0, 0].to(embedded)
        states = model.get_decoder()(inputs_embeds=embedded, use_cache=False).last_hidden_state
        ours, own = model.get_output_embeddings()(states), model(**inputs).logits
        if logit_error(ours, own) > _TOLERANCE[self.precision]:
            return "its language model does not read them as it reads text"
        return ""


def _is_captioner(model: str) -> bool:
    config = hub.load("AutoConfig", model)
    from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING  # `hub` has checked for it

    return type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


class VisionEncoder(Encoder):
    """A vision model of transformers, or a dual encoder's. Its grid is its patches."""

    def __init__(self, model: str, device: torch.device, precision: str, image_size: int | None):
        super().__init__(device, precision)
        self.name, self.transform = hub.encoder_name(model), hub.split_revision(model)[1]
        self._model = self._load(model).eval().to(device)
        sha = hashlib.sha256()
        for _, tensor in sorted(self._model.state_dict().items()):
            sha.update(tensor.cpu().numpy().tobytes())
        self.weights = sha.hexdigest()[:8]

        self._processor = hub.load("AutoImageProcessor", model)
        self._sizes: dict[str, Any] = {}
        self._options: dict[str, bool] = {}
        own_size = self._input_size()
        if image_size and image_size != own_size:
            self._resize(image_size / own_size)
        self.image_size = self._input_size()
        if image_size not in (None, self.image_size):
            raise self._unsupported(f"its processor cannot resize images to {image_size} pixels")

    def prepare(self, image: Image.Image) -> Any:
        return self._processor(image, return_tensors="pt", **self._sizes)["pixel_values"][0]

    def forward(self, batch: Any, grid: bool) -> dict[str, Tensor]:
        pixels = torch.stack(list(batch)).to(self.device)
        with autocast(self.device, self.precision):
            output = self._model(pixel_values=pixels, **self._options)
        if not hasattr(output, "pooler_output"):
            raise self._unsupported("it has no pooled output")
        states, pooled = output.last_hidden_state, output.pooler_output
        if pooled is None:  # the first state is a class token only if it is not a patch
            patches = self._cells(states, pixels.shape[-1]).flatten(1, 2)
            pooled = patches.mean(1) if patches.numel() == states.numel() else states[:, 0]
        cells = {"grid": self._cells(states, pixels.shape[-1])} if grid else {}
        return {"pooled": pooled.flatten(1)} | cells

    def _load(self, model: str) -> Any:
        """Load the vision tower. Weights missing from its files would be random: refuse them."""
        whole, report = hub.load(
            "AutoModel", model, use_safetensors=True, dtype="float32", output_loading_info=True
        )
        vision = getattr(whole, "vision_model", whole)
        if vision.main_input_name != "pixel_values":
            raise self._unsupported("it takes no images")
        missing = {key for key in report["missing_keys"] if not key.startswith("pooler.")}
        if missing:
            raise self._unsupported(f"its files lack the weights {some(sorted(missing), 3)}")
        if report["missing_keys"]:  # a ViT that was saved as a classifier pools by its class token
            vision.pooler = None
        return vision

    def _input_size(self) -> int:
        shapes = {self.prepare(Image.new("RGB", size)).shape for size in ((300, 200), (200, 300))}
        (shape, *others) = shapes
        if others or len(shape) != 3 or shape[1] != shape[2]:
            raise self._unsupported("its processor does not bring every image to one square size")
        return int(shape[1])

    def _resize(self, scale: float) -> None:
        """Scale the resizing and the crop alike, so that the field of view stays the same."""
        for option in ("size", "crop_size"):
            if sides := getattr(self._processor, option, None):
                scaled = {key: round(side * scale) for key, side in dict(sides).items() if side}
                self._sizes[option] = scaled
        if "interpolate_pos_encoding" in inspect.signature(self._model.forward).parameters:
            self._options = {"interpolate_pos_encoding": True}

    def _cells(self, states: Tensor, image_size: int) -> Tensor:
        if states.ndim == 4:
            return states.permute(0, 2, 3, 1)
        # Class and register tokens come first. Hierarchical models, as Swin, merge patches.
        patch_size = getattr(self._model.config, "patch_size", 1)
        side = min(image_size // patch_size, math.isqrt(states.shape[1]))
        cells: Tensor = states[:, -side * side :].unflatten(1, (side, side))
        return cells

    def _unsupported(self, why: str) -> CicbenchError:
        return CicbenchError(f"{self.name} cannot encode, since {why}. Choose another --encoder.")


PAPER_ENCODER = "resnet152.tv_in1k"


def open_encoder(
    name: str,
    device: torch.device,
    precision: str = "auto",
    transform: Transform | str | None = None,
    image_size: int | None = None,
) -> Encoder:
    """`transform` is that of stored features, which new ones must then match."""
    if not name.startswith(HF_PREFIX):
        own = None if isinstance(transform, str) else transform
        return TimmEncoder(name, device, precision, own, image_size)
    model = hub.pinned(name.removeprefix(HF_PREFIX) + (f"@{transform}" if transform else ""))
    if not _is_captioner(model):
        return VisionEncoder(model, device, precision, image_size)
    if image_size:
        raise CicbenchError(
            f"{name} is a captioner, whose language model needs the tokens of its own size of "
            "image. Leave out --image-size."
        )
    return TokenEncoder(model, device, precision)


def _with_weights_tag(name: str) -> str:
    """Add the tag of timm's default weights to a name that has none."""
    import timm

    is_bare = "." not in name and timm.is_model(name)
    weights = timm.models.get_pretrained_cfg(name) if is_bare else None
    return f"{name}.{weights.tag}" if weights and weights.tag else name


def declared_name(encoder: str, image_size: int | None) -> str:
    """Return the `encoder` that a run on such features would declare, without encoding an image."""
    if not image_size and not encoder.startswith(HF_PREFIX):
        return _with_weights_tag(encoder)
    if not image_size and _is_captioner(model := hub.pinned(encoder.removeprefix(HF_PREFIX))):
        return hub.encoder_name(model)
    opened = open_encoder(encoder, torch.device("cpu"), image_size=image_size)
    return tagged_name(opened.name, opened.weights, opened.image_size)


def encoder_like(made_by: Provenance, device: torch.device) -> Encoder:
    if made_by.transform is None:
        raise CicbenchError(
            f"The features of {made_by.encoder} were imported, so cicbench cannot make them from "
            "an image. Caption from the stored features, as `cicbench evaluate --features` does."
        )
    # Emulated, bfloat16 is several times slower than float32, and they differ only in rounding.
    precision = "auto" if made_by.precision == "bfloat16" else made_by.precision
    size = made_by.image_size or None
    return open_encoder(made_by.encoder, device, precision, made_by.transform, size)


def load_encoder(method: str, device: str = "auto") -> Encoder:
    """Load the encoder that made some features. `method` is their `Features.method`."""
    return encoder_like(parse_json(method, Provenance, "The method"), choose_device(device))
