"""The base of the metrics that compare a pretrained model's embeddings."""

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cicbench import hub
from cicbench.errors import missing_extra
from cicbench.metrics.metric import Metric
from cicbench.metrics.ngrams import Floats
from cicbench.ui.progress import progress_bar

_BATCH = 64


class EmbeddingMetric(Metric):
    """Its `model` is `NAME` or `NAME@REVISION`.

    That runs on the CPU in float32, so that any machine can verify the scores.
    """

    tolerance = 1e-5

    def check(self) -> None:
        if importlib.util.find_spec("transformers") is None:
            raise missing_extra(f"The metric {self.key}", "hf")

    def start(self) -> None:
        self._known: dict[object, NDArray[np.float32]] = {}

    def load(self, kind: str, **options: Any) -> Any:
        """Load `model` with the transformers class `kind`, and with no remote code."""
        model = hub.pinned(self.model)
        if model != self.model:
            self._revision = hub.split_revision(model)[1]
        return hub.load(kind, model, **options)

    def unit_vectors(self, items: Sequence[Any], embed: Callable[[list[Any]], Any]) -> Floats:
        """Embed texts or images. Each is done once, however many stages and entries have it."""
        import torch

        new = [item for item in dict.fromkeys(items) if item not in self._known]
        new.sort(key=lambda item: len(str(item)))  # texts of similar length need little padding
        with torch.inference_mode(), progress_bar("Embedding", len(new)) as bar:
            for start in range(0, len(new), _BATCH):
                batch = new[start : start + _BATCH]
                self._known.update(zip(batch, embed(batch).numpy(), strict=True))
                bar.advance(len(batch))
        vectors = np.array([self._known[item] for item in items], dtype=np.float64)
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
