"""Synaptic Intelligence (Zenke, Poole and Ganguli, 2017), as an example of an outside learner.

    cicbench train BENCH --features FEATURES --out RUN \\
        --learner baselines.synaptic_intelligence:SynapticIntelligence --set strength=0.1
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from cicbench import Learner, Lesson, Model


@dataclass(frozen=True)
class SiSettings:
    strength: float = 0.1
    """c. Not tuned."""
    damping: float = 0.1
    """ξ"""


class SynapticIntelligence(Learner):
    """Adds c Σ Ω (θ − θ_old)².

    ω sums −gradient × step along a task's path, and each task adds ω / (drift² + ξ) to Ω. Both are
    in `state`, so the loop saves them and winds them back to the best epoch.
    """

    Settings = SiSettings
    settings: SiSettings
    old_data = False

    def start_task(self, model: Model, lesson: Lesson) -> None:
        self._old = {n: w.detach().clone() for n, w in model.named_parameters() if w.requires_grad}
        for name, old in self._old.items():
            importance = torch.zeros_like(old)  # new words' rows stay at 0
            if (earlier := self.state.get(f"importance/{name}")) is not None:
                importance[tuple(map(slice, earlier.shape))] = earlier
            self.state[f"importance/{name}"] = importance
            self.state[f"path/{name}"] = torch.zeros_like(old)

    @torch.no_grad()
    def adjust_gradients(self, model: Model) -> None:
        """The penalty's gradient is added here, so that ω sees only the captions' loss."""
        self._before_step: dict[str, tuple[Tensor, Tensor]] = {}
        for name, weights in model.named_parameters():
            if weights.grad is None:
                continue
            self._before_step[name] = weights.clone(), weights.grad.clone()
            pull = self.state[f"importance/{name}"] * (weights - self._old[name])
            weights.grad += 2 * self.settings.strength * pull

    @torch.no_grad()
    def after_step(self, model: Model) -> None:
        for name, (before, gradient) in self._before_step.items():
            self.state[f"path/{name}"] -= gradient * (model.get_parameter(name) - before)
        del self._before_step  # only `state` outlasts a restart, so nothing else may outlast a step

    @torch.no_grad()
    def end_task(self, model: Model, lesson: Lesson) -> None:
        for name, old in self._old.items():
            path = self.state[f"path/{name}"].clamp(min=0)  # below 0, the penalty would repel
            drift = model.get_parameter(name) - old
            self.state[f"importance/{name}"] += path / (drift**2 + self.settings.damping)
