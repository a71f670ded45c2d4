"""The record of what an unfinished folder was started with, as earlier releases wrote it."""

from typing import Any


def upgraded_job(record: dict[str, Any]) -> dict[str, Any]:
    """Give the fields of a RunSpec. It was a run's declaration, or the manifest of features."""
    if "facts" in record:
        return record
    if "declaration" not in record:
        return {"settings": record}
    declared = {key: value for key, value in record["declaration"].items() if value is not None}
    settings, defaults = declared.pop("settings"), declared.pop("defaults", [])
    facts = declared | {"features": record["features"]}
    return {"facts": facts, "settings": settings, "defaults": defaults}
