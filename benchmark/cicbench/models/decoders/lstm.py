"""The paper's captioner (Del Chiaro et al., 2020): an LSTM that reads the pooled image."""

from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional

from cicbench.models.batches import Batch
from cicbench.models.decoder import Decoder, DecoderSettings, Step
from cicbench.models.generation import State
from cicbench.models.model import Architecture
from cicbench.models.settings import Width


@dataclass(frozen=True)
class LstmSizes(DecoderSettings):
    """Both built-in LSTMs take these, so that one preset serves both."""

    cell_size: Width = 64
    """The size to which the attention decoder reduces each cell of the image."""
    attention_size: Width = 64
    """The size of the attention decoder's keys."""


@dataclass(frozen=True)
class LstmSettings(LstmSizes):
    image_at: Literal["start", "every_word"] = "start"
    """The image is the first input, as in the paper, or is added to each word's embedding."""
    normalize_features: bool = False
    """Apply layer normalisation, with no parameters, to the features."""
    dropout: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    """The dropout rate of the features, the embeddings and the classifier's inputs."""


class LstmDecoder(Decoder):
    Settings = LstmSettings
    reads = "pooled"
    from_scratch = True

    def __init__(self, architecture: Architecture, words: int):
        super().__init__(architecture, words)
        sizes = architecture.settings
        self.image = nn.Linear(architecture.feature_size, sizes.embedding_size)
        self.lstm = nn.LSTM(sizes.embedding_size, sizes.hidden_size, batch_first=True)
        self._options: LstmSettings = sizes
        self.predicts_start = self._options.image_at == "start"

    def hidden_states(self, features: Tensor, embedded: Tensor) -> Tensor:
        inputs = self._lstm_inputs(features, embedded)
        # Asked for bfloat16, cuDNN would use float16, whose small gradients vanish.
        with torch.autocast("cuda", enabled=False):
            states: Tensor = self.lstm(inputs)[0]
        return self._drop(states)

    def layer_inputs(self, batch: Batch) -> dict[str, Tensor]:
        """Return the inputs of each weight matrix, with a row for each image or each real token."""
        inputs = self._lstm_inputs(batch.features, self.embedding(batch.inputs))
        states = self.lstm(inputs)[0]
        by_step = {
            "lstm.weight_ih_l0": inputs,
            "lstm.weight_hh_l0": functional.pad(states, (0, 0, 1, -1)),
            "classifier.weight": states,
        }
        by_token = {name: each.flatten(0, 1)[batch.positions] for name, each in by_step.items()}
        return {"image.weight": self._normalized(batch.features)} | by_token

    def first_state(self, features: Tensor) -> State:
        """With the image at every word, the state also holds its input projection."""
        image = self._embedded_image(features)
        if self.predicts_start:
            return _cell(self._from_inputs(image), features.new_zeros(()))
        zeros = features.new_zeros(len(features), self.lstm.hidden_size)
        return zeros, zeros, functional.linear(image, self.get_parameter("lstm.weight_ih_l0"))

    def stepper(self, embedded: Tensor) -> Step:
        from_words = self._from_inputs(embedded)  # once for each word, not at each use of it
        recurrent = self.get_parameter("lstm.weight_hh_l0").T

        def step(words: Tensor, state: State) -> State:
            hidden, cell, *from_image = state
            gates = from_words.index_select(0, words).addmm_(hidden, recurrent)
            return *_cell(gates.add_(from_image[0]) if from_image else gates, cell), *from_image

        return step

    def _lstm_inputs(self, features: Tensor, embedded: Tensor) -> Tensor:
        image, embedded = self._embedded_image(features)[:, None], self._drop(embedded)
        return torch.cat([image, embedded], 1) if self.predicts_start else image + embedded

    def _embedded_image(self, features: Tensor) -> Tensor:
        image: Tensor = self.image(self._drop(self._normalized(features)))
        return image

    def _normalized(self, features: Tensor) -> Tensor:
        is_normalized = self._options.normalize_features
        return functional.layer_norm(features, features.shape[-1:]) if is_normalized else features

    def _drop(self, values: Tensor) -> Tensor:
        return functional.dropout(values, self._options.dropout, self.training)

    def _from_inputs(self, inputs: Tensor) -> Tensor:
        weights = dict(self.lstm.named_parameters())
        bias = weights["bias_ih_l0"] + weights["bias_hh_l0"]
        return functional.linear(inputs, weights["weight_ih_l0"], bias)


def _cell(gates: Tensor, cell: Tensor) -> State:
    """Finish an LSTM step from the gates' pre-activations, which it overwrites."""
    in_gate, forget_gate, candidate, out_gate = gates.chunk(4, dim=1)
    cell = in_gate.sigmoid_().mul_(candidate.tanh_()).addcmul_(forget_gate.sigmoid_(), cell)
    return cell.tanh().mul_(out_gate.sigmoid_()), cell
