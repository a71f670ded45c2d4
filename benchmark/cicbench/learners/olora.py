"""O-LoRA (Wang et al., 2023): a low-rank adapter for each task, orthogonal to the earlier ones.

The pretrained model is frozen. Earlier tasks' adapters stay on, and are frozen too. All of them
are summed at test time, so the model need not be told the task.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.func import functional_call

from cicbench import Batch, Count, Learner, Lesson, Model, NonNegative, Positive


@dataclass(frozen=True)
class OloraSettings:
    strength: NonNegative = 0.5
    """λ, the weight of the overlap with earlier tasks' adapters."""
    rank: Count = 8
    """The rank of B·A."""
    scale: Positive = 2.0
    """The factor on B·A."""


class Olora(Learner):
    """Adds λ Σ |A_new·A_oldᵀ|. `state` has `<task>/A.<site>` and `<task>/B.<site>` of each task."""

    Settings = OloraSettings
    settings: OloraSettings
    old_data = False
    needs_pretrained = True
    needs_task = False
    has_own_adapters = True
    only_changes_weights = True

    def start_task(self, model: Model, lesson: Lesson) -> None:
        self._task, rank = lesson.index, self.settings.rank
        self.state = {key: tensor.detach() for key, tensor in self.state.items()}
        for site, (rows, columns) in model.adapter_sites().items():
            new = {"A": torch.randn(rank, columns) / columns**0.5, "B": torch.zeros(rows, rank)}
            for kind, tensor in new.items():
                self.state[f"{self._task}/{kind}.{site}"] = tensor.to(model.device).requires_grad_()
        model.requires_grad_(False)

    def loss(self, model: Model, batch: Batch) -> Tensor:
        *earlier, new = map(self._adapter, range(self._task + 1))
        loss: Tensor = functional_call(model, self._summed(model, [*earlier, new]), (batch,)).loss
        with torch.autocast(model.device.type, enabled=False):  # these products are near 0
            overlaps = [
                (new[key] @ old[key].T).abs().sum() for old in earlier for key in _a_keys(new)
            ]
        return loss + self.settings.strength * sum(overlaps)

    def task_tensors(self, model: Model) -> dict[str, Tensor]:
        return self._adapter(self._task)

    def use_task(
        self, model: Model, tensors: Sequence[Mapping[str, Tensor]], task: int | None
    ) -> None:
        for name, weights in self._summed(model, tensors).items():
            model.get_parameter(name).data = weights

    def _adapter(self, task: int) -> dict[str, Tensor]:
        start = f"{task}/"
        return {k.removeprefix(start): w for k, w in self.state.items() if k.startswith(start)}

    def _summed(self, model: Model, adapters: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
        """The sum of several B·A is one product, of the Bs side by side and the As stacked."""
        tensors: dict[str, Tensor] = {}
        for key in _a_keys(adapters[0]):
            site = key.removeprefix("A.")
            a = torch.cat([adapter[key] for adapter in adapters])
            b = torch.cat([adapter[f"B.{site}"] for adapter in adapters], 1)
            tensors |= model.adapted(site, a, b * self.settings.scale)
        return tensors


def _a_keys(adapter: Mapping[str, Tensor]) -> list[str]:
    return [key for key in adapter if key.startswith("A.")]
