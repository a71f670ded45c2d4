"""Image-caption pairs to batches of tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cicbench.features.store import Features, Kind
from cicbench.splits.benchmark import Benchmark, Task
from cicbench.text.vocabulary import PAD, encode

_BATCHES_SORTED_TOGETHER = 20
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Example(NamedTuple):
    task: int
    image_id: str
    tokens: NDArray[np.int64]
    """`<start>`, the words and `<end>`."""
    row: int
    """Where the image's features are."""
    view_row: int | None
    """Where its views are, if it is augmented."""


class Targets(NamedTuple):
    """The real tokens of a batch's captions of one task."""

    words: Tensor
    """The ids of the task's words."""
    labels: Tensor
    """Each token's place in `words`."""


@dataclass(frozen=True)
class Batch:
    features: Tensor
    inputs: Tensor
    """`<start>` and the words, padded: (captions, longest)."""
    positions: Tensor
    """Where the real targets are among all the padded ones, flattened."""
    targets: list[Targets]
    progress: float
    """0 at an epoch's first batch, and 1 at its last or only one."""


class Batcher:
    """Works out every index on the CPU, so that a step never waits for the device."""

    def __init__(
        self,
        bench: Benchmark,
        features: Features,
        kind: Kind,
        predicts_start: bool,
        device: torch.device,
    ):
        self._features, self._kind, self._device = features, kind, device
        self._first_target = 0 if predicts_start else 1
        self._word_ids = [np.array(list(task.vocabulary.values())) for task in bench]
        self.words = [self._tensor(ids) for ids in self._word_ids]

    def examples(self, task: Task, split: str, augment: bool = False) -> list[Example]:
        captions = task.captions(split)
        image_ids = captions["image_id"].tolist()
        rows = self._features.rows(image_ids).tolist()
        has_views = augment and self._features.manifest.views
        view_rows = (
            self._features.rows(image_ids, True).tolist() if has_views else [None] * len(rows)
        )
        tokens = [encode(words, task.vocabulary) for words in captions["tokens"]]
        # Sorted, so that benchmarks of one fingerprint train alike.
        pairs = sorted(zip(image_ids, tokens, rows, view_rows, strict=True))
        return [Example(task.index, key, np.array(ids), row, view) for key, ids, row, view in pairs]

    def batches(
        self,
        examples: Sequence[Example],
        size: int,
        draw: np.random.Generator,
        group_by_length: bool = True,
    ) -> Iterator[Batch]:
        """One epoch: every example once, in a random order."""
        order = draw.permutation(len(examples))
        if group_by_length:
            chosen = _of_like_length(order, np.array([len(e.tokens) for e in examples]), size, draw)
        else:
            chosen = np.split(order, range(size, len(order), size))
        for number, members in enumerate(chosen):
            progress = number / (len(chosen) - 1) if len(chosen) > 1 else 1.0
            yield self.batch([examples[i] for i in members], draw, progress)

    def batch(
        self, examples: Sequence[Example], draw: np.random.Generator, progress: float = 1.0
    ) -> Batch:
        examples = sorted(examples, key=lambda example: example.task)
        tokens = np.full((len(examples), max(len(example.tokens) for example in examples)), PAD)
        for padded, example in zip(tokens, examples, strict=True):
            padded[: len(example.tokens)] = example.tokens
        targets = []
        for task, group in groupby(examples, key=lambda example: example.task):
            ids = np.concatenate([example.tokens[self._first_target :] for example in group])
            labels = np.searchsorted(self._word_ids[task], ids)
            targets.append(Targets(self.words[task], self._tensor(labels)))
        features = np.stack([self._features_of(example, draw) for example in examples])
        return Batch(
            features=self._tensor(features).float(),
            inputs=self._tensor(tokens[:, :-1]),
            positions=self._tensor(np.flatnonzero(tokens[:, self._first_target :] != PAD)),
            targets=targets,
            progress=progress,
        )

    def _features_of(self, example: Example, draw: np.random.Generator) -> NDArray[np.floating]:
        """The image itself, or as likely any one of its views."""
        if example.view_row is not None:
            views = self._features.array(self._kind, views=True)[example.view_row]
            if (view := draw.integers(len(views) + 1)) < len(views):
                return np.asarray(views[view])
        return np.asarray(self._features.array(self._kind)[example.row])

    def _tensor(self, array: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(array).to(self._device, non_blocking=True)


def _of_like_length(
    order: NDArray[np.int64], lengths: NDArray[np.int64], size: int, draw: np.random.Generator
) -> list[NDArray[np.int64]]:
    """Batches with little padding, in an order that keeps alternating short and long ones.

    A run of short batches teaches the model to stop early, and BLEU then swings between epochs.
    Steps of the golden ratio spread any few batches in a row over the whole range of lengths.
    """
    pools = np.arange(len(order)) // (size * _BATCHES_SORTED_TOGETHER)
    batches = np.split(order[np.lexsort((lengths[order], pools))], range(size, len(order), size))
    batches.sort(key=lambda members: lengths[members].mean())
    spread = (draw.random() + _GOLDEN_RATIO * np.arange(len(batches))) % 1
    return [batches[rank] for rank in spread.argsort().argsort()]


def of_some_images(examples: Sequence[Example], images: int, seed: int) -> list[Example]:
    """All the examples of a seeded choice of images."""
    image_ids = sorted({example.image_id for example in examples})
    chosen = {
        image_ids[i] for i in np.random.default_rng(seed).permutation(len(image_ids))[:images]
    }
    return [example for example in examples if example.image_id in chosen]
