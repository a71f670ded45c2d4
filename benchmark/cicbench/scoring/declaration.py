"""submission.toml: what an entrant says of an entry, and the track that follows from it."""

import hashlib
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from cicbench.errors import some
from cicbench.io.formats import read_toml
from cicbench.io.parsing import convert
from cicbench.notices import notice

DECLARATION_FILE = "submission.toml"
NO_TASK_SUFFIX = "-no-task"
UNKNOWN = "unknown"
"""The `pretraining` of a model whose makers' data cicbench cannot know."""
MEASURED_KEYS = ("parameters", "parameters_per_task", "old_data", "memory")
"""These keys are measured as training goes on, so only the last checkpoint has their values."""
RECORDED_KEYS = (
    *("seed", "encoder", "images", "from_scratch", "role", "features_digest"),
    *("settings", "defaults", *MEASURED_KEYS),
)
"""A checkpoint records these keys of its run's declaration, which `evaluate` holds against it."""
_MOST_GROWTH_PER_TASK = 0.01

Count = Annotated[int, msgspec.Meta(ge=0)]


class Costs(msgspec.Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    """What training took. Neither tracks nor the pooling of seeds depend on it."""

    device: str | None = None
    precision: str | None = None
    seconds: Annotated[float, msgspec.Meta(ge=0)] | None = None
    peak_memory: Count | None = None
    """In bytes: the GPU's if there was one, and otherwise the process's."""
    learner_bytes: Count | None = None
    """The most that the learner held beside the model, in its tensors and its memory."""


class Declaration(msgspec.Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    """docs/submit.md explains each key. None is undeclared."""

    name: Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
    seed: int | None = None
    code: str = ""
    notes: str = ""
    encoder: str = ""
    images: str = "original"
    pretraining: str = ""
    pretraining_saw_images: bool | None = None
    from_scratch: bool | None = None
    decoding: str = ""
    parameters: Count | None = None
    parameters_per_task: Count | None = None
    task_identity: bool | None = None
    old_data: bool | None = None
    memory: Count | None = None
    role: Literal["entry", "bound", "check"] = "entry"
    fingerprint: str | None = None
    features_digest: str | None = None
    defaults: list[str] | None = None
    costs: Costs | None = None
    settings: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if any(unicodedata.category(letter) == "Cc" for letter in self.name):
            raise ValueError("the name holds a line break, a tab or another control character")
        if self.memory and self.old_data is False:
            raise ValueError("a `memory` of old images is old data, so set old_data = true")

    @property
    def is_of_a_run(self) -> bool:
        """Whether `cicbench train` wrote it."""
        return self.settings.keys() >= {"learner", "precision", "views"}

    def differing_settings(self, other: "Declaration") -> list[str]:
        """A setting that only one of the two has is no difference if it is at its default."""
        ours, theirs = flat_settings(self.settings), flat_settings(other.settings)
        return [
            key
            for key in sorted(ours | theirs)
            if ours.get(key) != theirs.get(key)
            and not (key not in theirs and key in (self.defaults or ()))
            and not (key not in ours and key in (other.defaults or ()))
        ]

    def differences(self, other: "Declaration") -> list[str]:
        """Give the keys that keep two results from being seeds of one entry."""
        ours, theirs = msgspec.structs.asdict(self), msgspec.structs.asdict(other)
        free = {"seed", "notes", "costs", "defaults", "settings"}
        # Older results lack these, and what was not recorded is not known to differ.
        free |= {key for key in ("memory", "features_digest") if None in (ours[key], theirs[key])}
        settings = self.differing_settings(other)
        if self.is_of_a_run and other.is_of_a_run:
            free.add("role")  # it follows from the learner, and `replay` was once a bound
            settings = [key for key in settings if key != "precision"]
        keys = sorted(key for key in ours.keys() - free if ours[key] != theirs[key])
        return keys + [f"settings.{key}" for key in settings]

    def reasons_for_open_track(self) -> list[str]:
        """Give what the reference and memory tracks ask for, and this entry does not declare."""
        is_compact = (
            self.parameters is not None
            and self.parameters_per_task is not None
            and self.parameters_per_task <= _MOST_GROWTH_PER_TASK * self.parameters
        )
        conditions = {
            "from_scratch = true": self.from_scratch,
            "a named encoder": self.encoder,
            'decoding = "greedy"': self.decoding == "greedy",
            "task_identity = true": self.task_identity,
            "old_data = false": self.old_data is False or self.memory,
            "parameters_per_task at most 1% of parameters": is_compact,
        }
        return [condition for condition, holds in conditions.items() if not holds]


def flat_settings(table: Mapping[str, Any]) -> dict[str, Any]:
    """Give the settings of inner tables under dotted names, such as `ewc.strength`."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{name}": inner for name, inner in flat_settings(value).items()}
        else:
            flat[key] = value
    return flat


def features_digest(split_digests: Mapping[str, str]) -> str | None:
    """Give one digest for those of all splits, or None if the features record none."""
    text = " ".join(split_digests.values())
    return hashlib.sha256(text.encode()).hexdigest()[:16] if text else None


def marked(name: str, saw_images: bool | None) -> str:
    """An entry's name as every table and plot shows it."""
    return f"{name} (saw the images)" if saw_images else name


def read_declaration(folder: Path) -> Declaration | None:
    path = folder / DECLARATION_FILE
    if not path.is_file():
        return None
    table = read_toml(path)
    declaration = convert(table, Declaration, path)
    # A line that is added at the end of a TOML file belongs to its last table.
    unset = set(Declaration.__struct_fields__).difference(table)
    if astray := sorted(unset.intersection(declaration.settings)):
        notice(f"{path}: under [settings], {some(astray)} declares nothing. Put it above that.")
    return declaration
