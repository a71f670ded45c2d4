"""The base class of word-level models. It provides the vocabulary, the loss and decoding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cicbench.errors import CicbenchError
from cicbench.models.batches import MAKE_EXAMPLES, Batch, Example, Targets, to_device
from cicbench.models.generation import NextLogits, State, beam_search, greedy
from cicbench.models.model import Architecture, Model, Prediction
from cicbench.models.settings import Width
from cicbench.text.vocabulary import END, PAD, START, UNK

Step = Callable[[Tensor, State], State]
"""One decoding step, from each caption's latest word and a state to the next state."""


@dataclass(frozen=True)
class DecoderSettings:
    """The settings that every `Decoder` has. Subclass this to add your own.

    Attributes:
        embedding_size: The size of a word embedding.
        hidden_size: The size of the hidden state from which the next word is predicted.
    """

    embedding_size: Width = 256
    hidden_size: Width = 512


class Decoder(Model):
    """A model with an `embedding` and a `classifier` that have one row for each word so far.

    A subclass implements `hidden_states`. To generate faster, also implement `first_state` and
    `stepper`, which carry the recurrent state from word to word. Without them, each new word takes
    a forward pass over the whole caption. `Model` describes the inherited attributes.

    Attributes:
        Settings: A dataclass of the decoder's settings. It subclasses `DecoderSettings`.
        predicts_start: True if the image is the first input token, from which `<start>` is
            predicted. `hidden_states` then returns one extra state, with the image's state first.
    """

    Settings: ClassVar[type[Any]] = DecoderSettings
    predicts_start: bool = False

    def __init__(self, architecture: Architecture, words: int):
        super().__init__(architecture)
        sizes = architecture.settings
        self.embedding = nn.Embedding(words, sizes.embedding_size)
        self.classifier = nn.Linear(sizes.hidden_size, words)
        self._task_words = [np.array(ids) for ids in architecture.task_words]

    @classmethod
    def build(cls, architecture: Architecture) -> Self:
        return cls(architecture, len(architecture.words))

    def hidden_states(self, features: Tensor, embedded: Tensor) -> Tensor:
        """Compute the state that predicts each target, as (captions, targets, hidden size).

        `embedded` has the embeddings of `<start>` and the words. No state may see a later word.
        """
        raise NotImplementedError

    def first_state(self, features: Tensor) -> State:
        """Return the state before `<start>` is read, as a tuple with the hidden state first."""
        raise NotImplementedError

    def stepper(self, embedded: Tensor) -> Step:
        """Return a function `step(words, state)` that computes the next state.

        `words` has each caption's latest word, as an index into `embedded`. So `embedded[words]`
        is the step's input.
        """
        raise NotImplementedError

    @property
    def can_step(self) -> bool:
        """Whether decoding uses `stepper`, and not a full forward pass for each word."""
        has_stepper = type(self).stepper is not Decoder.stepper
        return has_stepper and _is_plain_linear(self.classifier) and not self.has_extra_parts

    def batch(self, examples: Sequence[Example], features: Tensor) -> Batch:
        # Every index is worked out on the CPU, so that a step never waits for the device.
        first, device = 0 if self.predicts_start else 1, features.device
        tokens = np.full((len(examples), max(len(example.tokens) for example in examples)), PAD)
        for padded, example in zip(tokens, examples, strict=True):
            padded[: len(example.tokens)] = example.tokens
        targets = []
        for task, group in groupby(examples, key=lambda example: example.task):
            words = self._task_words[task if self.architecture.task_identity else -1]
            wanted = np.concatenate([each.tokens[first:] for each in group])
            labels = np.searchsorted(words, wanted)
            if (words.take(labels, mode="clip") != wanted).any():
                raise CicbenchError(f"An example has words that its task lacks. {MAKE_EXAMPLES}")
            targets.append(Targets(to_device(words, device), to_device(labels, device)))
        positions = to_device(np.flatnonzero(tokens[:, first:] != PAD), device)
        inputs = to_device(tokens[:, :-1], device)
        return Batch(features, inputs, positions, targets, examples=examples)

    def forward(self, batch: Batch) -> Prediction:
        hidden = self.token_states(batch, self.embedding(batch.inputs))
        logits, losses = [], []
        sizes = [len(targets.labels) for targets in batch.targets]
        for targets, states in zip(batch.targets, hidden.split(sizes), strict=True):
            logits.append(self.word_logits(states, targets.words))
            losses.append(functional.cross_entropy(logits[-1], targets.labels, reduction="sum"))
        return Prediction(hidden, logits, torch.stack(losses).sum() / len(hidden))

    def token_states(self, batch: Batch, embedded: Tensor) -> Tensor:
        """Compute the hidden states of a batch's tokens, without those of the padding."""
        states = self.hidden_states(batch.features, embedded)
        return states.flatten(0, 1).index_select(0, batch.positions)

    def word_logits(self, hidden: Tensor, words: Tensor) -> Tensor:
        """Compute the logits of these word ids. A plain classifier computes only their rows."""
        if _is_plain_linear(self.classifier):
            return functional.linear(hidden, *self.classifier_rows(words))
        logits: Tensor = self.classifier(hidden)
        return logits.index_select(1, words)

    def classifier_rows(self, words: Tensor) -> tuple[Tensor, Tensor]:
        """Return the classifier's weights and biases for these word ids."""
        weight, bias = self.classifier.weight, self.classifier.bias
        return weight.index_select(0, words), bias.index_select(0, words)

    @torch.inference_mode()
    def generate_ids(
        self, features: Tensor, task: int | None, beam: int = 1, temperature: float = 0.0
    ) -> list[list[int]]:
        """Generate each caption as word ids, from one task's words or, with None, all so far."""
        built = self.architecture
        word_ids = range(len(built.words)) if task is None else built.task_words[task]
        banned = {PAD, START, END} if built.protocol.generates_unknown else {PAD, START, END, UNK}
        # <end> is first, so that 0 means finished. <start> is last: it is only ever an input.
        ids = [END, *sorted(set(word_ids) - banned), START]
        allowed, features = torch.tensor(ids, device=self.device), features.to(self.device).float()
        if self.can_step:
            next_logits, state = _incremental(self, allowed), self.first_state(features)
        else:
            next_logits = partial(_full_pass, self, allowed)
            state = features, allowed.new_zeros(len(features), 0)
        inputs = next_logits, state, len(ids) - 1, built.max_words
        generated = greedy(*inputs, temperature) if beam == 1 else beam_search(*inputs, beam)
        return [[ids[word] for word in caption if word] for caption in generated.tolist()]

    def caption(self, features: Tensor, task: int | None, beam: int = 1) -> list[str]:
        return self._texts(self.generate_ids(features, task, beam))

    def sample(self, features: Tensor, task: int | None, temperature: float = 1.0) -> list[str]:
        """Sample a caption for each row of features, with torch's global random generator."""
        return self._texts(self.generate_ids(features, task, temperature=temperature))

    def _texts(self, captions: list[list[int]]) -> list[str]:
        words, join = self.architecture.words, self.architecture.protocol.join
        return [join([words[i] for i in ids]) for ids in captions]


def _incremental(model: Decoder, ids: Tensor) -> NextLogits:
    """Score the next word with the decoder's own stepper, which reads each word once."""
    decode_step, classifier = model.stepper(model.embedding(ids)), model.classifier_rows(ids[:-1])

    def next_logits(words: Tensor, state: State) -> tuple[Tensor, State]:
        state = decode_step(words, state)
        return functional.linear(state[0], *classifier), state

    return next_logits


def _full_pass(model: Decoder, ids: Tensor, words: Tensor, state: State) -> tuple[Tensor, State]:
    """Score the next word by a forward pass over the caption so far, as in training."""
    features, inputs = state[0], torch.cat([state[1], ids[words, None]], 1)
    length = inputs.shape[1] + model.predicts_start
    last = torch.arange(1, len(inputs) + 1, device=inputs.device) * length - 1
    unused_labels = Targets(ids[:-1], torch.zeros_like(last))
    (logits,) = model(Batch(features, inputs, last, [unused_labels])).logits
    return logits, (features, inputs)


def _is_plain_linear(module: nn.Module) -> bool:
    is_changed = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    return type(module) is nn.Linear and module.bias is not None and not is_changed
