"""A plan's entries, with every setting checked before any job starts."""

import hashlib
import re
import tomllib
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from cicbench.errors import CicbenchError, unknown
from cicbench.evaluation.declaration import NO_TASK_SUFFIX, Declaration
from cicbench.io.formats import json_bytes, toml_bytes
from cicbench.io.parsing import convert
from cicbench.learners.learner import Learner
from cicbench.sweep.plan import Plan, PlannedEntry
from cicbench.training.choice import Choice, choose
from cicbench.training.settings import preset


@dataclass(frozen=True)
class Candidate:
    """One setting of an entry."""

    tuned: dict[str, Any]
    choice: Choice

    def __str__(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.tuned.items())


@dataclass(frozen=True)
class Entry:
    name: str
    learner: str
    seeds: list[int]
    task_identity: bool
    candidates: list[Candidate]

    @property
    def is_tuned(self) -> bool:
        return len(self.candidates) > 1

    @property
    def slug(self) -> str:
        """For folders. A name is the user's text, and never picks a path."""
        slug = re.sub(r"[^a-z0-9]+", "-", self.name.lower()).strip("-")[:60]
        return slug if slug == self.name else f"{slug or 'entry'}-{short_digest(self.name)}"


def entries_of(plan: Plan, preset_name: str, path: Path) -> list[Entry]:
    entries = [
        _entry(plan, planned, preset_name, path, f"{path}, entry {number}")
        for number, planned in enumerate(plan.entries, start=1)
    ]
    names = [entry.name for entry in entries]
    if twice := [name for name in names if names.count(name) > 1]:
        raise CicbenchError(f"{path}: two entries are called '{twice[0]}'. Give each a `name`.")
    if plan.baseline and plan.baseline not in names:
        raise unknown("entry", plan.baseline, names, f"{path}, baseline")
    return entries


def _entry(plan: Plan, planned: PlannedEntry, preset_name: str, path: Path, place: str) -> Entry:
    layers = [preset(preset_name), (f"{path}, settings", plan.settings), (place, planned.settings)]
    candidates = []
    for values in product(*planned.tune.values()):
        tuned = dict(zip(planned.tune, values, strict=True))
        try:
            choice = choose(planned.learner, [*layers, (f"{place}, tune", tuned)])
        except CicbenchError as error:
            raise error if str(path) in str(error) else CicbenchError(f"{place}: {error}") from None
        candidates.append(Candidate(tuned, choice))
    has_gates = type(choice.learner).gates is not Learner.gates
    if has_gates and not planned.task_identity:
        raise CicbenchError(f"{place}: {choice.name} has gates, which need task_identity = true.")
    suffix = "" if planned.task_identity else NO_TASK_SUFFIX
    name = planned.name or candidates[0].choice.entry_name + suffix
    convert({"name": name}, Declaration, place)
    seeds = planned.seeds or plan.seeds
    return Entry(name, planned.learner, seeds, planned.task_identity, candidates)


def as_stored(table: dict[str, Any]) -> dict[str, Any]:
    """Settings as they come back from a RUN's TOML."""
    return {
        key: value
        for key, value in tomllib.loads(toml_bytes(table).decode()).items()
        if key != "format"
    }


def short_digest(*parts: object) -> str:
    return hashlib.sha256(json_bytes(parts)).hexdigest()[:8]
