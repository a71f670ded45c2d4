"""The paper's captioner (Del Chiaro et al., 2020): the pooled image is an LSTM's first input."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from cicbench.models.decoder import Decoder, DecoderSettings, Step
from cicbench.models.generation import State
from cicbench.models.model import Architecture
from cicbench.models.settings import Width


@dataclass(frozen=True)
class LstmSettings(DecoderSettings):
    """Both built-in LSTMs take these, so that one preset serves both."""

    cell_size: Width = 64
    """The size to which the attention decoder reduces each cell of the image."""
    attention_size: Width = 64
    """The size of the attention decoder's keys."""


class LstmDecoder(Decoder):
    Settings = LstmSettings
    reads = "pooled"
    predicts_start = True
    from_scratch = True

    def __init__(self, architecture: Architecture, words: int):
        super().__init__(architecture, words)
        sizes: LstmSettings = architecture.settings
        self.image = nn.Linear(architecture.feature_size, sizes.embedding_size)
        self.lstm = nn.LSTM(sizes.embedding_size, sizes.hidden_size, batch_first=True)

    def hidden_states(self, features: Tensor, embedded: Tensor) -> Tensor:
        inputs = torch.cat([self.image(features)[:, None], embedded], 1)
        # Asked for bfloat16, cuDNN would use float16, whose small gradients vanish.
        with torch.autocast("cuda", enabled=False):
            states: Tensor = self.lstm(inputs)[0]
        return states

    def first_state(self, features: Tensor) -> State:
        return _cell(self._from_inputs(self.image(features)), features.new_zeros(()))

    def stepper(self, embedded: Tensor) -> Step:
        from_words = self._from_inputs(embedded)  # once for each word, not at each use of it
        recurrent = self.get_parameter("lstm.weight_hh_l0").T

        def step(words: Tensor, state: State) -> State:
            hidden, memory = state
            return _cell(from_words.index_select(0, words).addmm_(hidden, recurrent), memory)

        return step

    def _from_inputs(self, inputs: Tensor) -> Tensor:
        weights = dict(self.lstm.named_parameters())
        bias = weights["bias_ih_l0"] + weights["bias_hh_l0"]
        return functional.linear(inputs, weights["weight_ih_l0"], bias)


def _cell(summed: Tensor, memory: Tensor) -> State:
    """The rest of an LSTM's step, given its weighted inputs. It overwrites them."""
    write, keep, candidate, show = summed.chunk(4, dim=1)
    memory = write.sigmoid_().mul_(candidate.tanh_()).addcmul_(keep.sigmoid_(), memory)
    return memory.tanh().mul_(show.sigmoid_()), memory
