"""Learning without forgetting (Li and Hoiem, 2017), as Del Chiaro et al. (2020) apply it."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cicbench import Batch, Decoder, Learner, Lesson, Model, NonNegative, Positive


@dataclass(frozen=True)
class LwfSettings:
    strength: NonNegative = 1.0
    """λ, the weight of the cross-entropy with the previous model."""
    temperature: Positive = 1.0
    """T, in both softmaxes. There is no T² factor."""
    freeze_embeddings: bool = True
    """Freeze the embeddings of earlier tasks' words, as the authors' code does."""


class Lwf(Learner):
    """Adds λ times the cross-entropy between the previous model's softmax and the current one's.

    In a word-level model, the softmax covers all earlier tasks' words, and the teacher reads the
    student's embeddings. In any other model, it covers the whole vocabulary.
    """

    Settings = LwfSettings
    settings: LwfSettings
    old_data = False

    def start_task(self, model: Model, lesson: Lesson) -> None:
        self._old_words = lesson.old_words
        if self._old_words:
            self._teacher = copy.deepcopy(model).eval().to(model.device)  # .to packs cuDNN weights

    def loss(self, model: Model, batch: Batch) -> Tensor:
        if not self._old_words:
            return super().loss(model, batch)
        student, teacher = model(batch), self._teacher
        if isinstance(model, Decoder) and isinstance(teacher, Decoder):
            with torch.no_grad():
                states = teacher.token_states(batch, model.embedding(batch.inputs))
                teacher_logits = self._old_logits(teacher, states)
            student_logits = self._old_logits(model, student.hidden)
        else:
            with torch.no_grad():
                teacher_logits = torch.cat(teacher(batch).logits)
            student_logits = torch.cat(student.logits)
        temperature = self.settings.temperature
        soft_targets = (teacher_logits / temperature).softmax(1)
        distillation = functional.cross_entropy(student_logits / temperature, soft_targets)
        loss: Tensor = student.loss + self.settings.strength * distillation
        return loss

    def adjust_gradients(self, model: Model) -> None:
        freezes = self.settings.freeze_embeddings
        if freezes and isinstance(model, Decoder) and model.embedding.weight.grad is not None:
            model.embedding.weight.grad[: self._old_words] = 0

    def _old_logits(self, model: Decoder, hidden: Tensor) -> Tensor:
        return model.word_logits(hidden, torch.arange(self._old_words, device=hidden.device))
