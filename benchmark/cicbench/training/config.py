"""The learner, decoder and settings that the user chose."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cicbench import hub
from cicbench.checkpoints.code import code_of, code_spec, test_time_code
from cicbench.code_digests import (
    code_digests,
    listed_digests,
    reload_if_edited,
    setting_digests,
    source_digest,
)
from cicbench.errors import CicbenchError
from cicbench.files import StrPath, content_digest
from cicbench.hub import HF_PREFIX
from cicbench.learners.learner import Learner
from cicbench.learners.registry import LEARNERS, find_learner
from cicbench.models.decoders import DECODERS, find_decoder
from cicbench.models.decoders.pixels import FROM_PIXELS
from cicbench.models.model import Model
from cicbench.models.pretrained import PretrainedSettings
from cicbench.parsing import convert
from cicbench.plugins import is_outside, reference_to
from cicbench.scoring.declaration import NO_TASK_SUFFIX
from cicbench.storage.formats import as_stored, read_toml, toml_bytes
from cicbench.storage.run_spec import RunSpec
from cicbench.training.settings import Layer, LayeredSettings, Section, Settings, preset_file

_OVERFIT_SETTINGS = {"batch_size": 15, "epochs": 300, "learning_rate": 1e-3, "augment": False}
_NOT_DECLARED = ["score_all_tasks", "tensorboard", "log_every", "augment"]
"""The first three change no weight, and `views` is declared in place of the last."""
_ONLY_SAVE_MEMORY = ["micro_batch_size", "gradient_checkpointing", "caption_batch_size"]
"""These settings of a pretrained model change only the rounding, so they are not declared."""


class Config:
    """A run's choices, checked as far as they can be without its data. Later `layers` win."""

    def __init__(
        self,
        preset: Path,
        learner: str | type[Learner],
        layers: Sequence[Layer],
        from_pixels: bool = False,
    ):
        layers = [(f"Preset {preset.stem}", read_toml(preset)), *layers]
        first, *layers = (_expanded(layer, learner) for layer in layers)
        named = [values.get("decoder") for _, values in (first, *layers)]
        for reference in (learner, *named):
            reload_if_edited(reference)
        kind = find_learner(learner)
        self.learner_name = name = str(learner) if learner in LEARNERS else kind.__name__
        decoder = find_decoder(["lstm", *(n for n in named if not isinstance(n, dict | None))][-1])
        if from_pixels and decoder is DECODERS["hf"]:
            decoder = DECODERS[FROM_PIXELS]
        _check_fit(kind, name, decoder)
        prefix = re.split("[:.]", reference_to(decoder, DECODERS).replace(FROM_PIXELS, "hf"))[-1]
        built_in = [each.Settings for each in LEARNERS.values()]
        self.layered = layered = LayeredSettings(
            Section(prefix, decoder.Settings, is_users=is_outside(decoder)),
            Section(name, kind.Settings, is_users=kind.Settings not in built_in),
        )
        layered.read(first, may_set_learner=False)
        for layer in [(f"The preset of {decoder.__name__}", decoder.preset), *layers]:
            layered.read(layer)
        changed = layered.decoder.types.keys() - layered.decoder.at_default
        if kind.has_own_adapters and (unused := changed & {"lora_rank", "lora_alpha"}):
            raise CicbenchError(
                f"{name} trains adapters of its own, which {min(unused)} does not change. Leave it "
                f"out, and set {name}.rank and {name}.scale."
            )
        self.settings: Settings = layered.loop.settings
        self.learner = kind(layered.learner.settings)
        self.test_time_code = test_time_code(self.learner)
        self.decoder, self.decoder_settings = decoder, layered.decoder.settings
        self.decoder_code = code_of(decoder, DECODERS, self.decoder_settings)

    @property
    def old_data(self) -> bool | None:
        """The learner's declaration. A built-in learner's does not cover a user's subclass."""
        kind = type(self.learner)
        owner = next(base for base in kind.__mro__ if "old_data" in vars(base))
        return kind.old_data if is_outside(owner) == is_outside(kind) else None

    @property
    def entry_name(self) -> str:
        label = self.decoder.label(self.decoder_settings)
        decoder = label or self.decoder_code.reference.rpartition(":")[2]
        name = self.learner_name if decoder == "lstm" else f"{self.learner_name}-{decoder}"
        return name if self.settings.train_task_identity else f"{name}-trained{NO_TASK_SUFFIX}"

    def table(self) -> dict[str, Any]:
        """Return every setting in force, as `--config` reads them."""
        return {"decoder": self.decoder_code.reference, **self.layered.table()}

    def listing(self, benchmark: str) -> str:
        """Return the text of a run's settings.toml."""
        heading = f"# {self.learner_name} on {benchmark}. Give this file to --config.\n"
        return heading + toml_bytes(self.table()).decode()

    def spec(
        self, precision: str, files: Sequence[StrPath], stored_views: int, init: StrPath | None
    ) -> RunSpec:
        """Describe the settings, code and files that determine the weights."""
        is_pretrained = isinstance(self.decoder_settings, PretrainedSettings)
        undeclared = _NOT_DECLARED + (_ONLY_SAVE_MEMORY if is_pretrained else [])
        table = {key: value for key, value in self.table().items() if key not in undeclared}
        digests = {"base": hub.file_digests(self.decoder_settings.base)} if is_pretrained else {}
        users = [each for each in (self.layered.learner, self.layered.decoder) if each.is_users]
        named = {each.prefix: asdict(each.settings) for each in users}
        if inputs := setting_digests(named, Path()):
            digests["inputs"] = inputs
        if init:
            table["init_digest"] = content_digest(Path(init))
        if files:
            digests["files"] = listed_digests(files)
            table["files"] = list(digests["files"])
        for part, kind in (("learner", type(self.learner)), ("decoder", self.decoder)):
            code = code_spec(part, source_digest(kind), code_digests(kind))
            table, digests = table | code.settings, digests | code.digests
        views = stored_views if self.settings.augment else 0
        table |= {"learner": self.learner_name, "precision": precision, "views": views}
        defaults = [key for key in self.layered.defaults() if key not in undeclared]
        return RunSpec(settings=as_stored(table), defaults=defaults, digests=digests)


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
    """Resolve the training configuration."""
    layers: list[Layer] = [("--overfit", _OVERFIT_SETTINGS)] if overfit else []
    layers += [(config, read_toml(Path(config)))] if config else []
    own = dict(settings or {})
    own |= {"decoder": decoder} if decoder else {}
    own |= {} if task_identity else {"training.train_task_identity": False}
    return Config(preset_file(preset_name), learner, [*layers, ("--set", own)], from_pixels)


def _check_fit(learner: type[Learner], name: str, decoder: type[Model]) -> None:
    if learner.needs_lstm and not issubclass(decoder, DECODERS["lstm"]):
        raise CicbenchError(
            f"{name.upper()} is defined only for the plain LSTM captioner. "
            "Use --decoder lstm, or another learner."
        )
    if lacking := [method for method in learner.needs_methods if not hasattr(decoder, method)]:
        raise CicbenchError(
            f"{name} needs a decoder with the method `{lacking[0]}`, and {decoder.__name__} has "
            "none. Use --decoder lstm, or another learner."
        )
    if learner.needs_pretrained and decoder.from_scratch is not False:
        raise CicbenchError(
            f"{name} is defined only for a pretrained model. Use --decoder gpt2 or hf:MODEL."
        )


def _expanded(layer: Layer, learner: str | type[Learner]) -> Layer:
    """Apply the learner's table `[with.NAME]`, and write `hf:MODEL` as a decoder and its `base`."""
    origin, values = layer[0], dict(layer[1])
    by_learner = convert(values.pop("with", {}), dict[str, dict[str, Any]], f"{origin}, with")
    for name in sorted(by_learner.keys() - {*LEARNERS, learner}):
        if not isinstance(learner, str):
            raise CicbenchError(f"{origin} has [with.{name}], so give the learner as module:Class.")
        try:
            find_learner(name)  # it may be another of the user's learners, or a misspelling
        except CicbenchError as error:
            raise CicbenchError(f"{origin}, with: {error}") from error
    values |= by_learner.get(str(learner), {})
    decoder = values.get("decoder")
    if isinstance(decoder, str) and decoder.startswith(HF_PREFIX):
        values |= {"decoder": "hf", "base": decoder.removeprefix(HF_PREFIX)}
    return origin, values
