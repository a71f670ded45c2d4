"""Scoring a model between epochs."""

from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch

from cicbench.evaluation.history import Epoch
from cicbench.evaluation.scorer import TaskScorer
from cicbench.metrics.pooling import pool
from cicbench.models.batches import Example
from cicbench.models.checkpoint import Checkpoint
from cicbench.splits.benchmark import Task
from cicbench.training.setup import Setup


@dataclass(frozen=True)
class _HeldOut:
    task: Task
    examples: list[Example]
    scorer: TaskScorer


class Validator:
    """Scores the tasks that pick the epoch, and all others too if the settings ask for it."""

    def __init__(self, setup: Setup, picking: list[int]):
        self._setup = setup
        scored = [t for t in setup.tasks if setup.settings.score_all_tasks or t.index in picking]
        self._sets = [held_out for task in scored if (held_out := self._held_out(task))]
        self._picking = [held_out for held_out in self._sets if held_out.task.index in picking]

    def epoch(self, checkpoint: Checkpoint, number: int, train_loss: float) -> Epoch:
        checkpoint.model.eval()
        scores = {each.task.name: self._bleu4(checkpoint, each) for each in self._sets}
        picking = self._picking
        return Epoch(
            task=checkpoint.header.task_names[-1],
            epoch=number,
            train_loss=train_loss,
            val_loss=fmean(self._loss(checkpoint, each) for each in picking) if picking else None,
            val_bleu4=fmean(scores[each.task.name] for each in picking) if picking else None,
            val_bleu4_by_task=scores,
        )

    def _held_out(self, task: Task) -> _HeldOut | None:
        if self._setup.overfit:
            examples = self._setup.training_examples(task)
            image_ids = {example.image_id for example in examples}
            return _HeldOut(task, examples, TaskScorer(task, "train", only=image_ids))
        examples = self._setup.batcher.examples(task, "val")
        return _HeldOut(task, examples, TaskScorer(task, "val")) if examples else None

    def _bleu4(self, checkpoint: Checkpoint, held_out: _HeldOut) -> float:
        learned, scorer = checkpoint.header.task_names, held_out.scorer
        task = learned[min(held_out.task.index, len(learned) - 1)]
        captions = checkpoint.caption_stored(self._setup.features, scorer.image_ids, task)
        return pool(scorer.statistics(captions))["bleu4"] or 0.0

    @torch.inference_mode()
    def _loss(self, checkpoint: Checkpoint, held_out: _HeldOut) -> float:
        model = checkpoint.model_for(held_out.task.name)
        total, tokens = torch.zeros((), device=model.device), 0
        size, draw = self._setup.settings.batch_size, np.random.default_rng(0)
        for batch in self._setup.batcher.batches(held_out.examples, size, draw):
            total += model(batch).loss * len(batch.positions)
            tokens += len(batch.positions)
        return total.item() / tokens
