"""history.json: what a RUN records of its training, and a RESULT copies."""

from pathlib import Path

import msgspec

from cicbench.files import read_bytes
from cicbench.storage.formats import FORMAT, parse_stored

HISTORY_FILE = "history.json"


class Epoch(msgspec.Struct, kw_only=True):
    """The losses and scores of one epoch of training.

    Attributes:
        task: The name of the task being learned.
        epoch: The epoch's number within the task, from 1. It is 0 if the task had no epoch.
        train_loss: The cross-entropy without the learner's penalty, as a mean over the batches, if
            any.
        val_loss: The cross-entropy for each validation token, or None with no validation images.
        val_bleu4: The validation BLEU-4, or None with no validation images.
        val_score: The validation score that picks the epoch, if `pick_by` names another metric than
            BLEU-4.
        val_bleu4_by_task: The validation BLEU-4 of each task that was scored.
        kept: Whether this is the task's best epoch so far.
        after_end_task: Whether this record is not a new epoch, but the best one scored again after
            `end_task`.
    """

    task: str
    epoch: int
    train_loss: float | None
    val_loss: float | None
    val_bleu4: float | None
    val_score: float | None = None
    val_bleu4_by_task: dict[str, float] = {}
    kept: bool = False
    after_end_task: bool = False


class Units(msgspec.Struct, frozen=True):
    """A task's use of one layer's units, for a learner that reports it."""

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
