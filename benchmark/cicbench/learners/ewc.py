"""Elastic weight consolidation (Kirkpatrick et al., 2017)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cicbench import Batch, Learner, Lesson, Model, NonNegative


@dataclass(frozen=True)
class EwcSettings:
    strength: NonNegative = 300.0
    """λ, on the scale of the mean Fisher information for each token."""


class Ewc(Learner):
    """Adds (λ/2) Σ F (θ − θ_old)². `state` is F, summed over earlier tasks."""

    Settings = EwcSettings
    settings: EwcSettings
    old_data = False

    def start_task(self, model: Model, lesson: Lesson) -> None:
        self._old = {name: model.get_parameter(name).detach().clone() for name in self.state}
        self.state = {name: model.padded(name, fisher) for name, fisher in self.state.items()}

    def loss(self, model: Model, batch: Batch) -> Tensor:
        loss = super().loss(model, batch)
        for name, fisher in self.state.items():
            drift = model.get_parameter(name) - self._old[name]
            loss = loss + self.settings.strength / 2 * (fisher * drift * drift).sum()
        return loss

    def end_task(self, model: Model, lesson: Lesson) -> None:
        for name, fisher in fisher_information(model, lesson).items():
            self.state[name] = self.state.get(name, 0) + fisher


def fisher_information(model: Model, lesson: Lesson) -> dict[str, Tensor]:
    """Estimate the diagonal Fisher information of each trained parameter, as a mean over tokens.

    Labels are sampled from the model, so tokens' gradients have mean 0 and are independent. The
    square of a batch's summed gradient is then an unbiased estimate of the sum of their squares.
    """
    rng = torch.Generator(model.device).manual_seed(lesson.seed_for("F"))
    parameters = model.trainable_parameters()
    squares = {name: torch.zeros_like(weights) for name, weights in parameters.items()}
    tokens = 0
    for batch in lesson.batches():
        groups = model(batch).logits
        losses = [
            functional.cross_entropy(logits, sample_labels(logits, rng), reduction="sum")
            for logits in groups
        ]
        gradients = torch.autograd.grad(losses, list(parameters.values()), materialize_grads=True)
        for square, gradient in zip(squares.values(), gradients, strict=True):
            square.addcmul_(gradient, gradient)
        tokens += sum(map(len, groups))
    return {name: square / tokens for name, square in squares.items()}


def sample_labels(logits: Tensor, rng: torch.Generator) -> Tensor:
    """Sample a label from each row's softmax. torch.multinomial is slower on large vocabularies."""
    cumulative = logits.detach().softmax(1).cumsum(1)
    points = torch.rand(len(logits), 1, generator=rng, device=logits.device) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, points).squeeze(1)
