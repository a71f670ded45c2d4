"""Generative feature replay (Liu et al., 2020), with distillation (van de Ven and Tolias, 2018).

Liu et al. train a generator of features for a classifier. Here each task's generator is a
Gaussian with a low-rank plus diagonal covariance, and the previous model samples the caption of
each generated feature. The student is distilled without dropout. With dropout it would learn a
blurred copy of its teacher, and each task would blur the earlier ones further.
"""

import copy
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from cicbench import (
    Batch,
    Count,
    Decoder,
    Epoch,
    Example,
    Learner,
    Lesson,
    Model,
    NonNegative,
    Positive,
)

_IMAGES_FOR_EACH_AXIS = 4  # with more axes, they would hold the images themselves


@dataclass(frozen=True)
class GfrSettings:
    strength: NonNegative = 2.0
    """λ, the weight of the cross-entropy with the previous model."""
    rank: Count = 64
    """The rank of each task's Gaussian. It is capped at a quarter of the task's images."""
    per_task: Count = 300
    """The number of features that are generated for each earlier task in each epoch."""
    replay_batch_size: Count = 48
    """The number of generated examples in each step's distillation loss."""
    temperature: Positive = 0.7
    """The temperature at which the previous model samples their captions."""
    task_offsets: bool = True
    """Whether each task has its own offset to the word embeddings, and its own word biases."""


class Gfr(Learner):
    """`state` has each task's Gaussian (`mean`, `axes`, `residual`) and offsets (`input`, `bias`).

    `residual` is each feature's standard deviation outside the principal axes.
    """

    Settings = GfrSettings
    settings: GfrSettings
    old_data = False
    needs_methods = ("sample",)
    only_changes_weights = True

    def start_task(self, model: Model, lesson: Lesson) -> None:
        assert isinstance(model, Decoder)
        self._lesson, self._replay = lesson, list[Example]()
        self._teacher = copy.deepcopy(model).eval().to(model.device)  # .to packs cuDNN weights
        self._old_offsets = {k: v.detach().clone() for k, v in self.task_tensors(model).items()}
        if self.settings.task_offsets:
            for kind, size in zip(("bias", "input"), model.embedding.weight.shape, strict=True):
                offset = torch.zeros(size, device=model.device, requires_grad=True)
                self.state[f"{kind}.{lesson.index}"] = offset

    @torch.no_grad()
    def start_epoch(self, model: Model, lesson: Lesson) -> None:
        for task in range(lesson.index):
            mean, axes = self.state[f"mean.{task}"], self.state[f"axes.{task}"]
            noise = torch.randn(self.settings.per_task, len(axes), device=model.device)
            features = mean + torch.tensordot(noise, axes, 1)
            features += torch.randn_like(features) * self.state[f"residual.{task}"]
            teacher = copy.deepcopy(self._teacher).to(model.device)
            self.use_task(teacher, [self._old_offsets], task)
            texts = teacher.sample(features, task, self.settings.temperature)
            pairs = zip(texts, features.cpu(), strict=True)
            self._replay += [lesson.make_example(text, row, task) for text, row in pairs]

    def loss(self, model: Model, batch: Batch) -> Tensor:
        assert isinstance(model, Decoder)
        offsets = self.task_tensors(model)
        loss = _cross_entropy(_logits(model, offsets, batch), [t.labels for t in batch.targets])
        if not self._replay:
            return loss
        size = min(self.settings.replay_batch_size, len(self._replay))
        replayed = self._lesson.batch(random.sample(self._replay, size))
        with torch.no_grad():
            taught = _logits(self._teacher, self._old_offsets, replayed)
            # With no task identity the softmax has the new words too, which the teacher lacks.
            soft_targets = [
                logits.masked_fill(targets.words >= self._lesson.old_words, -torch.inf).softmax(1)
                for logits, targets in zip(taught, replayed.targets, strict=True)
            ]
        for module in model.modules():  # cuDNN has no backward pass for an RNN in eval mode
            module.training = isinstance(module, nn.RNNBase)
        distillation = _cross_entropy(_logits(model, offsets, replayed), soft_targets)
        model.train()
        return loss + self.settings.strength * distillation

    def end_epoch(self, model: Model, epoch: Epoch) -> None:
        self._replay = []

    def end_task(self, model: Model, lesson: Lesson) -> None:
        images = {example.image_id: example for example in lesson.examples}
        features = lesson.batch(list(images.values())).features.cpu()
        mean = features.mean(0)
        _, lengths, directions = torch.linalg.svd((features - mean).flatten(1), full_matrices=False)
        rank = min(self.settings.rank, len(features) // _IMAGES_FOR_EACH_AXIS)
        axes = (lengths[:, None] / len(features) ** 0.5 * directions).unflatten(1, mean.shape)
        gaussian = {"mean": mean, "axes": axes[:rank], "residual": axes[rank:].norm(dim=0)}
        for name, tensor in gaussian.items():
            self.state[f"{name}.{lesson.index}"] = tensor.to(model.device, copy=True)

    def task_tensors(self, model: Model) -> dict[str, Tensor]:
        """The offsets are shared tensors, since distillation goes on training the earlier ones."""
        return {f"shared.{k}": v for k, v in self.state.items() if k.startswith(("input", "bias"))}

    def use_task(
        self, model: Model, tensors: Sequence[Mapping[str, Tensor]], task: int | None
    ) -> None:
        if offsets := tensors[-1]:
            model.get_parameter("embedding.weight").add_(offsets[f"shared.input.{task}"])
            model.get_parameter("classifier.bias").add_(_bias(model, offsets, task))


def _logits(model: Decoder, offsets: Mapping[str, Tensor], batch: Batch) -> list[Tensor]:
    """Compute the logits of each task in the batch, with that task's offsets."""
    if not offsets:
        return list(model(batch).logits)
    tasks = [example.task for example in batch.examples]
    inputs = torch.stack([offsets[f"shared.input.{task}"] for task in tasks])[:, None]
    with model.embedding.register_forward_hook(lambda _, __, embedded: embedded + inputs):
        groups = zip(dict.fromkeys(tasks), model(batch).logits, batch.targets, strict=True)
    return [logits + _bias(model, offsets, task)[targets.words] for task, logits, targets in groups]


def _bias(model: Model, offsets: Mapping[str, Tensor], task: int | None) -> Tensor:
    return model.padded("classifier.bias", offsets[f"shared.bias.{task}"])


def _cross_entropy(logits: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
    """The mean over the tokens of all tasks."""
    pairs = zip(logits, targets, strict=True)
    return torch.cat([functional.cross_entropy(*pair, reduction="none") for pair in pairs]).mean()
