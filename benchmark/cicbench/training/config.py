"""The learner, decoder and settings that the user chose."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cicbench import hub
from cicbench.checkpoints.code import Code, code_spec, decoder_code, test_time_code
from cicbench.code_digests import code_digests, listed_digests, reload_if_edited, source_digest
from cicbench.errors import CicbenchError
from cicbench.files import StrPath, content_digest
from cicbench.hub import HF_PREFIX
from cicbench.learners.learner import Learner
from cicbench.learners.registry import LEARNERS, find_learner
from cicbench.models.decoder import Decoder
from cicbench.models.decoders import DECODERS, find_decoder
from cicbench.models.decoders.pixels import FROM_PIXELS
from cicbench.models.model import Model
from cicbench.models.pretrained import PretrainedModel, PretrainedSettings
from cicbench.models.settings import opt_in_names
from cicbench.plugins import reference_to
from cicbench.scoring.declaration import NO_TASK_SUFFIX
from cicbench.storage.formats import as_stored, read_toml, toml_bytes
from cicbench.storage.run_spec import RunSpec
from cicbench.training.settings import (
    Layer,
    LayeredSettings,
    Section,
    Settings,
    at_default,
    ignored,
    preset,
)

_OVERFIT_SETTINGS = {"batch_size": 15, "epochs": 300, "learning_rate": 1e-3, "augment": False}
_NOT_DECLARED = ("score_all_tasks", "tensorboard", "log_every", "augment")
"""The first three change no weight, and `views` is declared in place of the last."""


@dataclass(frozen=True)
class Config:
    learner_name: str
    learner: Learner
    test_time_code: Code | None
    decoder: type[Model]
    decoder_code: Code
    layered: LayeredSettings

    @property
    def settings(self) -> Settings:
        settings: Settings = self.layered.loop.settings
        return settings

    @property
    def decoder_settings(self) -> Any:
        return self.layered.decoder.settings

    @property
    def entry_name(self) -> str:
        label = self.decoder.label(self.decoder_settings)
        decoder = label or self.decoder_code.reference.rpartition(":")[2]
        name = self.learner_name if decoder == "lstm" else f"{self.learner_name}-{decoder}"
        return name if self.settings.train_task_identity else f"{name}-trained{NO_TASK_SUFFIX}"

    def table(self) -> dict[str, Any]:
        """Give every setting in force, as `--config` reads them."""
        return {"decoder": self.decoder_code.reference, **self.layered.table()}

    def listing(self, benchmark: str) -> str:
        """Give the text of a run's settings.toml."""
        heading = f"# {self.learner_name} on {benchmark}. Give this file to --config.\n"
        return heading + toml_bytes(self.table()).decode()

    def spec(
        self, precision: str, stored_views: int, files: Sequence[StrPath], init: StrPath | None
    ) -> RunSpec:
        """Give the settings, code and files that decide the weights."""
        table: dict[str, Any] = {"decoder": self.decoder_code.reference}
        table |= self.layered.table(only_declared=True)
        for key in _NOT_DECLARED:
            del table[key]
        digests = {}
        if init:
            table["init_digest"] = content_digest(Path(init))
        if files:
            digests["files"] = listed_digests(files)
            table["files"] = list(digests["files"])
        for part, kind in (("learner", type(self.learner)), ("decoder", self.decoder)):
            code = code_spec(part, source_digest(kind), code_digests(kind))
            table, digests = table | code.settings, digests | code.digests
        if isinstance(self.decoder_settings, PretrainedSettings):
            digests["base"] = hub.file_digests(self.decoder_settings.base)
        views = stored_views if self.settings.augment else 0
        table |= {"learner": self.learner_name, "precision": precision, "views": views}
        defaults = [key for key in self.layered.defaults() if key not in _NOT_DECLARED]
        return RunSpec(settings=as_stored(table), defaults=defaults, digests=digests)


def configure(
    learner: str | type[Learner],
    layers: Sequence[Layer],
    own: Sequence[Layer] = (),
    from_pixels: bool = False,
) -> Config:
    """Check all that can be checked of a run without its data.

    The `layers`, of which the preset is first, may serve other runs too. The run's `own` come
    after them, and a setting there that would do nothing is refused.
    """
    layers, own = list(map(_with_base, layers)), list(map(_with_base, own))
    for reference in (learner, *(values.get("decoder") for _, values in (*layers, *own))):
        reload_if_edited(reference)
    kind = find_learner(learner)
    name = str(learner) if learner in LEARNERS else kind.__name__
    named = [values.get("decoder") for _, values in (*layers, *own)]
    decoder = find_decoder(["lstm", *(n for n in named if not isinstance(n, dict | None))][-1])
    if from_pixels and decoder is DECODERS["hf"]:
        decoder = DECODERS[FROM_PIXELS]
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
    prefix = re.split("[:.]", reference_to(decoder, DECODERS).replace(FROM_PIXELS, "hf"))[-1]
    layered = LayeredSettings(Section(prefix, decoder.Settings), Section(name, kind.Settings))
    for layer in layers:
        layered.read(layer, is_shared=True)
    for layer in own:
        layered.read(layer, is_shared=False)
    decoder_settings = layered.decoder.settings
    _refuse_idle(layered, decoder, kind)
    changed = layered.decoder.types.keys() - set(at_default(decoder_settings))
    if kind.has_own_adapters and (unused := changed & {"lora_rank", "lora_alpha"}):
        raise CicbenchError(
            f"{name} trains adapters of its own, which {min(unused)} does not change. Leave it "
            f"out, and set {name}.rank and {name}.scale."
        )
    made = _new_learner(kind, layered.learner.settings)
    return Config(
        learner_name=name,
        learner=made,
        test_time_code=test_time_code(made),
        decoder=decoder,
        decoder_code=decoder_code(decoder, decoder_settings),
        layered=layered,
    )


def configure_run(
    preset_name: str,
    learner: str | type[Learner] = "ft",
    *,
    decoder: str | type[Model] | None = None,
    settings: Mapping[str, Any] | None = None,
    config: StrPath | None = None,
    overfit: int | None = None,
    task_identity: bool = True,
    from_pixels: bool = False,
) -> Config:
    """Give what these arguments of `train` come to."""
    layers: list[Layer] = [preset(preset_name, learner)]
    layers += [("--overfit", _OVERFIT_SETTINGS)] if overfit else []
    layers += [(config, read_toml(Path(config)))] if config else []
    own = dict(settings or {})
    if decoder and own.setdefault("decoder", decoder) != decoder:
        raise ignored("--set", "decoder", "beside --decoder")
    if not task_identity and own.setdefault("train_task_identity", False) not in (False, "false"):
        raise ignored("--set", "train_task_identity", "beside --no-task-identity")
    chosen = configure(learner, layers, [("--set", own)], from_pixels)
    if overfit and (idle := chosen.layered.loop.asked.keys() & {"pick_by", "patience"}):
        raise ignored("--set", min(idle), "with --overfit, which keeps the last epoch")
    return chosen


def _with_base(layer: Layer) -> Layer:
    """`hf:MODEL` is short for the decoder `hf` with that `base`."""
    origin, values = layer
    decoder = values.get("decoder")
    if not (isinstance(decoder, str) and decoder.startswith(HF_PREFIX)):
        return layer
    if "base" in values:
        raise ignored(origin, "base", f"with the decoder {decoder}")
    return origin, {**values, "decoder": "hf", "base": decoder.removeprefix(HF_PREFIX)}


def _refuse_idle(layered: LayeredSettings, decoder: type[Model], learner: type[Learner]) -> None:
    """Refuse a setting that was asked for, but that the rest of the run leaves nothing to do."""
    loop, own = layered.loop.settings, layered.learner.settings
    idle = []
    if loop.group_by_image and loop.group_by_length:
        idle.append((layered.loop, "group_by_length", "while group_by_image is true"))
    if decoder is DECODERS["lstm"]:
        for key in ("cell_size", "attention_size"):
            idle.append((layered.decoder, key, "without --decoder attention"))
    if issubclass(decoder, PretrainedModel):
        idle.append((layered.loop, "max_words", "with a pretrained model: set max_new_tokens"))
    if learner is LEARNERS["lwf"] and own.freeze_embeddings and not issubclass(decoder, Decoder):
        idle.append((layered.learner, "freeze_embeddings", "with a model of no word embeddings"))
    if "memory_total" in opt_in_names(own) and own.memory_total:
        idle.append((layered.learner, "memory", "beside memory_total"))
    if loop.pick_by == "last" and loop.patience:
        idle.append((layered.loop, "patience", "while pick_by is last"))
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
