"""Training settings: a preset, then a config file, then single changes."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import resources
from typing import Any, Literal, get_type_hints

from cicbench.errors import CicbenchError, unknown
from cicbench.io.formats import read_toml
from cicbench.io.parsing import convert
from cicbench.learners.registry import LEARNERS
from cicbench.models.decoders import DECODERS
from cicbench.models.settings import Count, MostWords, Positive, without_numpy

Layer = tuple[object, Mapping[str, Any]]
"""Where some settings come from, and their values by name."""

_SIZES = {"embedding_size", "hidden_size", "cell_size", "attention_size"}
_IN_EVERY_LISTING = {"decoder", "group_by_length", "augment", "tensorboard", "log_every"}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The loop's own settings. Presets give those that have no default here.

    A new setting's default must keep training as it was, since older results lack the setting and
    are compared as if they had that default.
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


def preset(name: str) -> Layer:
    return f"Preset {name}", read_toml(resources.files(__package__) / "presets" / f"{name}.toml")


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

    def settings(self) -> Any:
        return convert(self.values, self.kind, f"Settings of {self.prefix}")


class SettingsReader:
    """Deals each layer's settings to the loop, the decoder and the learner. Later layers win."""

    def __init__(self, decoder: Section, learner: Section):
        self.loop, self.decoder, self.learner = Section("training", Settings), decoder, learner
        self._sections = [self.loop, decoder, learner]
        for section in (decoder, learner):
            if clash := section.types.keys() & {"decoder", *self.loop.types}:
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
            if not (is_shared or is_listing or key in optional):
                if is_repeat:
                    raise ignored(origin, name, f"beside {section.prefix}.{key}")
                if section not in self._sections:
                    chosen = f"the learner {self.learner.prefix} and the decoder"
                    raise ignored(origin, name, f"with {chosen} {self.decoder.prefix}")
                section.asked[key] = origin
            if not is_repeat:
                section.values[key] = value
                given.add((section, key))
        if "epochs" in self.loop.values:
            self.loop.values.setdefault("first_task_epochs", self.loop.values["epochs"])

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
        """Say whose a key with no prefix is. A listing has all the learner's in a table."""
        owners = [section for section in self._sections if key in section.types]
        if len(owners) > 1:
            owners = [each for each in owners if (each, key) not in given] or owners[:1]
        if len(owners) > 1 and not is_listing:
            raise CicbenchError(
                f"{origin}: both the decoder and the learner have a setting '{key}'. Say whose "
                f"you mean, as {self.decoder.prefix}.{key} or {self.learner.prefix}.{key}."
            )
        if not owners and key not in _SIZES:
            known = {name for section in self._sections for name in section.types}
            raise unknown("setting", key, {*known, *self._by_prefix} - {"learner"}, origin)
        return owners[0] if owners else self._by_prefix["lstm"]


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
