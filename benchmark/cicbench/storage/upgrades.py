"""Records of earlier releases to today's, as they are read. Nothing else knows the older formats.

Most functions take a record as it was parsed from its file. The last ones adapt today's rules to
what earlier releases computed and stored.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from cicbench.errors import CicbenchError, counted, some
from cicbench.storage.run_spec import INCOMPLETE, flat_settings

R = TypeVar("R", bound=msgspec.Struct)

_FORMAT_1_METRICS = {
    **{f"bleu{order}": {"name": f"BLEU-{order}", "version": "1"} for order in (1, 2, 3, 4)},
    "meteor": {"name": "METEOR", "version": "1.5"},
    "rouge_l": {"name": "ROUGE-L", "version": "1"},
    "cider": {"name": "CIDEr", "version": "1"},
}
_GATES = ["gates.input", "gates.hidden"]


def upgraded_declaration(record: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Add the facts that a declaration in this folder did not record before format 4."""
    if "trained_by_cicbench" in record or not isinstance(record.get("settings"), dict):
        return record
    settings = record["settings"]
    added: dict[str, Any] = {
        "trained_by_cicbench": settings.keys() >= {"learner", "precision", "views"}
    }
    if folder.absolute().match("order-*/results/*"):  # its sweep may have tuned any setting
        added["tuned"] = [f"settings.{key}" for key in flat_settings(settings)]
    if files := record.get("digests", {}).get("sweep.files"):
        # A shell script was parsed, and followed to the files that it names.
        scripts = {
            name: digest[:16]
            for name, digest in settings["sweep"].get("files", {}).items()
            if name in files and not name.endswith((".py", ".toml", ".json", ".yaml", ".yml"))
        }
        added["digests"] = record["digests"] | {"sweep.files": files | scripts | {INCOMPLETE: ""}}
    return record | added


def upgraded_result(record: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Add what result.json did not record. Its `format` stays, for the next two functions."""
    if record["declaration"]:
        record["declaration"] = upgraded_declaration(record["declaration"], folder)
    if record["format"] < 2:  # it did not list its metrics, of which only METEOR was optional
        record["metrics"] = dict(_FORMAT_1_METRICS)
        if record["floor"]["mean"].get("meteor") is None:
            del record["metrics"]["meteor"]
    if record["format"] < 4:
        record["max_parameters"] = unrecorded_size_limit(record["benchmark"])
    return record


def has_outdated_summary(record: Any) -> bool:
    """Before format 3, mean forgetting was the mean of the tasks' own values."""
    return bool(record.format < 3)


def has_outdated_track(record: Any) -> bool:
    """Format 3 ignored case and placeholders, and 4 added the rules on size and on references."""
    declared, limit = record.declaration, record.max_parameters
    is_own_model = declared and declared.trained_by_cicbench and record.source != "captions"
    is_exempt = is_own_model and not (limit and (declared.parameters or 0) > limit)
    return bool(record.format < (3 if is_exempt else 4))


def unrecorded_size_limit(benchmark: str) -> int | None:
    """Return the `max_parameters` of a benchmark or a result from before recipes had that key."""
    return {"flickr8k-topics": 2_400_000}.get(benchmark.removesuffix("-reordered"))


def unrecorded_preset(name: str, sweep: Path) -> str:
    """Name the preset of a sweep that may be from before sweeps kept a copy of theirs."""
    is_earlier = any(sweep.glob("order-*")) and not any(sweep.glob("preset-*"))
    return f"{name}-0.2" if is_earlier and name == "flickr8k-topics" else name


def as_stored_order(recipe: R, stored: Any) -> R:
    """A sweep goes on with a benchmark whose images were assigned in its order of learning."""
    wanted: Any = recipe
    is_same_order = (stored.name, stored.task_names) == (wanted.name, wanted.task_names)
    is_earlier = is_same_order and not stored.assigned_in
    return msgspec.structs.replace(recipe, assigned_in=msgspec.UNSET) if is_earlier else recipe


def upgraded_header(record: dict[str, Any], numbers: int, origin: object) -> dict[str, Any]:
    """Convert a checkpoint's header. Its tensors, which hold this many numbers, need no change.

    A checkpoint with gates is set up by RATT, whichever learner trained it.
    """
    if record["format"] != 1:
        return record
    try:
        sizes, tasks = record["architecture"], record["tasks"]
        is_gated = any(task["gated"] for task in tasks)
        per_task = sizes["embedding_size"] + sizes["hidden_size"] if is_gated else 0
        declared = {key: record["features"].get(key) for key in ("encoder", "images")}
        return record | {
            "feature_size": sizes.pop("feature_size"),
            "decoder": {"reference": sizes.pop("decoder"), "settings": sizes},
            "tasks": [task | {"tensors": _GATES if task["gated"] else []} for task in tasks],
            "learner": {"reference": "ratt"} if is_gated else None,
            "declared": declared | {"parameters": numbers, "parameters_per_task": per_task},
        }
    except (KeyError, TypeError, AttributeError) as error:
        raise CicbenchError(f"{origin} is damaged ({error!r}). Copy the file again.") from error


def upgraded_job(record: dict[str, Any]) -> dict[str, Any]:
    """Return the RunSpec of an unfinished folder, which held a declaration or a manifest."""
    if "facts" in record:
        return record
    if "declaration" not in record:
        return {"settings": record}
    declared = {key: value for key, value in record["declaration"].items() if value is not None}
    settings, defaults = declared.pop("settings"), declared.pop("defaults", [])
    facts = declared | {"features": record["features"]}
    return {"facts": facts, "settings": settings, "defaults": defaults}


def upgraded_progress(record: dict[str, Any]) -> dict[str, Any]:
    """Convert an unfinished run's progress, which named the attributes that a restart loses."""
    return {"learner_attributes": dict.fromkeys(record.get("unsaved_attributes", ()), "")} | record


RETOKENIZABLE = r"(?i)[^ -~]|[<\[]|seq|(?: end| eos|_)$"
"""No release has tokenized plain ASCII in another way, unless it has a start or end marker."""


def had_another_tokenizer(protocol: str, language: str) -> bool:
    return protocol == "standard" and language in ("", "en")


def text_rules_of(signature: Mapping[str, str]) -> tuple[bool, bool]:
    """Whether a result was scored against a benchmark's stored tokens, and kept full stops."""
    return "references" not in signature, "text-rules" not in signature


def check_transparency(trained: Any, given: Any, on_white: Sequence[str], place: str) -> None:
    """Features of format 1 and 2 ignored transparency. Both arguments are a `Provenance`."""
    if trained.transparency != given.transparency and (on_white or trained.images_on_white):
        changed = f" ({counted(len(on_white), 'image')}: {some(on_white)})" if on_white else ""
        raise CicbenchError(
            f"{place} differ in whether transparent images are laid on white{changed}. Give the "
            "features that it was trained on, or run `cicbench features` and train again."
        )


def fits_imported_sample(sample: str | None, first_rows: Callable[[int], Any]) -> bool:
    """A checkpoint of format 2 has a digest of 16 rows of imported features, and of no others."""
    return sample is None or sample == hashlib.sha256(first_rows(16).tobytes()).hexdigest()
