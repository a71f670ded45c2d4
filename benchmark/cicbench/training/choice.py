"""A learner and its settings: all of a run that can be settled without data."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cicbench.errors import CicbenchError
from cicbench.features.store import Kind
from cicbench.learners.learner import Learner
from cicbench.models.decoders import decoder_class
from cicbench.training.registry import LEARNERS, find_learner, source_digest
from cicbench.training.settings import Layer, Settings, resolve_settings

_ONLY_FOR_WATCHING = ("score_all_tasks", "tensorboard", "log_every")


@dataclass(frozen=True)
class Choice:
    name: str
    learner: Learner
    settings: Settings
    reads: Kind

    @property
    def entry_name(self) -> str:
        decoder = self.settings.decoder
        return self.name if decoder == "lstm" else f"{self.name}-{decoder}"

    def table(self) -> dict[str, Any]:
        """Every setting. The learner's own are in a table, so that no other learner takes them."""
        own = dataclasses.asdict(self.learner.settings)
        return dataclasses.asdict(self.settings) | ({self.name: own} if own else {})

    def declared(self, precision: str, stored_views: int) -> dict[str, Any]:
        """The settings that decide the weights."""
        table = {key: value for key, value in self.table().items() if key not in _ONLY_FOR_WATCHING}
        views = stored_views if table.pop("augment") else 0
        if digest := source_digest(type(self.learner)):
            table["learner_digest"] = digest
        return table | {"learner": self.name, "precision": precision, "views": views}


def choose(learner: str | type[Learner], layers: Sequence[Layer]) -> Choice:
    name, learner_class = find_learner(learner)
    others = {key: each.Settings for key, each in LEARNERS.items()}
    shared, own = resolve_settings(layers, name, learner_class.Settings, others)
    reads = decoder_class(shared.decoder).reads
    if learner_class.needs_lstm and shared.decoder != "lstm":
        raise CicbenchError(
            f"{name.upper()} is defined only for the plain LSTM captioner. "
            "Use --set decoder=lstm, or another learner."
        )
    return Choice(name, learner_class(own), shared, reads)
