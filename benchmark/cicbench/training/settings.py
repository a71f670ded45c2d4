"""Training settings: a preset, then a config file, then single changes."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import resources
from typing import Any, Literal, get_type_hints

from cicbench.errors import CicbenchError, unknown
from cicbench.learners.registry import LEARNERS
from cicbench.models.decoders import DECODERS
from cicbench.models.settings import (
    Count,
    CountOrZero,
    MostWords,
    NonNegative,
    Positive,
    opt_in,
    opt_in_names,
    undeclared_names,
    without_numpy,
)
from cicbench.parsing import convert
from cicbench.storage.formats import read_toml

Layer = tuple[object, Mapping[str, Any]]
"""Where some settings come from, and their values by name."""

_SIZES = {"embedding_size", "hidden_size", "cell_size", "attention_size"}
_IN_EVERY_LISTING = {"decoder", "group_by_length", "augment", "tensorboard", "log_every"}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The loop's own settings. Presets give those that have no default here.

    A new setting must be `opt_in`, so that runs from before it still resume and pool.
    """

    batch_size: Count
    learning_rate: Positive
    epochs: Count
    first_task_epochs: Count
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
    """Batches between looks at the loss."""
    optimizer: Literal["adam", "adamw", "sgd"] = opt_in("adam")
    weight_decay: NonNegative = opt_in(0.0)
    """As in torch's optimizer of that name, but it spares the weights that the learner protects."""
    clip_norm: NonNegative = opt_in(0.0)
    """The largest norm of a step's gradients, all together. With 0, they are never clipped."""
    pick_by: str = opt_in("bleu4")
    """What picks the epoch that is kept: a metric, "loss" or "last"."""
    patience: CountOrZero = opt_in(0)
    """End a task after this many epochs in a row that are no better. With 0, none ends early."""
    train_task_identity: bool = opt_in(True)
    """If false, the loss and validation choose among all the words so far, and are told no task."""


def preset(name: str, learner: object = None) -> Layer:
    """A preset's table `[with.NAME]` has the loop's settings that were tuned for that learner."""
    values = read_toml(resources.files(__package__) / "presets" / f"{name}.toml")
    tuned = values.pop("with", {}).get(learner, {})
    return f"Preset {name}", values | tuned


@dataclass(eq=False)
class Section:
    """The settings of the loop, the decoder or the learner, as the layers have given them."""

    prefix: str
    kind: type[Any]
    values: dict[str, Any] = field(default_factory=dict)
    asked: dict[str, object] = field(default_factory=dict)
    """The settings that were given for this run alone, and where."""

    @cached_property
    def types(self) -> dict[str, Any]:
        hints = get_type_hints(self.kind, include_extras=True)
        return {each.name: hints[each.name] for each in dataclasses.fields(self.kind)}

    @cached_property
    def settings(self) -> Any:
        """An instance of `kind`. Ask for it only after the last layer."""
        return convert(self.values, self.kind, f"Settings of {self.prefix}")


class LayeredSettings:
    """The settings of the loop, the decoder and the learner, read in layers. Later layers win."""

    def __init__(self, decoder: Section, learner: Section):
        self.loop, self.decoder, self.learner = Section("training", Settings), decoder, learner
        self._sections = [self.loop, decoder, learner]
        for section in (decoder, learner):
            if clash := section.types.keys() & {"decoder", *self.loop.types} - opt_in_names(
                Settings
            ):
                raise CicbenchError(
                    f"{section.prefix} must rename its setting '{min(clash)}': the loop has one."
                )
        others = [Section(name, kind.Settings) for name, kind in (DECODERS | LEARNERS).items()]
        self._by_prefix = {each.prefix: each for each in (*others, *self._sections)}
        self._by_prefix |= {"decoder": decoder, "learner": learner}

    def read(self, layer: Layer, is_shared: bool) -> None:
        """Take in one layer. Only one that `is_shared` by several runs may hold others' settings.

        A run's settings.toml is shared wherever it is given, since it lists every setting.
        """
        origin, values = layer[0], without_numpy(dict(layer[1]))
        is_listing = values.keys() >= _IN_EVERY_LISTING
        # The four sizes, given together, describe a word-level model for any decoder.
        optional = {*_SIZES, "max_words"} if values.keys() >= _SIZES else set()
        if "epochs" in values:
            self.loop.values.pop("first_task_epochs", None)
        given: set[tuple[Section, str]] = set()
        # Those with a prefix come first, since they tell whose a bare key is.
        for prefix, key, value in sorted(self._flat(values, origin), key=lambda each: not each[0]):
            if prefix:
                section = self._by_prefix[prefix]
            else:
                section = self._owner(key, origin, given, is_listing)
            name = f"{prefix}.{key}".lstrip(".")
            convert(value, section.types[key], f"{origin}, {name}")  # to blame the right layer
            is_repeat = (section, key) in given
            is_own = not (is_shared or is_listing or key in optional)
            if is_repeat and (is_own or is_listing):
                raise ignored(origin, name, f"beside {section.prefix}.{key}")
            may_be_for_others = is_listing or (not is_own and (prefix or key in _SIZES))
            if section not in self._sections and not may_be_for_others:
                chosen = f"the learner {self.learner.prefix} and the decoder {self.decoder.prefix}"
                raise ignored(origin, name, f"with {chosen}")
            if not is_repeat:
                section.values[key] = value
                section.asked |= {key: origin} if is_own else {}
                given.add((section, key))
        if "epochs" in self.loop.values:
            self.loop.values.setdefault("first_task_epochs", self.loop.values["epochs"])

    def table(self, only_declared: bool = False) -> dict[str, Any]:
        """Give the settings in force, in a form that `read` takes back.

        The learner's are in a table, so that no other learner takes them. So is an opt-in setting
        whose name alone would mean a user's.
        """
        table: dict[str, Any] = {}
        for name, section, key, value in self._listed():
            if not (only_declared and key in undeclared_names(section.settings)):
                place = table if name == key else table.setdefault(section.prefix, {})
                place[key] = value
        return table

    def defaults(self) -> list[str]:
        """Name the settings in `table` that have their defaults, but for the opt-in ones."""
        return [
            name
            for name, section, key, _ in self._listed()
            if key in at_default(section.settings) and key not in opt_in_names(section.kind)
        ]

    def _listed(self) -> Iterator[tuple[str, Section, str, Any]]:
        for section in (self.decoder, self.loop, self.learner):
            taken = {key for each in self._sections if each is not section for key in each.types}
            shadowed, defaults = taken & opt_in_names(section.kind), at_default(section.settings)
            for key, value in dataclasses.asdict(section.settings).items():
                has_prefix = section is self.learner or key in shadowed
                # TOML has no None, so one that is not the default is written as `--set` reads it.
                written = "null" if value is None and key not in defaults else value
                yield f"{section.prefix}.{key}" if has_prefix else key, section, key, written

    def _flat(self, values: Mapping[str, Any], origin: object) -> Iterator[tuple[str, str, Any]]:
        """Give each setting's prefix, key and value, from `[ewc]` and `ewc.strength` alike."""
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
            for inner, each in convert(
                {key: value} if dot else value, dict[str, Any], place
            ).items():
                if inner not in known:
                    raise unknown("setting", inner, known, place)
                yield prefix, inner, each

    def _owner(
        self, key: str, origin: object, given: set[tuple[Section, str]], is_listing: bool
    ) -> Section:
        """Say whose a key with no prefix is."""
        owners = [section for section in self._sections if key in section.types]
        if is_listing:  # it has all the learner's settings in a table
            owners = [each for each in owners if each is not self.learner] or owners
        owners = [each for each in owners if key not in opt_in_names(each.kind)] or owners
        owners = [each for each in owners if (each, key) not in given] or owners[:1]
        if len(owners) > 1:
            raise CicbenchError(
                f"{origin}: both the decoder and the learner have a setting '{key}'. Say whose "
                f"you mean, as {self.decoder.prefix}.{key} or {self.learner.prefix}.{key}."
            )
        if owners or key in self._by_prefix["lstm"].types:
            return [*owners, self._by_prefix["lstm"]][0]
        known = {name for section in self._sections for name in section.types}
        raise unknown("setting", key, {*known, *self._by_prefix} - {"learner"}, origin)


def ignored(origin: object, key: str, reason: str) -> CicbenchError:
    return CicbenchError(f"{origin}: leave out {key}, which would do nothing {reason}.")


def at_default(settings: Any) -> list[str]:
    """Name the fields of a settings object that have their class's default."""
    return [
        field.name
        for field in dataclasses.fields(settings)
        if getattr(settings, field.name)
        == (field.default_factory() if callable(field.default_factory) else field.default)
    ]
