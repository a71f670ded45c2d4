"""Telling the user, and TensorBoard, how training goes."""

from pathlib import Path
from typing import Any, Self

from cicbench.errors import missing_extra
from cicbench.learners.history import Epoch
from cicbench.notices import notice

_MOST_LINES_A_TASK = 30


class Logbook:
    """For one task. TensorBoard's curves start anew with each."""

    def __init__(self, task: str, epochs: int, tensorboard: Path | None):
        self._task, self._epochs = task, epochs
        self._writer: Any = None
        if tensorboard:
            try:
                from torch.utils.tensorboard import SummaryWriter
            except ImportError as error:
                raise missing_extra("tensorboard=true", "tensorboard") from error
            self._writer = SummaryWriter(tensorboard)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer:
            self._writer.close()

    def heading(self, epoch: int, loss: float | None = None) -> str:
        heading = f"{self._task}, epoch {epoch}/{self._epochs}"
        return heading if loss is None else f"{heading}: loss {loss:.3f}"

    def batch(self, step: int, loss: float) -> None:
        self._scalars({"batch_loss": loss}, step)

    def epoch(self, record: Epoch) -> None:
        line = self.heading(record.epoch, record.train_loss)
        scalars = {"train_loss": record.train_loss}
        if record.val_loss is not None and record.val_bleu4 is not None:
            line += f", validation loss {record.val_loss:.3f} and BLEU-4 {record.val_bleu4:.4f}"
            scalars |= {"val_loss": record.val_loss, "val_bleu4": record.val_bleu4}
        scalars |= {f"val_bleu4_on_{task}": bleu for task, bleu in record.val_bleu4_by_task.items()}
        self._scalars(scalars, record.epoch)
        if (self._epochs - record.epoch) % max(1, self._epochs // _MOST_LINES_A_TASK) == 0:
            notice(line)

    def _scalars(self, scalars: dict[str, float], step: int) -> None:
        if self._writer:
            for name, value in scalars.items():
                self._writer.add_scalar(f"{self._task}/{name}", value, step)
