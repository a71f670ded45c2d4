"""A benchmark and its tasks, and the BENCH folder that stores them."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cicbench.errors import CicbenchError, counted, unknown
from cicbench.io.files import StrPath
from cicbench.io.formats import FORMAT, json_bytes, read_manifest
from cicbench.io.ids import exported_id
from cicbench.io.tables import read_parquet, write_parquet
from cicbench.notices import notice
from cicbench.splits.digests import fingerprint_digest, membership_digest, short
from cicbench.splits.membership import SPLITS, Funnel
from cicbench.splits.recipe import Recipe
from cicbench.text import standard
from cicbench.text.protocols import TextProtocol, Tokens

if TYPE_CHECKING:
    from pycocotools.coco import COCO

_KEYS = {"task": pa.string(), "split": pa.string(), "image_id": pa.string()}
COLUMNS = {
    "images": {**_KEYS, "file_name": pa.string()},
    "captions": {
        **_KEYS,
        "caption_index": pa.int32(),
        "text": pa.string(),
        "tokens": pa.list_(pa.string()),
    },
    "vocabulary": {
        "task": pa.string(),
        "word": pa.string(),
        "word_id": pa.int32(),
        "count": pa.int64(),
    },
}
"""The columns of each of a benchmark's tables."""


class BenchmarkManifest(msgspec.Struct, frozen=True, kw_only=True):
    """benchmark.json"""

    format: int = FORMAT
    name: str
    tasks: list[str]
    membership: str
    fingerprint: str
    recipe: Recipe
    funnel: dict[str, Funnel]


class Benchmark:
    """Tasks in the order in which they are learned. `bench["animals"]` and `bench[1]` give one."""

    def __init__(self, manifest: BenchmarkManifest, tables: dict[str, pa.Table]):
        self._manifest, self._tables = manifest, tables
        self.name = manifest.name
        self.recipe = manifest.recipe
        self.membership = manifest.membership
        self.fingerprint = manifest.fingerprint
        self.funnel = manifest.funnel
        self.task_names = list(manifest.tasks)
        self._tasks = [Task(self, name, index) for index, name in enumerate(manifest.tasks)]

    def __iter__(self) -> Iterator[Task]:
        return iter(self._tasks)

    def __len__(self) -> int:
        return len(self._tasks)

    def __getitem__(self, key: int | str) -> Task:
        if isinstance(key, str) and key not in self.task_names:
            raise unknown("task", key, self.task_names, f"Benchmark {self.name}")
        return self._tasks[self.task_names.index(key) if isinstance(key, str) else key]

    def __repr__(self) -> str:
        return f"<Benchmark {self.name} {short(self.fingerprint)}: {', '.join(self.task_names)}>"

    @property
    def protocol(self) -> TextProtocol:
        return self.recipe.protocol

    @property
    def status(self) -> str:
        """Whether this is the split whose digests its recipe records."""
        return self.recipe.published.status(self.membership, self.fingerprint)

    def images(self, split: str | None = None) -> pd.DataFrame:
        """Every task's images in one split, or in all: task, split, image_id, file_name."""
        return _frame(self._rows("images", split=split))

    def captions(self, split: str | None = None) -> pd.DataFrame:
        """Every task's captions, with the columns of `Task.captions`."""
        return pd.concat([task.captions(split) for task in self], ignore_index=True)

    def check_same(self, name: str, fingerprint: str, origin: object) -> None:
        """Refuse something that was made for another benchmark."""
        if fingerprint != self.fingerprint:
            raise CicbenchError(
                f"{origin} belongs to {name} ({short(fingerprint)}), not to {self.name} "
                f"({short(self.fingerprint)}). Give the benchmark that it was made with."
            )

    @cached_property
    def _file_names(self) -> dict[str, str]:
        images = self._tables["images"]
        return dict(
            zip(images["image_id"].to_pylist(), images["file_name"].to_pylist(), strict=True)
        )

    def _rows(self, table: str, task: str | None = None, split: str | None = None) -> pa.Table:
        if split is not None and split not in SPLITS:
            raise unknown("split", split, SPLITS)
        wanted = pc.scalar(True)
        for column, value in (("task", task), ("split", split)):
            if value is not None:
                wanted &= pc.field(column) == value
        return self._tables[table].filter(wanted)


@dataclass(frozen=True, eq=False)
class Task:
    """One task of a benchmark, with its images, captions and vocabulary."""

    benchmark: Benchmark
    name: str
    index: int

    def __repr__(self) -> str:
        return f"<Task {self.name} of {self.benchmark.name}>"

    def images(self, split: str | None = None) -> pd.DataFrame:
        """One row for each image: task, split, image_id, file_name."""
        return _frame(self.benchmark._rows("images", self.name, split))

    def captions(self, split: str | None = None) -> pd.DataFrame:
        """One row for each caption: the columns of `images`, caption_index, text and tokens."""
        captions = _frame(self.benchmark._rows("captions", self.name, split))
        return self.images(split).merge(captions, on=["task", "split", "image_id"])

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        """The task's words and their ids, the four special words first."""
        rows = self.benchmark._rows("vocabulary", self.name).sort_by("word_id")
        return dict(zip(rows["word"].to_pylist(), rows["word_id"].to_pylist(), strict=True))

    def references(self, split: str) -> dict[str, list[Tokens]]:
        """The tokens that each image's caption is scored against, under the text protocol."""
        protocol, captions = self.benchmark.protocol, self.captions(split)
        by_image: dict[str, list[Tokens]] = {}
        for image_id, tokens in zip(captions["image_id"], captions["tokens"], strict=True):
            by_image.setdefault(image_id, []).append(protocol.reference(tokens, self.vocabulary))
        return {key: found[: protocol.most_references] for key, found in by_image.items()}

    def reference_texts(self, split: str) -> dict[str, list[str]]:
        """The same references as `references` gives, as they were written."""
        rows = self.benchmark._rows("captions", self.name, split)
        by_image: dict[str, list[str]] = {}
        for key, text in zip(rows["image_id"].to_pylist(), rows["text"].to_pylist(), strict=True):
            by_image.setdefault(key, []).append(text)
        most = self.benchmark.protocol.most_references
        return {key: found[:most] for key, found in by_image.items()}

    def coco_json(self, split: str) -> dict[str, Any]:
        """The split as the content of a COCO captions file."""
        images, captions = self.images(split), self.captions(split)
        bench = self.benchmark
        return {
            "info": {
                "description": f"cicbench {bench.name}, task {self.name}, {split}",
                "fingerprint": bench.fingerprint,
                "format": FORMAT,
            },
            "licenses": [],
            "images": [
                {"id": exported_id(image_id), "file_name": file_name}
                for image_id, file_name in zip(images["image_id"], images["file_name"], strict=True)
            ],
            "annotations": [
                {"id": number, "image_id": exported_id(image_id), "caption": text}
                for number, (image_id, text) in enumerate(
                    zip(captions["image_id"], captions["text"], strict=True), start=1
                )
            ],
        }

    def coco(self, split: str) -> COCO:
        """The split as a pycocotools object."""
        from pycocotools.coco import COCO

        coco = COCO()
        coco.dataset = self.coco_json(split)
        with contextlib.redirect_stdout(io.StringIO()):  # it prints as it works
            coco.createIndex()
        return coco


def _frame(table: pa.Table) -> pd.DataFrame:
    frame: pd.DataFrame = table.to_pandas()
    if "tokens" in frame:
        frame["tokens"] = frame["tokens"].map(list)  # Arrow gives arrays, and users expect lists
    return frame


_MANIFEST = "benchmark.json"


def write_benchmark(bench: Benchmark, folder: Path) -> None:
    (folder / _MANIFEST).write_bytes(json_bytes(bench._manifest))
    for name, table in bench._tables.items():
        write_parquet(table, folder / f"{name}.parquet", bench.name)


def load_benchmark(path: StrPath) -> Benchmark:
    """Open a folder that `cicbench split` wrote, and check its content against its digests."""
    folder = Path(path)
    manifest = read_manifest(folder / _MANIFEST, BenchmarkManifest, "split")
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
