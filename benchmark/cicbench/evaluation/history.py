"""history.json: what a RUN records of its training, and a RESULT copies."""

from pathlib import Path

import msgspec

from cicbench.io.files import read_bytes
from cicbench.io.formats import FORMAT, parse_stored

HISTORY_FILE = "history.json"


class Epoch(msgspec.Struct, kw_only=True):
    task: str
    epoch: int
    """From 1, within the task."""
    train_loss: float
    """Cross-entropy, without the learner's penalty, as a mean over the batches."""
    val_loss: float | None
    """Cross-entropy for each token."""
    val_bleu4: float | None
    """The score that picks the epoch."""
    val_bleu4_by_task: dict[str, float] = {}
    kept: bool = False


class Units(msgspec.Struct, frozen=True):
    """A task's use of one layer's units, where a gate above 1/2 is in use."""

    task: str
    layer: str
    total: int
    used: int
    new: int
    """Used by no earlier task."""


class History(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    benchmark: str
    epochs: list[Epoch] = []
    units: list[Units] = []
    least_loss: float | None = None
    """Only for `--overfit`, which validates on its training images: the lowest possible loss."""


def read_history(folder: Path) -> History | None:
    path = folder / HISTORY_FILE
    return parse_stored(read_bytes(path), History, path) if path.is_file() else None
