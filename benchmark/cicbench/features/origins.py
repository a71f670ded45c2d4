"""What each row of a FEATURES folder was made from, so that no image gets another's features."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
import pyarrow as pa

from cicbench.captions.ids import plain_id
from cicbench.errors import CicbenchError, counted, some
from cicbench.splits.benchmark import Benchmark
from cicbench.storage.run_spec import Digests, short_digest
from cicbench.storage.tables import read_parquet, write_parquet

ORIGINS_FILE = "origins.parquet"
DIGEST_LENGTH = 32


class Origin(NamedTuple):
    file_name: str
    """The file name that the benchmark gave the image."""
    captions: str
    """A digest of its captions, which identify the image even after its file is renamed."""
    content: str = ""
    """A digest of the image file. It is empty for imported features."""
    on_white: bool = False
    """Whether compositing it onto white changed any pixel."""

    @property
    def source(self) -> str:
        """The encoder's input: the file and, if it changed any pixel, the white background."""
        return f"{self.content} on white" if self.on_white else self.content


_COLUMNS = dict.fromkeys(["image_id", "file_name", "captions", "content"], pa.string())


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:DIGEST_LENGTH]


def split_digest(transform: object, sources: Iterable[str]) -> str:
    """Hash a transform and the sources that it was applied to, in the order of the image ids."""
    return digest_of(msgspec.json.encode(transform) + "".join(sources).encode())


def repeats_in(bench: Benchmark, split: str, marks: Mapping[str, Hashable]) -> dict[str, str]:
    """Map each image of a split to a training image that has the same value in `marks`."""
    training = {marks[key]: key for key in sorted(bench.image_ids("train"))[::-1] if marks.get(key)}
    scored = [] if split == "train" else bench.image_ids(split)
    return {key: training[marks[key]] for key in scored if marks.get(key) in training}


def image_digests(
    splits: Mapping[str, Iterable[str]], contents: Mapping[str, str]
) -> dict[str, Digests]:
    """Return a RunSpec's digests of each split whose image ids all have a digest in `contents`."""
    files = {split: list(map(contents.get, sorted(ids))) for split, ids in splits.items()}
    return {
        f"{split}_images": {"their files": short_digest(digests, length=16)}
        for split, digests in files.items()
        if all(digests)
    }


def encoding_digests(precision: str, view_seed: int) -> dict[str, Digests]:
    """Return a RunSpec's digests of the options that change a run no more than its seed does."""
    digests = {"view_seed": {str(view_seed): str(view_seed)}}
    return digests | ({} if precision == "auto" else {"features_precision": {precision: precision}})


def origins_in(bench: Benchmark) -> dict[str, Origin]:
    """Describe a benchmark's images by id, without opening their files."""
    table, texts = bench._rows("captions"), defaultdict(list)
    for key, text in zip(table["image_id"].to_pylist(), table["text"].to_pylist(), strict=True):
        texts[key].append(text)
    return {
        key: Origin(name, digest_of("\n".join(sorted(texts[key])).encode()))
        for key, name in sorted(bench.file_names.items())
    }


def write_origins(folder: Path, origins: Mapping[str, Origin], benchmark: str) -> None:
    rows = [{"image_id": key, **origin._asdict()} for key, origin in origins.items()]
    write_parquet(pa.Table.from_pylist(rows), folder / ORIGINS_FILE, benchmark)


def read_origins(folder: Path) -> dict[str, Origin]:
    """Read each row's origin, by image id. Some stored features have none."""
    if not (folder / ORIGINS_FILE).exists():
        return {}
    rows = read_parquet(folder / ORIGINS_FILE, _COLUMNS).to_pylist()
    return {row.pop("image_id"): Origin(**row) for row in rows}


def check_origins(stored: Mapping[str, Origin], bench: Benchmark, folder: Path) -> None:
    """Refuse features in which an id meant another image than it means in this benchmark.

    A file may have moved to another folder, and captions may have been edited. But if an id has
    taken over the file or the captions of another id, the images were renumbered.
    """
    current = origins_in(bench)
    taken = {mark for origin in stored.values() for mark in (origin.file_name, origin.captions)}
    changes = []
    for key in sorted(current.keys() & stored.keys()):
        then, now = stored[key], current[key]
        is_renamed = plain_id(now.file_name).casefold() != plain_id(then.file_name).casefold()
        if is_renamed or (now.file_name != then.file_name and now.file_name in taken):
            changes.append(f"{key} was {then.file_name} and is now {now.file_name}")
        elif now.captions != then.captions and now.captions in taken:
            changes.append(f"{key} now has the captions of another image")
    if changes:
        raise CicbenchError(
            f"{folder} was made when {counted(len(changes), 'image id')} of {bench.name} meant "
            f"other images: {some(changes, 2)}. Run `cicbench features` on this benchmark again."
        )
