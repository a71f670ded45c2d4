"""A result's statistics in a fifth of the room, for a repository or a wheel.

Only the rows behind the intervals are kept, and each number only to its metric's tolerance. The
file leaves out all that follows from the captions or from another column.
"""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from cicbench.errors import CicbenchError
from cicbench.metrics.ngrams import ORDERS, Floats
from cicbench.metrics.registry import BUILT_IN
from cicbench.storage.tables import read_parquet, write_parquet

SMALLEST = {"compression": "brotli", "compression_level": 11, "use_dictionary": False}
"""The options with which Parquet takes the least room."""

_DENOMINATORS = {
    key: 2 ** math.ceil(-math.log2(BUILT_IN[key].tolerance))
    for key in ("cider", "similarity", "clipscore")
}
"""These metrics' numbers seldom repeat, so they are rounded to fractions."""
_OF_COUNTS = (1, 5, 20)  # image use takes means of five counts, and METEOR weighs by twentieths
_ROUNDING = 1e-12


def is_needed(rows: pd.DataFrame, tasks: Sequence[str]) -> pd.Series:
    """Mark the rows of each task when it was just learned, and at the end. The floor's are such."""
    return (rows["stage"] == rows["task"]) | (rows["stage"] == tasks[-1])


def compacted(statistics: pd.DataFrame, tasks: Sequence[str]) -> pd.DataFrame:
    kept = statistics[is_needed(statistics, tasks)].reset_index(drop=True)
    for key, denominator in _DENOMINATORS.items():
        if key in kept:
            kept[key] = (kept[key] * denominator).round() / denominator
    return kept


def write_compact(statistics: pd.DataFrame, path: Path, benchmark: str) -> None:
    """Write each column that can be as whole numbers, under the name `column/denominator`."""
    numbers = {str(name): each.to_numpy() for name, each in statistics.select_dtypes(float).items()}
    implied, columns = _ngrams(numbers), {}
    for name, values in numbers.items():
        if name in implied and _is_close(values, implied[name]):
            continue
        for denominator in [_DENOMINATORS[name]] if name in _DENOMINATORS else _OF_COUNTS:
            whole = np.round(values * denominator)
            if "." not in name and _is_close(values, whole / denominator):
                columns[f"{name}/{denominator}"] = whole.astype(np.int64)
                break
        else:
            columns[name] = values
    split = [name for name, values in columns.items() if values.dtype == np.int64]
    options = SMALLEST | {"use_byte_stream_split": split, "write_statistics": False}
    write_parquet(pa.table(columns), path, benchmark, **options)


def read_compact(path: Path, captions: pd.DataFrame, tasks: Sequence[str]) -> pd.DataFrame:
    """The rows are those of the needed captions, and then the floor's for the same images."""
    entry = np.flatnonzero(is_needed(captions, tasks))
    rows = np.concatenate([entry, np.flatnonzero(captions["stage"] == tasks[-1])])
    stored, numbers = read_parquet(path, {}), {}
    if len(stored) != len(rows):
        raise CicbenchError(f"{path} is not of the captions beside it. Evaluate the result again.")
    for heading, column in zip(stored.column_names, stored.columns, strict=True):
        name, _, denominator = heading.partition("/") if "." not in heading else (heading, "", "")
        numbers[name] = column.to_numpy() / int(denominator or 1)
    keys = {key: captions[key].array.take(rows) for key in ("stage", "task", "image_id")}
    keys["stage"][len(entry) :] = keys["task"][len(entry) :]
    system = pd.Series(["entry", "floor"]).array.repeat([len(entry), len(rows) - len(entry)])
    return pd.DataFrame({**keys, "system": system, **numbers, **_ngrams(numbers) | numbers})


def _ngrams(statistics: Mapping[str, Floats]) -> dict[str, Floats]:
    """Compute the counts of n-grams that follow from the captions' lengths."""
    return {
        f"{prefix}ngrams{order}": np.maximum(statistics[f"{prefix}length"] - order + 1, 0)
        for prefix in ("", "shifted_")
        if f"{prefix}length" in statistics
        for order in ORDERS
    }


def _is_close(one: Floats, other: Floats) -> bool:
    return np.allclose(one, other, rtol=0, atol=_ROUNDING)
