"""Similarity of meaning, by a sentence embedding. It is cicbench's own metric."""

from typing import Any

import numpy as np

from cicbench.metrics.embeddings import EmbeddingMetric
from cicbench.metrics.metric import Hypotheses, References
from cicbench.metrics.ngrams import Floats, sum_by

_MAX_TOKENS = 256  # where sentence-transformers truncates a text for this model


class Similarity(EmbeddingMetric):
    """The mean cosine between a caption and each of its references."""

    key = "similarity"
    model = "sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41"

    def start(self) -> None:
        super().start()
        self._tokenizer = self.load("AutoTokenizer")
        self._encoder = self.load("AutoModel", use_safetensors=True).float()

    def stop(self) -> None:
        del self._encoder, self._known

    def statistics(self, hypotheses: Hypotheses, references: References) -> Floats:
        sizes = np.array([len(texts) for texts in references.texts])
        image = np.repeat(np.arange(len(sizes)), sizes)
        theirs = self.unit_vectors(
            [text for each in references.texts for text in each], self._embed
        )
        ours = self.unit_vectors(hypotheses.texts, self._embed)[image]
        return np.asarray(sum_by(image, np.einsum("ij,ij->i", ours, theirs), len(sizes)) / sizes)

    def _embed(self, texts: list[str]) -> Any:
        batch = self._tokenizer(
            texts, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt"
        )
        is_token = batch["attention_mask"][..., None]
        return (self._encoder(**batch).last_hidden_state * is_token).sum(1) / is_token.sum(1)
