"""A benchmark's two digests, taken from its sorted content. docs/formats.md gives the rule."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from cicbench.splits.recipe import Recipe
from cicbench.text.protocols import text_protocol

_RULE = 1
_BATCH = 2**16


def membership_digest(images: pa.Table) -> str:
    return _digest(_lines(images["task"], images["split"], images["image_id"]))


def fingerprint_digest(
    membership: str,
    tasks: Sequence[str],
    recipe: Recipe,
    captions: pa.Table,
    vocabulary: pa.Table,
) -> str:
    # A caption's place among its image's matters only in whether it is a reference.
    most = text_protocol(recipe.text).most_references or len(captions)
    is_reference = pc.less(captions["caption_index"], most)
    text = f"{recipe.text}\t{recipe.language}" if recipe.language else recipe.text
    tokens = pc.binary_join(captions["tokens"], " ")
    return _digest(
        ["\n".join([membership, "\t".join(tasks), text, ""]).encode()],
        _lines(captions["image_id"], captions["text"], tokens, is_reference),
        _lines(vocabulary["task"], vocabulary["word"], vocabulary["word_id"]),
    )


def source_digests(images: pa.Table, captions: pa.Table) -> dict[str, str]:
    """Hash all that a benchmark took from its sources, before any tokenizing."""
    parts = {
        "images": images.select(["task", "split", "image_id", "file_name"]),
        "captions": captions.select(["image_id", "caption_index", "text"]),
    }
    return {name: short(_digest(_lines(*table.columns))) for name, table in parts.items()}


def short(digest: str) -> str:
    """Abbreviate a digest for a message or a signature."""
    return digest[:14]


def _lines(*columns: pa.ChunkedArray) -> Iterator[bytes]:
    """One line for each row, with tabs between its cells, sorted. Batches save memory."""
    cells = (column.cast(pa.string()) for column in columns)
    rows = pc.binary_join_element_wise(*cells, "\t").combine_chunks()
    order = pc.sort_indices(rows)
    for start in range(0, len(rows) or 1, _BATCH):
        batch = rows.take(order[start : start + _BATCH])
        joined = pc.binary_join(pa.ListArray.from_arrays([0, len(batch)], batch), "\n")
        yield bytes(joined[0].as_buffer()) + b"\n"


def _digest(*parts: Iterable[bytes]) -> str:
    sha = hashlib.sha256()
    for data in chain(*parts):
        sha.update(data)
    return f"{_RULE}:{sha.hexdigest()}"
