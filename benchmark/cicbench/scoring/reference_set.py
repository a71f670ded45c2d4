"""Prepared references, with the only function that scores captions.

`score`, `score_task`, `evaluate`, validation and `--verify` all come here.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from operator import call
from pathlib import Path
from typing import TYPE_CHECKING

from cicbench.errors import CicbenchError
from cicbench.files import without_garbage_collection
from cicbench.metrics.metric import Hypotheses, Metric, References
from cicbench.metrics.ngrams import Statistics
from cicbench.metrics.pooling import ByMetric, pool, started, statistics_of
from cicbench.text.languages import check_script
from cicbench.text.protocols import TextProtocol, Tokens

if TYPE_CHECKING:
    from cicbench.splits.benchmark import Task


class ReferenceSet:
    """The references of some images, and the rule that tokenizes a caption to match them."""

    def __init__(
        self,
        texts: Mapping[str, Sequence[str]],
        tokens: Mapping[str, Sequence[Tokens]],
        tokenize: Callable[[str], Tokens],
    ):
        """The images are those of `tokens`, in its order."""
        self.image_ids = list(tokens)
        self.references = References(map(texts.__getitem__, tokens), tokens.values())
        self.tokenize = tokenize
        self._tokenizers = [tokenize] * len(tokens)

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
        cached = lru_cache(maxsize=2 * len(tokens))
        return cls(texts, tokens, cached(partial(hypothesis, vocabulary=task.vocabulary)))

    @classmethod
    def joined(cls, parts: Sequence[ReferenceSet]) -> ReferenceSet:
        """Join several sets into one corpus. Each keeps its own set's tokenizer."""
        ids = [image_id for part in parts for image_id in part.image_ids]
        texts = (each for part in parts for each in part.references.texts)
        tokens = (each for part in parts for each in part.references.tokens)
        whole = cls(
            dict(zip(ids, texts, strict=True)),
            dict(zip(ids, tokens, strict=True)),
            parts[0].tokenize,
        )
        whole._tokenizers = [each for part in parts for each in part._tokenizers]
        return whole

    def statistics(
        self,
        captions: Mapping[str, str],
        metrics: Iterable[Metric],
        image_paths: Mapping[str, Path] | None = None,
    ) -> Statistics:
        """Compute each image's statistics. The metrics must have been started."""
        texts = [captions[key] for key in self.image_ids]
        paths = [image_paths[key] for key in self.image_ids] if image_paths else []
        with without_garbage_collection():
            hypotheses = Hypotheses(
                self.image_ids, texts, map(call, self._tokenizers, texts), paths
            )
        return statistics_of(hypotheses, self.references, metrics)

    def score(
        self,
        captions: Mapping[str, str],
        metrics: Sequence[Metric],
        image_paths: Mapping[str, Path] | None = None,
    ) -> ByMetric:
        """Start these metrics, and aggregate their statistics over all the images."""
        with started(metrics):
            return pool(self.statistics(captions, metrics, image_paths), metrics)
