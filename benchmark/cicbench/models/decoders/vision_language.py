"""A vision-language model of transformers, which reads stored image tokens in its prompt."""

from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cicbench import hub
from cicbench.errors import CicbenchError
from cicbench.features.prompts import DEFAULT_PROMPT, VISION_LANGUAGE_MODEL, prompter_of
from cicbench.features.store import Provenance
from cicbench.models.model import Architecture
from cicbench.models.prefix import PrefixModel
from cicbench.models.pretrained import PretrainedSettings


@dataclass(frozen=True)
class VisionLanguageSettings(PretrainedSettings):
    prompt: str = DEFAULT_PROMPT
    """The text prompt, which goes through the model's chat template."""


class VisionLanguageDecoder(PrefixModel):
    """With `--features`, `--decoder hf:MODEL` is this decoder, with MODEL as its `base`."""

    Settings = VisionLanguageSettings
    reads = "grid"

    def __init__(self, architecture: Architecture):
        prompter = prompter_of(architecture.settings.base, architecture.settings.prompt)
        super().__init__(architecture, VISION_LANGUAGE_MODEL, prompter.tokenizer)
        self._prompt = architecture.settings.prompt
        self._prompt_ids = prompter.inputs([Image.new("RGB", (64, 64))])["input_ids"][0]
        self._image_positions = torch.where(self._prompt_ids == self.base.config.image_token_id)[0]

    @classmethod
    def check_features(cls, settings: Any, made_by: Provenance) -> None:
        name, revision = hub.split_revision(settings.base)
        is_of_model = made_by.transform == revision or made_by.encoder == hub.HF_PREFIX + name
        if not (is_of_model and hub.has_revision(settings.base, made_by.transform)):
            found = f"@{made_by.transform}" if isinstance(made_by.transform, str) else ""
            raise CicbenchError(
                f"{settings.base} reads only its own image tokens, and these features are of "
                f"{made_by.encoder}{found}. Run `cicbench features` with --encoder hf:{name}, "
                "or give --images in place of --features."
            )

    def prefix(self, features: Tensor) -> Tensor:
        prompt = self.base.get_input_embeddings()(self._prompt_ids.to(features.device))
        prefix: Tensor = prompt.repeat(len(features), 1, 1)
        prefix[:, self._image_positions] = features.to(prefix.dtype)
        return prefix

    def caption_tokens(self, text: str) -> list[int]:
        return prompter_of(self.settings.base, self._prompt).answer_tokens(text)
