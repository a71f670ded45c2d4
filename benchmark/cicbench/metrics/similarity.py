"""Similarity of meaning, by a sentence embedding. It is cicbench's own metric."""

from typing import Any

import numpy as np

from cicbench.metrics.embeddings import EmbeddingMetric, Embeddings
from cicbench.metrics.metric import Hypotheses, References
from cicbench.metrics.ngrams import Floats, sum_by

_MAX_TOKENS = 256  # where sentence-transformers truncates a text for this model


class Similarity(EmbeddingMetric):
    """The mean cosine between a caption and each of its references."""

    key = "similarity"
    model = "sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41"

    def start(self) -> None:
        self._tokenizer = self.load("AutoTokenizer")
        self._encoder = self.load("AutoModel", use_safetensors=True).float()
        self._embeddings = Embeddings(self._embed)

    def stop(self) -> None:
        del self._encoder, self._embeddings

    def statistics(self, hypotheses: Hypotheses, references: References) -> Floats:
        sizes = np.array([len(texts) for texts in references.texts])
        image = np.repeat(np.arange(len(sizes)), sizes)
        theirs = self._embeddings([text for texts in references.texts for text in texts])
        cosines = np.einsum("ij,ij->i", self._embeddings(hypotheses.texts)[image], theirs)
        return np.asarray(sum_by(image, cosines, len(sizes)) / sizes)

    def _embed(self, texts: list[str]) -> Any:
        batch = self._tokenizer(
            texts, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt"
        )
        is_token = batch["attention_mask"][..., None]
        return (self._encoder(**batch).last_hidden_state * is_token).sum(1) / is_token.sum(1)
