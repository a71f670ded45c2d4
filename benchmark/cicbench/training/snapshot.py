"""All that training must remember to go on, or to go back to an epoch."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import torch

from cicbench.checkpoints.checkpoint import load_tensors, save_tensors
from cicbench.learners.learner import Learner
from cicbench.models.model import Model, Tensors
from cicbench.storage.history import History
from cicbench.storage.upgrades import upgraded_progress
from cicbench.training.measures import Measures


class Progress(msgspec.Struct):
    """What training has to remember apart from tensors."""

    history: History
    measures: Measures = msgspec.field(default_factory=Measures)
    tasks_learned: int = 0
    memory: dict[int, list[str]] = {}
    """The ids of the images that the learner keeps, by task."""
    best_memory: dict[int, list[str]] = {}
    """The same at the current task's best epoch."""
    learner_attributes: dict[str, str] = {}
    """A digest of each attribute that the learner held outside `state` when this was saved."""
    unmerged_state: list[str] = []
    """The tensors of `state` that captions depend on, and that `end_task` has yet to merge."""


@dataclass
class Snapshot:
    """The progress so far, and named groups of tensors."""

    progress: Progress
    groups: dict[str, Tensors] = field(default_factory=dict)

    def group(self, name: str, device: torch.device) -> Tensors:
        """Return a group's tensors on the device, as they would be after saving and loading."""
        return {
            key: each.detach().to(device, copy=True).contiguous().requires_grad_(each.requires_grad)
            for key, each in self.groups.get(name, {}).items()
        }

    def save(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        tensors = _flattened(self.groups)
        # safetensors sorts its keys, and a sum over a learner's state depends on their order.
        is_trained = {key: tensor.requires_grad for key, tensor in tensors.items()}
        save_tensors(path, tensors, (self.progress, is_trained))

    @classmethod
    def load(cls, path: Path) -> "Snapshot":
        tensors, metadata = load_tensors(path)
        progress, is_trained = msgspec.json.decode(metadata)
        groups = _grouped({key: tensors[key].requires_grad_(is_trained[key]) for key in is_trained})
        return cls(msgspec.convert(upgraded_progress(progress), Progress, str_keys=True), groups)


def capture(model: Model, learner: Learner) -> Tensors:
    """Copy the weights and the learner's state."""
    tensors = _flattened({"model": model.trained_tensors(), "learner": learner.state})
    return {key: tensor.detach().clone() for key, tensor in tensors.items()}


@torch.no_grad()
def restore(captured: Tensors, model: Model, learner: Learner) -> None:
    """Restore what `capture` copied. The learner may take those tensors as its own."""
    groups = _grouped(captured)
    model.load_tensors(groups["model"])
    state = groups["learner"]
    uses = Counter(map(id, learner.state.values()))
    for name, live in learner.state.items():
        saved = state.get(name)
        fits = saved is not None and (saved.shape, saved.dtype) == (live.shape, live.dtype)
        # In place, because Adam, a hook or an attribute may hold the same tensor.
        if fits and (live.requires_grad or (uses[id(live)] == 1 and live.is_contiguous())):
            state[name] = live.copy_(state[name])
    learner.state.clear()
    learner.state.update(state)


def capture_optimizer(optimizer: torch.optim.Optimizer) -> Tensors:
    return _flattened(optimizer.state_dict()["state"])


def restore_optimizer(captured: Tensors, optimizer: torch.optim.Optimizer) -> None:
    """Pass CPU tensors. The optimizer moves what belongs on the device, which `step` may not."""
    state = {int(index): tensors for index, tensors in _grouped(captured).items()}
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})


def _flattened(groups: Mapping[Any, Tensors]) -> Tensors:
    return {f"{group}/{name}": groups[group][name] for group in groups for name in groups[group]}


def _grouped(tensors: Tensors) -> dict[str, Tensors]:
    groups: dict[str, Tensors] = defaultdict(dict)
    for key, tensor in tensors.items():
        group, _, name = key.partition("/")
        groups[group][name] = tensor
    return groups
