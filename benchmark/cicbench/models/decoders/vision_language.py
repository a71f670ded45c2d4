"""A vision-language model of transformers, which reads stored image tokens in its prompt."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import dropwhile, zip_longest
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cicbench import hub
from cicbench.errors import CicbenchError
from cicbench.features.prompts import DEFAULT_PROMPT, VISION_LANGUAGE_MODEL, Prompter
from cicbench.features.store import Provenance
from cicbench.models.model import Architecture
from cicbench.models.pretrained import PretrainedModel, PretrainedSettings

_prompter = lru_cache(maxsize=1)(Prompter)  # a run builds many models


@dataclass(frozen=True)
class VisionLanguageSettings(PretrainedSettings):
    prompt: str = DEFAULT_PROMPT
    """What the model is asked, through its own chat template."""


class VisionLanguageDecoder(PretrainedModel):
    """`--decoder hf:MODEL` is this decoder, with MODEL as its `base`."""

    Settings = VisionLanguageSettings
    reads = "grid"

    def __init__(self, architecture: Architecture):
        prompter = _prompter(architecture.settings.base, architecture.settings.prompt)
        super().__init__(architecture, VISION_LANGUAGE_MODEL, prompter.tokenizer)
        self._prompt, self._answer_start = prompter.text, prompter.answer_start
        self._prompt_ids = prompter.inputs([Image.new("RGB", (64, 64))])["input_ids"][0]
        self._image_places = torch.where(self._prompt_ids == self.base.config.image_token_id)[0]

    @classmethod
    def check_features(cls, settings: Any, made_by: Provenance) -> None:
        name, revision = hub.split_revision(settings.base)
        is_of_model = made_by.transform == revision or made_by.encoder == hub.HF_PREFIX + name
        if not (is_of_model and hub.has_revision(settings.base, made_by.transform)):
            found = f"@{made_by.transform}" if isinstance(made_by.transform, str) else ""
            raise CicbenchError(
                f"{settings.base} reads only its own image tokens, and these features are of "
                f"{made_by.encoder}{found}. Run `cicbench features` with --encoder hf:{name}."
            )

    def prefix(self, features: Tensor) -> Tensor:
        prompt = self.base.get_input_embeddings()(self._prompt_ids.to(features.device))
        prefix: Tensor = prompt.repeat(len(features), 1, 1)
        prefix[:, self._image_places] = features.to(prefix.dtype)
        return prefix

    def caption_tokens(self, text: str) -> list[int]:
        """A caption's first token depends on the text before it, so the two are cut together."""
        texts = [self._prompt, self._prompt + self._answer_start + text]
        prompt, whole = self.tokenizer(texts, add_special_tokens=False)["input_ids"]
        pairs = dropwhile(lambda pair: pair[0] == pair[1], zip_longest(whole, prompt))
        return [token for token, _ in pairs if token is not None]
