"""How an entry gets its captions: by the one loop, an outside program or an untrained model."""

from abc import ABC, abstractmethod
from functools import cache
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
from cicbench.scoring.model_submissions import zero_shot_name
from cicbench.storage.run_spec import RunSpec
from cicbench.sweep.data import OrderFeatures
from cicbench.sweep.jobs import Step
from cicbench.sweep.plan import Plan, PlannedEntry
from cicbench.sweep.program import Program, data_spec
from cicbench.training.config import Config


class Method(ABC):
    name: str
    """The entry's name, unless the plan gives another."""
    reads: Kind | None = None
    """The stored features that it needs."""
    takes_task = True
    """Whether it may be told the task when it is scored."""
    runs_for_each_split = False

    @abstractmethod
    def spec(self, data: OrderFeatures, seed: int) -> RunSpec:
        """Return what its submission must record, apart from the benchmark's fingerprint."""

    def comparable(self, found: RunSpec) -> RunSpec:
        """Return the part of a record that the plan determines."""
        return found.without("settings.precision")

    def can_reuse(self, submission: RunSpec) -> bool:
        """Whether a submission records enough to show what it was made from."""
        return True

    def steps(self, out: Path, data: OrderFeatures, seed: int, split: str) -> list[Step]:
        """List the steps that make the submission `out`."""
        return []

    @abstractmethod
    def to_evaluate(self, out: Path, data: OrderFeatures, task_identity: bool) -> dict[str, Any]:
        """Return the arguments that tell `evaluate` what to score."""


class TrainingMethod(Method):
    def __init__(self, plan: Plan, entry: PlannedEntry, config: Config):
        self._plan, self._entry, self.config = plan, entry, config
        self.name, self.reads = config.entry_name, config.decoder.reads
        self.takes_task = config.settings.train_task_identity
        self._own_spec = cache(self._spec_for)

    def spec(self, data: OrderFeatures, seed: int) -> RunSpec:
        if self.reads == "pixels":
            own = self._own_spec(0, self._entry.init_for(seed)) | RunSpec(facts={"seed": seed})
            return own | data.bench.images_spec | _declaring(images=self._plan.images_are)
        views = data.description[2] if data.description else 0
        own = self._own_spec(views, self._entry.init_for(seed)) | RunSpec(facts={"seed": seed})
        if not data.description:
            return own
        return own | data.spec | _declaring(encoder=data.description[0], images=data.description[1])

    def comparable(self, found: RunSpec) -> RunSpec:
        return super().comparable(found) if self._plan.precision == "auto" else found

    def steps(self, out: Path, data: OrderFeatures, seed: int, split: str) -> list[Step]:
        arguments = {
            "bench": str(data.bench.folder),
            **self._inputs(data),
            **({"images_are": self._plan.images_are} if self.reads == "pixels" else {}),
            "learner": self._entry.learner or "ft",
            "seed": seed,
            "settings": self.config.table(),
            "init": self._entry.init_for(seed),
            "files": self._entry.files,
            "device": self._plan.device,
            "precision": self._plan.precision,
        }
        return [Step("train", str(out), arguments)]

    def to_evaluate(self, out: Path, data: OrderFeatures, task_identity: bool) -> dict[str, Any]:
        return {
            "submission": str(out),
            **self._inputs(data),
            "task_identity": task_identity,
            "trust_code": True,  # the plan itself names the code
            "allow_changed_code": True,  # the result records it, and is then stale unless allowed
            "device": self._plan.device,
        }

    def _inputs(self, data: OrderFeatures) -> dict[str, Any]:
        is_stored = self.reads != "pixels"
        return {"features": str(data.folder)} if is_stored else {"images": self._plan.images}

    def _spec_for(self, views: int, init: str | None) -> RunSpec:
        spec = self.config.spec(self._plan.precision, views, self._entry.files, init)
        claim = RunSpec(facts={"old_data": True} if self.config.old_data else {})
        return self.comparable(spec) | claim


class ProgramMethod(Method):
    runs_for_each_split = True

    def __init__(self, program: Program):
        self._program, self._own_spec = program, cache(program.spec)
        self.name = program.name
        self.reads = "pooled" if "features" in program.placeholders else None

    def spec(self, data: OrderFeatures, seed: int) -> RunSpec:
        given = data_spec(data.bench.current, data.description if self.reads else None)
        own = self._own_spec() | given | RunSpec(facts={"seed": seed})
        return own | data.spec if self.reads else own

    def comparable(self, found: RunSpec) -> RunSpec:
        """The program's own settings are its business."""
        return msgspec.structs.replace(found, settings={"sweep": found.settings.get("sweep", {})})

    def can_reuse(self, submission: RunSpec) -> bool:
        return "sweep.files" in submission.digests

    def steps(self, out: Path, data: OrderFeatures, seed: int, split: str) -> list[Step]:
        features = str(data.folder) if self.reads else ""
        values = {"bench": str(data.bench.folder), "features": features, "seed": seed}
        arguments = {"program": self._program, "values": values | {"split": split}}
        return [Step("program", str(out), arguments)]

    def to_evaluate(self, out: Path, data: OrderFeatures, task_identity: bool) -> dict[str, Any]:
        return {"submission": str(out), "task_identity": task_identity}


class UntrainedMethod(Method):
    def __init__(self, plan: Plan, entry: PlannedEntry, settings: dict[str, Any]):
        if others := settings.keys() - {"prompt"}:
            raise unknown("setting of an untrained model", min(others), ["prompt"])
        if not plan.images:
            raise CicbenchError("An untrained model needs the image files. Give the plan `images`.")
        self._plan, self._base = plan, hub.pinned(entry.model.removeprefix(hub.HF_PREFIX))
        self._files = entry.files
        prompt = convert(settings["prompt"], str, "prompt") if settings else None
        self._prompt = Prompter(self._base, prompt).prompt
        self.name = zero_shot_name(self._base)

    def spec(self, data: OrderFeatures, seed: int) -> RunSpec:
        own = RunSpec(
            settings={"base": self._base, "prompt": self._prompt},
            digests={"base": hub.file_digests(self._base)},
        )
        if files := listed_digests(self._files):
            own |= RunSpec(settings={"files": list(files)}, digests={"files": files})
        return own | data.bench.images_spec | _declaring(images=self._plan.images_are)

    def to_evaluate(self, out: Path, data: OrderFeatures, task_identity: bool) -> dict[str, Any]:
        return {
            "files": self._files,
            "model": hub.HF_PREFIX + self._base,
            "prompt": self._prompt,
            "images": self._plan.images,
            "images_are": self._plan.images_are,
            "device": self._plan.device,
        }


def _declaring(**facts: Any) -> RunSpec:
    """Convert some facts to the form in which declarations are compared."""
    declared = Declaration(name="any", **facts).spec.facts
    return RunSpec(facts={key: declared[key] for key in facts})
