"""Checkpoints of older formats, as today's."""

from typing import Any, Literal

import msgspec

from cicbench.io.parsing import convert


class _Format1Task(msgspec.Struct):
    name: str
    word_ids: list[int]
    gated: bool


class _Format1Architecture(msgspec.Struct):
    decoder: Literal["lstm", "attention"]
    feature_size: int
    embedding_size: int
    hidden_size: int
    cell_size: int
    attention_size: int


class _Format1Header(msgspec.Struct):
    """The keys that are read to convert a header."""

    tasks: list[_Format1Task]
    architecture: _Format1Architecture
    features: dict[str, Any]


def upgraded_header(record: dict[str, Any], numbers: int, origin: object) -> dict[str, Any]:
    """Convert a checkpoint's header. Its tensors, which hold this many numbers, need no change.

    A checkpoint with gates is set up by RATT, whichever learner trained it.
    """
    if record["format"] != 1:
        return record
    old = msgspec.to_builtins(convert(record, _Format1Header, origin))
    sizes, gates = old["architecture"], ["gates.input", "gates.hidden"]
    is_gated = any(task["gated"] for task in old["tasks"])
    per_task = sizes["embedding_size"] + sizes["hidden_size"] if is_gated else 0
    declared = {key: old["features"].get(key) for key in ("encoder", "images")}
    return record | {
        "feature_size": sizes.pop("feature_size"),
        "decoder": {"reference": sizes.pop("decoder"), "settings": sizes},
        "tasks": [task | {"tensors": gates if task["gated"] else []} for task in old["tasks"]],
        "learner": {"reference": "ratt"} if is_gated else None,
        "declared": declared | {"parameters": numbers, "parameters_per_task": per_task},
    }
