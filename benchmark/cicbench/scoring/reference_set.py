"""Prepared references, with the only function that scores captions.

`score`, `score_task`, `evaluate`, validation and `--verify` all come here.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cicbench.errors import CicbenchError
from cicbench.files import without_garbage_collection
from cicbench.metrics.metric import Hypotheses, Metric, References
from cicbench.metrics.ngrams import Statistics
from cicbench.metrics.pooling import ByMetric, pool, started, statistics_of
from cicbench.text.languages import check_script
from cicbench.text.protocols import TextProtocol, Tokens

if TYPE_CHECKING:
    from cicbench.splits.benchmark import Task


class ImageReferences(NamedTuple):
    texts: Sequence[str]
    tokens: Sequence[Tokens]
    tokenize: Callable[[str], Tokens]
    """Tokenizes a caption to match them. Under `paper`, that depends on the image's task."""


class ReferenceSet:
    """The references of some images, by image id."""

    def __init__(self, images: Mapping[str, ImageReferences]):
        self.images, self.image_ids = images, list(images)
        texts, tokens, _ = zip(*images.values(), strict=True)
        self._references = References(texts, tokens)

    @classmethod
    @without_garbage_collection()
    def of_task(
        cls,
        task: Task,
        split: str,
        only: Container[str] | None = None,
        protocol: TextProtocol | None = None,
    ) -> ReferenceSet:
        tokens = task.references(split)
        if only is not None:
            tokens = {key: found for key, found in tokens.items() if key in only}
        if not tokens:
            raise CicbenchError(f"Task {task.name} has no {split} images, so nothing to score.")
        bench, texts = task.benchmark, task.reference_texts(split)
        if not bench.recipe.language:
            check_script([text for each in texts.values() for text in each], bench.name)
        hypothesis = (protocol or bench.protocol).hypothesis
        # Stages repeat captions, and the last stage's are read three times.
        tokenize = lru_cache(2 * len(tokens))(partial(hypothesis, vocabulary=task.vocabulary))
        return cls({key: ImageReferences(texts[key], tokens[key], tokenize) for key in tokens})

    def statistics(
        self,
        captions: Mapping[str, str],
        metrics: Iterable[Metric],
        image_paths: Mapping[str, Path] | None = None,
    ) -> Statistics:
        """Compute each image's statistics. The metrics must have been started."""
        texts = [captions[key] for key in self.images]
        tokens = (image.tokenize(captions[key]) for key, image in self.images.items())
        paths = [image_paths[key] for key in self.images] if image_paths else []
        with without_garbage_collection():
            hypotheses = Hypotheses(self.images, texts, tokens, paths)
        return statistics_of(hypotheses, self._references, metrics)

    def score(
        self,
        captions: Mapping[str, str],
        metrics: Sequence[Metric],
        image_paths: Mapping[str, Path] | None = None,
    ) -> ByMetric:
        """Start these metrics, and aggregate their statistics over all the images."""
        with started(metrics):
            return pool(self.statistics(captions, metrics, image_paths), metrics)
