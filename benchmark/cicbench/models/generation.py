"""Greedy decoding, sampling and beam search, over any function that scores the next word.

A word is an index into the words that may be generated. Index 0 ends a caption.
"""

from collections.abc import Callable

import torch
from torch import Tensor

State = tuple[Tensor, ...]
"""A decoder's state during generation. Each tensor has a row for each caption."""
NextLogits = Callable[[Tensor, State], tuple[Tensor, State]]
"""Takes each caption's latest word and state, and returns the next word's logits and state."""


def greedy(
    next_logits: NextLogits, state: State, start: int, max_words: int, temperature: float = 0.0
) -> Tensor:
    """Return each caption's words, padded with 0. `start` is the first input word.

    With a temperature, each word is sampled from the softmax, by the Gumbel-max trick.
    """
    unfinished = torch.arange(len(state[0]), device=state[0].device)
    words = torch.full_like(unfinished, start)
    generated = words.new_zeros(len(words), max_words)
    for step in range(max_words):
        logits, state = next_logits(words, state)
        if temperature:
            logits = logits / temperature - torch.rand_like(logits).log_().neg_().log_()
        words = _argmax(logits)
        generated[unfinished, step] = words
        active = words.nonzero().squeeze(1)
        if len(active) == 0:
            break
        if len(active) < len(words):  # a finished caption costs nothing more
            unfinished, words, *kept = (
                rows.index_select(0, active) for rows in (unfinished, words, *state)
            )
            state = tuple(kept)
    return generated


def beam_search(
    next_logits: NextLogits, state: State, start: int, max_words: int, beam: int
) -> Tensor:
    """As `greedy`, but return the most likely caption found, with no length normalisation."""
    images, device = len(state[0]), state[0].device
    state = tuple(rows.repeat_interleave(beam, 0) for rows in state)
    words = torch.full((images * beam,), start, device=device)
    generated = words.new_zeros(images * beam, 0)
    scores = torch.full((images, beam), -torch.inf, device=device)
    scores[:, 0] = 0
    first_of_image = torch.arange(images, device=device)[:, None] * beam
    for _ in range(max_words):
        logits, state = next_logits(words, state)
        log_probs = logits.log_softmax(1)
        log_probs[words == 0] = -torch.inf  # a finished caption can only stay finished
        log_probs[words == 0, 0] = 0
        scores, best = (scores.view(-1, 1) + log_probs).view(images, -1).topk(beam)
        parents = (first_of_image + best // log_probs.shape[1]).flatten()
        words = (best % log_probs.shape[1]).flatten()
        state = tuple(rows[parents] for rows in state)
        generated = torch.cat([generated[parents], words[:, None]], 1)
        if not words[::beam].any():  # scores only fall, so a finished leader has won
            break
    return generated[::beam]


def _argmax(logits: Tensor) -> Tensor:
    """NumPy's is vectorised, and on the CPU torch's is not."""
    return torch.from_numpy(logits.numpy().argmax(1)) if logits.is_cpu else logits.argmax(1)
