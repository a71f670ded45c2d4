"""A batch in which an image's captions follow one copy of its prefix, and see only that."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cicbench.models.batches import Batch, Example, to_device

_PREFIX, _PADDING = -1, -2


@dataclass(frozen=True, kw_only=True)
class PackedBatch(Batch):
    """`inputs` has a row for each image, with its captions end to end.

    `positions` says which state predicts each label. It counts along the rows, from the state of
    each prefix's last token.
    """

    first_examples: Tensor
    """The index of each row's first example."""
    owners: Tensor
    """The index of the example that each input belongs to."""
    places: Tensor
    """Each input's place in its own caption."""
    labels: Tensor
    """Every caption's tokens, in the order of the examples."""

    def attention_mask(self, prefix: int, dtype: torch.dtype) -> Tensor:
        """Give 0 where a token may see another, in the shape (rows, 1, tokens, tokens)."""
        owners = functional.pad(self.owners, (prefix, 0), value=_PREFIX)
        is_seen = ((owners[:, :, None] == owners[:, None]) | (owners[:, None] == _PREFIX)).tril()
        return torch.where(is_seen, 0, torch.finfo(dtype).min).to(dtype)[:, None]

    def position_ids(self, prefix: int) -> Tensor:
        """Each caption is numbered as if it came straight after the prefix."""
        shared = torch.arange(prefix, device=self.places.device).expand(len(self.places), -1)
        return torch.cat([shared, self.places + prefix], 1)


def pack(examples: Sequence[Example], captions: list[list[int]], features: Tensor) -> PackedBatch:
    """Put neighbours of one image in one row, unless each has drawn a view of its own."""

    def image(at: int) -> object:
        return examples[at].image_id if examples[at].view_row is None else at

    rows = [list(members) for _, members in groupby(range(len(examples)), image)]
    width = max(sum(len(captions[at]) - 1 for at in row) for row in rows)
    inputs, places = np.zeros((2, len(rows), width), dtype=np.int64)
    owners, positions = np.full_like(inputs, _PADDING), []
    for number, row in enumerate(rows):
        start, origin = 0, number * (width + 1)
        for at in row:
            end = start + len(captions[at]) - 1
            inputs[number, start:end], owners[number, start:end] = captions[at][:-1], at
            places[number, start:end] = range(end - start)
            positions += [origin, *range(origin + start + 1, origin + end + 1)]
            start = end
    arrays = {
        "inputs": inputs,
        "positions": np.array(positions),
        "first_examples": np.array([row[0] for row in rows]),
        "owners": owners,
        "places": places,
        "labels": np.concatenate(captions),
    }
    tensors = {name: to_device(array, features.device) for name, array in arrays.items()}
    return PackedBatch(features, examples=examples, **tensors)  # type: ignore[arg-type]
