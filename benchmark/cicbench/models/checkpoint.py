"""A trained captioner: its weights, and each learned task's words and gates."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated

import msgspec
import torch
from torch import Tensor

from cicbench.errors import CicbenchError, unknown
from cicbench.features.store import Features, Provenance
from cicbench.io.formats import FORMAT
from cicbench.models.decoder import Architecture, Decoder
from cicbench.models.decoders.lstm import Gates, LstmDecoder
from cicbench.models.decoding import Writer
from cicbench.text.protocols import ProtocolName, text_protocol

MostWords = Annotated[int, msgspec.Meta(ge=1, le=1000)]
_IMAGES_AT_ONCE = 512


class LearnedTask(msgspec.Struct, frozen=True):
    name: str
    word_ids: list[Annotated[int, msgspec.Meta(ge=0)]]
    gated: bool


class Header(msgspec.Struct, frozen=True, kw_only=True):
    """The checkpoint file's metadata: enough to caption with nothing else."""

    format: int = FORMAT
    benchmark: str
    fingerprint: str
    text: ProtocolName
    tasks: Annotated[list[LearnedTask], msgspec.Meta(min_length=1)]
    words: Annotated[list[str], msgspec.Meta(min_length=4)]
    """Every word learned so far, by id."""
    architecture: Architecture
    max_words: MostWords
    features: Provenance
    imported_sample: str | None = None
    run: str = ""
    """The same in all checkpoints of one run."""

    @property
    def task_names(self) -> list[str]:
        return [task.name for task in self.tasks]


@dataclass(frozen=True)
class Checkpoint:
    header: Header
    model: Decoder
    gates: dict[str, Gates]

    def model_for(self, task: str) -> Decoder:
        """The model with the task's gates, if it has any, folded into its weights."""
        if task not in self.gates:
            return self.model
        assert isinstance(self.model, LstmDecoder)
        gated = copy.deepcopy(self.model)
        with torch.no_grad():
            gated.load_state_dict(self.model.folded(self.gates[task]), strict=False)
        gated.lstm.flatten_parameters()
        return gated

    def check_needs_no_task(self) -> None:
        if self.gates:
            raise CicbenchError(
                "A checkpoint with gates, such as RATT's, needs its task to choose them, so it "
                "cannot caption with no task identity."
            )

    def write(self, batches: Iterable[Tensor], task: str | None, beam: int = 1) -> list[list[int]]:
        """The word ids of each image's caption, written with a learned task's words and gates.

        With no task, it is written with all the words learned so far.
        """
        header = self.header
        word_ids: Sequence[int]
        if task is None:
            self.check_needs_no_task()
            model, word_ids = self.model, range(len(header.words))
        elif task in header.task_names:
            model = self.model_for(task)
            word_ids = header.tasks[header.task_names.index(task)].word_ids
        else:
            raise unknown("learned task", task, header.task_names)
        may_be_unknown = text_protocol(header.text).generates_unknown
        writer = Writer(model, word_ids, header.max_words, may_be_unknown)
        return [caption for batch in batches for caption in writer(batch, beam)]

    def text(self, word_ids: Sequence[int]) -> str:
        return text_protocol(self.header.text).join([self.header.words[i] for i in word_ids])

    def caption_stored(
        self, features: Features, image_ids: Sequence[str], task: str | None, beam: int = 1
    ) -> list[str]:
        size = max(1, _IMAGES_AT_ONCE // beam)
        batches = (
            torch.from_numpy(features.read(self.model.reads, image_ids[at : at + size]))
            for at in range(0, len(image_ids), size)
        )
        return [self.text(caption) for caption in self.write(batches, task, beam)]
