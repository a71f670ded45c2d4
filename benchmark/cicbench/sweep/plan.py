"""PLAN.toml. docs/sweeps.md explains each key."""

import math
import os
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from cicbench.errors import CicbenchError
from cicbench.features.encoders import PAPER_ENCODER
from cicbench.features.importing import published_file
from cicbench.hub import HF_PREFIX, short_name
from cicbench.metrics.metric import Metric
from cicbench.metrics.registry import find_metrics
from cicbench.models.decoders.pixels import FROM_PIXELS
from cicbench.parsing import convert
from cicbench.splits.benchmark import load_benchmark
from cicbench.splits.recipe import Recipe, built_in_recipes, load_recipe
from cicbench.storage.formats import read_toml
from cicbench.storage.upgrades import unrecorded_preset
from cicbench.training.settings import preset_file

Seeds = Annotated[list[int], msgspec.Meta(min_length=1)]
Values = Annotated[list[Any], msgspec.Meta(min_length=1)]
Trials = Annotated[int, msgspec.Meta(ge=1, le=1000)]
Precision = Literal["auto", "float32", "bfloat16"]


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
    command: Annotated[str, msgspec.Meta(pattern=r"\S")] = ""
    model: str = ""
    name: str = ""
    settings: dict[str, Any] = {}
    like: str = ""
    tune: dict[str, Values | Range] = {}
    trials: Trials | None = None
    earlier_trials: Annotated[int, msgspec.Meta(ge=0)] = 0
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
        if (self.command or self.model) and (self.init or self.train_task_identity is not None):
            raise ValueError("`init` and `train_task_identity` are only for a `learner`")
        if self.train_task_identity is not None:
            self.settings["train_task_identity"] = self.train_task_identity

    def starting_from(self, other: "PlannedEntry") -> "PlannedEntry":
        """Return this entry with another's method, files and `init`, where it gives none."""
        method = self if self.learner or self.command or self.model else other
        return msgspec.structs.replace(
            self,
            **{key: getattr(method, key) for key in ("learner", "command", "model")},
            files=list(dict.fromkeys(other.files + self.files)),
            init=self.init or other.init,
        )

    def init_for(self, seed: int) -> str | None:
        return self.init.replace("{seed}", str(seed)) or None


class _PlanFile(msgspec.Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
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


class Plan(_PlanFile, frozen=True, kw_only=True):
    """A plan with absolute paths, and the recipe of each of its task orders."""

    path: Path
    out: Path
    images: list[str]
    recipes: list[Recipe]

    @property
    def preset_copy(self) -> Path:
        """The sweep's own copy, so that a later release's preset changes none of its settings."""
        return self.out / f"preset-{self.recipes[0].preset}.toml"

    @property
    def preset(self) -> Path:
        if self.preset_copy.exists():
            return self.preset_copy
        return preset_file(unrecorded_preset(self.recipes[0].preset, self.out))

    def reads_pixels(self, settings: dict[str, Any]) -> bool:
        """A vision-language model trains from pixels, unless the plan stores its image tokens."""
        decoder = str((self.settings | settings).get("decoder"))
        names = (short_name(each.removeprefix(HF_PREFIX)) for each in (decoder, self.encoder))
        has_tokens = self.features or len(set(names)) == 1
        return decoder == FROM_PIXELS or (decoder.startswith(HF_PREFIX) and not has_tokens)

    def metrics_by_split(self) -> dict[str, list[Metric]]:
        """Test is scored in all of them, and validation only in the one that tuning goes by."""
        try:
            asked = find_metrics(self.metrics + ["meteor"] * self.meteor)
            tuned = [each for each in asked if each.key == self.tune_on]
            tuned = tuned or find_metrics([self.tune_on])
            return {"val": tuned, "test": find_metrics(asked + tuned)}
        except CicbenchError as error:
            raise CicbenchError(f"{self.path}, `metrics` or `tune_on`: {error}") from error


def load_plan(path: Path, out: Path, **overrides: Any) -> Plan:
    """Read a plan, with `sources`, `images` or `features` in place of its own."""
    plan = convert(read_toml(path), _PlanFile, path)
    if overrides.get("images") and overrides.get("features"):
        raise CicbenchError("Give either --images or --features.")

    def located(written: Any, folder: Path = path.parent) -> Any:
        if isinstance(written, list | tuple):
            return [located(each, folder) for each in written if each]
        if published_file(written):
            return str(written)
        return written and str((folder / Path(written).expanduser()).resolve())

    keys = msgspec.structs.asdict(plan)
    keys |= {key: located(keys[key]) for key in ("sources", "bench", "features")}
    keys["recipe"] = plan.recipe if plan.recipe in built_in_recipes() else located(plan.recipe)
    keys["images"] = located(_listed(plan.images))
    keys["entries"] = [
        msgspec.structs.replace(e, files=located(e.files + plan.files), init=located(e.init))
        for e in plan.entries
    ]
    given = {key: located(_listed(paths), Path()) for key, paths in overrides.items() if paths}
    # Stored work stands in for a plan's own data where that is absent, but not for a typo.
    for each in chain(*given.values()):
        if out.exists() and not (published_file(each) or Path(each).exists()):
            raise CicbenchError(f"{each} does not exist. Check the path.")
    keys |= given
    if "images" in given or "features" in given:
        [keys["features"]] = given.get("features", [""])
    recipe = load_benchmark(keys["bench"]).recipe if plan.bench else load_recipe(keys["recipe"])
    recipes = [recipe.variant(order, f"{path}, orders") for order in plan.orders] or [recipe]
    return Plan(**keys, path=path, out=out, recipes=recipes)


def _listed(paths: Any) -> list[Any]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)
