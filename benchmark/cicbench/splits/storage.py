"""A BENCH folder."""

from pathlib import Path

import pyarrow.compute as pc

from cicbench.errors import CicbenchError, counted
from cicbench.io.files import StrPath
from cicbench.io.formats import json_bytes, read_manifest
from cicbench.io.tables import read_parquet, write_parquet
from cicbench.notices import notice
from cicbench.splits.benchmark import COLUMNS, Benchmark, Manifest
from cicbench.splits.digests import fingerprint_digest, membership_digest
from cicbench.text import standard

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
        manifest.recipe,
        tables["captions"],
        tables["vocabulary"],
    )
    if fingerprint != manifest.fingerprint:
        raise CicbenchError(
            f"{folder} was changed after it was built: its content does not have the fingerprint "
            f"in {_MANIFEST}. Run `cicbench split` again."
        )
    bench = Benchmark(manifest, tables)
    if outdated := _outdated_captions(bench):
        notice(
            f"{folder} should be rebuilt with `cicbench split`: the tokenizer that built it split "
            f"{counted(outdated, 'caption')} wrongly. Until then, scores against it are not "
            "right, because the captions that you submit are split by the corrected rules."
        )
    return bench


def _outdated_captions(bench: Benchmark) -> int:
    """Count the captions that `standard` now splits in another way. Plain ASCII is as it was."""
    if bench.recipe.text != "standard" or bench.recipe.language:
        return 0
    captions = bench._tables["captions"].select(["text", "tokens"])
    unusual = captions.filter(pc.invert(pc.ascii_is_printable(captions["text"])))
    return sum(
        standard.tokenize(row["text"]) != row["tokens"]
        for batch in unusual.to_batches(2**16)
        for row in batch.to_pylist()
    )


def as_benchmark(bench: Benchmark | StrPath) -> Benchmark:
    return bench if isinstance(bench, Benchmark) else load_benchmark(bench)
