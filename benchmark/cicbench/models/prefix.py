"""A pretrained language model that is conditioned on a prefix made from stored features."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cicbench import hub
from cicbench.devices import logit_error
from cicbench.errors import CicbenchError
from cicbench.features.prompts import as_captions, search_options
from cicbench.models.batches import Example, to_device
from cicbench.models.model import Architecture
from cicbench.models.pretrained import TOLERANCE, Pass, PretrainedModel

_PROBE_CAPTIONS = (
    "A dog runs over the grass.",
    "A man rides a bicycle.",
    "Two boats are on a lake.",
)

Start = tuple[int, ...]
"""The first tokens of a caption."""


@dataclass(frozen=True)
class PackedPass(Pass):
    """A pass in which an image's captions follow one copy of its prefix, and see only that.

    Captions of an image that start alike share those tokens too, so each row is a tree. This
    matters for RSICD, where an image's five captions are often one sentence five times.

    `inputs` has a row for each image, with the last token of each start of its captions.
    `positions` says which state predicts each label. It counts along the rows, from the state of
    each prefix's last token.
    """

    inputs: Tensor
    positions: Tensor
    first_examples: Tensor
    """The batch index of each row's first example."""
    sees: Tensor
    """Whether an input is part of another's start, in the shape (rows, the other, the input)."""

    def attention_mask(self, prefix: int, dtype: torch.dtype) -> Tensor:
        """Return the additive attention mask, in the shape (rows, 1, tokens, tokens)."""
        is_seen = functional.pad(self.sees, (prefix, 0, prefix, 0), value=True).tril()
        return torch.where(is_seen, 0, torch.finfo(dtype).min).to(dtype)[:, None]

    def position_ids(self, prefix: int) -> Tensor:
        """Each caption is numbered as if it came straight after the prefix."""
        shared = torch.arange(prefix, device=self.sees.device).expand(len(self.sees), -1)
        return torch.cat([shared, prefix - 1 + self.sees.sum(2)], 1)


class PrefixModel(PretrainedModel):
    """A subclass implements `prefix` and `caption_tokens`."""

    def __init__(self, architecture: Architecture, kind: str, tokenizer: Any):
        super().__init__(architecture, kind, tokenizer)
        own = self.base.generation_config.eos_token_id
        ends = [own] if isinstance(own, int) else own or [tokenizer.eos_token_id]
        self._ends = sorted(ends, key=lambda token: token != tokenizer.eos_token_id)

    def prefix(self, features: Tensor) -> Tensor:
        """Return the embeddings that precede a caption, in the shape (images, tokens, size)."""
        raise NotImplementedError

    def caption_tokens(self, text: str) -> list[int]:
        """Return a caption's token ids, without its end token."""
        raise NotImplementedError

    @torch.no_grad()
    def check_forward(self, example: Example, features: Tensor) -> None:
        """Packing is wrong for a base with convolutions, ALiBi, a short window or scaled logits."""
        examples = [example._replace(text=text, view_row=None) for text in _PROBE_CAPTIONS]
        own = torch.cat([self._reference_logits(features, text) for text in _PROBE_CAPTIONS])
        with suppress(AttributeError, TypeError, ValueError, RuntimeError):  # it takes no such mask
            ours = self(self.batch(examples, torch.cat([features] * len(examples)))).logits[0]
            if logit_error(ours, own) < TOLERANCE[self.settings.base_precision]:
                return
        raise CicbenchError(
            f"cicbench cannot train {hub.short_name(self.settings.base)} from stored features, "
            "since it does not give its own logits when an image's captions share one prefix. "
            "Choose another base or, for a vision-language model, give --images in place of "
            "--features."
        )

    def _reference_logits(self, features: Tensor, text: str) -> Tensor:
        """Compute one caption's logits with a plain forward pass of transformers."""
        tokens = torch.tensor([self.caption_tokens(text)], device=self.device)
        words = self.base.get_input_embeddings()(tokens)
        inputs = torch.cat([self.prefix(features).to(words.dtype), words], 1)
        logits: Tensor = self.base(inputs_embeds=inputs).logits
        return logits[0, -1 - tokens.shape[1] :]

    def labels_of(self, text: str) -> list[int]:
        return [*self.caption_tokens(text), self._ends[0]]

    def passes(
        self, examples: Mapping[int, Example], labels: list[list[int]], features: Any
    ) -> Sequence[Pass]:
        return [_pack(examples, labels, self.device)]

    def predict(self, packed: PackedPass, features: Tensor) -> tuple[Tensor, Tensor]:
        prefix = self.prefix(features[packed.first_examples])
        words = self.base.get_input_embeddings()(packed.inputs)
        states = self.base.get_decoder()(
            inputs_embeds=torch.cat([prefix.to(words.dtype), words], 1),
            attention_mask=packed.attention_mask(prefix.shape[1], words.dtype),
            position_ids=packed.position_ids(prefix.shape[1]),
            use_cache=False,
        ).last_hidden_state
        hidden = states[:, prefix.shape[1] - 1 :].flatten(0, 1)[packed.positions]
        return hidden, self.base.get_output_embeddings()(hidden)

    def generate(self, features: Tensor, beam: int) -> list[str]:
        prefix = self.prefix(features).to(self.base.dtype)
        tokens = self.base.generate(
            inputs_embeds=prefix,
            attention_mask=prefix.new_ones(prefix.shape[:2], dtype=torch.long),
            eos_token_id=self._ends,
            pad_token_id=self._ends[0],
            **search_options(beam, self.settings.max_new_tokens),
        )
        return as_captions(self.tokenizer, tokens)


def _pack(
    examples: Mapping[int, Example], captions: list[list[int]], device: torch.device
) -> PackedPass:
    """Pack consecutive captions of one image into one row, unless each has its own view."""

    def image(at: int) -> object:
        return examples[at].image_id if examples[at].view_row is None else at

    rows = [list(members) for _, members in groupby(examples, image)]
    starts = [[start for at in row for start in _starts(captions[at])] for row in rows]
    width = max(len(set(of_row)) for of_row in starts) - 1  # the empty start is the prefix
    inputs = np.zeros((len(rows), width), dtype=np.int64)
    sees, positions = np.zeros((len(rows), width, width), dtype=bool), []
    for row, of_row in enumerate(starts):
        columns = {start: column for column, start in enumerate(dict.fromkeys(of_row), -1)}
        for start, column in list(columns.items())[1:]:
            inputs[row, column] = start[-1]
            if parent := start[:-1]:
                sees[row, column] = sees[row, columns[parent]]
            sees[row, column, column] = True
        positions += [row * (width + 1) + 1 + columns[start] for start in of_row]
    arrays = inputs, np.array(positions), np.array([row[0] for row in rows]), sees
    return PackedPass(*(to_device(array, device) for array in arrays), members=list(examples))


def _starts(caption: Sequence[int]) -> list[Start]:
    """Return the tokens that precede each token."""
    return [tuple(caption[:length]) for length in range(len(caption))]
