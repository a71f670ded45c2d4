"""MagMax (Marczak et al., 2024): sequential fine-tuning, and merging by largest magnitude.

The paper's base is a pretrained model. For one that is trained from scratch, a weight's base is
its value after the first task that has it. In a pretrained model, LoRA's two factors are merged
separately.
"""

from dataclasses import dataclass

import torch

from cicbench import Learner, Lesson, Model, Positive


@dataclass(frozen=True)
class MagMaxSettings:
    scale: Positive = 0.5
    """λ, the factor on the merged task vector."""


class MagMax(Learner):
    """Captions with base + λ·τ. `state` has `base`, `vector` τ and the `unmerged` weights."""

    Settings = MagMaxSettings
    settings: MagMaxSettings
    old_data = False

    @torch.no_grad()
    def start_task(self, model: Model, lesson: Lesson) -> None:
        for name, weights in model.trainable_parameters().items():
            if lesson.index:
                weights.copy_(model.padded(name, self.state[f"unmerged/{name}"], weights))
            elif model.from_scratch is False:
                self.state[f"base/{name}"] = weights.clone()

    @torch.no_grad()
    def end_task(self, model: Model, lesson: Lesson) -> None:
        for name, weights in model.trainable_parameters().items():
            base = model.padded(name, self.state.get(f"base/{name}", weights), weights)
            earlier = model.padded(name, self.state.get(f"vector/{name}", torch.zeros_like(base)))
            vector = torch.where((weights - base).abs() > earlier.abs(), weights - base, earlier)
            self.state |= {f"base/{name}": base, f"vector/{name}": vector}
            self.state[f"unmerged/{name}"] = weights.clone()
            weights.copy_(base + self.settings.scale * vector)
