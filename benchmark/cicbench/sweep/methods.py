"""How an entry gets its captions: by the one loop, an outside program or an untrained model."""

import os
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from cicbench import hub
from cicbench.errors import CicbenchError, unknown
from cicbench.features.image_folders import file_digest
from cicbench.features.prompts import Prompter
from cicbench.features.store import Kind
from cicbench.io.formats import as_stored
from cicbench.io.parsing import convert
from cicbench.scoring.declaration import Declaration
from cicbench.scoring.model_submissions import zero_shot_name
from cicbench.sweep.jobs import Step
from cicbench.sweep.plan import Plan
from cicbench.sweep.program import placeholders_in, words_of
from cicbench.training.config import Config

_LARGEST_SOURCE = 2**20


class Inputs(NamedTuple):
    """What one submission is made from."""

    bench: str
    features: str
    features_digest: str | None
    views: int
    seed: int
    split: str


class Method(Protocol):
    @property
    def name(self) -> str:
        """The entry's name, unless the plan gives another."""

    @property
    def reads(self) -> Kind | None:
        """The stored features that it needs."""

    def expected(self, inputs: Inputs) -> Declaration:
        """Give the seed and settings that its submission will declare."""

    def differences(self, found: Declaration, inputs: Inputs) -> list[str]:
        """Name the settings in which a declaration is not this method's."""

    def folder_suffix(self, split: str) -> str:
        """Give "" if one submission serves every split."""
        return ""

    def steps(self, out: Path, inputs: Inputs) -> list[Step]:
        """Give the steps that make the submission `out`."""

    def to_evaluate(self, out: Path) -> dict[str, Any]:
        """Give the arguments that tell `evaluate` what to score."""
        return {"submission": str(out)}


@dataclass(frozen=True)
class Training(Method):
    plan: Plan
    learner: str
    config: Config

    @property
    def name(self) -> str:
        return self.config.entry_name

    @property
    def reads(self) -> Kind:
        return self.config.decoder.reads

    def expected(self, inputs: Inputs) -> Declaration:
        declared = self.config.declared(self.plan.precision, inputs.views)
        return Declaration(name=self.name, seed=inputs.seed, **declared)

    def differences(self, found: Declaration, inputs: Inputs) -> list[str]:
        keys = _differing_settings(self.expected(inputs), found)
        return [key for key in keys if (key, self.plan.precision) != ("precision", "auto")]

    def steps(self, out: Path, inputs: Inputs) -> list[Step]:
        arguments: dict[str, Any] = {
            "bench": inputs.bench,
            "features": inputs.features,
            "seed": inputs.seed,
        }
        arguments |= {"learner": self.learner, "settings": self.config.table()}
        arguments |= {"device": self.plan.device, "precision": self.plan.precision}
        return [Step("train", str(out), arguments)]


@dataclass(frozen=True)
class Program(Method):
    plan: Plan
    command: str
    settings: dict[str, Any]
    folder: Path
    """The plan's folder, in which the command runs."""

    @property
    def name(self) -> str:
        return Path([*self._files, words_of(self.command)[0]][0]).stem

    @property
    def reads(self) -> Kind | None:
        return "pooled" if "features" in placeholders_in(self.command) else None

    def expected(self, inputs: Inputs) -> Declaration:
        planned = {"command": self.command, "files": self._files, "settings": self.settings}
        return Declaration(name=self.name, seed=inputs.seed, settings=as_stored({"sweep": planned}))

    def differences(self, found: Declaration, inputs: Inputs) -> list[str]:
        keys = _differing_settings(
            self.expected(inputs), found
        )  # the program's own are its business
        return [key.removeprefix("sweep.") for key in keys if key.startswith("sweep.")]

    def folder_suffix(self, split: str) -> str:
        return f"-{split}"

    def steps(self, out: Path, inputs: Inputs) -> list[Step]:
        expected = self.expected(inputs)
        arguments = {
            "folder": str(self.folder),
            "values": inputs._asdict(),
            "threads": self.plan.threads,
            "declared": {key: getattr(expected, key) for key in ("name", "seed", "settings")}
            | {"features_digest": inputs.features_digest},
        }
        return [Step("program", str(out), arguments)]

    @cached_property
    def _files(self) -> dict[str, str]:
        """A digest of each script or text file that the command names, so that edits show."""
        words = words_of(self.command)
        modules = [name.replace(".", "/") for flag, name in pairwise(words) if flag == "-m"]
        words += [module + ending for module in modules for ending in (".py", "/__main__.py")]
        paths = {word: self.folder / word for word in words}
        return {
            word: file_digest(path)
            for word, path in paths.items()
            if os.path.isfile(path) and _is_source(path)  # noqa: PTH113 (any word is safe here)
        }


@dataclass(frozen=True)
class ZeroShot(Method):
    plan: Plan
    base: str
    prompt: str

    @property
    def name(self) -> str:
        return zero_shot_name(self.base)

    @property
    def reads(self) -> None:
        return None

    def expected(self, inputs: Inputs) -> Declaration:
        return Declaration(name=self.name, settings={"base": self.base, "prompt": self.prompt})

    def differences(self, found: Declaration, inputs: Inputs) -> list[str]:
        keys = [
            key for key in _differing_settings(self.expected(inputs), found) if key != "precision"
        ]
        return keys + ["images_are"] * (found.images != self.plan.images_are)

    def steps(self, out: Path, inputs: Inputs) -> list[Step]:
        return []

    def to_evaluate(self, out: Path) -> dict[str, Any]:
        images = {"images": self.plan.images, "images_are": self.plan.images_are}
        return {"model": hub.HF_PREFIX + self.base, "prompt": self.prompt, **images}


def _differing_settings(expected: Declaration, found: Declaration) -> list[str]:
    keys = expected.spec.differences(found.spec)
    return [key.removeprefix("settings.") for key in keys if key.startswith("settings.")]


def zero_shot(plan: Plan, model: str, settings: dict[str, Any]) -> ZeroShot:
    if others := settings.keys() - {"prompt"}:
        raise unknown("setting of an untrained model", min(others), ["prompt"])
    if not plan.images:
        raise CicbenchError("An untrained model needs the image files. Give the plan `images`.")
    base = hub.pinned(model.removeprefix(hub.HF_PREFIX))
    prompt = convert(settings["prompt"], str, "prompt") if settings else None
    return ZeroShot(plan, base, Prompter(base, prompt).prompt)


def _is_source(path: Path) -> bool:
    """An interpreter or a file of data is not the entry's code."""
    return path.stat().st_size <= _LARGEST_SOURCE and b"\0" not in path.read_bytes()
