"""Writing captions word by word, from the features alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional

from cicbench.models.batches import Batch, Targets
from cicbench.text.vocabulary import END, PAD, START, UNK

if TYPE_CHECKING:
    from cicbench.models.decoder import Decoder

State = tuple[Tensor, ...]
"""What a decoder remembers while it writes. Each tensor has a row for each caption."""
Step = Callable[[Tensor, State], State]
"""Takes each caption's latest word, as its place in the list of words that may be written."""


class _ByStepper:
    """Scores the next word with the decoder's own stepper, which reads each word once."""

    def __init__(self, model: Decoder, ids: Tensor):
        self.first_state, self._step = model.first_state, model.stepper(model.embedding(ids))
        self._classifier = model.classifier_rows(ids[:-1])

    def __call__(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        state = self._step(words, state)
        return functional.linear(state[0], *self._classifier), state


class _ByWholePass:
    """Scores the next word by calling the model on the whole caption so far, as training does."""

    def __init__(self, model: Decoder, ids: Tensor):
        self._model, self._ids = model, ids

    def first_state(self, features: Tensor) -> State:
        return features, self._ids.new_zeros(len(features), 0)

    def __call__(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        features, inputs = state[0], torch.cat([state[1], self._ids[words, None]], 1)
        length = inputs.shape[1] + self._model.predicts_start
        last = torch.arange(1, len(inputs) + 1, device=inputs.device) * length - 1
        unused_labels = Targets(self._ids[:-1], torch.zeros_like(last))
        (logits,) = self._model(Batch(features, inputs, last, [unused_labels])).logits
        return logits, (features, inputs)


class Generator:
    """Decodes with one list of words, and gives word ids without `<start>` and `<end>`."""

    @torch.inference_mode()
    def __init__(self, model: Decoder, word_ids: Sequence[int], most_words: int, unknown: bool):
        barred = {PAD, START, END} if unknown else {PAD, START, END, UNK}
        # <end> is first, so that 0 means finished. <start> is last: it is read but never written.
        self._ids = [END, *sorted(set(word_ids) - barred), START]
        self._device, self._most_words = model.device, most_words
        scorer = _ByStepper if model.can_step else _ByWholePass
        self._next_logits = scorer(model, torch.tensor(self._ids, device=model.device))

    @torch.inference_mode()
    def __call__(self, features: Tensor, beam: int = 1) -> list[list[int]]:
        features = features.to(self._device).float()
        written = self._greedy(features) if beam == 1 else self._beam(features, beam)
        return [[self._ids[word] for word in caption if word] for caption in written.tolist()]

    def _greedy(self, features: Tensor) -> Tensor:
        state = self._next_logits.first_state(features)
        unfinished = torch.arange(len(features), device=features.device)
        words = torch.full_like(unfinished, len(self._ids) - 1)
        written = words.new_zeros(len(features), self._most_words)
        for place in range(self._most_words):
            logits, state = self._next_logits(words, state)
            words = _argmax(logits)
            written[unfinished, place] = words
            going_on = words.nonzero().squeeze(1)
            if len(going_on) == 0:
                break
            if len(going_on) < len(words):  # a finished caption costs nothing more
                unfinished, words, *kept = (
                    rows.index_select(0, going_on) for rows in (unfinished, words, *state)
                )
                state = tuple(kept)
        return written

    def _beam(self, features: Tensor, beam: int) -> Tensor:
        """The likeliest caption that the search finds, with no reward for length."""
        images, device = len(features), features.device
        state = tuple(
            rows.repeat_interleave(beam, 0) for rows in self._next_logits.first_state(features)
        )
        words = torch.full((images * beam,), len(self._ids) - 1, device=device)
        written = words.new_zeros(images * beam, 0)
        scores = torch.full((images, beam), -torch.inf, device=device)
        scores[:, 0] = 0
        first_of_image = torch.arange(images, device=device)[:, None] * beam
        for _ in range(self._most_words):
            logits, state = self._next_logits(words, state)
            gains = logits.log_softmax(1)
            gains[words == 0] = -torch.inf  # a finished caption can only stay finished
            gains[words == 0, 0] = 0
            scores, best = (scores.view(-1, 1) + gains).view(images, -1).topk(beam)
            parents = (first_of_image + best // gains.shape[1]).flatten()
            words = (best % gains.shape[1]).flatten()
            state = tuple(rows[parents] for rows in state)
            written = torch.cat([written[parents], words[:, None]], 1)
            if not words[::beam].any():  # scores only fall, so a finished leader has won
                break
        return written[::beam]


def _argmax(logits: Tensor) -> Tensor:
    """NumPy's is vectorised, and on the CPU torch's is not."""
    return torch.from_numpy(logits.numpy().argmax(1)) if logits.is_cpu else logits.argmax(1)
