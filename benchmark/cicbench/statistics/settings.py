"""The settings that entries declare."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from cicbench.errors import CicbenchError, unknown
from cicbench.scoring.declaration import Declaration
from cicbench.statistics.scores import Scores
from cicbench.storage.run_spec import CODE_KEYS, RunSpec, flat_settings

_NOT_OF_TRAINING = ("learner", "init_digest", "sweep", *CODE_KEYS)


def declared_settings(declaration: Declaration | None) -> dict[str, Any]:
    """Return all that an entry declares, by the names that `Declaration.differences` uses."""
    if declaration is None:
        return {}
    declared = flat_settings(declaration.spec.facts | {"settings": declaration.settings})
    # Of the two budgets, the one that is not in force still has its default.
    has_total = any(value for name, value in declared.items() if name.endswith("memory_total"))
    idle = "memory" if has_total else "memory_total"
    return {
        name: str(value) if isinstance(value, list) else value
        for name, value in declared.items()
        if value is not None and name.rpartition(".")[2] != idle
    }


def find_setting(declaration: Declaration | None, key: str) -> dict[str, Any]:
    """Find a setting by its name, with or without its learner's, as `memory` or `replay.memory`."""
    declared = declared_settings(declaration)
    found = {name: value for name, value in declared.items() if f".{name}".endswith(f".{key}")}
    # The declared memory is what was kept, which is less than the setting if a task is small.
    found = {name: value for name, value in found.items() if "." in name} or found
    if len(set(found.values())) == 1 or not found:
        return found
    if (exact := f"settings.{key}") in found:
        return {exact: found[exact]}
    names = " or ".join(name.removeprefix("settings.") for name in found)
    raise CicbenchError(f"{key} is the name of several settings. Give {names}.")


def check_setting(key: str, declarations: Sequence[Declaration | None], place: str) -> None:
    if not any(find_setting(each, key) for each in declarations):
        known = {name.rpartition(".")[2] for d in declarations for name in declared_settings(d)}
        raise unknown("setting", key, known or ["none"], place)


def setting_text(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def settings_notes(scores: Scores) -> list[str]:
    """Name the training settings in which the entries differ, apart from each learner's own."""
    keys = set[str]()
    for order in scores.orders:
        declared = (entry.runs[0].record.declaration for entry in scores.in_order(order).entries)
        for pair in combinations(filter(None, declared), 2):
            keys |= _differences(*pair)
    return [f"The entries differ in these settings: {', '.join(sorted(keys))}."] * bool(keys)


def _differences(one: Declaration, other: Declaration) -> set[str]:
    learners = [each.settings.get("learner") for each in (one, other)]
    ignored = [f"settings.{key}" for key in (*_NOT_OF_TRAINING, *learners)]
    ours, theirs = (
        RunSpec(settings=each.settings, defaults=each.defaults or []).without(*ignored)
        for each in (one, other)
    )
    keys = {key.removeprefix("settings.") for key in ours.differences(theirs)}
    # Another decoder or program has other settings altogether, and a list of them says nothing.
    is_alike = one.trained_by_cicbench and other.trained_by_cicbench and "decoder" not in keys
    return keys if is_alike else keys & ours.settings.keys() & theirs.settings.keys()
