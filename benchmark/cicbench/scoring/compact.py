"""A result's statistics in a fifth of the room, for a repository or a wheel.

Only the rows behind the intervals are kept, and each number only to its metric's tolerance. The
file leaves out all that follows from the captions or from another column.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from cicbench.errors import CicbenchError
from cicbench.metrics.ngrams import ORDERS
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
    numbers, implied, columns = statistics.select_dtypes(float), _ngrams(statistics), {}
    for name in map(str, numbers):
        values = numbers[name].to_numpy()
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
    keys = captions[["stage", "task", "image_id"]]
    entry, final = keys[is_needed(keys, tasks)], keys[keys["stage"] == tasks[-1]]
    floor = final.assign(stage=final["task"], system="floor")
    rows = pd.concat([entry.assign(system="entry"), floor], ignore_index=True)
    stored = read_parquet(path, {}).to_pandas()
    if len(stored) != len(rows) or not all(map(pd.api.types.is_numeric_dtype, stored.dtypes)):
        raise CicbenchError(f"{path} is not of the captions beside it. Evaluate the result again.")
    for heading in stored:
        name, _, denominator = heading.rpartition("/")
        is_fraction = "." not in name and denominator.isdecimal()
        rows[name if is_fraction else heading] = stored[heading] / (
            int(denominator) if is_fraction else 1
        )
    return rows.assign(**{name: each for name, each in _ngrams(rows).items() if name not in rows})


def _ngrams(statistics: pd.DataFrame) -> dict[str, pd.Series]:
    """Give the counts of n-grams that follow from the captions' lengths."""
    return {
        f"{prefix}ngrams{order}": (statistics[f"{prefix}length"] - order + 1).clip(lower=0)
        for prefix in ("", "shifted_")
        if f"{prefix}length" in statistics
        for order in ORDERS
    }


def _is_close(one: np.ndarray, other: np.ndarray | pd.Series) -> bool:
    return np.allclose(one, other, rtol=0, atol=_ROUNDING)
