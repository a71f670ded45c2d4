"""A frozen model of transformers, which learns through LoRA (Hu et al., 2022)."""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import msgspec
import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from cicbench import hub
from cicbench.errors import CicbenchError
from cicbench.features.prompts import MOST_NEW_TOKENS
from cicbench.models.batches import Batch, Example, to_device
from cicbench.models.model import Architecture, Model, Prediction, Tensors
from cicbench.models.settings import Count, CountOrZero, MostWords, Positive

TOLERANCE = {"float32": 1e-3, "bfloat16": 0.15}  # rounding alone gives distilgpt2 0.04 in bfloat16
_SAMPLE_STEP = 997
_A, _B = ".lora_A.default.weight", ".lora_B.default.weight"
_VISION_MODULE = re.compile("vision|visual|image")


@dataclass(frozen=True)
class PretrainedSettings:
    base: str
    """The model's name or folder. Its revision is added, as NAME@REVISION."""
    base_precision: Literal["float32", "bfloat16"] = "float32"
    """The dtype of the frozen weights. Trained weights are always float32."""
    lora_rank: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 8
    lora_alpha: Positive = 16.0
    """LoRA's change is scaled by lora_alpha / lora_rank."""
    max_new_tokens: MostWords = MOST_NEW_TOKENS
    """The longest caption, in the model's own tokens."""
    micro_batch_size: CountOrZero = 0
    """How many captions' activations are held at once. 0 means the whole batch."""
    gradient_checkpointing: bool = False
    """Recompute each layer's activations in the backward pass, to save memory."""
    caption_batch_size: Count = 32
    """How many captions are generated at once. Each beam counts as one."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "base", hub.pinned(self.base))


@dataclass(frozen=True, kw_only=True)
class Pass:
    """The inputs of one forward pass."""

    members: list[int]
    """The batch indices of the captions that it predicts, in the order of its output."""


@dataclass(frozen=True, kw_only=True)
class PretrainedBatch(Batch):
    passes: list[Pass]
    order: Tensor
    """This puts the tokens of all the passes in the order of the examples."""
    labels: Tensor


class PretrainedModel(Model):
    """A model with one vocabulary for all tasks. A subclass defines how it reads an image."""

    from_scratch = False
    preset: ClassVar[Mapping[str, Any]] = {
        "epochs": 1,
        "batch_size": 20,
        "learning_rate": 1e-3,
        "learning_rate_schedule": "linear",
        "group_by_image": True,
        "adapters": {"rank": 8, "scale": 2},
    }

    def __init__(self, architecture: Architecture, kind: str, tokenizer: Any):
        super().__init__(architecture)
        self.settings: PretrainedSettings = architecture.settings
        self.tokenizer = tokenizer
        base = frozen_base(kind, self.settings.base, self.settings.base_precision)
        self.lora, self._layers = _with_lora(base, self.settings)
        if architecture.has_own_adapters:
            for name, weights in self.named_parameters():
                if name.endswith((_A, _B)):
                    weights.data = weights.data[:0] if name.endswith(_A) else weights.data[:, :0]
        if self.settings.gradient_checkpointing:
            _checkpoint_layers(base)

    @classmethod
    def label(cls, settings: Any) -> str:
        return hub.short_name(settings.base)

    @property
    def base(self) -> Any:
        """The model of transformers, with LoRA in it."""
        return self.lora.get_base_model()

    def labels_of(self, text: str) -> list[int]:
        """Return a caption's token ids, with its end token."""
        raise NotImplementedError

    def passes(
        self, examples: Mapping[int, Example], labels: list[list[int]], features: Any
    ) -> Sequence[Pass]:
        """Prepare the passes over some of a batch's examples, which are keyed by batch index."""
        raise NotImplementedError

    def predict(self, inputs: Any, features: Any) -> tuple[Tensor, Tensor]:
        """Run one of those passes, and return the hidden state and the logits for each label."""
        raise NotImplementedError

    def generate(self, features: Any, beam: int) -> list[str]:
        """Caption as many images as fit in memory at once."""
        raise NotImplementedError

    def batch(self, examples: Sequence[Example], features: Tensor) -> Batch:
        labels = [self.labels_of(each.text) for each in examples]
        size, passes = self.settings.micro_batch_size or len(examples), list[Pass]()
        for start in range(0, len(examples), size):
            part = dict(enumerate(examples[start : start + size], start))
            passes += self.passes(part, labels, features)
        owners = [at for each in passes for at in each.members for _ in labels[at]]
        return PretrainedBatch(
            features,
            examples=examples,
            passes=passes,
            order=to_device(np.argsort(owners, kind="stable"), self.device),
            labels=to_device(np.concatenate(labels), self.device),
        )

    def forward(self, batch: Batch) -> Prediction:
        """Micro-batches are concatenated again, so they change no learner's loss."""
        assert isinstance(batch, PretrainedBatch)
        is_split = 0 < self.settings.micro_batch_size < len(batch.examples)
        predict = partial(_checkpointed, self, self.predict) if is_split else self.predict
        outputs = [predict(each, batch.features) for each in batch.passes]
        hidden, logits = (torch.cat(parts)[batch.order] for parts in zip(*outputs, strict=True))
        logits = logits.float()
        return Prediction(hidden, [logits], functional.cross_entropy(logits, batch.labels))

    @torch.no_grad()
    def caption(self, features: Tensor, task: int | None, beam: int = 1) -> list[str]:
        size = max(1, self.settings.caption_batch_size // beam)
        starts = range(0, len(features), size)
        return [text for at in starts for text in self.generate(features[at : at + size], beam)]

    def train(self, mode: bool = True) -> Self:
        """The frozen base never uses its dropout."""
        super().train(mode)
        self.lora.eval()
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to` calls this. The cached base follows, so that later models share what is moved."""
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        for weights in self.parameters():
            if isinstance(weights, FrozenWeight):
                weights.cached.data = weights.data
        return self

    def trained_tensors(self) -> Tensors:
        weights = {n: w for n, w in self.named_parameters() if not isinstance(w, FrozenWeight)}
        buffers = {n: b for n, b in self.named_buffers() if not n.startswith("lora.")}
        return {name: tensor for name, tensor in (weights | buffers).items() if tensor.numel()}

    def load_tensors(self, tensors: Mapping[str, Tensor], grow: bool = False) -> None:
        """Skip a stored LoRA that this model leaves empty, since that was never trained."""
        empty = {name for name, weights in self.named_parameters() if not weights.numel()}
        super().load_tensors({name: tensors[name] for name in tensors.keys() - empty}, grow)

    def adapter_sites(self) -> dict[str, tuple[int, int]]:
        outside = {n: s for n, s in super().adapter_sites().items() if not n.startswith("lora.")}
        layers: dict[str, Any] = {name: self.get_submodule(name) for name in self._layers}
        return outside | {n: (m.out_features, m.in_features) for n, m in layers.items()}

    def adapted(self, site: str, a: Tensor, b: Tensor) -> Tensors:
        """The base is shared and never changed. The adapter adds to LoRA's rank instead."""
        if site not in self._layers:
            return super().adapted(site, a, b)
        scale = self.settings.lora_alpha / self.settings.lora_rank
        return {
            site + _A: torch.cat([self.get_parameter(site + _A), a]),
            site + _B: torch.cat([self.get_parameter(site + _B), b / scale], 1),
        }

    def export(self, folder: Path) -> None:
        """Write LoRA as peft does, and anything else that was trained to prefix.safetensors."""
        lora, trained = copy.deepcopy(self.lora), self.trained_tensors()
        config, rank = lora.active_peft_config, len(trained[self._layers[0] + _A])
        config.r, config.lora_alpha = rank, config.lora_alpha * rank / config.r
        lora.save_pretrained(folder, save_embedding_layers=False)
        (folder / "README.md").unlink()  # an empty form for a model card
        if others := {name: w for name, w in trained.items() if not name.startswith("lora.")}:
            safetensors.torch.save_file(others, folder / "prefix.safetensors")


def output_layer(base: Any) -> nn.Module:
    layer: nn.Module = base.get_output_embeddings() or base.get_decoder().get_output_embeddings()
    return layer


def _language_modules(base: Any) -> dict[str, nn.Module]:
    inside = set(base.get_decoder().modules()) - {output_layer(base)}
    return {n: m for n, m in base.named_modules() if m in inside and not _VISION_MODULE.search(n)}


def _with_lora(base: Any, settings: PretrainedSettings) -> tuple[Any, list[str]]:
    """Put LoRA on each projection of the language model, and return those layers' names."""
    import peft
    from transformers.pytorch_utils import Conv1D

    layers = {n: m for n, m in _language_modules(base).items() if isinstance(m, nn.Linear | Conv1D)}
    config = peft.LoraConfig(
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha,
        target_modules="|".join(layers),  # peft would shorten a list, and save it in any order
        fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in layers.values()),
        revision=hub.split_revision(settings.base)[1],
    )
    return peft.get_peft_model(base, config), [f"lora.base_model.model.{name}" for name in layers]


def _checkpoint_layers(base: Any) -> None:
    """transformers' own switch works only in training mode, which would turn dropout on."""
    from transformers import GradientCheckpointingLayer

    for layer in _language_modules(base).values():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = partial(_checkpointed, layer, layer.forward)


class _Call(nn.Module):
    """A function of a module's weights, in the form that `functional_call` takes."""

    def __init__(self, module: nn.Module, function: Callable[..., Any]):
        super().__init__()
        self.module, self.forward = module, function


def _checkpointed(
    module: nn.Module, function: Callable[..., Any], *args: Any, **options: Any
) -> Any:
    """Call a function of a module, and call it again in the backward pass to save memory.

    The second call has the weights and the hooks of the first, since a learner may have put those
    in place for its own pass alone.
    """
    if not torch.is_grad_enabled():
        return function(*args, **options)
    call = _Call(module, function)
    weights = {n: w for n, w in call.named_parameters() if not isinstance(w, FrozenWeight)}
    hooks = [
        (part, kind, held.copy())
        for part in module.modules()
        for kind, held in vars(part).items()
        if kind.startswith("_forward_") and held
    ]

    def with_first_hooks(*given: Any) -> Any:
        with ExitStack() as restoring:
            for part, kind, held in hooks:
                restoring.callback(setattr, part, kind, getattr(part, kind))
                setattr(part, kind, held.copy())
            return functional_call(call, *given)

    return checkpoint(with_first_hooks, weights, args, options, use_reentrant=False)


class FrozenWeight(nn.Parameter):
    """A weight whose copies share its memory, until one of them is moved to another device."""

    cached: nn.Parameter
    """The weight of the cached base that this is a copy of."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = type(self)(self.data, requires_grad=False)
        twin.cached = getattr(self, "cached", self)
        return twin


def frozen_base(kind: str, model: str, precision: str, device: torch.device | None = None) -> Any:
    """Return a copy of the base model that has its own modules and hooks, but shared weights."""
    base, sample = _loaded(kind, model, precision)
    if not torch.equal(_sample(base), sample):
        _loaded.cache_clear()
        raise CicbenchError(
            f"The learner unfroze or modified the base model {hub.short_name(model)}, which "
            "no checkpoint holds. Train only the model's `trained_tensors`, or an adapter."
        )
    return copy.deepcopy(base.to(device))


@lru_cache(maxsize=1)
def _loaded(kind: str, model: str, precision: str) -> tuple[Any, Tensor]:
    with torch.random.fork_rng(devices=[]):  # a run must not depend on whether it loaded the base
        base = hub.load_weights(kind, model, precision)
    for weights in base.parameters():
        weights.__class__ = FrozenWeight
    return base, _sample(base)


def _sample(base: nn.Module) -> Tensor:
    return torch.cat([w.detach().flatten()[::_SAMPLE_STEP].cpu() for w in base.parameters()])
