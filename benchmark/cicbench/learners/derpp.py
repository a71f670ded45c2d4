"""Dark experience replay, DER++ (Buzzega et al., 2020).

The original fills its memory by reservoir sampling while it trains. Here a task's images are
sampled at its end, so that the memory is the same as `replay`'s.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cicbench import (
    Batch,
    Decoder,
    Example,
    Learner,
    Lesson,
    MemorySettings,
    Model,
    NonNegative,
)


@dataclass(frozen=True)
class DerppSettings(MemorySettings):
    alpha: NonNegative = 0.1
    """α, the weight of the mean squared error to the stored logits."""
    beta: NonNegative = 0.5
    """β, the weight of the cross-entropy on the memory's captions."""


class Derpp(Learner):
    """Adds two losses, each on its own batch from the memory.

    `state` has each task's logits end to end, in float16, and how many belong to each caption.
    """

    Settings = DerppSettings
    settings: DerppSettings
    old_data = True

    def start_task(self, model: Model, lesson: Lesson) -> None:
        self._lesson = lesson
        self._stored: dict[tuple[str, str], Tensor] = {}
        for task in range(lesson.index):
            logits = self.state[f"logits/{task}"].split(self.state[f"sizes/{task}"].tolist())
            self._stored.update(zip(map(_key, lesson.memory.examples(task)), logits, strict=True))

    def loss(self, model: Model, batch: Batch) -> Tensor:
        loss = super().loss(model, batch)
        if not self._stored:
            return loss
        lesson, size = self._lesson, len(batch.examples)
        one, other = (lesson.batch(lesson.memory.sample(size)) for _ in range(2))
        # Under bfloat16's autocast, float16 tensors cannot be joined.
        stored = torch.cat([self._stored[_key(example)].float() for example in one.examples])
        logit_loss = functional.mse_loss(_flat_logits(model, one).float(), stored)
        return (
            loss
            + self.settings.alpha * logit_loss
            + self.settings.beta * super().loss(model, other)
        )

    @torch.no_grad()
    def end_task(self, model: Model, lesson: Lesson) -> None:
        self.settings.fill(lesson.memory, lesson.seed_for("memory"))
        stored = dict(self._stored)
        for example in lesson.memory.examples(lesson.index):
            stored[_key(example)] = _flat_logits(model, lesson.batch([example])).half()
        none = torch.empty(0, dtype=torch.half, device=model.device)
        for task in range(lesson.index + 1):  # an earlier task may have given up images
            logits = [stored[_key(example)] for example in lesson.memory.examples(task)]
            self.state[f"logits/{task}"] = torch.cat([none, *logits])
            self.state[f"sizes/{task}"] = torch.tensor([len(each) for each in logits]).long()


def _key(example: Example) -> tuple[str, str]:
    return example.image_id, example.text


def _flat_logits(model: Model, batch: Batch) -> Tensor:
    """Flatten and concatenate the logits, since tasks have vocabularies of different sizes."""
    groups = model(batch).logits
    if isinstance(model, Decoder) and not model.architecture.task_identity:
        # Words have been added since a task's logits were stored.
        tasks = dict.fromkeys(example.task for example in batch.examples)
        widths = [len(model.architecture.task_words[task]) for task in tasks]
        groups = [logits[:, :width] for logits, width in zip(groups, widths, strict=True)]
    return torch.cat([logits.flatten() for logits in groups])
