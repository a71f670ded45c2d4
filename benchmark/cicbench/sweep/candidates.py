"""One setting of an entry, whose captions come from training, a program or an untrained model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec

from cicbench import hub
from cicbench.code_digests import listed_digests
from cicbench.errors import CicbenchError, unknown
from cicbench.features.prompts import Prompter
from cicbench.features.store import Kind
from cicbench.parsing import convert
from cicbench.scoring.declaration import Declaration
from cicbench.scoring.pretrained_source import zero_shot_name
from cicbench.storage.run_spec import RunSpec
from cicbench.sweep.data import OrderFeatures
from cicbench.sweep.jobs import Step
from cicbench.sweep.plan import Plan, PlannedEntry, Range
from cicbench.sweep.program import Program, data_spec
from cicbench.sweep.search import Point
from cicbench.training.config import Config
from cicbench.training.settings import Layer

Work = tuple[list[Step], dict[str, Any]]
"""The steps that make a submission, and the arguments with which `evaluate` scores it."""


@dataclass(eq=False)
class Candidate(ABC):
    plan: Plan
    entry: PlannedEntry
    layers: list[Layer]
    """The entry's own and tuned settings. Later layers win."""
    tuned: Point
    follows: "Candidate | None"
    """This one applies if the entry that it is `like` picks that candidate."""
    name: str = field(init=False)
    """The entry's name, unless the plan gives another."""
    reads: Kind | None = field(init=False, default=None)
    takes_task: bool = field(init=False, default=True)
    """Whether it may be told the task when it is scored."""

    @abstractmethod
    def __post_init__(self) -> None:
        """Check its settings, and set `name`, `reads` and `takes_task`."""

    def __str__(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.tuned.items()) or "untuned"

    @property
    def settings(self) -> dict[str, Any]:
        return {key: value for _, layer in self.layers for key, value in layer.items()}

    def untuned(self) -> tuple[Point, list[str]]:
        """Return its values of the settings to tune, and which of those are integers."""
        space = self.entry.tune
        ranges = {key: each for key, each in space.items() if isinstance(each, Range)}
        integers = [key for key, each in ranges.items() if type(each.low) is type(each.high) is int]
        return {key: self.settings[key] for key in space if key in self.settings}, integers

    @abstractmethod
    def spec(self, data: OrderFeatures, seed: int) -> RunSpec:
        """Return what its submission must record, apart from the benchmark's fingerprint."""

    def comparable(self, found: RunSpec) -> RunSpec:
        """Return the part of a record that the plan determines."""
        return found.without("settings.precision")

    @abstractmethod
    def work(self, out: Path, data: OrderFeatures, seed: int, split: str) -> Work:
        """Describe how to make and score the submission `out`."""


class TrainedCandidate(Candidate):
    def __post_init__(self) -> None:
        plan, learner = self.plan, self.entry.learner or "ft"
        layers = [(f"{plan.path}, settings", plan.settings), *self.layers]
        config = Config(plan.preset, learner, layers, plan.reads_pixels(self.settings))
        self.config, self.name, self.reads = config, config.entry_name, config.decoder.reads
        self.takes_task = config.settings.train_task_identity
        self._own_spec = cache(partial(config.spec, plan.precision, self.entry.files))

    def untuned(self) -> tuple[Point, list[str]]:
        found = {key: self.config.layered.find(key, "tune") for key in self.entry.tune}
        values = {key: getattr(section.settings, name) for key, (section, name) in found.items()}
        return values, [key for key, (section, name) in found.items() if section.is_integer(name)]

    def spec(self, data: OrderFeatures, seed: int) -> RunSpec:
        views, given = 0, RunSpec()
        if self.reads == "pixels":
            given = data.bench.images_spec | _declared(images=self.plan.images_are)
        elif data.description:
            encoder, images, views = data.description
            given = data.spec | _declared(encoder=encoder, images=images)
        facts = {"seed": seed} | ({"old_data": True} if self.config.old_data else {})
        own = self.comparable(self._own_spec(views, self.entry.init_for(seed)))
        return own | given | RunSpec(facts=facts)

    def comparable(self, found: RunSpec) -> RunSpec:
        return super().comparable(found) if self.plan.precision == "auto" else found

    def work(self, out: Path, data: OrderFeatures, seed: int, split: str) -> Work:
        images, features = {"images": self.plan.images}, {"features": data.folder}
        inputs = {**(images if self.reads == "pixels" else features), "device": self.plan.device}
        arguments = inputs | {
            "bench": data.bench.folder,
            "images_are": self.plan.images_are,
            "learner": self.entry.learner or "ft",
            "seed": seed,
            "settings": self.config.table(),
            "init": self.entry.init_for(seed),
            "files": self.entry.files,
            "precision": self.plan.precision,
        }
        # The plan itself names the code. A result records any edit, which then makes it stale.
        trust = {"trust_code": True, "allow_changed_code": True}
        return [Step("cicbench:train", str(out), arguments)], {**inputs, **trust, "submission": out}


class ProgramCandidate(Candidate):
    def __post_init__(self) -> None:
        folder = str(self.plan.path.resolve().parent)
        self.program = Program(self.entry.command, self.settings, folder, self.entry.files)
        self.reads = "pooled" if "features" in self.program.placeholders else None
        self.name, self._own_spec = self.program.name, cache(self.program.spec)

    def spec(self, data: OrderFeatures, seed: int) -> RunSpec:
        given = data_spec(data.bench.current, data.description if self.reads else None)
        own = self._own_spec() | given | RunSpec(facts={"seed": seed})
        return own | data.spec if self.reads else own

    def comparable(self, found: RunSpec) -> RunSpec:
        """Leave out the settings that the program has declared by itself."""
        return msgspec.structs.replace(found, settings={"sweep": found.settings.get("sweep", {})})

    def work(self, out: Path, data: OrderFeatures, seed: int, split: str) -> Work:
        arguments = {"program": self.program, "seed": seed, "split": split}
        arguments |= {"bench": data.bench.folder, "features": data.folder if self.reads else ""}
        step = Step("cicbench.sweep.program:run_program", str(out), arguments)
        return [step], {"submission": out}


class UntrainedCandidate(Candidate):
    def __post_init__(self) -> None:
        if others := self.settings.keys() - {"prompt"}:
            raise unknown("setting of an untrained model", min(others), ["prompt"])
        if not self.plan.images:
            raise CicbenchError("An untrained model needs the image files. Give the plan `images`.")
        self._base = hub.pinned(self.entry.model.removeprefix(hub.HF_PREFIX))
        prompt = convert(self.settings["prompt"], str, "prompt") if self.settings else None
        self.name, self._prompt = zero_shot_name(self._base), Prompter(self._base, prompt).prompt

    def spec(self, data: OrderFeatures, seed: int) -> RunSpec:
        own = RunSpec(
            settings={"base": self._base, "prompt": self._prompt},
            digests={"base": hub.file_digests(self._base)},
        )
        if files := listed_digests(self.entry.files):
            own |= RunSpec(settings={"files": list(files)}, digests={"files": files})
        return own | data.bench.images_spec | _declared(images=self.plan.images_are)

    def work(self, out: Path, data: OrderFeatures, seed: int, split: str) -> Work:
        return [], {
            "files": self.entry.files,
            "model": hub.HF_PREFIX + self._base,
            "prompt": self._prompt,
            "images": self.plan.images,
            "images_are": self.plan.images_are,
            "device": self.plan.device,
        }


def _declared(**facts: Any) -> RunSpec:
    """Convert some facts to the form in which declarations are compared."""
    declared = Declaration(name="any", **facts).spec.facts
    return RunSpec(facts={key: declared[key] for key in facts})
