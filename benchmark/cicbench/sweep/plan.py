"""PLAN.toml. docs/sweeps.md explains each key."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from cicbench.errors import CicbenchError
from cicbench.features.encoders import PAPER_ENCODER
from cicbench.hub import HF_PREFIX
from cicbench.io.files import StrPath
from cicbench.io.formats import read_toml
from cicbench.io.parsing import convert
from cicbench.splits.recipe import built_in_recipes

Seeds = Annotated[list[int], msgspec.Meta(min_length=1)]
Values = Annotated[list[Any], msgspec.Meta(min_length=1)]
Precision = Literal["auto", "float32", "bfloat16"]


class PlannedEntry(msgspec.Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    learner: str = ""
    command: str = ""
    model: str = ""
    name: str = ""
    settings: dict[str, Any] = {}
    tune: dict[str, Values] = {}
    seeds: Seeds | None = None
    task_identity: bool = True

    def __post_init__(self) -> None:
        if sum(map(bool, (self.learner, self.command, self.model))) > 1:
            raise ValueError("give only one of `learner`, `command` and `model`")
        if self.model and (self.seeds or not self.model.startswith(HF_PREFIX)):
            raise ValueError('an untrained `model` is written "hf:MODEL", and has no `seeds`')


class Plan(msgspec.Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    recipe: str = ""
    sources: list[str] = []
    bench: str = ""
    orders: list[list[str]] = []
    images: str | list[str] = ""
    encoder: str = PAPER_ENCODER
    images_are: str = "original"
    views: Annotated[int, msgspec.Meta(ge=0)] = 0
    features_precision: Precision = "auto"
    features: str = ""
    seeds: Seeds = msgspec.field(default_factory=lambda: [0])
    metrics: list[str] = []
    meteor: bool = False
    tune_on: str = "bleu4"
    baseline: str = ""
    threads: Annotated[int, msgspec.Meta(ge=1)] = 1
    device: str = "auto"
    precision: Precision = "float32"
    settings: dict[str, Any] = {}
    entries: Annotated[list[PlannedEntry], msgspec.Meta(min_length=1)]
    slurm: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if bool(self.recipe) == bool(self.bench):
            raise ValueError("give either `recipe` or `bench`")
        if self.bench and self.orders:
            raise ValueError("`orders` needs a `recipe` to split anew, in place of `bench`")
        lists: list[Sequence[object]] = [self.seeds, self.orders]
        for entry in self.entries:
            lists += [entry.seeds or [], *entry.tune.values()]
        for values in lists:
            if twice := [value for value in values if values.count(value) > 1]:
                raise ValueError(f"{twice[0]} is twice in {values}. Give it once")


def load_plan(path: Path, overrides: Mapping[str, StrPath | Sequence[StrPath] | None]) -> Plan:
    """Its paths are relative to its folder, and those in `overrides` to the current one."""
    plan = convert(read_toml(path), Plan, path)
    if overrides["images"] and overrides["features"]:
        raise CicbenchError("Give either --images or --features.")

    def located(written: Any, folder: Path) -> Any:
        if isinstance(written, list | tuple):
            return [located(each, folder) for each in written]
        return written and str((folder / Path(written).expanduser()).resolve())

    keys = ["sources", "bench", "images", "features"]
    keys += [] if plan.recipe in built_in_recipes() else ["recipe"]
    paths = {key: located(getattr(plan, key), path.parent) for key in keys}
    paths |= {"features": ""} if overrides["images"] else {}
    paths |= {key: located(given, Path()) for key, given in overrides.items() if given}
    return msgspec.structs.replace(plan, **paths)
