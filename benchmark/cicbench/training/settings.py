"""Training settings: a preset, then a config file, then single changes."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any, Literal, get_type_hints

from cicbench.errors import CicbenchError, unknown
from cicbench.io.formats import read_toml
from cicbench.io.parsing import convert
from cicbench.learners.registry import LEARNERS
from cicbench.models.decoders import DECODERS
from cicbench.models.settings import Count, MostWords, Positive
from cicbench.notices import notice

Layer = tuple[object, Mapping[str, Any]]
"""Where some settings come from, and their values. A learner's may be in a table of its name."""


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


def resolve_settings(
    layers: Sequence[Layer], decoder: type[Any], learner: type[Any], learner_name: str
) -> tuple[Settings, Any, Any]:
    """Give the loop's settings, the decoder's and the learner's. Later layers win.

    One preset or plan serves several models and methods. So the LSTM's settings, and the tables
    of the other built-in learners, are checked and then passed over.
    """
    loop_names = {"decoder", *_names(Settings)}
    for kind in (decoder, learner):
        if clash := loop_names & _names(kind.Settings):
            raise CicbenchError(
                f"{kind.__name__} must rename its setting '{min(clash)}': the loop has one."
            )
    tables = {name: each.Settings for name, each in {**LEARNERS, learner_name: learner}.items()}
    kinds: dict[str, Any] = {"decoder": Any}
    for each in (DECODERS["lstm"], decoder):
        kinds |= _kinds(each.Settings)
    own_kinds, taken = _kinds(learner.Settings), loop_names | _names(decoder.Settings)
    kinds |= _kinds(Settings)

    shared: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for origin, layer in layers:
        flat, by_learner = _split_tables(layer, tables, origin)
        table = by_learner.get(learner_name, {})
        _check_names(flat, kinds.keys() | own_kinds.keys() | tables.keys(), origin)
        for key in sorted((flat.keys() & own_kinds.keys()) - table.keys()):
            if key in taken:
                notice(
                    f"{origin}: '{key}' is the decoder's. The learner's is {learner_name}.{key}."
                )
            else:
                table[key] = flat.pop(key)
        flat = {key: value for key, value in flat.items() if key in kinds}
        # Each is converted here, so that a wrong one is blamed on its layer.
        for values, types in ((flat, kinds), (table, own_kinds)):
            for key, value in values.items():
                convert(value, types[key], f"{origin}, {key}")
        if "epochs" in flat:
            flat.setdefault("first_task_epochs", flat["epochs"])
        shared |= flat
        own |= table
    return (
        convert(shared, Settings, "Settings"),
        convert(shared, decoder.Settings, f"Settings of {decoder.__name__}"),
        convert(own, learner.Settings, f"Settings of {learner_name}"),
    )


def _split_tables(
    layer: Mapping[str, Any], tables: Mapping[str, type[Any]], origin: object
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Give a layer's plain settings, and each learner's, from `[ewc]` or from `ewc.strength`."""
    flat: dict[str, Any] = {}
    by_learner: dict[str, dict[str, Any]] = {}
    for key, value in layer.items():
        name, dot, inner = key.partition(".")
        if name in tables:
            table = convert({inner: value} if dot else value, dict[str, Any], f"{origin}, {name}")
            _check_names(table, _names(tables[name]), f"{origin}, {name}")
            by_learner.setdefault(name, {}).update(table)
        else:
            flat[key] = value
    return flat, by_learner


def at_default(settings: Any) -> list[str]:
    """Name the fields of a settings object that have their class's default."""
    return [
        field.name
        for field in dataclasses.fields(settings)
        if getattr(settings, field.name)
        == (field.default_factory() if callable(field.default_factory) else field.default)
    ]


def _names(settings_class: type[Any]) -> set[str]:
    return {field.name for field in dataclasses.fields(settings_class)}


def _kinds(settings_class: type[Any]) -> dict[str, Any]:
    return get_type_hints(settings_class, include_extras=True)


def _check_names(given: Collection[str], known: set[str], origin: object) -> None:
    for name in given:
        if name not in known:
            raise unknown("setting", name, known, origin)
