"""Scoring a model between epochs."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import msgspec
import numpy as np
import torch

from cicbench.checkpoints.trained import TrainedModel
from cicbench.errors import CicbenchError, unknown
from cicbench.metrics.metric import Metric
from cicbench.metrics.pooling import ByMetric, pool
from cicbench.metrics.registry import BUILT_IN, find_metrics
from cicbench.models.batches import Example
from cicbench.scoring.reference_set import ReferenceSet
from cicbench.splits.benchmark import Task
from cicbench.storage.history import Epoch
from cicbench.training.data import TrainingData


@dataclass(frozen=True)
class _HeldOut:
    task: Task
    examples: list[Example]
    references: ReferenceSet


def picking_metric(pick_by: str) -> Metric | None:
    """Return the metric that `pick_by` names, or None for BLEU-4, the loss or the last epoch."""
    if pick_by in ("bleu4", "loss", "last"):
        return None
    if ":" not in pick_by and pick_by not in BUILT_IN:
        raise unknown("metric", pick_by, ["loss", "last", *BUILT_IN], "pick_by")
    (metric,) = find_metrics([pick_by])
    if metric.needs_images:
        raise CicbenchError(
            f"pick_by: {metric.key} needs the image files, and training has only their features. "
            "Choose another metric."
        )
    return metric


class Validator:
    """Scores the tasks that pick the epoch, and all others too if the settings ask for it."""

    def __init__(self, data: TrainingData, current: int, picking: Sequence[int]):
        if not set(picking) <= set(range(current + 1)):
            raise CicbenchError(
                f"`validation_tasks` is {picking}, but may hold only the indexes of tasks that "
                f"have been met, which are 0 to {current}."
            )
        self._data, self._current = data, current
        self._metric = picking_metric(data.settings.pick_by)
        self.metrics = [*find_metrics("bleu4"), *filter(None, [self._metric])]
        """The caller must start these before validating."""
        scored = [t for t in data.tasks if data.settings.score_all_tasks or t.index in picking]
        self._sets = [held_out for task in scored if (held_out := self._held_out(task))]
        self._picking = [held_out for held_out in self._sets if held_out.task.index in picking]

    @property
    def picking_examples(self) -> list[Example]:
        return [example for held_out in self._picking for example in held_out.examples]

    def epoch(self, trained: TrainedModel, number: int, train_loss: float | None) -> Epoch:
        scores = {each.task.name: self._scores(trained, each) for each in self._sets}
        bleu4 = {name: each["bleu4"] or 0.0 for name, each in scores.items()}
        picking = self._picking
        own = [scores[each.task.name][self._metric.key] for each in picking if self._metric]
        defined = [score for score in own if score is not None]
        return Epoch(
            task=self._data.tasks[self._current].name,
            epoch=number,
            train_loss=train_loss,
            val_loss=fmean(self._loss(trained, each) for each in picking) if picking else None,
            val_bleu4=fmean(bleu4[each.task.name] for each in picking) if picking else None,
            val_score=fmean(defined) if own and defined == own else None,
            val_bleu4_by_task=bleu4,
        )

    def is_better(self, record: Epoch, best: Epoch) -> bool:
        """A tie keeps the earlier epoch. With no validation score, the last epoch is kept."""
        pick_by = self._data.settings.pick_by
        key = {"bleu4": "val_bleu4", "loss": "val_loss"}.get(pick_by, "val_score")
        new, old = getattr(record, key), getattr(best, key)
        if self._data.overfit or pick_by == "last" or old is None:
            return True
        higher_is_better = self._metric.higher_is_better if self._metric else pick_by != "loss"
        return new is not None and bool(new > old if higher_is_better else new < old)

    def for_learner(self, record: Epoch) -> Epoch:
        """Return a copy without the scores of tasks whose data the learner does not keep."""
        names = [held_out.task.name for held_out in self._picking]
        scores = {name: record.val_bleu4_by_task[name] for name in names}
        return msgspec.structs.replace(record, val_bleu4_by_task=scores)

    def _held_out(self, task: Task) -> _HeldOut | None:
        if self._data.overfit:
            examples = self._data.training_examples(task.index)
            image_ids = {example.image_id for example in examples}
            return _HeldOut(task, examples, ReferenceSet.of_task(task, "train", only=image_ids))
        examples = self._data.examples(task.index, "val")
        return _HeldOut(task, examples, ReferenceSet.of_task(task, "val")) if examples else None

    def _scores(self, trained: TrainedModel, held_out: _HeldOut) -> ByMetric:
        task, image_ids = min(held_out.task.index, self._current), held_out.references.image_ids
        texts = trained.caption_stored(self._data.features, image_ids, task)
        captions = dict(zip(image_ids, texts, strict=True))
        return pool(held_out.references.statistics(captions, self.metrics), self.metrics)

    @torch.no_grad()
    def _loss(self, trained: TrainedModel, held_out: _HeldOut) -> float:
        model = trained.model_for(held_out.task.index)
        total, tokens = torch.zeros((), device=model.device), 0
        for batch in self._data.batches(model, held_out.examples, np.random.default_rng(0)):
            prediction = model(batch)
            total += prediction.loss * len(prediction.hidden)
            tokens += len(prediction.hidden)
        return total.item() / tokens
