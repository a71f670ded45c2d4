"""Records of earlier releases to today's, as they are read. Nothing else knows the older formats.

Each function takes a record as it was parsed from its file.
"""

from typing import Any, Literal

import msgspec

from cicbench.parsing import convert

_FORMAT_1_METRICS = {
    **{f"bleu{order}": {"name": f"BLEU-{order}", "version": "1"} for order in (1, 2, 3, 4)},
    "meteor": {"name": "METEOR", "version": "1.5"},
    "rouge_l": {"name": "ROUGE-L", "version": "1"},
    "cider": {"name": "CIDEr", "version": "1"},
}


def upgrade_result(record: dict[str, Any]) -> list[str]:
    """Upgrade result.json in place, and name the derived figures that have to be computed again."""
    outdated = []
    if record["format"] < 2:
        # It had seven metrics and did not list them. Only METEOR was not always scored.
        has_meteor = record["floor"]["mean"].get("meteor") is not None
        record["metrics"] = {
            key: metric
            for key, metric in _FORMAT_1_METRICS.items()
            if has_meteor or key != "meteor"
        }
        outdated.append("mean_over_stages")
    if record["format"] < 3:
        outdated.append("track")  # a declaration's case and placeholders decided it
        # Mean forgetting was the mean of the tasks' own figures.
        outdated += ["forgetting", "forgetting_by_task", "forgetting_by_metric"]
        outdated += ["forgetting_formula", "forgetting_intervals", "intervals"]
    return outdated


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


def upgraded_job(record: dict[str, Any]) -> dict[str, Any]:
    """Give the RunSpec of an unfinished folder, which held a declaration or a manifest."""
    if "facts" in record:
        return record
    if "declaration" not in record:
        return {"settings": record}
    declared = {key: value for key, value in record["declaration"].items() if value is not None}
    settings, defaults = declared.pop("settings"), declared.pop("defaults", [])
    facts = declared | {"features": record["features"]}
    return {"facts": facts, "settings": settings, "defaults": defaults}
