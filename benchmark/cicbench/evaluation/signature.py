"""The line that says what a score can be compared with."""

from __future__ import annotations

from importlib.metadata import version
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cicbench.splits.benchmark import Benchmark


def signature(**fields: object) -> str:
    """Fields that are None are left out."""
    given = {key: value for key, value in fields.items() if value is not None}
    fields = {"cicbench": version("cicbench"), **given}
    return "|".join(f"{key}:{value}".replace("|", "/") for key, value in fields.items())


def signature_fields(line: str) -> dict[str, str]:
    return {key: value for key, _, value in (field.partition(":") for field in line.split("|"))}


def benchmark_signature(bench: Benchmark, split: str, **fields: object) -> str:
    from cicbench.splits.digests import short  # it imports pyarrow, which `score` does without

    return signature(
        benchmark=bench.name,
        fingerprint=short(bench.fingerprint),
        text=bench.recipe.text,
        language=bench.recipe.language or None,
        split=split,
        **fields,
    )
