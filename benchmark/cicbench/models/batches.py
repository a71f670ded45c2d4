"""Examples, batches, and their order in an epoch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

MAKE_EXAMPLES = "Make an example of your own with lesson.make_example(text, features, task)."
_BATCHES_SORTED_TOGETHER = 20
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Example(NamedTuple):
    """One image with one of its captions.

    Attributes:
        task: The index of its task.
        image_id: The image's id in the benchmark.
        tokens: The word ids of `<start>`, the caption and `<end>`.
        row: The image's row in the stored features.
        view_row: The row of the image's stored crops and flips, if training samples from them.
        text: The caption as it was written.
        features: The features of a synthetic example from `lesson.make_example`, which has no
            `row`.
    """

    task: int
    image_id: str
    tokens: NDArray[np.int64]
    row: int
    view_row: int | None
    text: str = ""
    features: NDArray[np.float32] | None = None


class Targets(NamedTuple):
    """The tokens to predict for those captions of a batch that are of one task."""

    words: Tensor
    """The ids of the words in the task's vocabulary. Its logits have a column for each."""
    labels: Tensor
    """The label of each token for the cross-entropy, which is its index in `words`."""


def _no_tokens() -> Tensor:
    return torch.empty(0, dtype=torch.long)


@dataclass(frozen=True)
class Batch:
    """Some examples as tensors on the model's device, sorted by task.

    A `Decoder` fills in `inputs`, `positions` and `targets`. Other models may leave them empty.

    Attributes:
        features: One row of image features for each caption. For a model that reads pixels, it is
            an array of the image files.
        inputs: The ids of `<start>` and the words, padded to the shape (captions, steps).
        positions: The indices of the steps that are not padding. A decoder computes states of the
            shape (captions, steps, size), and `states.flatten(0, 1)[batch.positions]` are those
            that predict a real token. For two captions with 2 and 3 tokens to predict, padded to 3
            steps, `positions` is [0, 1, 3, 4, 5].
        targets: The labels of those tokens, with one item for each task in the batch, since each
            task has its own vocabulary. An item's `words` are the ids of that vocabulary, and its
            `labels` are indices into them. So `words[labels]` are the ids of the words to predict.
        progress: This is 0 at an epoch's first batch, and 1 at its last or only one.
        examples: The example in each row. It is empty while a model generates captions.
    """

    features: Tensor
    inputs: Tensor = field(default_factory=_no_tokens)
    positions: Tensor = field(default_factory=_no_tokens)
    targets: list[Targets] = field(default_factory=list)
    progress: float = 1.0
    examples: Sequence[Example] = ()

    @property
    def image_ids(self) -> list[str]:
        """The id of each row's image."""
        return [example.image_id for example in self.examples]


def to_device(array: NDArray[np.generic], device: torch.device) -> Tensor:
    """Copy asynchronously, but only on CUDA: elsewhere the array could be freed too early."""
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")


def as_inputs(features: Any, device: torch.device) -> Any:
    """Convert stored features to a model's input. The paths of image files stay as they are."""
    if isinstance(features, Tensor):
        return features.to(device).float()
    return features if features.dtype == object else to_device(features, device).float()


def shuffled_by_image(examples: Sequence[Example], rng: np.random.Generator) -> list[Example]:
    """Put the images in a random order, and keep each one's captions together."""
    image_ids = list(dict.fromkeys(example.image_id for example in examples))
    places = dict(zip(image_ids, rng.permutation(len(image_ids)), strict=True))
    return sorted(examples, key=lambda example: places[example.image_id])


def epoch_order(
    examples: Sequence[Example], size: int, rng: np.random.Generator, group_by_length: bool
) -> list[list[Example]]:
    """Split the examples into one epoch's batches, in a random order."""
    order = rng.permutation(len(examples))
    if group_by_length:
        chosen = _length_buckets(order, np.array([len(e.tokens) for e in examples]), size, rng)
    else:
        chosen = np.split(order, range(size, len(order), size))
    return [[examples[i] for i in members] for members in chosen]


def _length_buckets(
    order: NDArray[np.int64], lengths: NDArray[np.int64], size: int, rng: np.random.Generator
) -> list[NDArray[np.int64]]:
    """Bucket the examples by length, and order the batches to alternate short and long ones.

    A run of short batches teaches the model to stop early, and BLEU then swings between epochs.
    Steps of the golden ratio spread any few batches in a row over the whole range of lengths.
    """
    pools = np.arange(len(order)) // (size * _BATCHES_SORTED_TOGETHER)
    batches = np.split(order[np.lexsort((lengths[order], pools))], range(size, len(order), size))
    batches.sort(key=lambda members: lengths[members].mean())
    spread = (rng.random() + _GOLDEN_RATIO * np.arange(len(batches))) % 1
    return [batches[rank] for rank in spread.argsort().argsort()]
