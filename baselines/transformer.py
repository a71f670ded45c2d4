"""A small transformer captioner, as an example of an outside decoder.

    cicbench train BENCH --features FEATURES --out RUN \\
        --decoder baselines.transformer:Transformer --set layers=3
    cicbench evaluate BENCH RUN --features FEATURES --trust-code --out RESULT
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cicbench import Architecture, Count, Decoder, DecoderSettings, NonNegative


@dataclass(frozen=True)
class TransformerSettings(DecoderSettings):
    layers: Count = 2
    heads: Count = 4
    """This must divide `hidden_size`."""
    dropout: NonNegative = 0.1


class Transformer(Decoder):
    """The pooled image is the first token, and each word attends to all that came before it."""

    Settings = TransformerSettings
    from_scratch = True
    frequencies: Tensor

    def __init__(self, architecture: Architecture, words: int):
        super().__init__(architecture, words)
        settings: TransformerSettings = architecture.settings
        size = settings.hidden_size
        self.image = nn.Linear(architecture.feature_size, size)
        self.word = nn.Linear(settings.embedding_size, size)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                size, settings.heads, 2 * size, settings.dropout, batch_first=True, norm_first=True
            )
            for _ in range(settings.layers)
        )
        self.norm = nn.LayerNorm(size)
        self.register_buffer("frequencies", 10_000 ** -torch.linspace(0, 1, size))

    def hidden_states(self, features: Tensor, embedded: Tensor) -> Tensor:
        states = torch.cat([self.image(features)[:, None], self.word(embedded)], 1)
        length, device = states.shape[1], states.device
        states = states + torch.sin(torch.arange(length, device=device)[:, None] * self.frequencies)
        mask = nn.Transformer.generate_square_subsequent_mask(length, device)
        for layer in self.layers:
            states = layer(states, mask, is_causal=True)
        predicting: Tensor = self.norm(states[:, 1:])  # the image's own state predicts nothing
        return predicting
