"""Writing captions word by word, from the features alone."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from cicbench.models.decoder import Decoder
from cicbench.text.vocabulary import END, PAD, START, UNK


class Writer:
    """Decodes with one list of words. Gives word ids, without `<start>` and `<end>`."""

    @torch.inference_mode()
    def __init__(self, model: Decoder, word_ids: Sequence[int], most_words: int, unknown: bool):
        barred = {PAD, START, END} if unknown else {PAD, START, END, UNK}
        # <end> is first, so that 0 means finished. <start> is last: it is read but never written.
        self._ids = [END, *sorted(set(word_ids) - barred), START]
        ids = torch.tensor(self._ids, device=model.device)
        self._model, self._most_words = model, most_words
        self._step = model.stepper(model.embedding(ids))
        self._classifier = model.classifier_rows(ids[:-1])

    @torch.inference_mode()
    def __call__(self, features: Tensor, beam: int = 1) -> list[list[int]]:
        features = features.to(self._model.device).float()
        written = self._greedy(features) if beam == 1 else self._beam(features, beam)
        return [[self._ids[word] for word in caption if word] for caption in written.tolist()]

    def _greedy(self, features: Tensor) -> Tensor:
        state = self._model.first_state(features)
        unfinished = torch.arange(len(features), device=features.device)
        words = torch.full_like(unfinished, len(self._ids) - 1)
        written = words.new_zeros(len(features), self._most_words)
        for place in range(self._most_words):
            state = self._step(words, state)
            words = _argmax(functional.linear(state[0], *self._classifier))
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
        state = tuple(rows.repeat_interleave(beam, 0) for rows in self._model.first_state(features))
        words = torch.full((images * beam,), len(self._ids) - 1, device=device)
        written = words.new_zeros(images * beam, 0)
        scores = torch.full((images, beam), -torch.inf, device=device)
        scores[:, 0] = 0
        first_of_image = torch.arange(images, device=device)[:, None] * beam
        for _ in range(self._most_words):
            state = self._step(words, state)
            gains = functional.linear(state[0], *self._classifier).log_softmax(1)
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
