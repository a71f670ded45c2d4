"""A captioner that attends over the image's cells at each word (Bahdanau et al., 2015)."""

import torch
from torch import Tensor, nn

from cicbench.models.decoder import Decoder, Step
from cicbench.models.decoders.lstm import LstmSizes
from cicbench.models.generation import State
from cicbench.models.model import Architecture


class AttentionDecoder(Decoder):
    """Its state is the LSTM's h and c, the last attention weights, the cells and their keys."""

    Settings = LstmSizes
    reads = "grid"
    from_scratch = True

    def __init__(self, architecture: Architecture, words: int):
        super().__init__(architecture, words)
        sizes: LstmSizes = architecture.settings
        cell, hidden = sizes.cell_size, sizes.hidden_size
        self.cells = nn.Linear(architecture.feature_size, cell)
        self.first_hidden = nn.Linear(cell, hidden)
        self.first_memory = nn.Linear(cell, hidden)
        self.key = nn.Linear(cell, sizes.attention_size)
        self.query = nn.Linear(hidden, sizes.attention_size, bias=False)
        self.energy = nn.Linear(sizes.attention_size, 1, bias=False)
        self.lstm = nn.LSTMCell(cell + sizes.embedding_size, hidden)

    def hidden_states(self, features: Tensor, embedded: Tensor) -> Tensor:
        return torch.stack([state[0] for state in self._unroll(features, embedded)], 1)

    def attention(self, features: Tensor, embedded: Tensor) -> Tensor:
        """Return the attention weights for each target, as (captions, targets, cells)."""
        return torch.stack([state[2] for state in self._unroll(features, embedded)], 1)

    def first_state(self, features: Tensor) -> State:
        cells = self.cells(features)
        mean = cells.mean(1)
        even = cells.new_full(cells.shape[:2], 1 / cells.shape[1])
        return self.first_hidden(mean), self.first_memory(mean), even, cells, self.key(cells)

    def stepper(self, embedded: Tensor) -> Step:
        return lambda words, state: self._step(embedded[words], state)

    def _unroll(self, features: Tensor, embedded: Tensor) -> list[State]:
        states = [self.first_state(features)]
        for word in embedded.unbind(1):
            states.append(self._step(word, states[-1]))
        return states[1:]

    def _step(self, word: Tensor, state: State) -> State:
        hidden, memory, _, cells, keys = state
        weights = self.energy(torch.tanh(keys + self.query(hidden)[:, None])).squeeze(2).softmax(1)
        context = (weights[:, None] @ cells).squeeze(1)
        hidden, memory = self.lstm(torch.cat([context, word], 1), (hidden, memory))
        return hidden, memory, weights, cells, keys
