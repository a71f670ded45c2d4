"""A plan's entries, with every setting checked before any job starts."""

import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from cicbench.errors import CicbenchError, unknown
from cicbench.parsing import convert
from cicbench.scoring.declaration import NO_TASK_SUFFIX, Declaration
from cicbench.storage.run_spec import short_digest
from cicbench.sweep.methods import Method, ProgramMethod, TrainingMethod, UntrainedMethod
from cicbench.sweep.plan import Plan, PlannedEntry
from cicbench.sweep.program import Program
from cicbench.training.config import configure
from cicbench.training.settings import preset


@dataclass(frozen=True)
class Candidate:
    """One setting of an entry."""

    tuned: dict[str, Any]
    method: Method

    def __str__(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.tuned.items())


@dataclass(frozen=True)
class SweepEntry:
    name: str
    seeds: list[int]
    task_identity: bool
    candidates: list[Candidate]

    @property
    def is_tuned(self) -> bool:
        return len(self.candidates) > 1

    @property
    def slug(self) -> str:
        return slug_of(self.name)


class Trial(NamedTuple):
    """What one RESULT is of."""

    entry: SweepEntry
    candidate: Candidate
    seed: int
    split: str

    def __str__(self) -> str:
        setting = f" ({self.candidate})" if self.entry.is_tuned else ""
        return f"{self.entry.name}{setting}, seed {self.seed}, on {self.split}"

    @property
    def run_ending(self) -> str:
        """How the name of its submission's folder ends."""
        return f"seed{self.seed}" + f"-{self.split}" * self.candidate.method.runs_for_each_split


def entries_of(plan: Plan, preset_name: str, path: Path) -> list[SweepEntry]:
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


def _entry(
    plan: Plan, planned: PlannedEntry, preset_name: str, path: Path, place: str
) -> SweepEntry:
    def method(tuned: dict[str, Any]) -> Method:
        if planned.command:
            folder = str(path.resolve().parent)
            program = Program(planned.command, planned.settings | tuned, folder, planned.files)
            _check_placeholders(plan, planned, program.placeholders)
            return ProgramMethod(program)
        if planned.model:
            return UntrainedMethod(plan, planned, planned.settings | tuned)
        learner = planned.learner or "ft"
        layers = [preset(preset_name, learner), (f"{path}, settings", plan.settings)]
        layers += [(place, planned.settings), (f"{place}, tune", tuned)]
        config = configure(learner, layers, plan.reads_pixels(planned))
        return TrainingMethod(plan, planned, config)

    grid = [dict(zip(planned.tune, each, strict=True)) for each in product(*planned.tune.values())]
    seeds = [0] if planned.model else planned.seeds or plan.seeds
    for key, files in (("files", planned.files), ("init", map(planned.init_for, seeds))):
        if absent := [file for file in files if file and not Path(file).exists()]:
            raise CicbenchError(f"{place}: `{key}` names {absent[0]}, which does not exist.")
    try:
        candidates = [Candidate(tuned, method(tuned)) for tuned in grid]
    except CicbenchError as error:
        raise error if str(path) in str(error) else CicbenchError(f"{place}: {error}") from None
    takes_task = all(each.method.takes_task for each in candidates)
    task_identity = takes_task and planned.task_identity is not False
    name = candidates[0].method.name
    if not (task_identity or name.endswith(NO_TASK_SUFFIX)):
        name += NO_TASK_SUFFIX
    name = planned.name or name
    convert({"name": name}, Declaration, place)
    return SweepEntry(name, seeds, task_identity, candidates)


def _check_placeholders(plan: Plan, planned: PlannedEntry, given: set[str]) -> None:
    """A program that is not told what varies would give one result under several names."""
    needed = {
        "out": "where to write its submission",
        "bench": len(plan.orders) > 1 and "which task order to learn",
        "seed": len(planned.seeds or plan.seeds) > 1 and "which seed to use",
        "settings": (planned.settings or planned.tune) and "its settings",
        "split": any(len(values) > 1 for values in planned.tune.values())
        and "when to caption the validation images for tuning",
    }
    for name, purpose in needed.items():
        if purpose and name not in given:
            raise CicbenchError(f"`command` needs {{{name}}}, to tell the program {purpose}.")


def slug_of(name: str) -> str:
    """Return a name for folders. An entry's name is the user's text, and never picks a path."""
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:60]
    return slug if slug == name else f"{slug or 'entry'}-{short_digest(name)}"
