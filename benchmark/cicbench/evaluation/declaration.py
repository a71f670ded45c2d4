"""submission.toml: what an entrant says of an entry, and the track that follows from it."""

import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from cicbench.errors import some
from cicbench.io.formats import read_toml
from cicbench.io.parsing import convert
from cicbench.notices import notice

DECLARATION_FILE = "submission.toml"
NO_TASK_SUFFIX = "-no-task"
_MOST_GROWTH_PER_TASK = 0.01

Count = Annotated[int, msgspec.Meta(ge=0)]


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
    role: Literal["entry", "bound", "check"] = "entry"
    fingerprint: str | None = None
    settings: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if any(unicodedata.category(letter) == "Cc" for letter in self.name):
            raise ValueError("the name holds a line break, a tab or another control character")

    def reasons_for_open_track(self) -> list[str]:
        """What the reference track asks for, and this entry does not declare."""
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
            "old_data = false": self.old_data is False,
            "parameters_per_task at most 1% of parameters": is_compact,
        }
        return [condition for condition, holds in conditions.items() if not holds]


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
