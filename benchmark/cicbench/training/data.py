"""A benchmark's captions and stored features, as examples and batches."""

import dataclasses
import hashlib
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cicbench.errors import CicbenchError
from cicbench.features.store import Features, Kind
from cicbench.models.batches import (
    MAKE_EXAMPLES,
    Batch,
    Example,
    as_inputs,
    epoch_order,
    shuffled_by_image,
)
from cicbench.models.decoder import Decoder
from cicbench.models.model import Model
from cicbench.models.settings import derived_seed
from cicbench.notices import notice
from cicbench.splits.benchmark import Benchmark, Task
from cicbench.text.vocabulary import encode
from cicbench.training.settings import Settings


@dataclass(frozen=True)
class TrainingData:
    bench: Benchmark
    features: Features
    settings: Settings
    seed: int
    overfit: int | None = None
    """Train and validate on this many of the first task's training images."""

    @property
    def tasks(self) -> list[Task]:
        return list(self.bench)[: 1 if self.overfit else None]

    def check(self, kind: Kind) -> None:
        """Refuse now whatever would make training fail later."""
        bench = self.bench
        self.features.checked(bench, bench.image_ids("train") + bench.image_ids("val")).array(kind)
        if self.augments:
            self.features.rows(bench.image_ids("train"), views=True)
        for task in bench:
            if not task.image_ids("val"):
                notice(f"Task {task.name} has no validation images, so its last epoch is kept.")

    def training_examples(self, task: int) -> list[Example]:
        if not self.overfit:
            return self.examples(task, "train", self.augments)
        examples = self.examples(task, "train")
        image_ids = sorted({example.image_id for example in examples})
        order = np.random.default_rng(derived_seed(self.seed, "overfit")).permutation(image_ids)
        chosen = set(order[: self.overfit].tolist())
        return [example for example in examples if example.image_id in chosen]

    def examples(self, task: int, split: str, with_views: bool = False) -> list[Example]:
        captions, vocabulary = self.bench[task].captions(split), self.bench[task].vocabulary
        image_ids = captions["image_id"].tolist()
        rows = self.features.rows(image_ids).tolist()
        views = self.features.rows(image_ids, True).tolist() if with_views else [None] * len(rows)
        tokens = [encode(words, vocabulary) for words in captions["tokens"]]
        # They are sorted, so that benchmarks of one fingerprint train alike.
        ordered = sorted(zip(image_ids, tokens, rows, views, captions["text"], strict=True))
        return [
            Example(task, key, np.array(ids), row, view, text)
            for key, ids, row, view, text in ordered
        ]

    def batches(
        self, model: Model, examples: Sequence[Example], rng: np.random.Generator
    ) -> Iterator[Batch]:
        """Yield one epoch: every example once, in a random order."""
        size = self.settings.batch_size
        if self.settings.group_by_image:
            ordered = shuffled_by_image(examples, rng)
            chosen = [ordered[start : start + size] for start in range(0, len(ordered), size)]
        else:
            chosen = epoch_order(examples, size, rng, self.settings.group_by_length)
        for number, members in enumerate(chosen):
            progress = number / (len(chosen) - 1) if len(chosen) > 1 else 1.0
            yield dataclasses.replace(self.batch(model, members, rng), progress=progress)

    def batch(self, model: Model, examples: Sequence[Example], rng: np.random.Generator) -> Batch:
        if not examples:
            raise CicbenchError("A batch needs at least one example, and the learner gave none.")
        examples = sorted(examples, key=lambda example: example.task)
        if any(self._has_wrong_tokens(example, model) for example in examples):
            raise CicbenchError(f"An example has a new text, but not its tokens. {MAKE_EXAMPLES}")
        features = np.stack([self._features_of(each, model.reads, rng) for each in examples])
        return model.batch(examples, as_inputs(features, model.device))

    def make_example(self, model: Model, text: str, features: Any, task: int) -> Example:
        """Return an example of a learner's own making. Its image's id is a digest of `features`."""
        built = model.architecture
        if model.reads == "pixels":
            raise CicbenchError("make_example needs a run from --features, and not from --images.")
        if task not in range(len(built.task_words)) or not isinstance(text, str):
            raise CicbenchError(
                "make_example takes one caption's text, its features, and the index of a task met "
                f"so far, which is 0 to {len(built.task_words) - 1}."
            )
        numbers = torch.as_tensor(features).detach().to("cpu", torch.float32, copy=True).numpy()
        shape = self.features.array(model.reads).shape[1:]
        if numbers.shape != shape or not np.isfinite(numbers).all():
            raise CicbenchError(
                f"make_example takes one image's features: finite numbers in the shape {shape}. "
                f"These have the shape {numbers.shape}."
            )
        tokens = self._tokens_of(text, model, task)
        image_id = f"made-{hashlib.sha256(numbers.tobytes()).hexdigest()[:16]}"
        return Example(int(task), image_id, np.array(tokens), -1, None, text, numbers)

    def examples_by_features(self, kind: Kind, last_task: int) -> dict[bytes, Example]:
        """Index the training images so far by their features. Of duplicates, the latest is kept."""
        stored = self.features.array(kind)
        examples = (each for task in range(last_task + 1) for each in self.training_examples(task))
        return {feature_key(stored[example.row]): example for example in examples}

    @property
    def augments(self) -> bool:
        return self.settings.augment and self.features.manifest.views > 0

    def _has_wrong_tokens(self, example: Example, model: Model) -> bool:
        """Whether a learner has changed an example's text, and left its tokens as they were."""
        is_new = isinstance(model, Decoder) and example.text not in self._texts
        return is_new and list(example.tokens) != self._tokens_of(example.text, model, example.task)

    @cached_property
    def _texts(self) -> set[str]:
        return {""}.union(*(self.bench.captions(split)["text"] for split in ("train", "val")))

    def _tokens_of(self, text: str, model: Model, task: int) -> list[int]:
        built = model.architecture
        ids = built.task_words[task if built.task_identity else -1]
        vocabulary = {built.words[number]: number for number in ids}
        return encode(self.bench.protocol.hypothesis(text, vocabulary), vocabulary)

    def _features_of(
        self, example: Example, kind: Kind, rng: np.random.Generator
    ) -> NDArray[np.floating]:
        """Return the features of the image itself or, as likely, of any one of its views."""
        if example.features is not None:
            return example.features
        if example.view_row is not None:
            views = self.features.array(kind, views=True)[example.view_row]
            if (view := rng.integers(len(views) + 1)) < len(views):
                return np.asarray(views[view])
        return np.asarray(self.features.array(kind)[example.row])


def feature_key(features: Any) -> bytes:
    """Return enough of one image's features to know them again, even from a copy in float16."""
    return np.ravel(features)[:256].clip(-6e4, 6e4).astype(np.float16).tobytes()


def least_loss(examples: Sequence[Example], tokens: int) -> float:
    """The lowest mean cross-entropy that any model can have on the `tokens` of these examples.

    An image has several captions, and nothing tells the model which one is meant.
    """
    images = Counter(example.image_id for example in examples)
    captions = Counter((example.image_id, example.tokens.tobytes()) for example in examples)
    surprise = sum(n * math.log(images[image_id] / n) for (image_id, _), n in captions.items())
    return surprise / tokens
