"""Training settings: a preset, then a config file, then single changes."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args, get_type_hints

from cicbench.errors import CicbenchError, unknown
from cicbench.learners.registry import LEARNERS
from cicbench.models.decoders import DECODERS
from cicbench.models.settings import (
    Count,
    CountOrZero,
    MostWords,
    NonNegative,
    Positive,
    without_numpy,
)
from cicbench.parsing import convert

Layer = tuple[object, Mapping[str, Any]]
"""Where some settings come from, and their values by name."""

_USERS_FIRST = {
    *("optimizer", "weight_decay", "clip_norm", "pick_by", "patience", "train_task_identity"),
    *("image_at", "normalize_features", "dropout"),
}
"""If a user's learner or decoder has one of these settings, the bare name means theirs."""
_IN_EVERY_LISTING = {"decoder", "group_by_length", "augment", "tensorboard", "log_every"}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The loop's own settings. Presets give those that have no default here.

    A new setting's default must change nothing, since earlier runs are taken to have had it.
    """

    batch_size: Count
    learning_rate: Positive
    epochs: CountOrZero
    """With 0, the learner goes straight to `end_task`."""
    first_task_epochs: CountOrZero
    """Follows `epochs`, unless it is given with it or after it."""
    max_words: MostWords
    """The longest caption that is decoded. Training captions are never cut."""
    learning_rate_schedule: Literal["constant", "linear"] = "constant"
    """With "linear", the learning rate falls to 0 over each task's epochs."""
    group_by_image: bool = False
    """Batch an image's captions together, and not by length, so that they can share its prefix."""
    group_by_length: bool = True
    """Batch captions of like length, which saves padding."""
    augment: bool = True
    """Draw from the stored views, if the features have any."""
    score_all_tasks: bool = False
    """Score every task's validation images at every epoch. It changes no weight."""
    tensorboard: bool = False
    log_every: Count = 50
    """The number of batches between two readings of the loss."""
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    weight_decay: NonNegative = 0.0
    """As in torch's optimizer of that name, but it spares the weights that the learner protects."""
    clip_norm: NonNegative = 0.0
    """The largest norm of a step's gradients, all together. With 0, they are never clipped."""
    pick_by: str = "bleu4"
    """What picks the epoch that is kept: a metric, "loss" or "last"."""
    patience: CountOrZero = 0
    """End a task after this many epochs in a row that are no better. With 0, none ends early."""
    train_task_identity: bool = True
    """If false, the loss and validation choose among all the words so far, and are told no task."""


def preset_file(name: str) -> Path:
    return Path(__file__).with_name("presets") / f"{name}.toml"


@dataclass(eq=False)
class Section:
    """The settings of the loop, the decoder or the learner, as the layers have given them."""

    prefix: str
    kind: type[Any]
    values: dict[str, Any] = field(default_factory=dict)
    is_users: bool = False

    @cached_property
    def types(self) -> dict[str, Any]:
        hints = get_type_hints(self.kind, include_extras=True)
        return {each.name: hints[each.name] for each in dataclasses.fields(self.kind)}

    def is_integer(self, key: str) -> bool:
        kind = get_type_hints(self.kind)[key]
        return {kind, *get_args(kind)} & {int, float} == {int}

    @cached_property
    def settings(self) -> Any:
        """An instance of `kind`. Ask for it only after the last layer."""
        return convert(self.values, self.kind, f"Settings of {self.prefix}")

    @property
    def at_default(self) -> set[str]:
        """The names of the settings that have their class's default."""
        return {
            each.name
            for each in dataclasses.fields(self.kind)
            if getattr(self.settings, each.name)
            == (each.default_factory() if callable(each.default_factory) else each.default)
        }


class LayeredSettings:
    """The settings of the loop, the decoder and the learner, read in layers. Later layers win."""

    def __init__(self, decoder: Section, learner: Section):
        self.loop, self.decoder, self.learner = Section("training", Settings), decoder, learner
        self._sections = [self.loop, decoder, learner]
        for section in (decoder, learner):
            if clash := section.types.keys() & {"decoder", *self.loop.types} - _USERS_FIRST:
                raise CicbenchError(
                    f"{section.prefix} must rename its setting '{min(clash)}': the loop has one."
                )
        others = [Section(name, kind.Settings) for name, kind in (DECODERS | LEARNERS).items()]
        self._by_prefix = {each.prefix: each for each in (*others, *self._sections)}
        self._by_prefix |= {"decoder": decoder, "learner": learner}

    def read(self, layer: Layer, may_set_learner: bool = True) -> None:
        """Take in one layer. The settings of other learners and decoders are checked and unused.

        Without `may_set_learner`, the learner's settings are only those in its own table.
        """
        origin, values = layer[0], without_numpy(dict(layer[1]))
        may_set_learner &= not values.keys() >= _IN_EVERY_LISTING  # a run's settings.toml
        if "epochs" in values:
            self.loop.values.pop("first_task_epochs", None)
        # A prefixed key is read last, so that it overrides a bare one.
        for prefix, key, value in sorted(self._flat(values, origin), key=lambda e: bool(e[0])):
            section = self._by_prefix.get(prefix) or self._owner(key, origin, may_set_learner)
            name = f"{prefix}.{key}".lstrip(".")
            convert(value, section.types[key], f"{origin}, {name}")  # to blame the right layer
            section.values[key] = value
        if "epochs" in self.loop.values:
            self.loop.values.setdefault("first_task_epochs", self.loop.values["epochs"])

    def find(self, name: str, origin: object) -> tuple[Section, str]:
        """Return the section and the key of a setting's name, which may have a prefix."""
        for prefix, key, _ in self._flat({name: None}, origin):
            return self._by_prefix.get(prefix) or self._owner(key, origin, True), key
        raise CicbenchError(f"{origin}: `trials` cannot tune the decoder. Make each one an entry.")

    def table(self) -> dict[str, Any]:
        """Return the settings in force, in a form that `read` takes back.

        The learner's are in a table, so that no other learner takes them. So is a built-in setting
        whose bare name means a user's.
        """
        table: dict[str, Any] = {}
        for prefix, key, value, _ in self._listed():
            (table.setdefault(prefix, {}) if prefix else table)[key] = value
        return table

    def defaults(self) -> list[str]:
        """Return the dotted names of the settings in `table` that have their defaults."""
        listed = self._listed()
        return [f"{prefix}.{key}".lstrip(".") for prefix, key, _, default in listed if default]

    def _listed(self) -> Iterator[tuple[str, str, Any, bool]]:
        users = {key for each in self._sections if each.is_users for key in each.types}
        for section in (self.decoder, self.loop, self.learner):
            defaults = section.at_default
            for key, value in dataclasses.asdict(section.settings).items():
                is_shadowed = key in users & _USERS_FIRST and not section.is_users
                prefix = section.prefix if section is self.learner or is_shadowed else ""
                # TOML has no None, so one that is not the default is written as `--set` reads it.
                written = "null" if value is None and key not in defaults else value
                yield prefix, key, written, key in defaults

    def _flat(self, values: Mapping[str, Any], origin: object) -> Iterator[tuple[str, str, Any]]:
        """Yield each setting's prefix, key and value, from `[ewc]` and `ewc.strength` alike."""
        for name, value in values.items():
            prefix, dot, key = name.partition(".")
            if name == "decoder" and not isinstance(value, dict):
                continue
            # A user's setting may be called `attention`, as a decoder is.
            is_setting = any(name in each.types for each in self._sections)
            if is_setting or prefix not in self._by_prefix:
                yield "", name, value
                continue
            place, known = f"{origin}, {prefix}", self._by_prefix[prefix].types
            table = convert({key: value} if dot else value, dict[str, Any], place)
            for inner, each in table.items():
                if inner not in known:
                    raise unknown("setting", inner, known, place)
                yield prefix, inner, each

    def _owner(self, key: str, origin: object, may_set_learner: bool) -> Section:
        """Find the section that a key with no prefix belongs to."""
        owners = [section for section in self._sections if key in section.types]
        if not may_set_learner:
            owners = [each for each in owners if each is not self.learner]
        if key in _USERS_FIRST:
            owners = [each for each in owners if each.is_users] or owners
        if len(owners) > 1:
            raise CicbenchError(
                f"{origin}: both the decoder and the learner have a setting '{key}'. Say whose "
                f"you mean, as {self.decoder.prefix}.{key} or {self.learner.prefix}.{key}."
            )
        # Presets and listings have the sizes of a built-in LSTM, whichever decoder is trained.
        built_in = self._by_prefix["attention" if may_set_learner else "lstm"]
        if owners or key in built_in.types:
            return [*owners, built_in][0]
        known = {name for section in self._sections for name in section.types}
        raise unknown("setting", key, {*known, *self._by_prefix} - {"learner"}, origin)
