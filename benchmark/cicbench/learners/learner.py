"""The hooks of the one training loop. With none overridden, a learner is fine-tuning."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import Tensor

from cicbench.models.batches import Batch, Example
from cicbench.models.decoder import Decoder
from cicbench.models.decoders.lstm import Gates


@dataclass
class Lesson:
    """The task being learned. `start_task` may change the last two fields."""

    name: str
    index: int
    seed: int
    """The run's seed."""
    words: Tensor
    """The ids of the task's words."""
    old_words: int
    """Earlier tasks' words have the ids below this."""
    earlier: list[list[Example]]
    """Each earlier task's training examples, but only for a learner that `keeps_old_data`."""
    batches: Callable[[], Iterator[Batch]]
    """Makes one more pass over `examples`."""
    examples: list[Example]
    """What an epoch trains on."""
    validation_tasks: list[int]
    """The tasks whose mean validation BLEU-4 picks the epoch."""


@dataclass(frozen=True)
class NoSettings:
    pass


class Learner:
    """Subclass this, and name the subclass as `--learner module:Class`."""

    Settings: ClassVar[type[Any]] = NoSettings
    """A dataclass, whose fields `--set` can change."""
    keeps_old_data: ClassVar[bool] = False
    needs_lstm: ClassVar[bool] = False
    role: ClassVar[Literal["entry", "bound"]] = "entry"

    def __init__(self, settings: Any):
        self.settings = settings
        self.state: dict[str, Tensor] = {}
        """All that must outlast a task or a restart. The loop saves it, and winds it back with the
        weights to the best epoch. Adam also trains the tensors here that require a gradient."""

    def start_task(self, model: Decoder, lesson: Lesson) -> None:
        """The model is as the last task left it, with new rows for new words.

        A resumed run calls this again, so other attributes that are set here need no saving.
        """

    def loss(self, model: Decoder, batch: Batch) -> Tensor:
        loss: Tensor = model(batch).loss
        return loss

    def adjust_gradients(self, model: Decoder) -> None:
        """After the backward pass, and before Adam's step."""

    def after_step(self, model: Decoder) -> None:
        """After Adam's step."""

    def end_task(self, model: Decoder, lesson: Lesson) -> None:
        """The model and `state` are those of the best epoch."""

    def gates(self) -> Gates | None:
        """The gates to decode the current task with, for a learner that has them."""
        return None
