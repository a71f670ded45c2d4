"""A BENCH folder."""

from pathlib import Path

from cicbench.errors import CicbenchError
from cicbench.io.files import StrPath
from cicbench.io.formats import json_bytes, read_manifest
from cicbench.io.tables import read_parquet, write_parquet
from cicbench.splits.benchmark import COLUMNS, Benchmark, Manifest
from cicbench.splits.digests import fingerprint_digest, membership_digest

_MANIFEST = "benchmark.json"


def write_benchmark(bench: Benchmark, folder: Path) -> None:
    (folder / _MANIFEST).write_bytes(json_bytes(bench._manifest))
    for name, table in bench._tables.items():
        write_parquet(table, folder / f"{name}.parquet", bench.name)


def load_benchmark(path: StrPath) -> Benchmark:
    """Open a folder that `cicbench split` wrote, and check its content against its digests."""
    folder = Path(path)
    manifest = read_manifest(folder / _MANIFEST, Manifest, "split")
    tables = {
        name: read_parquet(folder / f"{name}.parquet", columns) for name, columns in COLUMNS.items()
    }
    fingerprint = fingerprint_digest(
        membership_digest(tables["images"]),
        manifest.tasks,
        manifest.recipe.text,
        tables["captions"],
        tables["vocabulary"],
    )
    if fingerprint != manifest.fingerprint:
        raise CicbenchError(
            f"{folder} was changed after it was built: its content does not have the fingerprint "
            f"in {_MANIFEST}. Run `cicbench split` again."
        )
    return Benchmark(manifest, tables)


def as_benchmark(bench: Benchmark | StrPath) -> Benchmark:
    return bench if isinstance(bench, Benchmark) else load_benchmark(bench)
