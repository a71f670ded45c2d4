"""A dataset's tokens as Arrow arrays, which need no Python object for each token."""

from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc


def as_array(captions: Iterable[list[str]]) -> pa.ListArray:
    return pa.array(captions, pa.list_(pa.string()))


def tokenize_all(texts: Sequence[str], tokenize: Callable[[str], list[str]]) -> pa.ListArray:
    """Tokenize texts that have single spaces, by a rule that never looks across a space."""
    chunks = pc.split_pattern(pa.array(texts, pa.string()), " ")
    encoded = chunks.flatten().dictionary_encode()
    by_chunk = as_array(map(tokenize, encoded.dictionary.to_pylist())).take(encoded.indices)
    return pa.ListArray.from_arrays(by_chunk.offsets.take(chunks.offsets), by_chunk.values)
