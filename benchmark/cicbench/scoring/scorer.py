"""Scoring one task's captions."""

import hashlib
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

from cicbench.errors import CicbenchError
from cicbench.metrics.inputs import Hypotheses, References
from cicbench.metrics.metric import Metric
from cicbench.metrics.ngrams import Statistics
from cicbench.metrics.pooling import DEFAULT_METRICS, measure
from cicbench.splits.benchmark import Task
from cicbench.text.protocols import Tokens


class TaskScorer:
    """The prepared references of one split of a task. Captions follow `image_ids`."""

    def __init__(self, task: Task, split: str, only: Container[str] | None = None):
        references = task.references(split)
        if only is not None:
            references = {key: found for key, found in references.items() if key in only}
        if not references:
            raise CicbenchError(f"Task {task.name} has no {split} images, so nothing to score.")
        self.image_ids = list(references)
        texts = task.reference_texts(split)
        self.references = References(map(texts.__getitem__, references), references.values())
        self._protocol, self._vocabulary = task.benchmark.protocol, task.vocabulary

    def tokens(self, captions: Sequence[str]) -> list[Tokens]:
        return [self._protocol.hypothesis(text, self._vocabulary) for text in captions]

    def statistics(
        self,
        captions: Sequence[str],
        metrics: Sequence[Metric] = DEFAULT_METRICS,
        image_paths: Mapping[str, Path] | None = None,
    ) -> Statistics:
        paths = [image_paths[key] for key in self.image_ids] if image_paths else []
        hypotheses = Hypotheses(self.image_ids, captions, self.tokens(captions), paths)
        return measure(hypotheses, self.references, metrics)


_scorers: WeakKeyDictionary[Task, dict[object, TaskScorer]] = WeakKeyDictionary()


def scorer_of(task: Task, split: str, limit: int | None = None) -> TaskScorer:
    """Prepared once, for every stage and entry, and kept for as long as the benchmark is."""
    known = _scorers.setdefault(task, {})
    if (split, limit) not in known:
        only = set(in_mixed_order(task.images(split)["image_id"])[:limit]) if limit else None
        known[split, limit] = TaskScorer(task, split, only)
    return known[split, limit]


def in_mixed_order(image_ids: Iterable[str]) -> list[str]:
    """Give one fixed order that says nothing of an image's task or class, as its id may."""
    return sorted(image_ids, key=lambda image_id: hashlib.sha256(image_id.encode()).digest())
