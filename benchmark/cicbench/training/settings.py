"""Training settings: a preset, then a config file, then single changes."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any, get_type_hints

from cicbench.errors import CicbenchError, unknown
from cicbench.io.formats import read_toml
from cicbench.io.parsing import convert
from cicbench.models.checkpoint import MostWords
from cicbench.models.settings import Count, Positive, Width

Layer = tuple[object, Mapping[str, Any]]
"""Where some settings come from, and their values. A learner's may be in a table of its name."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What every learner shares. Presets give those that have no default here."""

    decoder: str = "lstm"
    embedding_size: Width = 256
    hidden_size: Width = 512
    cell_size: Width = 64
    """The attention decoder's size of each cell."""
    attention_size: Width = 64
    batch_size: Count
    learning_rate: Positive
    epochs: Count
    first_task_epochs: Count
    """Follows `epochs`, unless it is given with it or after it."""
    max_words: MostWords
    """The longest caption that is decoded. Training captions are never cut."""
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
    layers: Sequence[Layer], learner: str, own_class: type[Any], learners: Mapping[str, type[Any]]
) -> tuple[Settings, Any]:
    """Give the shared settings and the learner's own. Later layers win.

    `learners` has other learners' settings classes. Their tables are checked, then passed over.
    """
    if clash := _names(Settings) & _names(own_class):
        raise CicbenchError(f"{learner} must rename its setting '{min(clash)}': the loop has one.")
    classes = {**learners, learner: own_class}
    kinds = _kinds(Settings) | _kinds(own_class)
    values: dict[str, Any] = {}
    for origin, layer in layers:
        given = {key: value for key, value in layer.items() if key not in classes}
        _check_names(given, _names(Settings) | _names(own_class) | classes.keys(), origin)
        for name in classes.keys() & layer.keys():
            table = convert(layer[name], dict[str, Any], f"{origin}, {name}")
            _check_names(table, _names(classes[name]), f"{origin}, {name}")
            given |= table if name == learner else {}
        for key, value in given.items():  # here, so that a wrong one is blamed on its layer
            convert(value, kinds[key], f"{origin}, {key}")
        if "epochs" in given:
            given.setdefault("first_task_epochs", given["epochs"])
        values |= given
    return convert(values, Settings, "Settings"), convert(
        values, own_class, f"Settings of {learner}"
    )


def _names(settings_class: type[Any]) -> set[str]:
    return {field.name for field in dataclasses.fields(settings_class)}


def _kinds(settings_class: type[Any]) -> dict[str, Any]:
    return get_type_hints(settings_class, include_extras=True)


def _check_names(given: Collection[str], known: set[str], origin: object) -> None:
    for name in given:
        if name not in known:
            raise unknown("setting", name, known, origin)
