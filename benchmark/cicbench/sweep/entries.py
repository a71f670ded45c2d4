"""A plan's entries, with every setting checked before any job starts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cicbench.errors import CicbenchError, unknown
from cicbench.parsing import convert
from cicbench.scoring.declaration import NO_TASK_SUFFIX, Declaration
from cicbench.storage.run_spec import short_digest
from cicbench.sweep.methods import Method, ProgramMethod, TrainingMethod, UntrainedMethod
from cicbench.sweep.plan import Plan, PlannedEntry, Range
from cicbench.sweep.program import Program
from cicbench.sweep.search import Point, grid, search
from cicbench.training.config import Config, configure
from cicbench.training.settings import Layer, preset

_PURPOSES = {
    "out": "where to write its submission",
    "bench": "which task order to learn",
    "seed": "which seed to use",
    "settings": "its settings",
    "split": "when to caption the validation images for tuning",
}


class _Choice(NamedTuple):
    """A planned entry and its layers of settings, of which the later ones win."""

    planned: PlannedEntry
    layers: list[Layer]

    @property
    def settings(self) -> dict[str, Any]:
        return {key: value for _, layer in self.layers for key, value in layer.items()}


@dataclass(frozen=True, eq=False)
class Candidate:
    """One setting of an entry."""

    tuned: Point
    method: Method
    choice: _Choice
    follows: "Candidate | None" = None
    """This one applies if the entry that it is `like` picks that candidate."""

    def __str__(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.tuned.items()) or "untuned"


@dataclass(frozen=True, eq=False)
class SweepEntry:
    name: str
    seeds: list[int]
    task_identity: bool
    candidates: list[Candidate]
    is_tuned: bool
    tune_seeds: list[int]
    is_tuned_once: bool
    """Whether the first task order picks the setting for all of them."""
    like: "SweepEntry | None" = None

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
    entries: list[SweepEntry] = []
    for number, planned in enumerate(plan.entries, start=1):
        place, earlier = f"{path}, entry {number}", {entry.name: entry for entry in entries}
        if planned.like and planned.like not in earlier:
            raise unknown("earlier entry", planned.like, earlier or ["none"], f"{place}, like")
        try:
            maker = _EntryMaker(plan, preset_name, path, place)
            entries.append(maker.entry(planned, earlier.get(planned.like)))
        except CicbenchError as error:
            raise error if str(path) in str(error) else CicbenchError(f"{place}: {error}") from None
    names = [entry.name for entry in entries]
    if twice := [name for name in names if names.count(name) > 1]:
        raise CicbenchError(f"{path}: two entries are called '{twice[0]}'. Give each a `name`.")
    if plan.baseline and plan.baseline not in names:
        raise unknown("entry", plan.baseline, names, f"{path}, baseline")
    return entries


@dataclass(frozen=True)
class _EntryMaker:
    plan: Plan
    preset_name: str
    path: Path
    place: str

    def entry(self, planned: PlannedEntry, like: SweepEntry | None) -> SweepEntry:
        own: Layer = (self.place, planned.settings)
        starts: dict[Candidate | None, _Choice] = {None: _Choice(planned, [own])}
        if like:
            starts = {
                each: _Choice(
                    planned.starting_from(each.choice.planned), [*each.choice.layers, own]
                )
                for each in like.candidates
            }
        planned = next(iter(starts.values())).planned
        trials = planned.trials or self.plan.trials
        seeds = [0] if planned.model else planned.seeds or self.plan.seeds
        tune_seeds = (self.plan.tune_seeds or seeds[:1]) if trials else seeds
        if self.plan.tune_seeds and planned.tune and not trials:
            raise CicbenchError("`tune_seeds` needs `trials`. A full grid is tuned on every seed.")
        if not trials and (both := planned.settings.keys() & planned.tune.keys()):
            raise CicbenchError(f"`{min(both)}` is in both `settings` and `tune`. Take one out.")
        _check_files(planned, [*seeds, *tune_seeds])
        candidates = [
            Candidate(point, self._method(choice), choice, follows)
            for follows, start in starts.items()
            for point, choice in self._choices(start, trials)
        ]
        is_tuned = len(candidates) > len(starts)
        if planned.command:
            varies = {"bench": len(self.plan.orders) > 1, "split": is_tuned}
            varies |= {"seed": len({*seeds, *(tune_seeds if is_tuned else ())}) > 1}
            varies |= {"settings": any(each.choice.settings for each in candidates)}
            _check_placeholders(self._program(candidates[0].choice), varies)
        takes_task = all(each.method.takes_task for each in candidates)
        task_identity = takes_task and planned.task_identity is not False
        name = candidates[0].method.name
        if not (task_identity or name.endswith(NO_TASK_SUFFIX)):
            name += NO_TASK_SUFFIX
        name = planned.name or name
        convert({"name": name}, Declaration, self.place)
        return SweepEntry(
            name, seeds, task_identity, candidates, is_tuned, tune_seeds, bool(trials), like
        )

    def _choices(self, start: _Choice, trials: int | None) -> Iterator[tuple[Point, _Choice]]:
        space, origin = start.planned.tune, f"{self.place}, tune"
        if trials and space:
            untuned, integers = self._untuned(start, origin)
            yield untuned, start
            points = search(space, trials - 1, untuned, integers)
        else:
            points = grid(space)
        for point in points:
            yield point, start._replace(layers=[*start.layers, (origin, point)])

    def _untuned(self, start: _Choice, origin: str) -> tuple[Point, list[str]]:
        """Return the untuned values of the settings to tune, and which of those are integers."""
        space = start.planned.tune
        if not start.planned.is_trained:  # a program's settings are known only from the plan
            ranges = {key: each for key, each in space.items() if isinstance(each, Range)}
            integers = [k for k, each in ranges.items() if type(each.low) is type(each.high) is int]
            return {key: start.settings[key] for key in space if key in start.settings}, integers
        layered = self._config(start).layered
        found = {key: layered.find(key, origin) for key in space}
        untuned = {key: getattr(section.settings, name) for key, (section, name) in found.items()}
        return untuned, [key for key, (section, name) in found.items() if section.is_integer(name)]

    def _method(self, choice: _Choice) -> Method:
        if choice.planned.command:
            return ProgramMethod(self._program(choice))
        if choice.planned.model:
            return UntrainedMethod(self.plan, choice.planned, choice.settings)
        return TrainingMethod(self.plan, choice.planned, self._config(choice))

    def _program(self, choice: _Choice) -> Program:
        folder = str(self.path.resolve().parent)
        return Program(choice.planned.command, choice.settings, folder, choice.planned.files)

    def _config(self, choice: _Choice) -> Config:
        learner, plan = choice.planned.learner or "ft", self.plan
        layers = [preset(self.preset_name, learner), (f"{self.path}, settings", plan.settings)]
        return configure(learner, layers + choice.layers, plan.reads_pixels(choice.settings))


def _check_files(planned: PlannedEntry, seeds: list[int]) -> None:
    for key, files in (("files", planned.files), ("init", map(planned.init_for, seeds))):
        if absent := [file for file in files if file and not Path(file).exists()]:
            raise CicbenchError(f"`{key}` names {absent[0]}, which does not exist.")


def _check_placeholders(program: Program, varies: dict[str, bool]) -> None:
    """A program that is not told what varies would give one result under several names."""
    for name, purpose in _PURPOSES.items():
        if varies.get(name, True) and name not in program.placeholders:
            raise CicbenchError(f"`command` needs {{{name}}}, to tell the program {purpose}.")


def slug_of(name: str) -> str:
    """Return a name for folders. An entry's name is the user's text, and never picks a path."""
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:60]
    return slug if slug == name else f"{slug or 'entry'}-{short_digest(name)}"
