"""All that training must remember to go on, or to go back to an epoch."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import safetensors
import torch

from cicbench.checkpoints.checkpoint import METADATA_KEY, save_tensors
from cicbench.errors import CicbenchError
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
        return {
            key: tensor.detach()
            .to(device, copy=True)
            .contiguous()
            .requires_grad_(tensor.requires_grad)
            for key, tensor in self.groups.get(name, {}).items()
        }

    def save(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        tensors = {
            f"{group}/{name}": tensor
            for group, members in self.groups.items()
            for name, tensor in members.items()
        }
        # safetensors sorts its keys, and a sum over a learner's state depends on their order.
        is_trained = {key: tensor.requires_grad for key, tensor in tensors.items()}
        save_tensors(path, tensors, (self.progress, is_trained))

    @classmethod
    def load(cls, path: Path) -> "Snapshot":
        try:
            with safetensors.safe_open(path, framework="pt") as file:
                metadata = file.metadata()[METADATA_KEY]
                progress, keys = msgspec.json.decode(metadata)
                snapshot = cls(
                    msgspec.convert(upgraded_progress(progress), Progress, str_keys=True)
                )
                for key, is_trained in keys.items():
                    group, _, name = key.partition("/")
                    tensor = file.get_tensor(key).clone().requires_grad_(is_trained)
                    snapshot.groups.setdefault(group, {})[name] = tensor
        except safetensors.SafetensorError as error:
            raise CicbenchError(
                f"{path} is damaged. Delete {path.parents[1]} to start anew."
            ) from error
        return snapshot


def capture(model: Model, learner: Learner) -> Tensors:
    """A copy of the weights and the learner's state."""
    parts = {"model": model.trained_tensors(), "learner": learner.state}
    return {
        f"{part}/{name}": tensor.detach().clone()
        for part, tensors in parts.items()
        for name, tensor in tensors.items()
    }


@torch.no_grad()
def restore(captured: Tensors, model: Model, learner: Learner) -> None:
    model.load_tensors(_part(captured, "model"))
    state = _part(captured, "learner")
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
    state = optimizer.state_dict()["state"]
    return {f"{index}/{name}": value for index in state for name, value in state[index].items()}


def restore_optimizer(captured: Tensors, optimizer: torch.optim.Optimizer) -> None:
    # The optimizer moves what belongs on the device. Unless it is fused, `step` does not.
    captured = {key: tensor.cpu() for key, tensor in captured.items()}
    indexes = {key.partition("/")[0] for key in captured}
    state = {int(index): _part(captured, index) for index in indexes}
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})


def _part(captured: Tensors, part: str) -> Tensors:
    prefix = f"{part}/"
    return {
        key.removeprefix(prefix): tensor.clone()
        for key, tensor in captured.items()
        if key.startswith(prefix)
    }
