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
INCOMPLETE = "(incomplete)"
"""Marks digests that may cover other files than today's. Only the shared names are compared."""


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
    allowed_changes: dict[str, list[str]] = {}
    """For each of CODE_KEYS, the other versions that the user has declared equivalent."""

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
        if allowed := [key for key in CODE_KEYS if self._allows(other, key)]:
            return self.without(*allowed).differences(other.without(*allowed))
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

    def differs_only_in_code(self, other: "RunSpec") -> bool:
        others = self.without(*CODE_KEYS).differences(other.without(*CODE_KEYS))
        return not others and bool(self.differences(other))

    def has_files_of(self, other: "RunSpec") -> bool:
        """Whether its code is in the same modules and files, whatever they now hold."""
        shared = self.digests.keys() & other.digests.keys() & set(CODE_KEYS)
        return all(_are_same_files(self.digests[key], other.digests[key]) for key in shared)

    def allowing(self, other: "RunSpec") -> "RunSpec":
        """Return this record with the other's code declared equivalent to its own."""
        allowed = {
            key: sorted({*self.allowed_changes.get(key, ()), other._version(key)})
            for key in CODE_KEYS
            if key in self.digests or key in other.digests
        }
        return msgspec.structs.replace(self, allowed_changes=self.allowed_changes | allowed)

    def _version(self, key: str) -> str:
        return short_digest(list(self.digests.get(key, {}).values()), length=16)

    def _allows(self, other: "RunSpec", key: str) -> bool:
        ours, theirs = self.allowed_changes.get(key, []), other.allowed_changes.get(key, [])
        return bool(ours or theirs) and not {self._version(key), *ours}.isdisjoint(
            [other._version(key), *theirs]
        )

    def __or__(self, other: "RunSpec") -> "RunSpec":
        """Join what two parts of a piece of work depend on."""
        return RunSpec(
            facts=self.facts | other.facts,
            settings=self.settings | other.settings,
            defaults=self.defaults + other.defaults,
            digests=self.digests | other.digests,
            allowed_changes=self.allowed_changes | other.allowed_changes,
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
            allowed_changes=_outside(self.allowed_changes, keys),
        )


def flat_settings(table: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten the settings of inner tables under dotted names, such as `ewc.strength`."""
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
    """Keep the values that are neither under one of these keys nor in a table of that name."""
    prefixes = tuple(f"{key}." for key in keys)
    return {key: value for key, value in values.items() if not f"{key}.".startswith(prefixes)}


def _changed(ours: Digests, theirs: Digests) -> list[str]:
    """Name the files that differ. A file that has only been moved or renamed is the same."""
    if list(ours.values()) == list(theirs.values()):
        return []
    if INCOMPLETE in ours | theirs and _are_same_files(ours, theirs):
        return [name for name in ours if theirs.get(name, ours[name]) != ours[name]]
    names = list(ours | theirs)
    return [name for name in names if ours.get(name) != theirs.get(name)] or names


def _are_same_files(ours: Digests, theirs: Digests) -> bool:
    """Whether both start with the same script or module, and one has all the other's names."""
    fewer, more = sorted((each.keys() - {INCOMPLETE} for each in (ours, theirs)), key=len)
    return list(ours)[:1] == list(theirs)[:1] and fewer <= more
