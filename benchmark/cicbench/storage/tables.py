"""Parquet files, and the CSV files that cicbench writes."""

import json
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cicbench.errors import CicbenchError
from cicbench.files import check_size
from cicbench.storage.formats import FORMAT, check_format
from cicbench.storage.outputs import write_whole

Line = dict[Any, Any]
"""A frame's row, with None in its empty cells."""


def lines_of(frame: pd.DataFrame) -> list[Line]:
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write a CSV in which no text can run as a spreadsheet's formula."""
    text = frame.astype(object).map(_escape_formula).to_csv(index=False, lineterminator="\n")
    write_whole(path, text.encode())


def _escape_formula(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def write_parquet(table: pa.Table, path: Path, benchmark: str, **options: Any) -> None:
    metadata = {"format": str(FORMAT), "benchmark": benchmark}
    pq.write_table(
        table.replace_schema_metadata(metadata), path, **{"compression": "zstd"} | options
    )


def read_parquet(path: Path, columns: Mapping[str, pa.DataType]) -> pa.Table:
    """Read one of cicbench's Parquet files, which must have at least these columns."""
    try:
        file = pq.ParquetFile(path)
        # Reading all rows at once takes several times their size.
        batches = file.iter_batches(2**14, use_threads=False)
        table = pa.Table.from_batches(batches, file.schema_arrow)
        check_format(int((table.schema.metadata or {}).get(b"format", 1)), path)
        for name, kind in columns.items():
            table = table.set_column(table.column_names.index(name), name, table[name].cast(kind))
            if table[name].null_count and not pa.types.is_floating(kind):
                raise CicbenchError(f"{path} has empty cells in its column {name}. Make it again.")
    except MemoryError:  # Arrow's is also an ArrowException
        raise
    except (OSError, ValueError, pa.ArrowException) as error:
        raise CicbenchError(f"{path} is missing or damaged. Make it again.") from error
    return table


def parquet_records(data: bytes, origin: object) -> list[Line]:
    """Read a user's Parquet file, without the images that Hugging Face stores in one."""
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        leaves = [leaf.path for leaf in file.schema if not leaf.path.endswith(".bytes")]
        # A repeated text is stored only once, so measure the values in small batches first.
        batches = file.iter_batches(1 + file.metadata.num_rows // 500, columns=leaves)
        for size in accumulate(batch.nbytes for batch in batches):
            check_size(size, f"{origin}, unpacked,")
        records: list[Line] = file.read(leaves).to_pylist()
        # Hugging Face stores a label as a number, and its name in the metadata.
        described = json.loads((file.metadata.metadata or {}).get(b"huggingface", "{}"))
        for heading, feature in described.get("info", {}).get("features", {}).items():
            if "names" in feature:
                names = dict(enumerate(feature["names"]))
                for record in records:
                    record[heading] = names.get(record.get(heading, -1))
    except MemoryError:
        raise
    except (OSError, ValueError, TypeError, AttributeError, OverflowError, pa.ArrowException) as e:
        raise CicbenchError(f"Cannot read {origin} as Parquet: {e}") from e
    return records
