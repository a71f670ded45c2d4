"""Greedy decoding and beam search, over any way to score the next word.

A word is its place in the list of those that may be written, in which 0 ends a caption.
"""

from collections.abc import Callable

import torch
from torch import Tensor

State = tuple[Tensor, ...]
"""What a decoder remembers while it writes. Each tensor has a row for each caption."""
NextLogits = Callable[[Tensor, State], tuple[Tensor, State]]
"""Takes each caption's latest word and state, and gives the next word's logits and state."""


def greedy(next_logits: NextLogits, state: State, start: int, most_words: int) -> Tensor:
    """Give each caption's words, padded with 0. `start` is the word that is read first."""
    unfinished = torch.arange(len(state[0]), device=state[0].device)
    words = torch.full_like(unfinished, start)
    written = words.new_zeros(len(words), most_words)
    for place in range(most_words):
        logits, state = next_logits(words, state)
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


def beam_search(
    next_logits: NextLogits, state: State, start: int, most_words: int, beam: int
) -> Tensor:
    """As `greedy`, but give the likeliest caption that is found, with no reward for length."""
    images, device = len(state[0]), state[0].device
    state = tuple(rows.repeat_interleave(beam, 0) for rows in state)
    words = torch.full((images * beam,), start, device=device)
    written = words.new_zeros(images * beam, 0)
    scores = torch.full((images, beam), -torch.inf, device=device)
    scores[:, 0] = 0
    first_of_image = torch.arange(images, device=device)[:, None] * beam
    for _ in range(most_words):
        logits, state = next_logits(words, state)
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
