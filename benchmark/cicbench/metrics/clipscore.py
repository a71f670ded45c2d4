"""CLIPScore (Hessel et al., 2021), which compares a caption with its image and no reference."""

from pathlib import Path
from typing import Any

import numpy as np

from cicbench.metrics.embeddings import EmbeddingMetric
from cicbench.metrics.metric import Hypotheses, References
from cicbench.metrics.ngrams import Floats

_PROMPT, _WEIGHT, _MAX_TOKENS = "A photo depicts ", 2.5, 77


class ClipScore(EmbeddingMetric):
    """2.5 times the cosine of CLIP's embeddings of the image and the caption, or 0 if negative."""

    key, name = "clipscore", "CLIPScore"
    model = "openai/clip-vit-base-patch32"
    needs_images = True

    def start(self) -> None:
        super().start()
        self._processor, self._clip = self.load("CLIPProcessor"), self.load("CLIPModel").float()

    def stop(self) -> None:
        del self._clip, self._known

    def statistics(self, hypotheses: Hypotheses, references: References) -> Floats:
        texts = self.unit_vectors(hypotheses.texts, self._embed_texts)
        images = self.unit_vectors(hypotheses.image_paths, self._embed_images)
        return np.asarray(_WEIGHT * np.maximum(np.einsum("ij,ij->i", texts, images), 0))

    def _embed_texts(self, texts: list[str]) -> Any:
        prompts = [_PROMPT + text for text in texts]
        batch = self._processor.tokenizer(
            prompts, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt"
        )
        states = self._clip.text_model(batch["input_ids"], batch["attention_mask"])
        return self._clip.text_projection(states.pooler_output)

    def _embed_images(self, paths: list[Path]) -> Any:
        from cicbench.images import open_image  # the other metrics have no use for Pillow

        batch = self._processor.image_processor(list(map(open_image, paths)), return_tensors="pt")
        states = self._clip.vision_model(batch["pixel_values"])
        return self._clip.visual_projection(states.pooler_output)
