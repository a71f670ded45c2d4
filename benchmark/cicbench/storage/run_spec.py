"""The one answer to "is this the same run?", for resuming, pooling and reusing earlier work."""

import hashlib
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from cicbench.errors import some
from cicbench.storage.formats import json_bytes

Digests = dict[str, str]
"""A digest of what matters in each of some files or modules, in order, by a name for messages."""
CODE_KEYS = (
    *("learner_digest", "decoder_digest", "trained_learner_digest", "trained_decoder_digest"),
    *("factory", "files", "inputs", "sweep.files"),
)
"""The digests of a user's code and of the files that it reads."""


class RunSpec(msgspec.Struct, frozen=True, kw_only=True):
    """All that decides a piece of work. Its values are as they come back from JSON."""

    facts: dict[str, Any] = {}
    """Such as the seed or the benchmark. One that a record lacks is not known to differ."""
    settings: dict[str, Any] = {}
    """These may be in tables. One that a record lacks differs, unless it is at its default."""
    defaults: list[str] = []
    """The dotted names of the settings that are at their defaults."""
    digests: dict[str, Digests] = {}
    """What is behind a fact, a setting or a table that stands for code or files.

    Where two records both have these, they are compared in place of the values, which may hold
    a path, the name of a commit, or a digest that changes with every comment.
    """

    @property
    def digest(self) -> str:
        """A short name for this work. To compare two records, use `differences`."""
        parts = (
            _outside(self.facts, self.digests),
            _outside(flat_settings(self.settings), self.digests),
            {key: list(digests.values()) for key, digests in self.digests.items()},
        )
        return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:16]

    def differences(self, other: "RunSpec") -> list[str]:
        """Name what differs, such as `seed`, `settings.epochs` or `learner_digest (helpers)`."""
        digested = sorted(self.digests.keys() & other.digests.keys())
        facts = _outside(self.facts, digested)
        ours, theirs = (_outside(flat_settings(each.settings), digested) for each in (self, other))
        found = [key for key in sorted(facts) if other.facts.get(key, facts[key]) != facts[key]]
        found += [
            f"settings.{key}"
            for key in sorted(ours | theirs)
            if ours.get(key) != theirs.get(key)
            and not (key not in theirs and key in self.defaults)
            and not (key not in ours and key in other.defaults)
        ]
        return found + [
            f"{key} ({some(changed)})"
            for key in digested
            if (changed := _changed(self.digests[key], other.digests[key]))
        ]

    def __or__(self, other: "RunSpec") -> "RunSpec":
        """Join what two parts of a piece of work depend on."""
        return RunSpec(
            facts=self.facts | other.facts,
            settings=self.settings | other.settings,
            defaults=self.defaults + other.defaults,
            digests=self.digests | other.digests,
        )

    def without(self, *keys: str) -> "RunSpec":
        """Leave out some facts, and some settings, which are named as `settings.precision`."""
        settings = [k.removeprefix("settings.") for k in keys if k.startswith("settings.")]
        settings += [key for key in keys if key in CODE_KEYS]
        return RunSpec(
            facts=_outside(self.facts, keys),
            settings=_outside(flat_settings(self.settings), settings),
            defaults=self.defaults,
            digests=_outside(self.digests, [*keys, *settings]),
        )


def flat_settings(table: Mapping[str, Any]) -> dict[str, Any]:
    """Give the settings of inner tables under dotted names, such as `ewc.strength`."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{name}": inner for name, inner in flat_settings(value).items()}
        else:
            flat[key] = value
    return flat


def short_digest(*parts: object, length: int = 8) -> str:
    return hashlib.sha256(json_bytes(parts)).hexdigest()[:length]


def _outside(values: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """Give the values that are neither under one of these keys nor in a table of that name."""
    prefixes = tuple(f"{key}." for key in keys)
    return {key: value for key, value in values.items() if not f"{key}.".startswith(prefixes)}


def _changed(ours: Digests, theirs: Digests) -> list[str]:
    """Name the files that differ. A file that has only been moved or renamed is the same."""
    if list(ours.values()) == list(theirs.values()):
        return []
    names = list(ours | theirs)
    return [name for name in names if ours.get(name) != theirs.get(name)] or names
