"""What all captioners share: a growing vocabulary, and the loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional

from cicbench.features.store import Kind
from cicbench.models.batches import Batch

Size = Annotated[int, msgspec.Meta(ge=1, le=2**20)]
State = tuple[Tensor, ...]
"""A decoder's memory while it writes. Each tensor has a row for each caption; the first is the
hidden state."""
Step = Callable[[Tensor, State], State]
"""Takes each caption's latest word, as its place in the list of words that may be written."""


class Architecture(msgspec.Struct, frozen=True):
    decoder: str
    feature_size: Size
    embedding_size: Size
    hidden_size: Size
    cell_size: Size
    attention_size: Size


@dataclass(frozen=True)
class Prediction:
    """A teacher-forced pass over a batch's real tokens."""

    hidden: Tensor
    """(tokens, hidden size)"""
    logits: list[Tensor]
    """For each of `batch.targets`: (its tokens, its task's words)."""
    loss: Tensor
    """The mean cross-entropy."""


class Decoder(nn.Module):
    """A captioner. Calling it with a Batch gives a Prediction."""

    reads: ClassVar[Kind]
    predicts_start: ClassVar[bool]
    """Whether `<start>` is the first target, or only the first input."""

    def __init__(self, architecture: Architecture, words: int):
        super().__init__()
        self.architecture = architecture
        self.embedding = nn.Embedding(words, architecture.embedding_size)
        self.classifier = nn.Linear(architecture.hidden_size, words)

    def hidden_states(self, features: Tensor, embedded: Tensor) -> Tensor:
        """The state that predicts each target, given the embeddings of `<start>` and the words."""
        raise NotImplementedError

    def first_state(self, features: Tensor) -> State:
        """The state before `<start>` is read."""
        raise NotImplementedError

    def stepper(self, embedded: Tensor) -> Step:
        """Prepare to write, given the embeddings of the words that may be read."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Prediction:
        hidden = self.token_states(batch, self.embedding(batch.inputs))
        logits, losses = [], []
        sizes = [len(targets.labels) for targets in batch.targets]
        for targets, states in zip(batch.targets, hidden.split(sizes), strict=True):
            logits.append(functional.linear(states, *self.classifier_rows(targets.words)))
            losses.append(functional.cross_entropy(logits[-1], targets.labels, reduction="sum"))
        return Prediction(hidden, logits, torch.stack(losses).sum() / len(hidden))

    def token_states(self, batch: Batch, embedded: Tensor) -> Tensor:
        """The hidden states of a batch's real tokens, with none of its padding's."""
        states = self.hidden_states(batch.features, embedded)
        return states.flatten(0, 1).index_select(0, batch.positions)

    def classifier_rows(self, words: Tensor) -> tuple[Tensor, Tensor]:
        weight, bias = self.classifier.weight, self.classifier.bias
        return weight.index_select(0, words), bias.index_select(0, words)

    def grown(self, words: int) -> "Decoder":
        """A copy with freshly drawn rows for new words."""
        larger = type(self)(self.architecture, words).to(self.device)
        with torch.no_grad():
            for old, new in zip(self.parameters(), larger.parameters(), strict=True):
                new[: len(old)] = old
        return larger

    @property
    def device(self) -> torch.device:
        return self.classifier.weight.device
