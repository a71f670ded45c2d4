"""The one training loop."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cicbench.devices import autocast
from cicbench.errors import CicbenchError
from cicbench.evaluation.history import Epoch, History
from cicbench.learners.learner import Learner, Lesson
from cicbench.models.batches import Batch
from cicbench.models.checkpoint import Checkpoint
from cicbench.models.decoder import Decoder
from cicbench.models.settings import derived_seed
from cicbench.notices import notice
from cicbench.splits.benchmark import Task
from cicbench.training import snapshot
from cicbench.training.logbook import Logbook
from cicbench.training.setup import Setup
from cicbench.training.snapshot import Snapshot
from cicbench.training.validation import Validator
from cicbench.ui.progress import Bar, progress_bar

RESUME_FOLDER = "resume"
CURVES_FOLDER = "tensorboard"


def new_optimizer(model: Decoder, learner: Learner, learning_rate: float) -> torch.optim.Adam:
    learned = [tensor for tensor in learner.state.values() if tensor.requires_grad]
    is_fused = model.device.type in ("cpu", "cuda")
    return torch.optim.Adam([*model.parameters(), *learned], learning_rate, fused=is_fused)


def train_step(
    model: Decoder, learner: Learner, optimizer: torch.optim.Optimizer, batch: Batch, precision: str
) -> Tensor:
    optimizer.zero_grad()
    with autocast(model.device, precision):
        loss = learner.loss(model, batch)
    loss.backward()
    learner.adjust_gradients(model)
    optimizer.step()
    learner.after_step(model)
    return loss.detach()


class TaskLoop:
    """Learns one task, from the checkpoint before it. `folder` is the unfinished RUN."""

    def __init__(
        self, setup: Setup, learner: Learner, task: Task, before: Checkpoint | None, folder: Path
    ):
        self._setup, self._learner, self._task, self._folder = setup, learner, task, folder
        self._epochs = setup.settings.epochs if before else setup.settings.first_task_epochs
        self._earlier_gates = before.gates if before else {}
        self._snapshot_path = folder / RESUME_FOLDER / f"during-{task.name}.safetensors"

        self._reseed("start")
        words = len(setup.words_after(task))
        self._model = before.model.grown(words) if before else setup.new_model(words)
        self._lesson = self._new_lesson(old_words=len(before.header.words) if before else 0)
        learner.start_task(self._model, self._lesson)
        self._optimizer = new_optimizer(self._model, learner, setup.settings.learning_rate)
        self._steps = math.ceil(len(self._lesson.examples) / setup.settings.batch_size)

    def run(self, history: History) -> Checkpoint:
        """Train, add each epoch to `history`, and give the best epoch's checkpoint."""
        model, learner, setup = self._model, self._learner, self._setup
        validator = Validator(setup, self._lesson.validation_tasks)
        best = self._resume(history)
        done = len(self._own_epochs(history))
        tensorboard = self._folder / CURVES_FOLDER if setup.settings.tensorboard else None
        with (
            Logbook(self._task.name, self._epochs, tensorboard) as log,
            progress_bar(log.heading(done + 1), (self._epochs - done) * self._steps) as bar,
        ):
            for epoch in range(done + 1, self._epochs + 1):
                loss = self._train_epoch(epoch, log, bar)
                record = validator.epoch(self._checkpoint(), epoch, loss)
                now = snapshot.capture(model, learner)
                if self._mark_if_best(record, self._own_epochs(history)):
                    best = now
                history.epochs.append(record)
                adam = snapshot.capture_optimizer(self._optimizer)
                Snapshot(history, {"now": now, "best": best, "adam": adam}).save(
                    self._snapshot_path
                )
                log.epoch(record)

        snapshot.restore(best, model, learner)
        self._reseed("end")
        learner.end_task(model.train(), self._lesson)  # cuDNN has no backward pass in eval mode
        return self._checkpoint()

    def _train_epoch(self, epoch: int, log: Logbook, bar: Bar) -> float:
        self._reseed(epoch)
        model, setup = self._model.train(), self._setup
        whole = torch.zeros((), device=setup.device)
        # The captions' own loss is what is reported: a learner's penalty can be thousands.
        captions: list[Tensor] = []
        with model.register_forward_hook(lambda _, __, out: captions.append(out.loss.detach())):
            for step, batch in enumerate(self._lesson.batches(), start=1):
                whole += train_step(model, self._learner, self._optimizer, batch, setup.precision)
                bar.advance()
                if step % setup.settings.log_every == 0 or step == self._steps:
                    self._check_finite([whole], epoch)
                    losses = torch.stack(captions or [whole / step]).float()
                    bar.describe(log.heading(epoch, losses.mean().item()))
                    log.batch((epoch - 1) * self._steps + step, losses[-1].item())
        self._check_finite([*model.parameters(), *self._learner.state.values()], epoch)
        return losses.mean().item()

    def _new_lesson(self, old_words: int) -> Lesson:
        setup, task, settings = self._setup, self._task, self._setup.settings
        earlier = setup.tasks[: task.index] if self._learner.keeps_old_data else []
        return Lesson(
            name=task.name,
            index=task.index,
            seed=setup.seed,
            words=setup.batcher.words[task.index],
            old_words=old_words,
            earlier=[setup.training_examples(each) for each in earlier],
            batches=lambda: setup.batcher.batches(
                self._lesson.examples, settings.batch_size, self._draw, settings.group_by_length
            ),
            examples=setup.training_examples(task),
            validation_tasks=[task.index],
        )

    def _reseed(self, purpose: object) -> None:
        seed = derived_seed(self._setup.seed, self._task.index, purpose)
        torch.manual_seed(seed)
        self._draw = np.random.default_rng(seed)

    def _checkpoint(self) -> Checkpoint:
        gates = self._learner.gates()
        own = {self._task.name: gates} if gates else {}
        return self._setup.checkpoint(self._model, self._task, self._earlier_gates | own)

    def _own_epochs(self, history: History) -> list[Epoch]:
        return [record for record in history.epochs if record.task == self._task.name]

    def _mark_if_best(self, record: Epoch, earlier: list[Epoch]) -> bool:
        """The first epoch with the highest BLEU-4; with no held-out images, the last."""
        record.kept = (
            bool(self._setup.overfit)
            or record.val_bleu4 is None
            or all(record.val_bleu4 > (other.val_bleu4 or 0) for other in earlier)
        )
        for other in earlier:
            other.kept &= not record.kept
        return record.kept

    def _resume(self, history: History) -> snapshot.Tensors:
        """Go on from the last finished epoch, if there is one, and give the best one's tensors."""
        if not self._snapshot_path.exists():
            return {}
        saved = Snapshot.load(self._snapshot_path, self._setup.device)
        snapshot.restore(saved.groups["now"], self._model, self._learner)
        snapshot.restore_optimizer(saved.groups["adam"], self._optimizer)
        history.epochs = saved.history.epochs
        notice(f"Resuming {self._task.name} after epoch {history.epochs[-1].epoch}.")
        return saved.groups["best"]

    def _check_finite(self, tensors: list[Tensor], epoch: int) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise CicbenchError(
                f"The loss or a weight turned NaN or infinite in {self._task.name}, epoch {epoch}. "
                f"Earlier tasks' checkpoints are in {self._folder}. Try a lower learning_rate or "
                "strength, or --precision float32."
            )
