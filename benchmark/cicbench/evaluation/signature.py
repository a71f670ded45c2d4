"""The line that says what a score can be compared with."""

from importlib.metadata import version

from cicbench.splits.benchmark import Benchmark
from cicbench.splits.digests import short


def signature(**fields: object) -> str:
    fields = {"cicbench": version("cicbench"), **fields}
    return "|".join(f"{key}:{value}".replace("|", "/") for key, value in fields.items())


def signature_fields(line: str) -> dict[str, str]:
    return {key: value for key, _, value in (field.partition(":") for field in line.split("|"))}


def benchmark_signature(bench: Benchmark, split: str, **fields: object) -> str:
    return signature(
        benchmark=bench.name,
        fingerprint=short(bench.fingerprint),
        text=bench.recipe.text,
        split=split,
        **fields,
    )
