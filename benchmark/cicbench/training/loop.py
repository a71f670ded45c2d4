"""The one training loop."""

import math
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cicbench.checkpoints.checkpoint import Checkpoint
from cicbench.checkpoints.trained import TrainedModel
from cicbench.devices import switched
from cicbench.errors import CicbenchError, missing_extra, some
from cicbench.learners.learner import Lesson
from cicbench.learners.memory import Memory
from cicbench.metrics.pooling import started
from cicbench.models.batches import Batch, Example, as_inputs
from cicbench.models.model import Model, Prediction, Tensors
from cicbench.models.settings import derived_seed
from cicbench.notices import notice
from cicbench.storage.history import Epoch
from cicbench.training import checks, snapshot
from cicbench.training.attributes import attribute_digests
from cicbench.training.context import Context
from cicbench.training.data import feature_key
from cicbench.training.measures import is_shared
from cicbench.training.snapshot import Progress, Snapshot
from cicbench.training.step import TrainingStep
from cicbench.training.validation import Validator
from cicbench.ui.progress import Bar, progress_bar

RESUME_FOLDER = "resume"
EPOCH_SNAPSHOT = RESUME_FOLDER + "/during-{}.safetensors"
CURVES_FOLDER = "tensorboard"
_MOST_LINES_A_TASK = 30


@dataclass
class Logbook:
    """Reports the training of one task to the user, and to TensorBoard's `writer` if any."""

    task: str
    epochs: int
    writer: Any

    def heading(self, epoch: int, loss: float | None = None) -> str:
        heading = f"{self.task}, epoch {epoch}/{self.epochs}"
        return heading if loss is None else f"{heading}: loss {loss:.3f}"

    def scalars(self, step: int, **values: float | None) -> None:
        for name, value in values.items():
            if self.writer and value is not None:
                self.writer.add_scalar(f"{self.task}/{name}", value, step)

    def epoch(self, record: Epoch) -> None:
        values = {key: getattr(record, key) for key in ("train_loss", "val_loss", "val_bleu4")}
        values |= {f"val_bleu4_on_{task}": bleu for task, bleu in record.val_bleu4_by_task.items()}
        self.scalars(record.epoch, **values)
        line = self.heading(record.epoch, record.train_loss)
        if record.val_loss is not None:
            line += f", validation loss {record.val_loss:.3f} and BLEU-4 {record.val_bleu4:.4f}"
        if (self.epochs - record.epoch) % max(1, self.epochs // _MOST_LINES_A_TASK) == 0:
            notice(line)


def _tensorboard(folder: Path) -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise missing_extra("tensorboard=true", "tensorboard") from error
    return SummaryWriter(folder)


class TaskLoop:
    """Learns the next task, from the checkpoint before it. `folder` is the unfinished RUN."""

    def __init__(
        self,
        context: Context,
        progress: Progress,
        before: Checkpoint | None,
        router: Tensors,
        folder: Path,
    ):
        self._context, self.progress, self._folder = context, progress, folder
        self._router = router
        self._data, self._settings = context.data, context.config.settings
        self._learner, self._task = context.config.learner, self._data.tasks[progress.tasks_learned]
        self._epochs = self._settings.epochs if before else self._settings.first_task_epochs
        self._earlier_tensors = [
            {name: tensor for name, tensor in kept.items() if not is_shared(name)}
            for kept in (before.task_tensors if before else [])
        ]
        self._snapshot_path = folder / EPOCH_SNAPSHOT.format(self._task.name)
        self._name, self._clock = context.config.learner_name, time.perf_counter()

        self._reseed("start")
        self.model = context.new_model(self._task.index)
        if before:
            self.model.load_tensors(before.weights, grow=True)
        self._as_built = _named_slots(self.model)
        self.lesson = self._new_lesson(old_words=len(before.header.words) if before else 0)
        if not before:
            example = self.lesson.examples[0]
            features = self._data.features.read(self.model.reads, [example.image_id])
            self.model.check_forward(example, as_inputs(features, context.device))
        progress.measures.old_images_now.clear()
        self._count_old(self.lesson.memory.examples())
        self._learner.start_task(self.model, self.lesson)
        checks.check_state(self._learner, self._name)
        self._step = TrainingStep(self.model, self._learner, self._settings, context.precision)
        self._check_restored()

    def run(self) -> Checkpoint:
        """Train, add each epoch to the history, and return the best epoch's checkpoint."""
        validator = Validator(self._data, self._task.index, self.lesson.validation_tasks)
        with started(validator.metrics):
            self._count_old(validator.picking_examples)
            if self._epochs and checks.has_trainable_tensors(self._learner, self.model):
                snapshot.restore(self._train(validator), self.model, self._learner)
                self.lesson.memory.load_state_dict(self.progress.best_memory)
            self._end_task(validator)
        self._update_measures()
        self.progress.learner_attributes = {}
        return self._checkpoint()

    def _train(self, validator: Validator) -> Tensors:
        """Go through the epochs, and return the best one's tensors."""
        model, learner, patience = self.model, self._learner, self._settings.patience
        best = self._resume()
        done = len(self._own_epochs())
        curves = self._folder / CURVES_FOLDER
        with (
            _tensorboard(curves) if self._settings.tensorboard else nullcontext() as writer,
            progress_bar(self._task.name, (self._epochs - done) * self._steps) as bar,
        ):
            log = Logbook(self._task.name, self._epochs, writer)
            for epoch in range(done + 1, self._epochs + 1):
                kept = self._kept_epoch()
                if kept and 0 < patience < epoch - kept.epoch:
                    notice(f"{self._task.name} ends early, with no gain since epoch {kept.epoch}.")
                    break
                loss = self._train_epoch(epoch, log, bar)
                record = validator.epoch(self._trained(), epoch, loss)
                # Validation cannot judge what only `end_task` will merge into the weights.
                keep_last = bool(self.progress.unmerged_state)
                self._record(record, not kept or keep_last or validator.is_better(record, kept))
                if record.kept:
                    best = snapshot.capture(model, learner)
                    self.progress.best_memory = self.lesson.memory.state_dict()
                learner.end_epoch(model, validator.for_learner(record))
                self._save_snapshot(best)
                log.epoch(record)
        return best

    def _end_task(self, validator: Validator) -> None:
        """Call the learner's hook, and validate again if that has changed the model."""
        self.model.eval()
        tensors = {name: each.detach().clone() for name, each in self._saved_tensors().items()}
        kept = self._kept_epoch()
        self.lesson.kept_epoch = kept and validator.for_learner(kept)
        self._reseed("end")
        with switched(torch.backends.cudnn, "enabled", False):  # it has no backward in eval mode
            self._learner.end_task(self.model, self.lesson)
        now = self._saved_tensors()
        is_same = now.keys() == tensors.keys() and all(now[k].equal(tensors[k]) for k in now)
        if is_same and (unsaved := self.progress.unmerged_state):
            raise CicbenchError(
                f"After {self._task.name}, the model that {self._name} trained depends on "
                f"{some(unsaved, 3)} in its `state`, which no checkpoint holds, so `evaluate` "
                "would score another model. Return that from `task_tensors`, and apply it in "
                "`use_task`."
            )
        if kept is None:
            self._record(validator.epoch(self._trained(), 0, None), is_kept=True)
        elif not is_same:
            record = validator.epoch(self._trained(), kept.epoch, kept.train_loss)
            record.after_end_task = True
            self._record(record, is_kept=True)
            notice(f"{self._task.name} was validated again, since `end_task` changed the model.")

    def _record(self, record: Epoch, is_kept: bool) -> None:
        for other in self._own_epochs():
            other.kept &= not is_kept
        record.kept = is_kept
        self.progress.history.epochs.append(record)

    @property
    def _steps(self) -> int:
        return math.ceil(len(self.lesson.examples) / self._settings.batch_size)

    def _train_epoch(self, epoch: int, log: Logbook, bar: Bar) -> float:
        self._reseed(epoch)
        self._learner.start_epoch(self.model, self.lesson)
        model, context, steps = self.model.train(), self._context, self._steps
        whole = torch.zeros((), device=context.device)
        passes: list[tuple[Batch, Prediction]] = []
        losses = []
        with model.register_forward_hook(lambda _, given, out: passes.append((given[0], out))):
            for step, batch in enumerate(self.lesson.batches(), start=1):
                self._follow_schedule((epoch - 1) * steps + step - 1)
                loss = self._step(batch)
                own = [out for given, out in passes if given.examples is batch.examples]
                if step in (1, steps):
                    checks.check_optimized(loss, self._step.optimizer, self._learner)
                    self.progress.unmerged_state = checks.unsaved_state(own, self._learner, model)
                whole += loss.detach()
                # The captions' own loss is reported, since a learner's penalty can be thousands.
                shown = own or [out for _, out in passes]
                losses.append((shown[0].loss if shown else loss).detach().float())
                self._count_used([given for given, _ in passes])
                passes.clear()
                bar.advance()
                if step % self._settings.log_every == 0 or step == steps:
                    self._check_finite([whole], epoch)
                    bar.describe(log.heading(epoch, torch.stack(losses).mean().item()))
                    log.scalars((epoch - 1) * steps + step, batch_loss=losses[-1].item())
        checks.check_state(self._learner, self._name)
        self._check_finite([*model.parameters(), *self._learner.state.values()], epoch)
        return torch.stack(losses).mean().item()

    def _follow_schedule(self, steps_taken: int) -> None:
        if self._settings.learning_rate_schedule == "linear":
            left = 1 - steps_taken / (self._epochs * self._steps)
            self._step.optimizer.param_groups[0]["lr"] = self._settings.learning_rate * left

    def _new_lesson(self, old_words: int) -> Lesson:
        data, task = self._data, self._task
        examples_of = cache(data.training_examples)
        real_images = cache(lambda: data.examples_by_features(self.model.reads, task.index))
        memory = Memory(task.index, examples_of, lambda: self._rng, self._settings.group_by_image)
        memory.load_state_dict(self.progress.memory)

        # Old examples are counted as they are used too, in case a learner held them elsewhere.
        def batches() -> Iterator[Batch]:
            self._count_old(self.lesson.examples)
            return data.batches(self.model, self.lesson.examples, self._rng)

        def batch(examples: Sequence[Example]) -> Batch:
            self._count_old(examples)
            return data.batch(self.model, examples, self._rng)

        def make_example(text: str, features: Any, task: int) -> Example:
            made = data.make_example(self.model, text, features, task)
            if original := real_images().get(feature_key(made.features)):
                self._count_old([original])  # an old image stays old under a new caption
            return made

        return Lesson(
            name=task.name,
            index=task.index,
            seed=data.seed,
            words=torch.tensor([*task.vocabulary.values()], device=self._context.device),
            old_words=old_words,
            batches=batches,
            examples=list(examples_of(task.index)),
            validation_tasks=[task.index],
            batch=batch,
            memory=memory,
            make_example=make_example,
        )

    def _reseed(self, purpose: object) -> None:
        seed = derived_seed(self._data.seed, self._task.index, purpose)
        torch.manual_seed(seed)
        random.seed(seed)  # a user's learner may draw from these two as well
        np.random.seed(seed % 2**32)
        self._rng = np.random.default_rng(seed)

    def _checkpoint(self) -> Checkpoint:
        """Build a checkpoint of the tensors that a newly built model can load."""
        now = self.model.trained_tensors()
        weights = {name: now.get(name, built) for name, built in self._as_built.items()}
        with torch.no_grad():
            kept = [*self._earlier_tensors, self._learner.task_tensors(self.model)]
        present = {name: tensor for name, tensor in weights.items() if tensor is not None}
        return Checkpoint(self._context.header(kept, self._router), present, kept, self._router)

    def _trained(self) -> TrainedModel:
        return TrainedModel(self._checkpoint(), self._context.device, self.model.eval())

    def _saved_tensors(self) -> Tensors:
        checkpoint = self._checkpoint()
        kept = {f"task/{name}": tensor for name, tensor in checkpoint.task_tensors[-1].items()}
        return checkpoint.weights | kept

    def _own_epochs(self) -> list[Epoch]:
        return [each for each in self.progress.history.epochs if each.task == self._task.name]

    def _kept_epoch(self) -> Epoch | None:
        return next((each for each in self._own_epochs() if each.kept), None)

    def _count_old(self, examples: Sequence[Example]) -> None:
        self.progress.measures.count_old(examples, self._task.index)

    def _count_used(self, batches: Sequence[Batch]) -> None:
        """Count what a step gave the model, however the learner came by it."""
        measures = self.progress.measures
        for batch in batches:
            self._count_old(batch.examples)
            if self._task.index and not (batch.examples or measures.has_unknown_data):
                measures.has_unknown_data = True
                notice(
                    f"{self._name} gave the model a batch with no "
                    "`examples`, so cicbench cannot tell whether it is old data. Declare "
                    "`old_data` and `memory` yourself, in the run's submission.toml."
                )

    def _update_measures(self) -> None:
        checks.check_state(self._learner, self._name)
        memory, measures = self.lesson.memory, self.progress.measures
        self.progress.memory = memory.state_dict()
        measures.memory_total = memory.total or measures.memory_total
        features = self._data.features.bytes_of(self.model.reads, list(memory.image_ids()))
        captions = sum(len(example.text.encode()) for example in memory.examples())
        measures.count_held(self._learner, self.model, features + captions)
        measures.count_time(self._clock, self._context.device)
        self._clock = time.perf_counter()

    def _save_snapshot(self, best: Tensors) -> None:
        self._update_measures()
        self.progress.learner_attributes = attribute_digests(self._learner, self.model, self.lesson)
        now = snapshot.capture(self.model, self._learner)
        adam = snapshot.capture_optimizer(self._step.optimizer)
        Snapshot(self.progress, {"now": now, "best": best, "adam": adam}).save(self._snapshot_path)

    def _resume(self) -> Tensors:
        """Resume from the last finished epoch, if any, and return the best epoch's tensors."""
        if not self._snapshot_path.exists():
            return {}
        saved, device = Snapshot.load(self._snapshot_path), self._context.device
        snapshot.restore(saved.group("now", device), self.model, self._learner)
        snapshot.restore_optimizer(saved.groups["adam"], self._step.optimizer)
        self.progress = saved.progress
        self.lesson.memory.load_state_dict(self.progress.memory)
        self._check_restored()
        notice(f"Resuming {self._task.name} after epoch {len(self._own_epochs())}.")
        return saved.group("best", device)

    def _check_restored(self) -> None:
        """Refuse to resume unless the learner holds what it held when the run was saved."""
        saved = self.progress.learner_attributes
        now = attribute_digests(self._learner, self.model, self.lesson)
        if lost := [name for name in saved if saved[name] != now.get(name)]:
            raise CicbenchError(
                f"This run cannot resume: {self._name} held other values in {some(lost)} when the "
                "run was saved, and only `self.state` is restored. Keep such values in "
                f"`self.state`, and old images in `lesson.memory`. Delete {self._folder} to start "
                "anew."
            )
        self.progress.learner_attributes = now

    def _check_finite(self, tensors: list[Tensor], epoch: int) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
            for example in self.lesson.examples:  # this names the file if the features are at fault
                if example.features is None:
                    self._data.features.read(self.model.reads, [example.image_id])
            raise CicbenchError(
                f"The loss or a weight turned NaN or infinite in {self._task.name}, epoch {epoch}. "
                f"Earlier tasks' checkpoints are in {self._folder}. Try a lower learning_rate or "
                "strength, or --precision float32."
            )


def _named_slots(model: Model) -> dict[str, Tensor | None]:
    """Return the trained tensors, and None for each buffer that is declared but not yet set."""
    slots: dict[str, Tensor | None] = {
        f"{prefix}.{name}".lstrip("."): None
        for prefix, module in model.named_modules()
        for name, buffer in module._buffers.items()
        if buffer is None
    }
    return slots | model.trained_tensors()
