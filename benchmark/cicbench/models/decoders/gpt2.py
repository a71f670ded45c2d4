"""A prefix captioner, as in ClipCap (Mokady et al., 2021): the image becomes GPT-2's prefix."""

from dataclasses import dataclass

from torch import Tensor, nn

from cicbench import hub
from cicbench.features.prompts import plain_tokens
from cicbench.models.model import Architecture
from cicbench.models.prefix import PrefixModel
from cicbench.models.pretrained import PretrainedSettings
from cicbench.models.settings import MostWords


@dataclass(frozen=True)
class Gpt2Settings(PretrainedSettings):
    base: str = "distilbert/distilgpt2"
    prefix_length: MostWords = 4
    """How many tokens the image becomes."""


class Gpt2Decoder(PrefixModel):
    Settings = Gpt2Settings
    reads = "pooled"

    def __init__(self, architecture: Architecture):
        settings: Gpt2Settings = architecture.settings
        tokenizer = hub.load("AutoTokenizer", settings.base)
        super().__init__(architecture, "AutoModelForCausalLM", tokenizer)
        size = settings.prefix_length * self.base.get_input_embeddings().embedding_dim
        self.image = nn.Sequential(
            nn.LayerNorm(architecture.feature_size, elementwise_affine=False),  # scales differ
            nn.Linear(architecture.feature_size, size),
            nn.Unflatten(1, (settings.prefix_length, -1)),
        )

    def prefix(self, features: Tensor) -> Tensor:
        tokens: Tensor = self.image(features)
        return tokens

    def caption_tokens(self, text: str) -> list[int]:
        return plain_tokens(self.tokenizer, text)
