"""A checkpoint and image files to captions."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from cicbench.devices import choose_device
from cicbench.errors import CicbenchError
from cicbench.features.encoders import Encoder
from cicbench.features.images import open_image
from cicbench.features.store import dtype_of
from cicbench.files import StrPath
from cicbench.models.checkpoint_file import load_checkpoint

_IMAGES_AT_ONCE = 8


class CheckpointCaptioner:
    """A `Captioner` made of one of cicbench's checkpoints and the encoder that it names."""

    def __init__(self, path: StrPath, device: str, beam: int):
        chosen = choose_device(device)
        self.checkpoint, self.beam = load_checkpoint(path, chosen), beam
        made_by = self.checkpoint.header.features
        if made_by.transform is None:
            raise CicbenchError(
                f"{path} was trained on imported features ({made_by.encoder}), which cicbench "
                "cannot make from an image. Use `cicbench evaluate` with those features."
            )
        self.encoder = Encoder(made_by.encoder, chosen, made_by.precision, made_by.transform)

    def caption(self, image_paths: Sequence[StrPath], task: str | None = None) -> list[str]:
        """With no task, caption as the latest one learned."""
        batches = (
            cells.flatten(1, 2) if cells.ndim == 4 else cells for cells in self.encode(image_paths)
        )
        return [self.checkpoint.text(words) for words in self.write(batches, task)]

    def write(self, batches: Iterable[Tensor], task: str | None) -> list[list[int]]:
        return self.checkpoint.write(
            batches, task or self.checkpoint.header.task_names[-1], self.beam
        )

    def encode(self, image_paths: Sequence[StrPath]) -> Iterator[Tensor]:
        """Batches of what the model reads, rounded as stored features are."""
        kind = self.checkpoint.model.reads
        for start in range(0, len(image_paths), _IMAGES_AT_ONCE):
            paths = image_paths[start : start + _IMAGES_AT_ONCE]
            batch = torch.stack([self.encoder.prepare(open_image(path)) for path in paths])
            features = self.encoder(batch, grid=kind == "grid")[kind]
            yield features.to(getattr(torch, dtype_of(kind).name)).float()


def load_captioner(path: StrPath, device: str = "auto", *, beam: int = 1) -> CheckpointCaptioner:
    """Open a checkpoint for captioning image files. This is also a factory for `--model`."""
    if beam < 1:
        raise CicbenchError(f"The beam must be 1 (greedy) or wider, not {beam}.")
    return CheckpointCaptioner(Path(path), device, beam)
