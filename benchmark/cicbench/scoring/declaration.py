"""submission.toml: what an entrant says of an entry, and how that is checked."""

import hashlib
import re
import unicodedata
from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from cicbench.errors import CicbenchError, counted, some
from cicbench.parsing import convert, read_json
from cicbench.storage.formats import json_bytes, read_toml
from cicbench.storage.outputs import add_file
from cicbench.storage.run_spec import Digests, RunSpec, flat_settings
from cicbench.storage.upgrades import upgraded_declaration

DECLARATION_FILE = "submission.toml"
_AMENDMENTS_FILE = "amendments.json"
NO_TASK_SUFFIX = "-no-task"
UNKNOWN = "unknown"
"""The `pretraining` of a model whose makers' data cicbench cannot know."""
MEASURED_KEYS = (
    "parameters",
    "parameters_per_task",
    "old_data",
    "memory",
    "memory_total",
    "made_examples",
)
"""These keys are measured as training goes on, so only the last checkpoint has their values."""
RECORDED_KEYS = (
    *("seed", "encoder", "images", "from_scratch", "role", "features_digest"),
    *("settings", "defaults", "digests", *MEASURED_KEYS),
)
"""A checkpoint records these keys of its run's declaration, and `evaluate` validates them."""
_MOST_GROWTH_PER_TASK = 0.01
_PLACEHOLDER = re.compile(
    r"[\W_]*(n[ ./]?a|none|null|nil|nan|no|false|tb[acd]|todo|fixme|x{2,}|un(known|declared|named"
    r"|specified)|not (applicable|available|given|known|specified))?[\W_]*|<.*>",
    re.IGNORECASE,
)
_USUAL_SETTINGS = {
    *("seed", "code", "notes", "encoder", "images", "decoding", "memory", "parameters", "trials"),
}
"""These keys of a declaration are also what people call settings of their own."""

Count = Annotated[int, msgspec.Meta(ge=0)]


class Costs(msgspec.Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    """What training took. It affects neither the track nor which seeds are aggregated."""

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
    trained_with_task: bool | None = None
    old_data: bool | None = None
    memory: Count | None = None
    memory_total: Count | None = None
    made_examples: bool | None = None
    isolates_parameters: bool | None = None
    role: Literal["entry", "bound", "check"] = "entry"
    trained_by_cicbench: bool = False
    fingerprint: str | None = None
    features_digest: str | None = None
    defaults: list[str] | None = None
    trials: Annotated[int, msgspec.Meta(ge=1)] | None = None
    tuned: list[str] | None = None
    allowed_changes: dict[str, list[str]] = {}
    confirmed_stages: list[str] | None = None
    costs: Costs | None = None
    digests: dict[str, Digests] = {}
    settings: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if any(unicodedata.category(letter) == "Cc" for letter in self.name):
            raise ValueError("the name holds a line break, a tab or another control character")
        if self.has_memory and self.old_data is False:
            raise ValueError("a `memory` of old images is old data, so set old_data = true")
        decoding, images = _declared(self.decoding).lower(), _declared(self.images)
        msgspec.structs.force_setattr(self, "encoder", _declared(self.encoder))
        msgspec.structs.force_setattr(self, "decoding", decoding)
        is_original = images.lower() in ("", "original")
        msgspec.structs.force_setattr(self, "images", "original" if is_original else images)
        if self.trained_by_cicbench and self.task_identity is False:
            was_told = self.settings.get("train_task_identity", True)
            msgspec.structs.force_setattr(self, "trained_with_task", was_told)

    def updated(self, facts: Mapping[str, Any], origin: object) -> "Declaration":
        return convert(msgspec.structs.asdict(self) | dict(facts), Declaration, origin)

    def validate_against(
        self, recorded: Mapping[str, Any], old_tasks: int, origin: object
    ) -> "Declaration":
        """Add what a checkpoint records, and refuse a declaration that claims more or differs."""
        if "memory" in recorded and self.memory_total is not None:
            recorded = {"memory_total": recorded["memory"] * old_tasks, **recorded}
        binding = {k: v for k, v in recorded.items() if not self._may_exceed(k, v)}
        settings = self.settings | binding.get("settings", {})
        digests = self.digests | binding.get("digests", {})
        completed = self.updated(binding | {"settings": settings, "digests": digests}, origin)
        declared, known = (flat_settings(msgspec.to_builtins(each)) for each in (self, completed))
        # A run may have resumed after an edit to a comment, which only `digests` overlooks.
        free = {f"settings.{key}" for key in binding.get("digests", {}).keys() & self.digests}
        wrong = [
            f"{key} is {declared[key]!r} but should be {known[key]!r}"
            for key in flat_settings(binding)
            if key not in free
            and declared.get(key) not in (None, "")
            and _folded(declared[key]) != _folded(known[key])
        ]
        if wrong:
            raise CicbenchError(
                f"{origin} does not describe these checkpoints: {some(wrong, 3)}. Put back the "
                "declaration that `cicbench train` wrote beside them."
            )
        return completed

    def _may_exceed(self, key: str, recorded: Any) -> bool:
        """Declared resources may exceed the measured ones."""
        declared = getattr(self, key, None)
        if key in ("memory", "memory_total", "parameters_per_task"):
            return declared is not None and declared > recorded
        allowed = [
            ("from_scratch", False),
            ("old_data", True),
            ("role", "bound"),
            ("role", "check"),
        ]
        return (key, declared) in allowed

    @property
    def has_memory(self) -> bool:
        return bool(self.memory or self.memory_total)

    @property
    def memory_budget(self) -> str:
        """The old images that it may keep, in words. Only equal budgets are ranked together."""
        if self.memory_total:
            return f"{counted(self.memory_total, 'image')} in all"
        return f"{counted(self.memory, 'image')} of each task" if self.memory else ""

    @property
    def is_scored_unlike_trained(self) -> bool:
        """Whether it was trained with the task, and is scored without it."""
        return self.task_identity is False and bool(self.trained_with_task)

    def confirms(self, stage: str) -> bool:
        """Whether the entrant confirms a stage whose captions look like a mistake."""
        return stage in (self.confirmed_stages or ())

    @property
    def spec(self) -> RunSpec:
        """Everything in it that determines the captions."""
        facts = msgspec.structs.asdict(self)
        free = {"notes", "costs", "confirmed_stages", "defaults", "digests", "settings", "trials"}
        free |= {"isolates_parameters", "trained_by_cicbench", "tuned", "allowed_changes"}
        free |= {key for key in ("old_data", "memory", "features_digest") if facts[key] is None}
        free |= {"memory_total"} if self.memory is self.memory_total is None else set()
        free |= {"memory"} if self.memory_total else set()  # a task's share follows from that
        facts |= {key: _folded(facts[key]) for key in ("encoder", "images", "pretraining")}
        return RunSpec(
            facts={key: value for key, value in facts.items() if key not in free},
            settings=self.settings,
            defaults=self.defaults or [],
            digests=self.digests,
            allowed_changes=self.allowed_changes,
        )

    def differences(self, other: "Declaration", ignored: Iterable[str] = ()) -> list[str]:
        """Name the keys that keep two results from being seeds of one entry."""
        # A run's role, size and data follow from its settings, and its precision from its machine.
        of_runs = ["role", "parameters", "old_data", "settings.precision"]
        free = of_runs if self.trained_by_cicbench and other.trained_by_cicbench else []
        free += ["seed", "view_seed", "features_precision", *ignored]
        ours, theirs = (each.spec.without(*free) for each in (self, other))
        return ours.differences(theirs)

    def reasons_for_open_track(self, max_parameters: int | None = None) -> list[str]:
        """List the requirements of the reference and memory tracks that it does not meet."""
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
            "old_data = false": self.old_data is False or self.has_memory,
            "parameters_per_task at most 1% of parameters": is_compact,
        }
        if max_parameters and self.parameters:
            conditions[f"at most {max_parameters:,} parameters"] = self.parameters <= max_parameters
        return [condition for condition, holds in conditions.items() if not holds]


def features_digest(split_digests: Mapping[str, str]) -> str | None:
    """Return one digest for those of all splits, or None if the features record none."""
    text = " ".join(split_digests.values())
    return hashlib.sha256(text.encode()).hexdigest()[:16] if text else None


def marked(name: str, declared: Declaration | None) -> str:
    """An entry's name as every table and plot shows it."""
    return f"{name} (saw the images)" if declared and declared.pretraining_saw_images else name


def read_declaration(folder: Path) -> Declaration | None:
    path = folder / DECLARATION_FILE
    if not path.is_file():
        return None
    fields = upgraded_declaration(read_toml(path), folder) | read_amendments(folder)
    declaration = convert(fields, Declaration, path)
    trained_with = folder / "settings.toml"
    is_run = declaration.trained_by_cicbench and trained_with.is_file()
    own = flat_settings(read_toml(trained_with)) if is_run else {}
    check_placement(declaration, path, {key.rpartition(".")[2] for key in own})
    return declaration


def read_amendments(folder: Path) -> dict[str, Any]:
    path = folder / _AMENDMENTS_FILE
    return read_json(path, dict[str, Any]) if path.is_file() else {}


def amend(folder: Path, **keys: Any) -> None:
    """Add keys to the declaration of a finished RUN or RESULT, and leave its files as they are."""
    add_file(folder, _AMENDMENTS_FILE, json_bytes(read_amendments(folder) | keys))


def check_placement(declaration: Declaration, origin: object, known: Container[str] = ()) -> None:
    """Refuse a key of the declaration that lies under [settings], where it would declare nothing.

    A line that is added at the end of a TOML file falls there. `known` are real settings.
    """
    astray = [
        key
        for key, value in _declaration_keys_in(declaration.settings, is_last=True)
        if key not in known and _folded(value) != _folded(getattr(declaration, key))
    ]
    if astray:
        raise CicbenchError(
            f"{origin}: under [settings], {some(astray)} would declare nothing. Put it above the "
            "first [table] of the file. If it is a setting of your own, give it another name."
        )


def _declaration_keys_in(table: Mapping[str, Any], is_last: bool) -> Iterator[tuple[str, Any]]:
    """A name that is usual for a setting counts only among the last lines of the file."""
    fields = set(Declaration.__struct_fields__) - {"name"}
    last_lines = set(takewhile(fields.__contains__, reversed(list(table)))) if is_last else set()
    for place, (key, value) in enumerate(table.items(), 1):
        if isinstance(value, dict):
            yield from _declaration_keys_in(value, is_last and place == len(table))
        elif key in fields and (key in last_lines or key not in _USUAL_SETTINGS):
            yield key, value


def _declared(text: str) -> str:
    """Return the text with single spaces, or none if it is a placeholder such as "n/a"."""
    text = " ".join(text.split())
    return "" if _PLACEHOLDER.fullmatch(text) else text


def _folded(value: object) -> object:
    return value.casefold() if isinstance(value, str) else value
