"""A plan's entries, with every setting checked before any job starts."""

import re
from pathlib import Path
from typing import NamedTuple

from cicbench.errors import CicbenchError, unknown
from cicbench.parsing import convert
from cicbench.scoring.declaration import NO_TASK_SUFFIX, Declaration
from cicbench.storage.run_spec import short_digest
from cicbench.sweep.candidates import (
    Candidate,
    ProgramCandidate,
    TrainedCandidate,
    UntrainedCandidate,
)
from cicbench.sweep.plan import Plan, PlannedEntry
from cicbench.sweep.search import Point, grid, search


class SweepEntry:
    """An entry with its name, its seeds and the candidate settings that tuning picks from."""

    def __init__(self, plan: Plan, planned: PlannedEntry, like: "SweepEntry | None", place: str):
        planned = planned.starting_from(like.planned) if like else planned
        self.planned: PlannedEntry = planned
        self.like, self.trials = like, planned.trials or plan.trials
        self.seeds = [0] if planned.model else planned.seeds or plan.seeds
        self.tune_seeds = (plan.tune_seeds or self.seeds[:1]) if self.trials else self.seeds
        self._check(plan)
        starts: list[Candidate | None] = [*like.candidates] if like else [None]
        self.candidates: list[Candidate] = [
            each for follows in starts for each in self._candidates(plan, follows, place)
        ]
        self.is_tuned = len(self.candidates) > len(starts)
        takes_task = all(each.takes_task for each in self.candidates)
        self.task_identity = takes_task and planned.task_identity is not False
        first = self.candidates[0]
        has_suffix = not (self.task_identity or first.name.endswith(NO_TASK_SUFFIX))
        name = planned.name or first.name + NO_TASK_SUFFIX * has_suffix
        self.name, self.slug = convert({"name": name}, Declaration, place).name, slug_of(name)
        if isinstance(first, ProgramCandidate):
            first.program.require(
                out=True,
                bench=len(plan.orders) > 1,
                seed=len({*self.seeds, *(self.tune_seeds if self.is_tuned else ())}) > 1,
                settings=any(each.settings for each in self.candidates),
                split=self.is_tuned,
            )

    def _check(self, plan: Plan) -> None:
        planned = self.planned
        if plan.tune_seeds and planned.tune and not self.trials:
            raise CicbenchError("`tune_seeds` needs `trials`. A full grid is tuned on every seed.")
        inits = map(planned.init_for, self.seeds + self.tune_seeds)
        for key, files in (("files", planned.files), ("init", inits)):
            if absent := [file for file in files if file and not Path(file).exists()]:
                raise CicbenchError(f"`{key}` names {absent[0]}, which does not exist.")

    def _candidates(self, plan: Plan, follows: Candidate | None, place: str) -> list[Candidate]:
        planned = self.planned
        layers = [*(follows.layers if follows else []), (place, planned.settings)]

        def at(point: Point) -> Candidate:
            given = plan, planned, [*layers, (f"{place}, tune", point)], point, follows
            if planned.command:
                return ProgramCandidate(*given)
            return UntrainedCandidate(*given) if planned.model else TrainedCandidate(*given)

        if not (self.trials and planned.tune):
            return list(map(at, grid(planned.tune)))
        first = at({})
        first.tuned, integers = first.untuned()
        return [first, *map(at, search(planned.tune, self.trials - 1, first.tuned, integers))]


class Trial(NamedTuple):
    """The entry, setting, seed and split of one RESULT."""

    entry: SweepEntry
    candidate: Candidate
    seed: int
    split: str

    def __str__(self) -> str:
        setting = f" ({self.candidate})" if self.entry.is_tuned else ""
        return f"{self.entry.name}{setting}, seed {self.seed}, on {self.split}"


def entries_of(plan: Plan) -> list[SweepEntry]:
    entries: dict[str, SweepEntry] = {}
    path = str(plan.path)
    for number, planned in enumerate(plan.entries, start=1):
        place = f"{path}, entry {number}"
        if planned.like and planned.like not in entries:
            raise unknown("earlier entry", planned.like, entries or ["none"], f"{place}, like")
        try:
            entry = SweepEntry(plan, planned, entries.get(planned.like), place)
        except CicbenchError as error:
            raise error if path in str(error) else CicbenchError(f"{place}: {error}") from None
        if entries.setdefault(entry.name, entry) is not entry:
            raise CicbenchError(
                f"{path}: two entries are called '{entry.name}'. Give each a `name`."
            )
    if plan.baseline and plan.baseline not in entries:
        raise unknown("entry", plan.baseline, entries, f"{path}, baseline")
    return list(entries.values())


def slug_of(name: str) -> str:
    """Return a name for folders. An entry's name is the user's text, and never picks a path."""
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:60]
    return slug if slug == name else f"{slug or 'entry'}-{short_digest(name)}"
