"""A checkpoint, its safetensors file, and the model that is built from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any

import msgspec
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from cicbench.checkpoints.code import Code
from cicbench.errors import CicbenchError, some
from cicbench.features.store import Provenance
from cicbench.files import StrPath
from cicbench.models.model import Architecture, Model, Tensors
from cicbench.models.settings import MostWords
from cicbench.parsing import convert
from cicbench.storage.formats import encode_json, parse_stored
from cicbench.storage.outputs import write_whole
from cicbench.storage.upgrades import upgraded_header
from cicbench.text.protocols import ProtocolName, text_protocol

CHECKPOINT_FORMAT = 3
MAX_CHECKPOINT_BYTES = 4 * 2**30
_METADATA_KEY = "cicbench"
_ROUTER = "router/"
INSTEAD = (
    "Submit a checkpoint that `cicbench train` wrote or, for a model of your own, its captions "
    "as after-<task>.json files, or its loader with --model."
)


class LearnedTask(msgspec.Struct, frozen=True):
    name: str
    word_ids: list[Annotated[int, msgspec.Meta(ge=0)]]
    tensors: list[str] = []
    """The names of the tensors that the learner keeps for this task."""


class Header(msgspec.Struct, frozen=True, kw_only=True):
    """The checkpoint file's metadata: enough to caption with nothing else."""

    format: int = CHECKPOINT_FORMAT
    benchmark: str
    fingerprint: str
    text: ProtocolName
    words: Annotated[list[str], msgspec.Meta(min_length=4)]
    """Every word learned so far, by id."""
    max_words: MostWords
    features: Provenance
    imported_sample: str | None = None
    """A digest of some imported features, where `feature_digests` were not recorded."""
    run: str = ""
    """An id that all checkpoints of one run share."""
    tasks: Annotated[list[LearnedTask], msgspec.Meta(min_length=1)]
    language: str = ""
    task_identity: bool = True
    """Whether training had the task identity. If not, captioning never has it either."""
    has_own_adapters: bool = False
    """Whether only the learner's own adapters were trained, so that there is no LoRA."""
    decoder: Code
    feature_size: Annotated[int, msgspec.Meta(ge=1, le=2**20)]
    feature_digests: dict[str, str] = {}
    """For each split, a digest of what its features were made from."""
    learner: Code | None = None
    """The learner that sets the model up for a task, if there is one."""
    router: list[str] = []
    """The names of the router's tensors."""
    declared: dict[str, Any] = {}
    """The keys of the run's declaration that were set or measured in training."""

    @property
    def task_names(self) -> list[str]:
        return [task.name for task in self.tasks]

    def architecture(self, decoder: type[Model], origin: object) -> Architecture:
        task_words = [task.word_ids for task in self.tasks]
        if not self.task_identity:
            task_words = [sorted(set(so_far)) for so_far in accumulate(task_words)]
        return Architecture(
            decoder=self.decoder.reference,
            feature_size=self.feature_size,
            settings=convert(self.decoder.settings, decoder.Settings, f"{origin}, decoder"),
            words=self.words,
            task_words=task_words,
            max_words=self.max_words,
            protocol=text_protocol(self.text, language=self.language),
            task_identity=self.task_identity,
            has_own_adapters=self.has_own_adapters,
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
    """Its name in error messages."""

    def build_model(self, decoder: type[Model], device: torch.device) -> Model:
        """Build the model with these weights, in eval mode, without task-specific changes."""
        architecture = self.header.architecture(decoder, self.origin)
        with torch.random.fork_rng(devices=[]):
            model = decoder.build(architecture)
        self.check_fits(model, INSTEAD)
        model.load_tensors(self.weights)
        return model.to(device).eval()

    def check_fits(self, model: Model, fix: str) -> None:
        """Refuse weights that are not finite, or not of the shapes of this model's."""
        # A buffer may change its shape in training, and may hold infinity, as a mask does.
        own = {n: w for n, w in model.trained_tensors().items() if isinstance(w, nn.Parameter)}
        saved = {n: w for n, w in self.weights.items() if not _is_buffer(model, n)}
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
            raise CicbenchError(f"{self.origin} has the wrong shapes: {some(wrong)}. {fix}")
        groups = (saved, self.router, *self.task_tensors)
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


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: object) -> None:
    copies = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    text = encode_json(metadata).decode()
    write_whole(path, safetensors.torch.save(copies, {_METADATA_KEY: text}))


def load_tensors(path: Path) -> tuple[Tensors, str]:
    """Read the tensors and the metadata that `save_tensors` wrote."""
    path.open("rb").close()  # safetensors would call an unreadable file missing
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            if not (metadata := (file.metadata() or {}).get(_METADATA_KEY)):
                raise CicbenchError(f"{path} has none of cicbench's metadata. {INSTEAD}")
            return {name: file.get_tensor(name).clone() for name in file.keys()}, metadata  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise CicbenchError(
            f"{path} is not a whole safetensors file: it is cut off, or is a pickle or a zip. "
            f"cicbench opens no pickle, since one can run code. {INSTEAD}"
        ) from error


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    header, tensors = checkpoint.header, dict(checkpoint.weights)
    for task, kept in zip(header.tasks, checkpoint.task_tensors, strict=True):
        tensors |= {_task_key(task.name, name): tensor for name, tensor in kept.items()}
    tensors |= {_ROUTER + name: tensor for name, tensor in checkpoint.router.items()}
    save_tensors(path, tensors, header)


def load_checkpoint(path: StrPath) -> Checkpoint:
    """Read a checkpoint's tensors onto the CPU. This unpickles nothing, and imports no code."""
    path = Path(path)
    if not path.is_file():
        raise CicbenchError(f"{path} is not a file. Give one of a run's after-<task>.safetensors.")
    if path.stat().st_size > MAX_CHECKPOINT_BYTES:
        raise CicbenchError(f"{path} is larger than the limit of 4 GiB. {INSTEAD}")
    tensors, metadata = load_tensors(path)
    header = _header(metadata, tensors, path)
    try:
        task_tensors = [
            {name: tensors.pop(_task_key(task.name, name)) for name in task.tensors}
            for task in header.tasks
        ]
        router = {name: tensors.pop(_ROUTER + name) for name in header.router}
    except KeyError as error:
        raise CicbenchError(f"{path} lacks the tensor {error}. {INSTEAD}") from error
    return Checkpoint(header, tensors, task_tensors, router, origin=str(path))


def _task_key(task: str, name: str) -> str:
    """The tensor `adapter.down` of the task `animals` is stored as `adapter.animals.down`."""
    group, *rest = name.split(".")
    return ".".join([group, task, *rest])


def _header(text: str, tensors: Tensors, path: Path) -> Header:
    origin = f"{path}, metadata"
    record = parse_stored(text, dict[str, Any], origin, newest=CHECKPOINT_FORMAT)
    numbers = sum(map(Tensor.numel, tensors.values()))
    header = convert(upgraded_header(record, numbers, origin), Header, origin)
    for task in header.tasks:
        if max(task.word_ids, default=0) >= len(header.words):
            raise CicbenchError(f"{origin}: {task.name} has ids of no word. {INSTEAD}")
    return header
