"""A recipe: everything that decides a benchmark, apart from the dataset's own files."""

import re
from collections.abc import Sequence
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from cicbench.errors import CicbenchError, nearest, some, unknown
from cicbench.files import StrPath, read_text
from cicbench.parsing import convert
from cicbench.storage.formats import read_toml
from cicbench.storage.run_spec import RunSpec
from cicbench.storage.upgrades import unrecorded_size_limit
from cicbench.text.protocols import ProtocolName, TextProtocol, text_protocol

Positive = Annotated[int, msgspec.Meta(ge=1)]
Share = Annotated[float, msgspec.Meta(ge=0, lt=1)]
Preset = Literal[
    "coco", "flickr30k", "flickr8k", "flickr8k-single", "flickr8k-topics", "mixed", "rsicd"
]

_SLUG = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
BEFORE_NAME = "before"
"""The name of the stage before any task. No task may have this name."""


class TaskRecipe(msgspec.Struct, forbid_unknown_fields=True, frozen=True, omit_defaults=True):
    """With only a name, a task takes the category of that name."""

    name: str
    categories: tuple[str, ...] = ()
    supercategories: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    """In place of categories: an image has the task's category if its captions mention these."""
    every_image: bool = False
    source: str = msgspec.field(default="", name="from")
    """Another recipe, from which the task of this name is taken."""

    def __post_init__(self) -> None:
        _check_slug("task", self.name)
        if self.name == BEFORE_NAME:
            raise ValueError(f"no task may be called '{self.name}'")
        ways = {
            "categories": self.categories or self.supercategories,
            "`words`": self.words,
            "`every_image`": self.every_image,
            "`from`": self.source,
        }
        if len(given := [way for way, value in ways.items() if value]) > 1:
            raise ValueError(
                f"task '{self.name}' has both {given[0]} and {given[1]}, and each decides its "
                "images. Keep one"
            )


class Caps(msgspec.Struct, forbid_unknown_fields=True, frozen=True, omit_defaults=True):
    """The maximum number of images that a task keeps in each split."""

    train: Positive | None = None
    val: Positive | None = None
    test: Positive | None = None


class Shares(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """How each task is divided, for a caption table that has no split column."""

    val: Share = 0.1
    test: Share = 0.1


class Published(msgspec.Struct, forbid_unknown_fields=True, frozen=True, omit_defaults=True):
    """The digests that a rebuilt benchmark should have, as far as known, and its size limit."""

    membership: str | None = None
    fingerprint: str | None = None
    max_parameters: Positive | None = None
    """An entry with more parameters is in the open track."""

    def status(self, membership: str, fingerprint: str) -> str:
        """Whether a benchmark with these digests is the published one."""
        if self.fingerprint == fingerprint:
            return "the published split"
        if self.membership is None and self.fingerprint:
            return "NOT the published split"
        if self.membership is None:
            return "not one of the published benchmarks"
        if self.membership != membership:
            return "NOT the published split: its images differ"
        if self.fingerprint is None:
            return "published membership; captions not checked"
        return "NOT the published split: the same images, but other captions or vocabularies"


class Recipe(msgspec.Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    """splits/example.toml explains each key."""

    name: str
    description: str = ""
    dataset: Literal["coco", "flickr30k", "flickr8k", "rsicd", "table", "karpathy", "mixed"] = (
        "mixed"
    )
    collection: str = ""
    splits: Literal["dataset", "karpathy", "table"] = "dataset"
    rule: Literal["disjoint", "incremental"] = "disjoint"
    tasks: Annotated[tuple[TaskRecipe, ...], msgspec.Meta(min_length=1)]
    caps: Caps = Caps()
    shares: Shares = Shares()
    blur: Share = 0.0
    seed: int = 0
    min_mentions: Positive | msgspec.UnsetType = msgspec.UNSET
    min_count: Positive = 5
    text: ProtocolName = "standard"
    language: str = ""
    preset: Preset = "flickr8k"
    published: Published = Published()
    assigned_in: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET
    """The task order that decides each task's images, if `tasks` has been permuted since."""

    def __post_init__(self) -> None:
        _check_slug("recipe", self.name)
        if self.language and self.text == "paper":
            raise ValueError("the `paper` text protocol is for English, and takes no `language`")
        names = self.task_names
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"more than one task is called {some(repeated)}")
        if len(names) > 1 and any(task.every_image for task in self.tasks):
            raise ValueError("a task with `every_image` must be the only task")
        if any(bool(task.source) != self.is_mixed for task in self.tasks):
            raise ValueError("give either a `dataset`, or each task the recipe that it is `from`")
        if self.is_mixed and self.splits != "dataset":
            raise ValueError("tasks with `from` bring their own `splits`. Take that key out")

    @property
    def is_mixed(self) -> bool:
        """Whether its tasks are taken from other recipes."""
        return self.dataset == "mixed"

    @property
    def needs_labels(self) -> bool:
        """Whether the dataset's own labels decide which task an image is in."""
        by_label = any(not (task.every_image or task.words) for task in self.tasks)
        return by_label and self.splits != "table"

    @property
    def protocol(self) -> TextProtocol:
        return text_protocol(self.text, self.dataset, self.language)

    @property
    def task_names(self) -> list[str]:
        return [task.name for task in self.tasks]

    @property
    def image_collection(self) -> str:
        """The name of the image set. Two benchmarks can share features only if this is the same."""
        own_images = self.dataset in ("table", "karpathy", "mixed")
        return self.collection or (self.name if own_images else self.dataset)

    @property
    def max_parameters(self) -> int | None:
        """The most parameters that an entry of the reference or memory track may have."""
        return self.published.max_parameters or unrecorded_size_limit(self.name)

    @property
    def spec(self) -> RunSpec:
        """The keys that may change a result. The effect of `assigned_in` shows in the images."""
        own = msgspec.structs.replace(self, published=Published(), assigned_in=msgspec.UNSET)
        return RunSpec(facts={"recipe": own, "max_parameters": self.max_parameters})

    def variant(self, order: Sequence[str], place: object) -> "Recipe":
        """Return the same tasks, with the same images, in another order of learning."""
        if list(order) == self.task_names:
            return self
        return msgspec.structs.replace(
            self.reordered(order, place),
            name=reordered_name(self.name),
            collection=self.image_collection,
            published=Published(max_parameters=self.published.max_parameters),
            assigned_in=self.assigned_in or tuple(self.task_names),
        )

    def reordered(self, order: Sequence[str], place: object) -> "Recipe":
        tasks = {task.name: task for task in self.tasks}
        for name in order:
            if name not in tasks:
                raise unknown("task", name, tasks, place)
        if sorted(order) != sorted(tasks):
            raise CicbenchError(f"{place} must name each task once: {', '.join(tasks)}.")
        return msgspec.structs.replace(self, tasks=tuple(tasks[name] for name in order))


def _check_slug(kind: str, name: str) -> None:
    if not _SLUG.fullmatch(name):
        raise ValueError(
            f"the {kind} name '{name}' is not a slug: use up to 64 lower-case letters, digits, "
            "- and _"
        )


def built_in_recipes() -> dict[str, Traversable]:
    files = (resources.files(__package__) / "recipes").iterdir()
    return dict(sorted((file.name.removesuffix(".toml"), file) for file in files))


def recipe_file(name: StrPath) -> Traversable:
    """Find a built-in recipe by its name, or a user's by its path."""
    built_in = built_in_recipes()
    if str(name) in built_in:
        return built_in[str(name)]
    if not Path(name).is_file():
        raise CicbenchError(
            f"'{name}' is neither a built-in recipe nor a file. {nearest(str(name), built_in)}"
        )
    if Path(name).suffix.lower() in (".csv", ".tsv", ".json", ".xlsx", ".zip"):
        raise CicbenchError(
            f"{name} is data: give it with --source, beside a recipe that names its tasks. For a "
            'table, that is a TOML file with dataset = "table" and tasks = [{ name = "LABEL" }].'
        )
    return Path(name)


def load_recipe(name: StrPath) -> Recipe:
    path = recipe_file(name)
    table = read_toml(path)
    order = convert(table.pop("order", []), list[str], f"{path}, order")
    table.setdefault("name", re.sub(r"[^a-z0-9]+", "-", Path(path.name).stem.lower()).strip("-"))
    recipe = convert(table, Recipe, path)
    return recipe.reordered(order, f"{path}: order") if order else recipe


def recipe_template(name: StrPath) -> str:
    """A recipe's text, without the name and digests that an edited copy must not claim."""
    text = read_text(recipe_file(name)).partition("\n[published]")[0]
    return re.sub(r"\Aname = .*\n", "", text)


def reordered_name(name: str) -> str:
    """Return the name that a benchmark has in any other task order."""
    return f"{name.removesuffix('-reordered')[:54]}-reordered"
