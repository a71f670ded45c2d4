"""A batch in which an image's captions follow one copy of its prefix, and see only that.

Captions of an image that start alike share those tokens too, so each row is a tree. This matters
for RSICD, where an image's five captions are often one sentence five times.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cicbench.models.batches import Batch, Example, to_device

Start = tuple[int, ...]
"""The first tokens of a caption."""


@dataclass(frozen=True, kw_only=True)
class PackedBatch(Batch):
    """`inputs` has a row for each image, with the last token of each start of its captions.

    `positions` says which state predicts each label. It counts along the rows, from the state of
    each prefix's last token.
    """

    first_examples: Tensor
    """The index of each row's first example."""
    sees: Tensor
    """Whether an input is part of another's start, in the shape (rows, the other, the input)."""
    labels: Tensor
    """Every caption's tokens, in the order of the examples."""

    def attention_mask(self, prefix: int, dtype: torch.dtype) -> Tensor:
        """Give 0 where a token may see another, in the shape (rows, 1, tokens, tokens)."""
        is_seen = functional.pad(self.sees, (prefix, 0, prefix, 0), value=True).tril()
        return torch.where(is_seen, 0, torch.finfo(dtype).min).to(dtype)[:, None]

    def position_ids(self, prefix: int) -> Tensor:
        """Each caption is numbered as if it came straight after the prefix."""
        shared = torch.arange(prefix, device=self.sees.device).expand(len(self.sees), -1)
        return torch.cat([shared, prefix - 1 + self.sees.sum(2)], 1)


def pack(examples: Sequence[Example], captions: list[list[int]], features: Tensor) -> PackedBatch:
    """Put neighbours of one image in one row, unless each has drawn a view of its own."""

    def image(at: int) -> object:
        return examples[at].image_id if examples[at].view_row is None else at

    rows = [list(members) for _, members in groupby(range(len(examples)), image)]
    starts = [[start for at in row for start in _starts(captions[at])] for row in rows]
    width = max(len(set(of_row)) for of_row in starts) - 1  # the empty start is the prefix
    inputs = np.zeros((len(rows), width), dtype=np.int64)
    sees, positions = np.zeros((len(rows), width, width), dtype=bool), []
    for row, of_row in enumerate(starts):
        columns = {start: column for column, start in enumerate(dict.fromkeys(of_row), -1)}
        for start, column in list(columns.items())[1:]:
            inputs[row, column] = start[-1]
            if parent := start[:-1]:
                sees[row, column] = sees[row, columns[parent]]
            sees[row, column, column] = True
        positions += [row * (width + 1) + 1 + columns[start] for start in of_row]
    arrays = {
        "inputs": inputs,
        "positions": np.array(positions),
        "first_examples": np.array([row[0] for row in rows]),
        "sees": sees,
        "labels": np.concatenate(captions),
    }
    tensors = {name: to_device(array, features.device) for name, array in arrays.items()}
    return PackedBatch(features, examples=examples, **tensors)  # type: ignore[arg-type]


def _starts(caption: Sequence[int]) -> list[Start]:
    """Give what comes before each of the tokens."""
    return [tuple(caption[:length]) for length in range(len(caption))]
