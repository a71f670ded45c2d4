"""What a run measures of itself for its declaration: its size, its old data and its costs."""

import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import torch
from torch import Tensor

from cicbench.checkpoints.checkpoint import Checkpoint
from cicbench.devices import device_name
from cicbench.learners.learner import Learner
from cicbench.models.batches import Example
from cicbench.models.model import Model
from cicbench.scoring.declaration import Costs
from cicbench.storage.history import Units
from cicbench.training.attributes import Array, arrays_in, attributes_of, has_state


class Measures(msgspec.Struct):
    """The values so far. They are saved with each epoch, so that a resumed run counts on."""

    old_images: dict[int, set[str]] = {}
    """For each task, those of its images that were kept or used while a later one was learned."""
    old_images_now: set[str] = set()
    """Those of all earlier tasks that have been kept or used while the current one is learned."""
    most_old_images: int = 0
    memory_total: int | None = None
    """The budget for all tasks together, if the learner's memory has one."""
    has_made_examples: bool = False
    has_state: bool = False
    has_unknown_data: bool = False
    """Whether a later task was trained on a batch that does not say what it was made of."""
    parameters: int = 0
    parameters_per_task: int = 0
    seconds: float = 0.0
    peak_memory: int = 0
    learner_bytes: int = 0

    def count_old(self, examples: Iterable[Example], current_task: int) -> None:
        for example in examples:
            if example.features is not None:
                self.has_made_examples = True
            elif example.task < current_task:
                self.old_images.setdefault(example.task, set()).add(example.image_id)
                self.old_images_now.add(example.image_id)
        self.most_old_images = max(self.most_old_images, len(self.old_images_now))

    def count_parameters(self, bare: Model, now: Checkpoint, before: Checkpoint | None) -> None:
        """A task adds the learner's tensors and the model's growth, but not its new words' rows."""
        kept = _numbers_kept(now)
        # A learner that keeps each task's whole model has the latest one only once.
        copies = [
            tensor
            for tensor in now.task_tensors[-1].values()
            if any(w.shape == tensor.shape and w.equal(tensor) for w in now.weights.values())
        ]
        self.parameters = sum(map(Tensor.numel, bare.parameters())) + kept
        self.parameters -= sum(map(Tensor.numel, copies))
        if before is None:
            shared = sum(w.numel() for name, w in now.task_tensors[0].items() if is_shared(name))
            self.parameters_per_task = kept - shared
            return
        growth = kept - _numbers_kept(before)
        vocabularies = len(before.header.words), len(now.header.words)
        for name, new in now.weights.items():
            old = before.weights.get(name, torch.empty(0))
            if new.is_floating_point() and vocabularies not in zip(
                old.shape, new.shape, strict=False
            ):
                growth += new.numel() - old.numel()
        self.parameters_per_task = max(self.parameters_per_task, growth)

    def count_time(self, since: float, device: torch.device) -> None:
        self.seconds += time.perf_counter() - since
        self.peak_memory = max(self.peak_memory, _peak_memory(device))

    def count_held(self, learner: Learner, model: Model, in_memory: int) -> None:
        """Count each array that the learner holds once, unless it is the model's own."""
        self.has_state |= has_state(learner, model)
        held, models = (
            dict(map(_storage, arrays_in(owner)))
            for owner in ([learner.state, attributes_of(learner)], model)
        )
        own = sum(size for address, size in held.items() if address not in models)
        self.learner_bytes = max(self.learner_bytes, own + in_memory)

    def declared(self, claim: bool | None) -> dict[str, Any]:
        """`claim` is the learner's own `old_data`. What was measured overrides a smaller one."""
        memory = max(map(len, self.old_images.values()), default=0)
        may_hold_more = self.has_state or self.has_made_examples
        is_counted = not self.has_unknown_data and (
            not may_hold_more if claim is None else bool(memory) or not claim
        )
        # A learner that has used more old images than its budget is declared with what it used.
        total = self.memory_total and max(self.memory_total, self.most_old_images)
        return {
            "parameters": self.parameters,
            "parameters_per_task": self.parameters_per_task,
            "old_data": True if memory or claim else False if is_counted else None,
            "memory": memory if is_counted else None,
            "memory_total": total if memory and is_counted else None,
            "made_examples": self.has_made_examples or None,
        }

    def costs(self, device: torch.device, precision: str) -> Costs:
        return Costs(
            device=device_name(device),
            precision=precision,
            seconds=round(self.seconds, 1),
            peak_memory=self.peak_memory or None,
            learner_bytes=self.learner_bytes,
        )


def is_shared(name: str) -> bool:
    """Whether a learner's tensor serves all tasks, so that only its latest value is kept."""
    return name.startswith("shared.")


def use_of_units(tasks: Sequence[str], used: Sequence[Mapping[str, Tensor]]) -> list[Units]:
    """`used` has, for each task and layer, which of the units the task uses."""
    records = []
    for layer in dict.fromkeys(layer for layers in used for layer in layers):
        taken = torch.tensor(False)
        for task, layers in zip(tasks, used, strict=True):
            if (units := layers.get(layer)) is not None:
                new = int((units & ~taken).sum())
                records.append(Units(task, layer, len(units), int(units.sum()), new))
                taken = taken | units
    return records


def _storage(array: Array) -> tuple[int, int]:
    """Return the address and the size of the memory behind an array."""
    if isinstance(array, Tensor):
        return array.untyped_storage().data_ptr(), array.untyped_storage().nbytes()
    return array.ctypes.data, array.nbytes


def _numbers_kept(checkpoint: Checkpoint) -> int:
    return sum(w.numel() for tensors in checkpoint.task_tensors for w in tensors.values())


def _peak_memory(device: torch.device) -> int:
    """Return the peak so far in bytes, or 0 where the system does not tell it."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "win32":
        return 0
    import resource  # Windows lacks it

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
