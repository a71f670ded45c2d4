"""Synaptic Intelligence (Zenke, Poole and Ganguli, 2017).

Unlike the paper, this takes a negative path integral as 0, since the penalty would then repel.
"""

from dataclasses import dataclass

import torch

from cicbench import Learner, Lesson, Model, NonNegative, Positive


@dataclass(frozen=True)
class SiSettings:
    strength: NonNegative = 0.1
    """c, the weight of the penalty."""
    damping: Positive = 0.1
    """ξ, which bounds the importance of a weight that has hardly moved."""


class Si(Learner):
    """Adds c Σ Ω (θ − θ_old)². `state` has each weight's `importance` Ω and `path` integral ω.

    ω sums −gradient × step along a task's path, and each task adds ω / (drift² + ξ) to Ω.
    """

    Settings = SiSettings
    settings: SiSettings
    old_data = False

    def start_task(self, model: Model, lesson: Lesson) -> None:
        self._old = {name: w.detach().clone() for name, w in model.trainable_parameters().items()}
        for name, old in self._old.items():
            path = self.state[f"path/{name}"] = torch.zeros_like(old)
            earlier = self.state.get(f"importance/{name}", path)
            self.state[f"importance/{name}"] = model.padded(name, earlier)

    @torch.no_grad()
    def adjust_gradients(self, model: Model) -> None:
        """The penalty's gradient is added here, so that ω sees only the captions' loss."""
        self._before_step = {}
        for name, weights in model.trainable_parameters().items():
            if weights.grad is not None:
                self._before_step[name] = weights.clone(), weights.grad.clone()
                pull = self.state[f"importance/{name}"] * (weights - self._old[name])
                weights.grad += 2 * self.settings.strength * pull

    @torch.no_grad()
    def after_step(self, model: Model) -> None:
        for name, (before, gradient) in self._before_step.items():
            self.state[f"path/{name}"] -= gradient * (model.get_parameter(name) - before)
        del self._before_step  # a resumed run could not restore it

    @torch.no_grad()
    def end_task(self, model: Model, lesson: Lesson) -> None:
        for name, old in self._old.items():
            drift, path = model.get_parameter(name) - old, self.state.pop(f"path/{name}")
            self.state[f"importance/{name}"] += path.clamp(min=0) / (
                drift**2 + self.settings.damping
            )
