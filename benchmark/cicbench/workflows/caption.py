"""A checkpoint and image files to captions."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from torch import Tensor

from cicbench.devices import choose_device
from cicbench.errors import CicbenchError
from cicbench.features.encoders import encoder_like
from cicbench.io.files import StrPath
from cicbench.models.checkpoint_file import load_checkpoint

LATEST = ""
"""In place of a task's name."""


class CheckpointCaptioner:
    """A `Captioner` made of one of cicbench's checkpoints and the encoder that it names."""

    def __init__(self, path: StrPath, device: str, beam: int):
        chosen = choose_device(device)
        self.checkpoint, self.beam = load_checkpoint(path, chosen), beam
        self.encoder = encoder_like(self.checkpoint.header.features, chosen)

    def caption(self, image_paths: Sequence[StrPath], task: str | None = LATEST) -> list[str]:
        """By default, caption as the latest task learned. None allows every word learned."""
        batches = (
            cells.flatten(1, 2) if cells.ndim == 4 else cells for cells in self.encode(image_paths)
        )
        return [self.checkpoint.text(words) for words in self.write(batches, task)]

    def write(self, batches: Iterable[Tensor], task: str | None) -> list[list[int]]:
        told = self.checkpoint.header.task_names[-1] if task == LATEST else task
        return self.checkpoint.write(batches, told, self.beam)

    def encode(self, image_paths: Sequence[StrPath]) -> Iterator[Tensor]:
        """Batches of what the model reads."""
        return self.encoder.batches(image_paths, self.checkpoint.model.reads)


def load_captioner(path: StrPath, device: str = "auto", *, beam: int = 1) -> CheckpointCaptioner:
    """Open a checkpoint for captioning image files. This is also a factory for `--model`."""
    if beam < 1:
        raise CicbenchError(f"The beam must be 1 (greedy) or wider, not {beam}.")
    return CheckpointCaptioner(Path(path), device, beam)
