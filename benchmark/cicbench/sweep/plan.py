"""PLAN.toml, and the metrics that it asks for. docs/sweeps.md explains each key."""

import math
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from cicbench.errors import CicbenchError
from cicbench.features.encoders import PAPER_ENCODER
from cicbench.features.importing import is_published, published_file
from cicbench.files import StrPath
from cicbench.hub import HF_PREFIX, short_name
from cicbench.metrics.description import describe
from cicbench.metrics.metric import Metric
from cicbench.metrics.registry import find_metrics
from cicbench.models.decoders.pixels import FROM_PIXELS
from cicbench.parsing import convert
from cicbench.splits.recipe import built_in_recipes
from cicbench.storage.formats import read_toml

Seeds = Annotated[list[int], msgspec.Meta(min_length=1)]
Values = Annotated[list[Any], msgspec.Meta(min_length=1)]
Trials = Annotated[int, msgspec.Meta(ge=1, le=1000)]
Precision = Literal["auto", "float32", "bfloat16"]
Overrides = Mapping[str, StrPath | Sequence[StrPath] | None]
"""What the command line gives in place of the plan's `sources`, `images` and `features`."""


_METHOD_KEYS = ("learner", "command", "model")


class Range(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """The values that tuning may sample for a setting, uniformly or log-uniformly."""

    low: int | float
    high: int | float
    log: bool = False

    def __post_init__(self) -> None:
        if not -math.inf < self.low < self.high < math.inf:
            raise ValueError("a range needs a finite `low` below a finite `high`")
        if self.log and self.low <= 0:
            raise ValueError("a range with log = true needs a `low` above 0")


class PlannedEntry(msgspec.Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    learner: str = ""
    command: str = ""
    model: str = ""
    name: str = ""
    settings: dict[str, Any] = {}
    like: str = ""
    tune: dict[str, Values | Range] = {}
    trials: Trials | None = None
    files: list[str] = []
    init: str = ""
    seeds: Seeds | None = None
    task_identity: bool | None = None
    train_task_identity: bool | None = None

    def __post_init__(self) -> None:
        if sum(map(bool, (self.learner, self.command, self.model))) > 1:
            raise ValueError("give only one of `learner`, `command` and `model`")
        if self.model and not self.model.startswith(HF_PREFIX):
            raise ValueError('an untrained `model` is written "hf:MODEL"')
        if not self.is_trained and (self.init or self.train_task_identity is not None):
            raise ValueError("`init` and `train_task_identity` are only for a `learner`")
        if self.train_task_identity is not None:
            self.settings["train_task_identity"] = self.train_task_identity

    @property
    def is_trained(self) -> bool:
        """Whether cicbench trains it."""
        return not (self.command or self.model)

    def starting_from(self, other: "PlannedEntry") -> "PlannedEntry":
        """Return this entry with another's method, files and `init`, where it gives none."""
        has_method = self.learner or self.command or self.model
        method = {} if has_method else {key: getattr(other, key) for key in _METHOD_KEYS}
        return msgspec.structs.replace(
            self,
            **method,
            files=list(dict.fromkeys(other.files + self.files)),
            init=self.init or other.init,
        )

    def init_for(self, seed: int) -> str | None:
        return self.init.replace("{seed}", str(seed)) or None


class Plan(msgspec.Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    recipe: str = ""
    sources: list[str] = []
    bench: str = ""
    orders: list[list[str]] = []
    images: str | list[str] = ""
    encoder: str = PAPER_ENCODER
    image_size: Annotated[int, msgspec.Meta(ge=1)] | None = None
    images_are: str = "original"
    views: Annotated[int, msgspec.Meta(ge=0)] = 0
    features_precision: Precision = "auto"
    features: str = ""
    seeds: Seeds = msgspec.field(default_factory=lambda: [0])
    trials: Trials | None = None
    tune_seeds: Seeds | None = None
    files: list[str] = []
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
        lists: list[Sequence[object]] = [self.seeds, self.orders, self.tune_seeds or []]
        for entry in self.entries:
            lists += [entry.seeds or [], *(v for v in entry.tune.values() if isinstance(v, list))]
        for values in lists:
            if twice := [value for value in values if values.count(value) > 1]:
                raise ValueError(f"{twice[0]} is twice in {values}. Give it once")

    def reads_pixels(self, settings: dict[str, Any]) -> bool:
        """A vision-language model trains from pixels, unless the plan stores its image tokens."""
        decoder = str((self.settings | settings).get("decoder"))
        names = (short_name(each.removeprefix(HF_PREFIX)) for each in (decoder, self.encoder))
        has_tokens = self.features or len(set(names)) == 1
        return decoder == FROM_PIXELS or (decoder.startswith(HF_PREFIX) and not has_tokens)


class PlanMetrics:
    """Test is scored in all of them, and validation only in the one that tuning goes by."""

    def __init__(self, plan: Plan, origin: object):
        try:
            asked = find_metrics(plan.metrics + ["meteor"] * plan.meteor)
            by_key = {metric.key: metric for metric in asked}
            self.tuned: Metric = by_key.get(plan.tune_on) or find_metrics([plan.tune_on])[0]
            self._all = find_metrics([*asked, self.tuned])
        except CicbenchError as error:
            raise CicbenchError(f"{origin}, `metrics` or `tune_on`: {error}") from error
        self._images = plan.images

    def on(self, split: str) -> list[Metric]:
        return self._all if split == "test" else [self.tuned]

    def need_images(self, split: str = "test") -> bool:
        return any(metric.needs_images for metric in self.on(split))

    def check(self) -> None:
        """Refuse now, not after hours of training, if a metric lacks something."""
        for metric in self._all:
            metric.check()
            if metric.needs_images and not self._images:
                raise CicbenchError(
                    f"The metric {metric.key} needs the image files. Give the plan `images`."
                )

    def arguments(self, split: str) -> dict[str, object]:
        """Return the arguments that `evaluate` needs to score a split."""
        names = [describe(metric).code or metric.key for metric in self.on(split)]
        return {"metrics": names, "images": self._images if self.need_images(split) else None}


def load_plan(path: Path, overrides: Overrides) -> Plan:
    """Its paths are relative to its folder, and those in `overrides` to the current one."""
    plan = convert(read_toml(path), Plan, path)
    if overrides["images"] and overrides["features"]:
        raise CicbenchError("Give either --images or --features.")

    def located(written: Any, folder: Path) -> Any:
        if isinstance(written, list | tuple):
            return [located(each, folder) for each in written]
        if is_published(written):
            return str(written)
        return written and str((folder / Path(written).expanduser()).resolve())

    keys = ["sources", "bench", "images", "features"]
    keys += [] if plan.recipe in built_in_recipes() else ["recipe"]
    paths = {key: located(getattr(plan, key), path.parent) for key in keys}
    paths |= {"features": ""} if overrides["images"] else {}
    paths |= {key: located(given, Path()) for key, given in overrides.items() if given}
    paths["entries"] = [
        msgspec.structs.replace(
            entry,
            files=located(entry.files + plan.files, path.parent),
            init=located(entry.init, path.parent),
        )
        for entry in plan.entries
    ]
    return msgspec.structs.replace(plan, **paths)


def check_paths(overrides: Overrides) -> None:
    """Stored work stands in for a plan's own data where that is absent, but not for a typo."""
    for given in filter(None, overrides.values()):
        for each in [given] if isinstance(given, str | PathLike) else given:
            if not (published_file(each) or Path(each).expanduser().exists()):
                raise CicbenchError(f"{each} does not exist. Check the path.")
