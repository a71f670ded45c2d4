"""The line that says what a score can be compared with."""

from importlib.metadata import version

from cicbench.splits.benchmark import Benchmark
from cicbench.splits.digests import short


def signature(**fields: object) -> str:
    fields = {"cicbench": version("cicbench"), **fields}
    return "|".join(f"{key}:{value}" for key, value in fields.items())


def benchmark_signature(bench: Benchmark, split: str, **fields: object) -> str:
    return signature(
        benchmark=bench.name,
        fingerprint=short(bench.fingerprint),
        text=bench.recipe.text,
        split=split,
        **fields,
    )
