"""Learning without forgetting (Li and Hoiem, 2017), as Del Chiaro et al. (2020) apply it."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cicbench.learners.learner import Learner, Lesson
from cicbench.models.batches import Batch
from cicbench.models.decoder import Decoder
from cicbench.models.settings import NonNegative, Positive


@dataclass(frozen=True)
class LwfSettings:
    strength: NonNegative = 1.0
    """λ"""
    temperature: Positive = 1.0
    """T, in both softmaxes. There is no T² factor."""
    freeze_embeddings: bool = True
    """Keep the embeddings of earlier tasks' words, as the authors' code does."""


class Lwf(Learner):
    """Adds λ times the cross-entropy with the previous model, over all earlier tasks' words."""

    Settings = LwfSettings
    settings: LwfSettings

    def start_task(self, model: Decoder, lesson: Lesson) -> None:
        self._old_words = lesson.old_words
        self._teacher = copy.deepcopy(model).eval().to(model.device)  # .to packs cuDNN's weights

    def loss(self, model: Decoder, batch: Batch) -> Tensor:
        if not self._old_words:
            return super().loss(model, batch)
        student = model(batch)
        with torch.no_grad():
            taught = self._teacher.token_states(batch, model.embedding(batch.inputs))
            wanted = self._old_logits(self._teacher, taught).softmax(1)
        distillation = functional.cross_entropy(self._old_logits(model, student.hidden), wanted)
        loss: Tensor = student.loss + self.settings.strength * distillation
        return loss

    def adjust_gradients(self, model: Decoder) -> None:
        if self.settings.freeze_embeddings and model.embedding.weight.grad is not None:
            model.embedding.weight.grad[: self._old_words] = 0

    def _old_logits(self, model: Decoder, hidden: Tensor) -> Tensor:
        weight, bias = model.classifier.weight, model.classifier.bias
        logits = functional.linear(hidden, weight[: self._old_words], bias[: self._old_words])
        return logits / self.settings.temperature
