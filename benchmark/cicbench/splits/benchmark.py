"""A benchmark and its tasks, and the BENCH folder that stores them."""

from __future__ import annotations

import contextlib
import hashlib
import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cicbench.captions.cleaning import clean_caption
from cicbench.captions.ids import exported_id
from cicbench.errors import CicbenchError, unknown
from cicbench.files import StrPath, content_digest
from cicbench.splits.digests import fingerprint_digest, membership_digest, short, source_digests
from cicbench.splits.membership import SPLITS, Funnel
from cicbench.splits.recipe import Recipe
from cicbench.storage.formats import FORMAT, json_bytes, read_manifest
from cicbench.storage.run_spec import RunSpec, short_digest
from cicbench.storage.tables import read_parquet, write_parquet
from cicbench.storage.upgrades import RETOKENIZABLE, had_another_tokenizer
from cicbench.text.protocols import TextProtocol, Tokens

if TYPE_CHECKING:
    import pandas as pd
    from pycocotools.coco import COCO

T = TypeVar("T")

KIND = "a benchmark"
_MANIFEST = "benchmark.json"
_LEAVE_THE_TASKS = ("name", "description", "collection", "preset", "published", "assigned_in")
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
    seal: str = ""
    """A digest of the files as they were written, which is quicker to check than their content."""


class _ImageSet(ABC):
    """The images and captions of a benchmark, or of one of its tasks."""

    def images(self, split: str | None = None) -> pd.DataFrame:
        """One row for each image of one split, or of all: task, split, image_id, file_name."""
        frame: pd.DataFrame = self._rows("images", split).to_pandas()
        return frame

    def image_ids(self, split: str | None = None) -> list[str]:
        """The ids of `images`, in the same order."""
        return list(self._rows("images", split)["image_id"].to_pylist())

    def captions(self, split: str | None = None) -> pd.DataFrame:
        """One row for each caption: the columns of `images`, caption_index, text and tokens."""
        rows, images = self._rows("captions", split), self._rows("images", split)
        file_names = images["file_name"].take(pc.index_in(rows["image_id"], images["image_id"]))
        table = rows.drop_columns("tokens").add_column(len(_KEYS), "file_name", file_names)
        frame: pd.DataFrame = table.to_pandas().assign(tokens=_lists(rows["tokens"]))
        return frame

    @abstractmethod
    def _rows(self, table: str, split: str | None = None) -> pa.Table: ...


class Benchmark(_ImageSet):
    """Tasks in the order in which they are learned. `bench["animals"]` and `bench[1]` give one."""

    def __init__(
        self,
        manifest: BenchmarkManifest,
        tables: dict[str, pa.Table],
        tokens_as_stored: bool = False,
    ):
        self._manifest, self._tables, self._tokens_as_stored = manifest, tables, tokens_as_stored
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

    @cached_property
    def spec(self) -> RunSpec:
        """What it was built from: its recipe, and what that took from the sources."""
        sources = source_digests(self._tables["images"], self._tables["captions"])
        return self.recipe.spec | RunSpec(digests={"sources": sources})

    @property
    def recipe_digest(self) -> str:
        """A digest of its recipe, and of the images that this found, that no task order changes."""
        # Defaults are left out, so that a new key of recipes changes no digest.
        recipe = {
            field.name: value
            for field in msgspec.structs.fields(Recipe)
            if field.name not in _LEAVE_THE_TASKS
            and (value := getattr(self.recipe, field.name)) != field.default
        }
        recipe["tasks"] = sorted(self.recipe.tasks, key=lambda task: task.name)
        found = {task: step.matching for task, step in sorted(self.funnel.items())}
        has_fixed_images = self.recipe.rule == "disjoint" and not self.recipe.blur
        return short_digest(recipe, found, self.membership if has_fixed_images else None, length=16)

    @cached_property
    def file_names(self) -> dict[str, str]:
        """Every image's file name, by its id."""
        names = self._tables["images"]["file_name"].to_pylist()
        return dict(zip(self.image_ids(), names, strict=True))

    @cached_property
    def retokenized(self) -> bool:
        """Whether today's rules give a val or test reference other tokens than the stored ones."""
        return any(self._corrections(self._rows("captions", split)) for split in ("val", "test"))

    def as_stored(self) -> Benchmark:
        """This benchmark with the reference tokens that it stores, not tokenized again."""
        if not self.retokenized:
            return self
        return Benchmark(self._manifest, self._tables, tokens_as_stored=True)

    def check_same(self, name: str, fingerprint: str, origin: object) -> None:
        """Refuse something that was made for another benchmark."""
        if fingerprint != self.fingerprint:
            raise CicbenchError(
                f"{origin} belongs to {name} ({short(fingerprint)}), not to {self.name} "
                f"({short(self.fingerprint)}). Give the benchmark that it was made with."
            )

    def _corrections(self, captions: pa.Table) -> dict[int, dict[str, Any]]:
        """Return today's text and tokens for each row whose stored tokens differ, by row number."""
        if self._tokens_as_stored:
            return {}
        had_another = had_another_tokenizer(self.recipe.text, self.recipe.language)
        is_unusual = pc.match_substring_regex(captions["text"], RETOKENIZABLE)
        unusual = captions.select(["image_id", "text", "tokens"]).filter(is_unusual).to_pylist()
        rows = {}
        for number, row in zip(np.flatnonzero(is_unusual).tolist(), unusual, strict=True):
            text = clean_caption(row["text"], f"Benchmark {self.name}, image {row['image_id']}")
            if text and (had_another or text != row["text"]):
                rows[number] = row | {"text": text}
        again = self.protocol.dataset_tokens([row["text"] for row in rows.values()]).kept
        return {
            number: row | {"tokens": tokens}
            for (number, row), tokens in zip(rows.items(), again.to_pylist(), strict=True)
            if tokens != row["tokens"]
        }

    def _rows(self, table: str, split: str | None = None, task: str | None = None) -> pa.Table:
        if split is not None and split not in SPLITS:
            raise unknown("split", split, SPLITS)
        rows = self._tables[table]
        wanted = [
            pc.equal(rows[key], value) for key, value in (("task", task), ("split", split)) if value
        ]
        return rows.filter(reduce(pc.and_, wanted)) if wanted else rows


@dataclass(frozen=True, eq=False)
class Task(_ImageSet):
    """One task of a benchmark, with its images, captions and vocabulary.

    Attributes:
        benchmark: The benchmark that it belongs to.
        name: The task's name.
        index: The task's position in the order of learning, from 0.
    """

    benchmark: Benchmark
    name: str
    index: int

    def __repr__(self) -> str:
        return f"<Task {self.name} of {self.benchmark.name}>"

    def _rows(self, table: str, split: str | None = None) -> pa.Table:
        return self.benchmark._rows(table, split, self.name)

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        """The task's words and their ids, the four special words first."""
        rows = self._rows("vocabulary").sort_by("word_id")
        return dict(zip(rows["word"].to_pylist(), rows["word_id"].to_pylist(), strict=True))

    def scoring_tokens(self, split: str) -> pa.Table:
        """Every caption's image_id, caption_index, text and tokens, as they are scored today.

        Training keeps to the stored tokens, from which the vocabulary was made.
        """
        stored = self._rows("captions", split).drop_columns(["task", "split"])
        if not (corrections := self.benchmark.retokenized and self.benchmark._corrections(stored)):
            return stored
        rows = [row | corrections.get(number, {}) for number, row in enumerate(stored.to_pylist())]
        return pa.Table.from_pylist(rows, stored.schema)

    def references(self, split: str) -> dict[str, list[Tokens]]:
        """The tokens that each image's caption is scored against, under the text protocol."""
        protocol, captions = self.benchmark.protocol, self.scoring_tokens(split)
        tokens = (protocol.reference(each, self.vocabulary) for each in _lists(captions["tokens"]))
        return self._by_image(captions, tokens)

    def reference_texts(self, split: str) -> dict[str, list[str]]:
        """The same references as `references` gives, as they were written."""
        captions = self.scoring_tokens(split)
        return self._by_image(captions, captions["text"].to_pylist())

    def _by_image(self, captions: pa.Table, values: Iterable[T]) -> dict[str, list[T]]:
        by_image: dict[str, list[T]] = {}
        for image_id, value in zip(captions["image_id"].to_pylist(), values, strict=True):
            by_image.setdefault(image_id, []).append(value)
        most = self.benchmark.protocol.most_references
        return {key: found[:most] for key, found in by_image.items()}

    def coco_json(self, split: str) -> dict[str, Any]:
        """The split as the content of a COCO captions file."""
        bench, captions = self.benchmark, self.scoring_tokens(split).select(["image_id", "text"])
        return {
            "info": {
                "description": f"cicbench {bench.name}, task {self.name}, {split}",
                "fingerprint": bench.fingerprint,
                "format": FORMAT,
            },
            "licenses": [],
            "images": [
                {"id": exported_id(key), "file_name": bench.file_names[key]}
                for key in self.image_ids(split)
            ],
            "annotations": [
                {"id": number, "image_id": exported_id(row["image_id"]), "caption": row["text"]}
                for number, row in enumerate(captions.to_pylist(), start=1)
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


def _lists(tokens: pa.ChunkedArray) -> list[list[str]]:
    """Return Python lists that share one object for each word, which saves time and memory."""
    encoded = pc.list_flatten(tokens).combine_chunks().dictionary_encode()
    words = np.array(encoded.dictionary.to_pylist(), object)[encoded.indices.to_numpy()].tolist()
    ends = np.cumsum(pc.list_value_length(tokens)).tolist()
    return [words[start:end] for start, end in pairwise([0, *ends])]


def write_benchmark(bench: Benchmark, folder: Path) -> None:
    for name, table in bench._tables.items():
        write_parquet(table, folder / f"{name}.parquet", bench.name)
    sealed = msgspec.structs.replace(bench._manifest, seal=_seal(folder, bench._manifest))
    (folder / _MANIFEST).write_bytes(json_bytes(sealed))


def load_benchmark(path: StrPath) -> Benchmark:
    """Open a folder that `cicbench split` wrote, and check its content against its digests."""
    folder = Path(path)
    manifest = read_manifest(folder / _MANIFEST, BenchmarkManifest, "split")
    tables = {
        name: read_parquet(folder / f"{name}.parquet", columns) for name, columns in COLUMNS.items()
    }
    if manifest.seal != _seal(folder, manifest):
        membership = membership_digest(tables["images"])
        fingerprint = fingerprint_digest(
            membership, manifest.tasks, manifest.recipe, tables["captions"], tables["vocabulary"]
        )
        if fingerprint != manifest.fingerprint:
            raise CicbenchError(
                f"{folder} was changed after it was built: its content does not have the "
                f"fingerprint in {_MANIFEST}. Run `cicbench split` again."
            )
    return Benchmark(manifest, tables)


def _seal(folder: Path, manifest: BenchmarkManifest) -> str:
    """Return a digest of the fingerprint, and of everything that it is computed from."""
    recipe = manifest.recipe
    header = [manifest.fingerprint, manifest.tasks, recipe.text, recipe.language]
    sha = hashlib.sha256(json_bytes(header))
    for name in COLUMNS:
        sha.update(bytes.fromhex(content_digest(folder / f"{name}.parquet")))
    return sha.hexdigest()


def as_benchmark(bench: Benchmark | StrPath) -> Benchmark:
    return bench if isinstance(bench, Benchmark) else load_benchmark(bench)
