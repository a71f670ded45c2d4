"""A benchmark's two digests, taken from its sorted content. docs/formats.md gives the rule."""

import hashlib
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cicbench.splits.recipe import Recipe
from cicbench.text.protocols import text_protocol

_RULE = 1


def membership_digest(images: pa.Table) -> str:
    return _digest([_lines(images["task"], images["split"], images["image_id"])])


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
        [
            "\n".join([membership, "\t".join(tasks), text, ""]).encode(),
            _lines(captions["image_id"], captions["text"], tokens, is_reference),
            _lines(vocabulary["task"], vocabulary["word"], vocabulary["word_id"]),
        ]
    )


def short(digest: str) -> str:
    """Enough of a digest to tell benchmarks apart in a message or a signature."""
    return digest[:14]


def _lines(*columns: pa.ChunkedArray) -> bytes:
    """One line for each row, with tabs between its cells, sorted."""
    rows = pc.binary_join_element_wise(*(column.cast(pa.string()) for column in columns), "\t")
    ordered = rows.take(pc.sort_indices(rows)).combine_chunks()
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(ordered)], ordered), "\n")
    return bytes(joined[0].as_buffer()) + b"\n"


def _digest(parts: Iterable[bytes]) -> str:
    sha = hashlib.sha256()
    for part in parts:
        sha.update(part)
    return f"{_RULE}:{sha.hexdigest()}"
