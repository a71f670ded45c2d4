"""A checkpoint: the record of a trained model, and the model that is built from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec
import torch
from torch import Tensor, nn

from cicbench.errors import CicbenchError, some
from cicbench.features.store import Provenance
from cicbench.io.parsing import convert
from cicbench.models.model import Architecture, Model, Tensors
from cicbench.models.settings import MostWords
from cicbench.text.protocols import ProtocolName, text_protocol

CHECKPOINT_FORMAT = 2
INSTEAD = (
    "Submit a checkpoint that `cicbench train` wrote or, for a model of your own, its captions "
    "as after-<task>.json files, or its loader with --model."
)


class Code(msgspec.Struct, frozen=True):
    """A decoder or a learner that a checkpoint needs."""

    reference: str
    """A built-in name, or `module:Class`."""
    settings: dict[str, Any] = {}
    digest: str = ""
    """The digest of an outside class's module."""

    @property
    def is_outside(self) -> bool:
        return ":" in self.reference


class LearnedTask(msgspec.Struct, frozen=True):
    name: str
    word_ids: list[Annotated[int, msgspec.Meta(ge=0)]]
    tensors: list[str] = []
    """The names of the tensors that the learner keeps for this task."""


class SharedHeader(msgspec.Struct, frozen=True, kw_only=True):
    """The metadata that every format of checkpoint has."""

    format: int = CHECKPOINT_FORMAT
    benchmark: str
    fingerprint: str
    text: ProtocolName
    words: Annotated[list[str], msgspec.Meta(min_length=4)]
    """Every word learned so far, by id."""
    max_words: MostWords
    features: Provenance
    imported_sample: str | None = None
    """Format 1's digest of some imported features."""
    run: str = ""
    """An id that all checkpoints of one run share."""


class Header(SharedHeader, frozen=True, kw_only=True):
    """The checkpoint file's metadata: enough to caption with nothing else."""

    tasks: Annotated[list[LearnedTask], msgspec.Meta(min_length=1)]
    language: str = ""
    decoder: Code
    feature_size: Annotated[int, msgspec.Meta(ge=1, le=2**20)]
    feature_digests: dict[str, str] = {}
    """For each split, a digest of what its features were made from."""
    learner: Code | None = None
    """The learner that sets the model up for a task, if there is one."""
    router: list[str] = []
    """The names of the router's tensors."""
    declared: dict[str, Any] = {}
    """The keys of the run's declaration that training knew or measured."""

    @property
    def task_names(self) -> list[str]:
        return [task.name for task in self.tasks]

    def architecture(self, decoder: type[Model], origin: object) -> Architecture:
        return Architecture(
            decoder=self.decoder.reference,
            feature_size=self.feature_size,
            settings=convert(self.decoder.settings, decoder.Settings, f"{origin}, decoder"),
            words=self.words,
            task_words=[task.word_ids for task in self.tasks],
            max_words=self.max_words,
            protocol=text_protocol(self.text, language=self.language),
        )


@dataclass(frozen=True)
class Checkpoint:
    header: Header
    weights: Tensors
    """The model's trained tensors."""
    task_tensors: list[Tensors]
    """What the learner keeps for each learned task."""
    router: Tensors = field(default_factory=dict)
    origin: str = "The checkpoint"
    """What to call it in a message."""

    def build_model(self, decoder: type[Model], device: torch.device) -> Model:
        """Build the model with these weights, in eval mode. No learner has set it up yet."""
        architecture = self.header.architecture(decoder, self.origin)
        # A damaged header must not make us allocate. A pretrained model's size is not in it.
        if decoder.from_scratch and not self.header.decoder.is_outside:
            with torch.device("meta"):
                self._check_shapes(decoder.build(architecture).trained_tensors(), self.weights)
        with torch.random.fork_rng(devices=[]):
            model = decoder.build(architecture)
        # A buffer may change its shape in training, and may hold infinity, as a mask does.
        own = {n: w for n, w in model.trained_tensors().items() if isinstance(w, nn.Parameter)}
        saved = {n: w for n, w in self.weights.items() if not _is_buffer(model, n)}
        self._check_shapes(own, saved)
        self._check_finite(saved)
        model.load_tensors(self.weights)
        return model.to(device).eval()

    def _check_shapes(self, own: Mapping[str, Tensor], saved: Mapping[str, Tensor]) -> None:
        expected, found = (
            {name: f"{w.dtype} {list(w.shape)}".removeprefix("torch.") for name, w in each.items()}
            for each in (own, saved)
        )
        wrong = [
            f"{name} is {found.get(name, 'absent')} but should be {expected.get(name, 'absent')}"
            for name in sorted(expected | found)
            if expected.get(name) != found.get(name)
        ]
        if wrong:
            raise CicbenchError(f"{self.origin} has the wrong shapes: {some(wrong)}. {INSTEAD}")

    def _check_finite(self, parameters: Tensors) -> None:
        groups = (parameters, self.router, *self.task_tensors)
        if broken := [n for group in groups for n, w in group.items() if not w.isfinite().all()]:
            raise CicbenchError(
                f"{self.origin} holds NaN or infinity in {some(broken)}. Submit a run that did "
                "not diverge."
            )


def _is_buffer(model: Model, name: str) -> bool:
    try:
        model.get_buffer(name)
    except AttributeError:
        return False
    return True
