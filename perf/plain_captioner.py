"""The peer for training and decoding: the captioner, written as the authors' code works."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cicbench.text.vocabulary import PAD


class PlainCaptioner(nn.Module):
    """Logits over every word of the benchmark, masked to the task's."""

    def __init__(self, words: int, task_words: Tensor):
        super().__init__()
        self.image = nn.Linear(2048, 256)
        self.embedding = nn.Embedding(words, 256)
        self.lstm = nn.LSTM(256, 512, batch_first=True)
        self.classifier = nn.Linear(512, words)
        self.mask = torch.full((words,), -torch.inf).index_fill(0, task_words, 0)

    def inputs(self, features: Tensor, tokens: Tensor) -> Tensor:
        return torch.cat([self.image(features)[:, None], self.embedding(tokens[:, :-1])], 1)

    def loss(self, features: Tensor, tokens: Tensor, progress: float) -> Tensor:
        return self.cross_entropy(self.lstm(self.inputs(features, tokens))[0], tokens)

    def cross_entropy(self, hidden: Tensor, tokens: Tensor) -> Tensor:
        logits = self.classifier(hidden) + self.mask
        return functional.cross_entropy(logits.flatten(0, 1), tokens.flatten(), ignore_index=PAD)

    def adjust_gradients(self) -> None:
        pass

    @torch.inference_mode()
    def decode(self, features: Tensor, steps: int) -> Tensor:
        inputs, state, written = self.image(features), None, []
        for _ in range(steps):
            hidden, state = self.lstm(inputs[:, None], state)
            written.append((self.classifier(hidden[:, 0]) + self.mask).max(1).indices)
            inputs = self.embedding(written[-1])
        return torch.stack(written, 1)


class PlainRatt(PlainCaptioner):
    """An LSTMCell stepped in Python, with gates on its inputs and states."""

    def __init__(self, words: int, task_words: Tensor):
        super().__init__(words, task_words)
        del self.lstm
        self.cell = nn.LSTMCell(256, 512)
        self.factors = [(weights, torch.ones_like(weights)) for weights in self.parameters()]
        self.e_x, self.e_h = nn.Parameter(torch.randn(256)), nn.Parameter(torch.randn(512))

    def loss(self, features: Tensor, tokens: Tensor, progress: float) -> Tensor:
        s = 1 / 400 + 400 * progress
        a_x, a_h = (s * self.e_x).sigmoid(), (s * self.e_h).sigmoid()
        hidden = memory = features.new_zeros(len(features), 512)
        states = []
        for inputs in self.inputs(features, tokens).unbind(1):
            hidden, memory = self.cell(inputs * a_x, (hidden, memory))
            hidden = hidden * a_h
            states.append(hidden)
        return self.cross_entropy(torch.stack(states, 1), tokens) + torch.cat([a_x, a_h]).mean()

    def adjust_gradients(self) -> None:
        for weights, factor in self.factors:
            assert weights.grad is not None
            weights.grad *= factor
