"""A low-rank adapter for each task (Hu et al., 2022), on a frozen model.

A model that is trained from scratch learns its first task as fine-tuning does. Each further task
trains its own change W + scale·B·A of each weight matrix. In a word-level model it also trains an
offset for each bias, and the rows of its new words.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.func import functional_call

from cicbench import Batch, Count, Decoder, Learner, Lesson, Model, Positive

_WORD_ROWS = ("embedding.weight", "classifier.weight", "classifier.bias")


@dataclass(frozen=True)
class AdaptersSettings:
    rank: Count = 2
    """The rank of B·A."""
    scale: Positive = 4.0
    """The factor on B·A."""


class Adapters(Learner):
    """`state` is the current task's `A.<weight>`, `B.<weight>` and `offset.<bias>`."""

    Settings = AdaptersSettings
    settings: AdaptersSettings
    old_data = False
    has_own_adapters = True
    only_changes_weights = True

    def start_task(self, model: Model, lesson: Lesson) -> None:
        self.state.clear()
        self._old_words, self._word_rows = lesson.old_words, []
        if lesson.index == 0 and model.from_scratch is not False:
            return
        for name, (rows, columns) in model.adapter_sites().items():
            self.state[f"A.{name}"] = torch.randn(self.settings.rank, columns) / columns**0.5
            self.state[f"B.{name}"] = torch.zeros(rows, self.settings.rank)
        if isinstance(model, Decoder):
            trained = model.trainable_parameters()
            biases = [name for name in trained if "bias" in name.rpartition(".")[2]]
            self.state |= {f"offset.{name}": torch.zeros_like(trained[name]) for name in biases}
            self._word_rows = [trained[name] for name in _WORD_ROWS if name in trained]
        self.state = {k: v.to(model.device).requires_grad_() for k, v in self.state.items()}
        model.requires_grad_(False)
        for weights in self._word_rows:
            weights.requires_grad_()

    def loss(self, model: Model, batch: Batch) -> Tensor:
        if not self.state:
            return super().loss(model, batch)
        # Running statistics are frozen too, and any other buffer is changed only in a copy.
        for module in model.modules():
            if getattr(module, "track_running_stats", False):
                module.eval()
        tensors = {name: buffer.clone() for name, buffer in model.named_buffers()}
        tensors |= _adapted(model, self.task_tensors(model))
        loss: Tensor = functional_call(model, tensors, (batch,)).loss
        return loss

    def adjust_gradients(self, model: Model) -> None:
        for weights in self._word_rows:
            if weights.grad is not None:
                weights.grad[: self._old_words] = 0

    def task_tensors(self, model: Model) -> dict[str, Tensor]:
        scale = self.settings.scale
        return {name: w * scale if name.startswith("B.") else w for name, w in self.state.items()}

    def use_task(
        self, model: Model, tensors: Sequence[Mapping[str, Tensor]], task: int | None
    ) -> None:
        assert task is not None
        for name, weights in _adapted(model, tensors[task]).items():
            model.get_parameter(name).data = weights


def _adapted(model: Model, adapter: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the parameters that an adapter changes, with it applied. Its B is already scaled."""
    tensors: dict[str, Tensor] = {}
    for key, tensor in adapter.items():
        kind, _, name = key.partition(".")
        if kind == "B":
            tensors |= model.adapted(name, adapter[f"A.{name}"], tensor)
        elif kind == "offset":
            tensors[name] = model.get_parameter(name) + model.padded(name, tensor)
    return tensors
