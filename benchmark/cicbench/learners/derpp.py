"""Dark experience replay, DER++ (Buzzega et al., 2020).

The original fills its memory by reservoir sampling while it trains. Here a task's images are drawn
at its end, so that the memory is the same as `replay`'s.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cicbench import Batch, Count, Example, Learner, Lesson, Model, NonNegative, Prediction


@dataclass(frozen=True)
class DerppSettings:
    memory: Count = 100
    """How many training images are kept of each task, with all their captions."""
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
        drift = functional.mse_loss(_flat_logits(model(one)).float(), stored)
        return loss + self.settings.alpha * drift + self.settings.beta * super().loss(model, other)

    @torch.no_grad()
    def end_task(self, model: Model, lesson: Lesson) -> None:
        lesson.memory.keep_random(self.settings.memory, lesson.seed_for("memory"))
        examples = lesson.memory.examples(lesson.index)
        logits = [_flat_logits(model(lesson.batch([example]))).half() for example in examples]
        self.state[f"logits/{lesson.index}"] = torch.cat(logits)
        self.state[f"sizes/{lesson.index}"] = torch.tensor([len(each) for each in logits])


def _key(example: Example) -> tuple[str, str]:
    return example.image_id, example.text


def _flat_logits(prediction: Prediction) -> Tensor:
    """Tasks differ in their number of words, so their logits fit together only in one row."""
    return torch.cat([logits.flatten() for logits in prediction.logits])
