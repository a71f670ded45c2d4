"""A task as a torch dataset, for a user's own loop."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from cicbench.errors import CicbenchError
from cicbench.features.image_folders import Folders, paths_of
from cicbench.features.store import Features, Kind
from cicbench.files import StrPath
from cicbench.images import open_image
from cicbench.splits.benchmark import Task
from cicbench.text.vocabulary import PAD, encode


class CaptionDataset(Dataset[dict[str, Any]]):
    """One item for each caption: `image_id`, `text`, `token_ids`, and `image` or `features`.

    With `images`, items have PIL images, passed through `transform` if there is one. With
    `features`, they have pooled vectors or, with `grid`, cells. `token_ids` run from `<start>` to
    `<end>`. `per_image` makes one item for each image, without captions, for predicting.
    """

    def __init__(
        self,
        task: Task,
        split: str,
        *,
        images: Folders | None = None,
        features: StrPath | None = None,
        transform: Callable[[Image.Image], Any] | None = None,
        grid: bool = False,
        per_image: bool = False,
    ):
        if (images is None) == (features is None):
            raise CicbenchError("CaptionDataset needs either images= or features=.")
        frame = task.images(split) if per_image else task.captions(split)
        self._records, image_ids = frame.to_dict("records"), frame["image_id"].tolist()
        self._vocabulary, self._transform = task.vocabulary, transform
        self._kind: Kind = "grid" if grid else "pooled"
        self._features = Features(features).checked(task.benchmark, image_ids) if features else None
        if images is not None:
            self._paths = paths_of(task.benchmark, image_ids, images)

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> dict[str, Any]:
        record = self._records[index]
        item = {"image_id": record["image_id"]}
        if self._features:
            stored = self._features.read(self._kind, [record["image_id"]])[0]
            item["features"] = torch.tensor(stored, dtype=torch.float32)
        else:
            image = open_image(self._paths[index])
            item["image"] = self._transform(image) if self._transform else image
        if "text" in record:
            item["text"] = record["text"]
            item["token_ids"] = torch.tensor(encode(record["tokens"], self._vocabulary))
        return item

    @staticmethod
    def collate(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """A DataLoader's `collate_fn`. Pads `token_ids` with 0, stacks tensors, lists the rest."""
        batch: dict[str, Any] = {key: [item[key] for item in items] for key in items[0]}
        for key, values in batch.items():
            if key == "token_ids":
                batch[key] = pad_sequence(values, batch_first=True, padding_value=PAD)
            elif isinstance(values[0], Tensor):
                batch[key] = torch.stack(values)
        return batch
