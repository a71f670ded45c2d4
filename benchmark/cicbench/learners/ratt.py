"""Recurrent attention to transient tasks (Del Chiaro et al., 2020).

Each task learns gates a = σ(s·e) on the LSTM's inputs (x) and hidden units (h). p is the maximum
of earlier tasks' gates, and a weight is frozen if they use both units that it connects.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import msgspec
import torch
from torch import Tensor
from torch.func import functional_call

from cicbench import Batch, Learner, Lesson, Model, NonNegative

_FIRST_GATE = 0.6
_CLAMP = 50


class Gates(NamedTuple):
    """A task's factors on the LSTM's inputs and on its hidden units."""

    input: Tensor
    hidden: Tensor

    def folded_into(self, model: Model) -> dict[str, Tensor]:
        """Return weights that act as if the gates multiplied every input and hidden state."""
        factors = {
            "lstm.weight_ih_l0": self.input,
            "lstm.weight_hh_l0": self.hidden,
            "classifier.weight": self.hidden,
        }
        return {name: model.get_parameter(name) * factor for name, factor in factors.items()}


@dataclass(frozen=True)
class RattSettings:
    strength: NonNegative = 5000.0
    """λ, the weight of the sparsity penalty on units that are still free."""
    s_max: Annotated[float, msgspec.Meta(ge=1)] = 400.0
    """The gates' steepness at the end of each epoch."""
    soft_gates: bool = False
    """Decode and protect with σ(s_max·e), as the paper does. Rounded gates forget nothing."""
    gate_inputs: bool = True
    """The paper's input ablation: a_x, and the factors on V, S and the LSTM's input weights."""
    protect_classifier: bool = True
    """The paper's classifier ablation: the factor on C."""


class Ratt(Learner):
    """`state` is the current task's e_x and e_h, and p_x and p_h. p_s is 1 for old words."""

    Settings = RattSettings
    settings: RattSettings
    old_data = False
    needs_lstm = True
    only_changes_weights = True

    def start_task(self, model: Model, lesson: Lesson) -> None:
        sizes = model.architecture.settings
        for side, size in {"x": sizes.embedding_size, "h": sizes.hidden_size}.items():
            first = torch.randn(size) + math.log(_FIRST_GATE / (1 - _FIRST_GATE))
            is_learned = side == "h" or self.settings.gate_inputs
            self.state[f"e_{side}"] = first.to(model.device).requires_grad_(is_learned)
            self.state.setdefault(f"p_{side}", torch.zeros(size, device=model.device))
        word_ids = torch.arange(len(model.architecture.words), device=model.device)
        self._factors = self._gradient_factors(p_s=(word_ids < lesson.old_words).float())

    def loss(self, model: Model, batch: Batch) -> Tensor:
        s_max = self.settings.s_max
        self._s = 1 / s_max + (s_max - 1 / s_max) * batch.progress
        gates = self._soft_gates(self._s)
        loss: Tensor = functional_call(model, gates.folded_into(model), (batch,)).loss
        return loss + self.settings.strength * self._share_of_free_units(gates)

    def adjust_gradients(self, model: Model) -> None:
        for name, factor in self._factors.items():
            if (gradient := model.get_parameter(name).grad) is not None:
                gradient.mul_(factor)
        for e in (self.state["e_x"], self.state["e_h"]):
            if e.grad is not None:  # compensates for the annealed sigmoid's slope
                annealed = torch.cosh((self._s * e.detach()).clamp(-_CLAMP, _CLAMP)) + 1
                e.grad.mul_(self.settings.s_max / self._s * annealed / (torch.cosh(e.detach()) + 1))
        del self._s  # a resumed run could not restore it

    def end_task(self, model: Model, lesson: Lesson) -> None:
        for side, gate in zip("xh", self.gates(), strict=True):
            self.state[f"p_{side}"] = torch.maximum(self.state[f"p_{side}"], gate)

    def task_tensors(self, model: Model) -> dict[str, Tensor]:
        gates = self.gates()
        return {"gates.input": gates.input, "gates.hidden": gates.hidden}

    def use_task(
        self, model: Model, tensors: Sequence[Mapping[str, Tensor]], task: int | None
    ) -> None:
        assert task is not None
        if tensors[task]:
            gates = Gates(tensors[task]["gates.input"], tensors[task]["gates.hidden"])
            model.load_tensors(gates.folded_into(model))

    def used_units(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name.removeprefix("gates."): gate > 0.5 for name, gate in tensors.items()}

    @torch.no_grad()
    def gates(self) -> Gates:
        if self.settings.soft_gates:
            return self._soft_gates(self.settings.s_max)
        return self._ablated((self.state["e_x"] > 0).float(), (self.state["e_h"] > 0).float())

    def _soft_gates(self, s: float) -> Gates:
        return self._ablated((s * self.state["e_x"]).sigmoid(), (s * self.state["e_h"]).sigmoid())

    def _ablated(self, a_x: Tensor, a_h: Tensor) -> Gates:
        return Gates(a_x if self.settings.gate_inputs else torch.ones_like(a_x), a_h)

    def _share_of_free_units(self, gates: Gates) -> Tensor:
        """Σ a·(1 − p) / Σ (1 − p), and 0 when no unit is free."""
        a, free = gates.hidden, 1 - self.state["p_h"]
        if self.settings.gate_inputs:
            a, free = torch.cat([gates.input, a]), torch.cat([1 - self.state["p_x"], free])
        return (a * free).sum() / free.sum().clamp(min=torch.finfo(free.dtype).eps / 2)

    def _gradient_factors(self, p_s: Tensor) -> dict[str, Tensor]:
        p_x, p_h = self.state["p_x"], self.state["p_h"]
        p_rows = p_h.repeat(4)  # the LSTM's four gates

        def unless_both(rows: Tensor, columns: Tensor) -> Tensor:
            return 1 - torch.minimum(rows[:, None], columns)

        factors = {"lstm.weight_hh_l0": unless_both(p_rows, p_h), "lstm.bias_hh_l0": 1 - p_rows}
        if self.settings.gate_inputs:
            factors |= {
                "lstm.weight_ih_l0": unless_both(p_rows, p_x),
                "lstm.bias_ih_l0": 1 - p_rows,
                "image.weight": 1 - p_x[:, None],
                "image.bias": 1 - p_x,
                "embedding.weight": unless_both(p_s, p_x),
            }
        if self.settings.protect_classifier:
            factors |= {"classifier.weight": unless_both(p_s, p_h), "classifier.bias": 1 - p_s}
        return factors
