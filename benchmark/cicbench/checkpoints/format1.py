"""Checkpoints of format 1. Their tensors lie as format 2's do, so only the header is converted."""

from typing import Annotated, Any, Literal

import msgspec

from cicbench.checkpoints.checkpoint import Header, SharedHeader
from cicbench.io.parsing import convert, parse_json

_GATES = ["gates.input", "gates.hidden"]


class _Task(msgspec.Struct):
    name: str
    word_ids: list[int]
    gated: bool


class _Architecture(msgspec.Struct):
    decoder: Literal["lstm", "attention"]
    feature_size: int
    embedding_size: int
    hidden_size: int
    cell_size: int
    attention_size: int


class _Header(SharedHeader, frozen=True, kw_only=True):
    tasks: Annotated[list[_Task], msgspec.Meta(min_length=1)]
    architecture: _Architecture


def read_header(text: str, origin: str, numbers: int) -> Header:
    """A checkpoint with gates is set up by RATT, whichever learner trained it.

    `numbers` is how many its tensors hold, all of which counted as parameters.
    """
    old: dict[str, Any] = msgspec.to_builtins(parse_json(text, _Header, origin))
    sizes = old.pop("architecture")
    is_gated = any(task["gated"] for task in old["tasks"])
    declared = {key: old["features"][key] for key in ("encoder", "images")}
    per_task = sizes["embedding_size"] + sizes["hidden_size"] if is_gated else 0
    new = {
        "feature_size": sizes.pop("feature_size"),
        "decoder": {"reference": sizes.pop("decoder"), "settings": sizes},
        "tasks": [task | {"tensors": _GATES if task["gated"] else []} for task in old["tasks"]],
        "learner": {"reference": "ratt"} if is_gated else None,
        "declared": declared | {"parameters": numbers, "parameters_per_task": per_task},
    }
    return convert(old | new, Header, origin)
