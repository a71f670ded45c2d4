"""How an entry gets its captions: by the one loop, an outside program or an untrained model."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import msgspec

from cicbench import hub
from cicbench.errors import CicbenchError, unknown
from cicbench.features.prompts import Prompter
from cicbench.features.store import Kind
from cicbench.io.parsing import convert
from cicbench.io.run_spec import RunSpec
from cicbench.scoring.declaration import Declaration
from cicbench.scoring.model_submissions import zero_shot_name
from cicbench.sweep.data import OrderFeatures
from cicbench.sweep.jobs import Step
from cicbench.sweep.plan import Plan
from cicbench.sweep.program import Program, benchmark_digests, encoding_digests
from cicbench.training.config import Config


class Method(Protocol):
    @property
    def name(self) -> str:
        """The entry's name, unless the plan gives another."""

    @property
    def reads(self) -> Kind | None:
        """The stored features that it needs."""

    def spec(self, data: OrderFeatures, seed: int) -> RunSpec:
        """Give what its submission must record, apart from the benchmark's fingerprint."""

    def comparable(self, found: RunSpec) -> RunSpec:
        """Give the part of a record that the plan decides."""

    def can_reuse(self, submission: RunSpec) -> bool:
        """Say whether a submission records enough to show what it was made from."""
        return True

    def folder_suffix(self, split: str) -> str:
        """Give "" if one submission serves every split."""
        return ""

    def steps(self, out: Path, data: OrderFeatures, seed: int, split: str) -> list[Step]:
        """Give the steps that make the submission `out`."""

    def to_evaluate(self, out: Path, data: OrderFeatures, task_identity: bool) -> dict[str, Any]:
        """Give the arguments that tell `evaluate` what to score."""


@dataclass(frozen=True)
class TrainingMethod(Method):
    plan: Plan
    learner: str
    config: Config
    files: list[str]

    @property
    def name(self) -> str:
        return self.config.entry_name

    @property
    def reads(self) -> Kind:
        return self.config.decoder.reads

    def spec(self, data: OrderFeatures, seed: int) -> RunSpec:
        if not data.description:
            return self._spec(0) | _declaring(seed=seed)
        encoder, images, views = data.description
        return self._spec(views) | data.spec | _declaring(seed=seed, encoder=encoder, images=images)

    def comparable(self, found: RunSpec) -> RunSpec:
        return found.without("settings.precision") if self.plan.precision == "auto" else found

    def steps(self, out: Path, data: OrderFeatures, seed: int, split: str) -> list[Step]:
        arguments = {
            "bench": str(data.bench.folder),
            "features": str(data.folder),
            "learner": self.learner,
            "seed": seed,
            "settings": self.config.table(),
            "files": self.files,
            "device": self.plan.device,
            "precision": self.plan.precision,
        }
        return [Step("train", str(out), arguments)]

    def to_evaluate(self, out: Path, data: OrderFeatures, task_identity: bool) -> dict[str, Any]:
        return {
            "submission": str(out),
            "features": str(data.folder),
            "task_identity": task_identity,
            "trust_code": True,  # the plan itself names the code
            "device": self.plan.device,
        }

    def _spec(self, views: int) -> RunSpec:
        if views not in self._specs:
            self._specs[views] = self.config.spec(self.plan.precision, views, self.files)
        return self.comparable(self._specs[views])

    @cached_property
    def _specs(self) -> dict[int, RunSpec]:
        return {}


@dataclass(frozen=True)
class ProgramMethod(Method):
    plan: Plan
    program: Program

    @cached_property
    def name(self) -> str:
        return self.program.name

    @property
    def reads(self) -> Kind | None:
        return "pooled" if "features" in self.program.placeholders else None

    def spec(self, data: OrderFeatures, seed: int) -> RunSpec:
        digests = benchmark_digests(data.bench.current) if data.bench.current else {}
        if self.reads and (description := data.description):
            digests |= encoding_digests(*description)
        own = self._spec | RunSpec(facts={"seed": seed}, digests=digests)
        return own | data.spec if self.reads else own

    def comparable(self, found: RunSpec) -> RunSpec:
        """The program's own settings are its business."""
        return msgspec.structs.replace(found, settings={"sweep": found.settings.get("sweep", {})})

    def can_reuse(self, submission: RunSpec) -> bool:
        return "sweep.files" in submission.digests

    def folder_suffix(self, split: str) -> str:
        return f"-{split}"

    def steps(self, out: Path, data: OrderFeatures, seed: int, split: str) -> list[Step]:
        features = str(data.folder) if self.reads else ""
        values = {"bench": str(data.bench.folder), "features": features, "seed": seed}
        arguments = {"program": self.program, "values": values | {"split": split}}
        return [Step("program", str(out), arguments)]

    def to_evaluate(self, out: Path, data: OrderFeatures, task_identity: bool) -> dict[str, Any]:
        return {"submission": str(out), "task_identity": task_identity}

    @cached_property
    def _spec(self) -> RunSpec:
        return self.program.spec()


class UntrainedMethod(Method):
    def __init__(self, plan: Plan, model: str, settings: dict[str, Any]):
        if others := settings.keys() - {"prompt"}:
            raise unknown("setting of an untrained model", min(others), ["prompt"])
        if not plan.images:
            raise CicbenchError("An untrained model needs the image files. Give the plan `images`.")
        self._plan, self._base = plan, hub.pinned(model.removeprefix(hub.HF_PREFIX))
        prompt = convert(settings["prompt"], str, "prompt") if settings else None
        self._prompt = Prompter(self._base, prompt).prompt

    @property
    def name(self) -> str:
        return zero_shot_name(self._base)

    @property
    def reads(self) -> None:
        return None

    def spec(self, data: OrderFeatures, seed: int) -> RunSpec:
        return (
            data.bench.images_spec
            | _declaring(images=self._plan.images_are)
            | RunSpec(
                settings={"base": self._base, "prompt": self._prompt},
                digests={"base": hub.file_digests(self._base)},
            )
        )

    def comparable(self, found: RunSpec) -> RunSpec:
        return found.without("settings.precision")

    def steps(self, out: Path, data: OrderFeatures, seed: int, split: str) -> list[Step]:
        return []

    def to_evaluate(self, out: Path, data: OrderFeatures, task_identity: bool) -> dict[str, Any]:
        return {
            "model": hub.HF_PREFIX + self._base,
            "prompt": self._prompt,
            "images": self._plan.images,
            "images_are": self._plan.images_are,
            "device": self._plan.device,
        }


def _declaring(**facts: Any) -> RunSpec:
    """Give some facts in the form in which declarations are compared."""
    declared = Declaration(name="any", **facts).spec.facts
    return RunSpec(facts={key: declared[key] for key in facts})
