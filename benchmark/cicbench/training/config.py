"""The learner, decoder and settings that the user chose."""

import dataclasses
import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cicbench.checkpoints.code import Code, decoder_code, test_time_code
from cicbench.errors import CicbenchError
from cicbench.hub import HF_PREFIX
from cicbench.io.code_digest import source_digest
from cicbench.io.formats import as_stored
from cicbench.learners.learner import Learner
from cicbench.learners.registry import LEARNERS, find_learner
from cicbench.models.decoder import Decoder
from cicbench.models.decoders import DECODERS, find_decoder
from cicbench.models.model import Model
from cicbench.models.pretrained import PretrainedModel
from cicbench.plugins import reference_to
from cicbench.training.settings import Layer, Section, Settings, SettingsReader, at_default, ignored

_ONLY_FOR_WATCHING = ("score_all_tasks", "tensorboard", "log_every")


@dataclass(frozen=True)
class Config:
    learner_name: str
    learner: Learner
    test_time_code: Code | None
    decoder: type[Model]
    decoder_settings: Any
    decoder_code: Code
    settings: Settings
    asked: dict[str, object]
    """The loop's settings that were given for this run alone, and where."""

    @property
    def entry_name(self) -> str:
        label = self.decoder.label(self.decoder_settings)
        decoder = label or self.decoder_code.reference.rpartition(":")[2]
        return self.learner_name if decoder == "lstm" else f"{self.learner_name}-{decoder}"

    def table(self) -> dict[str, Any]:
        """Give every setting. The learner's are in a table, so that no other learner takes them."""
        own = _values(self.learner.settings)
        return {
            "decoder": self.decoder_code.reference,
            **_values(self.decoder_settings),
            **dataclasses.asdict(self.settings),
            **({self.learner_name: own} if own else {}),
        }

    def declared(self, precision: str, stored_views: int) -> dict[str, Any]:
        """Give the declaration's `settings`, which decide the weights, and its `defaults`."""
        table = {key: value for key, value in self.table().items() if key not in _ONLY_FOR_WATCHING}
        views = stored_views if table.pop("augment") else 0
        for part, kind in (("learner", type(self.learner)), ("decoder", self.decoder)):
            table[f"{part}_digest"] = source_digest(kind) or None
        shared = [*at_default(self.decoder_settings), *at_default(self.settings)]
        own = [f"{self.learner_name}.{key}" for key in at_default(self.learner.settings)]
        table |= {"learner": self.learner_name, "precision": precision, "views": views}
        return {"settings": as_stored(table), "defaults": [k for k in shared if k in table] + own}


def configure(
    learner: str | type[Learner], layers: Sequence[Layer], own: Sequence[Layer] = ()
) -> Config:
    """Check all that can be checked of a run without its data.

    The `layers`, of which the preset is first, may serve other runs too. The run's `own` come
    after them, and a setting there that would do nothing is refused.
    """
    layers, own = list(map(_with_base, layers)), list(map(_with_base, own))
    kind = find_learner(learner)
    name = str(learner) if learner in LEARNERS else kind.__name__
    named = [values.get("decoder") for _, values in (*layers, *own)]
    decoder = find_decoder(["lstm", *(n for n in named if not isinstance(n, dict | None))][-1])
    if kind.needs_lstm and not issubclass(decoder, DECODERS["lstm"]):
        raise CicbenchError(
            f"{name.upper()} is defined only for the plain LSTM captioner. "
            "Use --decoder lstm, or another learner."
        )
    if kind.needs_pretrained and decoder.from_scratch is not False:
        raise CicbenchError(
            f"{name} is defined only for a pretrained model. Use --decoder gpt2 or hf:MODEL."
        )
    layers.insert(1, (f"The preset of {decoder.__name__}", decoder.preset))
    prefix = re.split("[:.]", reference_to(decoder, DECODERS))[-1]
    reader = SettingsReader(Section(prefix, decoder.Settings), Section(name, kind.Settings))
    for layer in layers:
        reader.read(layer, is_shared=True)
    for layer in own:
        reader.read(layer, is_shared=False)
    settings, decoder_settings = reader.loop.settings(), reader.decoder.settings()
    _refuse_idle(reader, decoder, kind)
    changed = _values(decoder_settings).keys() - set(at_default(decoder_settings))
    if kind.has_own_adapters and (unused := changed & {"lora_rank", "lora_alpha"}):
        raise CicbenchError(
            f"{name} trains adapters of its own, which {min(unused)} does not change. Leave it "
            f"out, and set {name}.rank and {name}.scale."
        )
    made = _new_learner(kind, reader.learner.settings())
    return Config(
        learner_name=name,
        learner=made,
        test_time_code=test_time_code(made),
        decoder=decoder,
        decoder_settings=decoder_settings,
        decoder_code=decoder_code(decoder, decoder_settings),
        settings=settings,
        asked=reader.loop.asked,
    )


def _with_base(layer: Layer) -> Layer:
    """`hf:MODEL` is short for the decoder `hf` with that `base`."""
    origin, values = layer
    decoder = values.get("decoder")
    if not (isinstance(decoder, str) and decoder.startswith(HF_PREFIX)):
        return layer
    if "base" in values:
        raise ignored(origin, "base", f"with the decoder {decoder}")
    return origin, {**values, "decoder": "hf", "base": decoder.removeprefix(HF_PREFIX)}


def _refuse_idle(reader: SettingsReader, decoder: type[Model], learner: type[Learner]) -> None:
    """Refuse a setting that was asked for, but that the rest of the run leaves nothing to do."""
    loop, own = reader.loop.settings(), reader.learner.settings()
    idle = []
    if loop.group_by_image and loop.group_by_length:
        idle.append((reader.loop, "group_by_length", "while group_by_image is true"))
    if decoder is DECODERS["lstm"]:
        for key in ("cell_size", "attention_size"):
            idle.append((reader.decoder, key, "without --decoder attention"))
    if issubclass(decoder, PretrainedModel):
        idle.append((reader.loop, "max_words", "with a pretrained model: set max_new_tokens"))
    if learner is LEARNERS["lwf"] and own.freeze_embeddings and not issubclass(decoder, Decoder):
        idle.append((reader.learner, "freeze_embeddings", "with a model of no word embeddings"))
    for section, key, reason in idle:
        if key in section.asked:
            raise ignored(section.asked[key], key, reason)


def _new_learner(kind: type[Learner], settings: Any) -> Learner:
    if hasattr(kind, "gates") and kind.use_task is Learner.use_task:
        raise CicbenchError(
            f"{kind.__name__} has `gates`, which cicbench never calls, so its checkpoints would "
            "caption without them. Return them from `task_tensors`, and apply them in `use_task`, "
            "as the learner `ratt` does. If `gates` is for something else, rename it."
        )
    if getattr(kind, "keeps_old_data", False):
        raise CicbenchError(
            f"{kind.__name__} sets `keeps_old_data`, which declares nothing and fills no "
            "`lesson.earlier`. Take it out, keep each task's images with `lesson.memory.keep`, "
            "and get them back with `lesson.memory.examples(task)`."
        )
    if len(inspect.signature(kind).parameters) and hasattr(made := kind(settings), "state"):
        return made
    raise CicbenchError(
        f"{kind.__name__}.__init__ must take `settings`, and call super().__init__(settings)."
    )


def _values(settings: Any) -> dict[str, Any]:
    """TOML has no None, so one that is not the default is written as `--set` reads it."""
    defaults = at_default(settings)
    return {
        key: "null" if value is None and key not in defaults else value
        for key, value in dataclasses.asdict(settings).items()
    }
