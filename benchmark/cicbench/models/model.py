"""The interface of every captioner. The loop, the learners and checkpoints see only this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from cicbench.code_digests import record_definition
from cicbench.features.store import Kind, Provenance
from cicbench.models.batches import Batch, Example
from cicbench.models.settings import NoSettings
from cicbench.text.protocols import TextProtocol

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Architecture:
    """Everything that a model is built from. It covers the tasks so far, and no later one.

    Attributes:
        decoder: The model's built-in name, or `module:Class`.
        feature_size: The dimension of a pooled vector, and of each cell of a grid.
        settings: An instance of the model's own `Settings`.
        words: Every word of the tasks so far. A word's id is its index in this list.
        task_words: The ids of each task's words.
        max_words: The most words that a generated caption may have.
        protocol: The benchmark's rules for text. Its `join` turns a list of words into a caption.
        task_identity: If false, the softmax should cover all `words`, whatever an example's task. A
            task's words then include those of the tasks before it.
        has_own_adapters: Whether the learner trains only its own adapters, so that no LoRA is
            needed.
    """

    decoder: str
    feature_size: int
    settings: Any
    words: list[str]
    task_words: list[list[int]]
    max_words: int
    protocol: TextProtocol
    task_identity: bool = True
    has_own_adapters: bool = False


@dataclass(frozen=True)
class Prediction:
    """A teacher-forced pass over a batch. It covers the real tokens in order, and no padding.

    Attributes:
        hidden: The state that predicts each token, in the shape (tokens, hidden size).
        logits: A list of tensors of the shape (tokens, words). A `Decoder` returns one for each
            task in the batch, over that task's words. With one vocabulary for all tasks, the list
            has a single item.
        loss: The cross-entropy, as a mean over the tokens.
    """

    hidden: Tensor
    logits: list[Tensor]
    loss: Tensor


class Model(nn.Module):
    """A captioner. Subclass this or `Decoder`, and name the subclass as `--decoder module:Class`.

    A subclass implements `forward` and `caption`. If it has its own tokenizer, it finds each raw
    caption in `batch.examples[i].text`. The loop builds a new model for each task, and loads the
    previous model's tensors into it, so a model grows simply by being built larger.

    Attributes:
        Settings: A dataclass of the model's own settings, whose fields `--set` can change.
        reads: The stored features that it takes: "pooled" vectors, or a "grid" of cells.
        from_scratch: Whether it has no pretrained weights. The reference track needs True; None is
            undeclared.
        preset: Default training settings for this model, such as `{"epochs": 5}`. They override the
            recipe's settings, and `--set` overrides them.
        has_extra_parts: This is set once a learner may have added hooks or modules. `caption` must
            then go through `forward`, since a fast path could bypass them.
    """

    Settings: ClassVar[type[Any]] = NoSettings
    reads: ClassVar[Kind] = "pooled"
    from_scratch: ClassVar[bool | None] = None
    preset: ClassVar[Mapping[str, Any]] = {}
    has_extra_parts: bool = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        record_definition(cls)

    def __init__(self, architecture: Architecture):
        super().__init__()
        self.architecture = architecture

    @classmethod
    def build(cls, architecture: Architecture) -> Self:
        """Make an untrained model."""
        return cls(architecture)

    @classmethod
    def label(cls, settings: Any) -> str:
        """Return this model's part of an entry's name, if that is not the name of its class."""
        return ""

    @classmethod
    def check_features(cls, settings: Any, made_by: Provenance) -> None:
        """Raise an error before training if the model cannot read this encoder's features."""

    def check_forward(self, example: Example, features: Tensor) -> None:
        """Raise an error before training if `forward` would be wrong. It may try this one image."""

    def batch(self, examples: Sequence[Example], features: Tensor) -> Batch:
        """Make a batch of examples that are sorted by task, with their features on the device."""
        return Batch(features, examples=examples)

    def forward(self, batch: Batch) -> Prediction:
        """Predict each token of the batch's captions from the true tokens before it."""
        raise NotImplementedError

    def caption(self, features: Tensor, task: int | None, beam: int = 1) -> list[str]:
        """Generate a caption for each row of features. `task` is an index, or None if unknown."""
        raise NotImplementedError

    def trained_tensors(self) -> Tensors:
        """Return what a checkpoint holds: by default, every parameter and buffer.

        A model with a frozen pretrained base overrides this to leave the base out.
        """
        return dict(chain(self.named_parameters(), self.named_buffers()))

    @torch.no_grad()
    def load_tensors(self, tensors: Mapping[str, Tensor], grow: bool = False) -> None:
        """Load the tensors that `trained_tensors` returned.

        With `grow`, a tensor may be larger here than it was, and keeps its other initial values.
        """
        parameters = dict(self.named_parameters())
        for name, saved in tensors.items():
            own = parameters[name] if name in parameters else self.get_buffer(name)
            if name in parameters or _fits_in(saved, own, grow):
                own[tuple(map(slice, saved.shape))] = saved
            else:  # a buffer that training has replaced
                owner, _, leaf = name.rpartition(".")
                setattr(self.get_submodule(owner), leaf, saved.to(self.device, copy=True))

    def trainable_parameters(self) -> Tensors:
        """Return the parameters that require a gradient, by name."""
        return {name: weights for name, weights in self.named_parameters() if weights.requires_grad}

    def padded(self, name: str, tensor: Tensor, fill: Tensor | None = None) -> Tensor:
        """Return a copy of an earlier task's tensor, in the shape that this parameter has now.

        The rows of new words are 0, or those of `fill`.
        """
        grown = (
            torch.zeros_like(self.get_parameter(name)) if fill is None else fill.detach().clone()
        )
        grown[tuple(map(slice, tensor.shape))] = tensor
        return grown

    def adapter_sites(self) -> dict[str, tuple[int, int]]:
        """Name the weight matrices that a low-rank adapter may change, with their shapes."""
        trained = {name: weights.shape for name, weights in self.trainable_parameters().items()}
        return {name: (shape[0], shape[1]) for name, shape in trained.items() if len(shape) == 2}

    def adapted(self, site: str, a: Tensor, b: Tensor) -> Tensors:
        """Return, by name, the parameters that would add B·A at a site. Nothing is changed yet."""
        weights, change = self.get_parameter(site).clone(), b @ a
        weights[: len(b), : a.shape[1]] += change  # later tasks may have added rows for their words
        return {site: weights}

    @property
    def device(self) -> torch.device:
        """The device that the weights are on."""
        return next(self.parameters()).device


def _fits_in(saved: Tensor, own: Tensor | None, grow: bool) -> bool:
    if own is None or (own.ndim, own.dtype) != (saved.ndim, saved.dtype):
        return False
    sizes = zip(saved.shape, own.shape, strict=True)
    return all(size == room or (grow and size < room) for size, room in sizes)
