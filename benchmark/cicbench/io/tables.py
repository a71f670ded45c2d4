"""Tables: those that people saved, and the CSV and Parquet files that cicbench writes."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import clevercsv
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cicbench.errors import CicbenchError, some
from cicbench.io.files import check_size, read_text, split_lines
from cicbench.io.formats import FORMAT, check_format
from cicbench.io.outputs import write_whole
from cicbench.notices import notice

HEADINGS = {
    "image": (
        "image_id",
        "image",
        "image_name",
        "img",
        "file_name",
        "filename",
        "file",
        "image_path",
        "path",
        "id",
    ),
    "file": ("file_name", "filename", "file", "path", "image_path", "image_name", "image", "img"),
    "caption": ("caption", "comment", "text", "sentence", "captions"),
    "number": ("comment_number", "caption_number", "caption_index"),
    "label": ("label", "labels", "category", "categories", "class", "task"),
    "task": ("task",),
    "split": ("split",),
}
"""The headings that each kind of column goes by, best first."""
_SAMPLE_LINES = 100
_SEPARATORS = ",;\t|"

Line = dict[Any, Any]
"""A frame's row, with None in its empty cells."""
Row = tuple[int, dict[str, str]]
"""A line number, and the cells by kind of column."""


class MissingColumnsError(CicbenchError):
    """The file is not the kind of table that was looked for."""


def read_table(path: Traversable, required: Sequence[str]) -> list[Row]:
    """Read the rows below the first one that names every required kind of column."""
    rows = _cells(read_text(path), path)
    header = _header(rows, required, path)
    columns, names = _columns(header), list(map(_bare, header))
    if repeated := [header[at] for at in columns.values() if names.count(names[at]) > 1]:
        raise CicbenchError(f"{path} has more than one column called {repeated[0]}. Keep one.")
    if unread := [name for at, name in enumerate(header) if name and at not in columns.values()]:
        read = some((header[at] for at in sorted(set(columns.values()))), len(HEADINGS))
        notice(f"{path}: reading the columns {read}, and passing over {some(unread)}.")
    width = max(at for at, name in enumerate(header, start=1) if name)
    table = []
    for line, cells in rows:
        if any(cells[width:]):
            raise CicbenchError(
                f"{path}, line {line}: {len(cells)} cells under {width} headings. "
                "Put double quotes around a cell that holds the separator."
            )
        if any(cells) and cells != header:
            cells += [""] * (len(header) - len(cells))
            table.append((line, {kind: cells[column] for kind, column in columns.items()}))
    if not table:
        raise CicbenchError(f"{path} has no rows below its header. Add some, one a line.")
    return table


def is_header(line: str, required: Sequence[str]) -> bool:
    """Whether a line names every required kind of column."""
    return _columns(re.split(f"[{_SEPARATORS}]", line.replace('"', ""))).keys() >= set(required)


def _header(
    rows: Iterator[tuple[int, list[str]]], required: Sequence[str], path: Traversable
) -> list[str]:
    with suppress(CicbenchError):  # any text file may be tried, and prose has stray quotes
        for _, cells in itertools.islice(rows, _SAMPLE_LINES):
            if _columns(cells).keys() >= set(required):
                return cells
    wanted = " and ".join(f"{kind} ({', '.join(HEADINGS[kind][:3])})" for kind in required)
    raise MissingColumnsError(f"{path} has no header row that names these columns: {wanted}.")


def _cells(text: str, path: Traversable) -> Iterator[tuple[int, list[str]]]:
    lines = [line.rstrip("\r") for line in split_lines(text)]
    # Detection is slow on a whole file. Lines with quotes join the sample, wherever they are.
    quoted = (line for line in lines[_SAMPLE_LINES:] if '"' in line)
    sample = "\n".join([*lines[:_SAMPLE_LINES], *itertools.islice(quoted, _SAMPLE_LINES)])
    dialect = clevercsv.Detector().detect(sample.replace("\r", " "), delimiters=list(_SEPARATORS))
    separator = (dialect and dialect.delimiter) or ","
    # Captions hold commas, so those tables are always quoted. With tabs or bars, many are not.
    is_quoted = separator in ",;" or getattr(dialect, "quotechar", "") == '"'
    reader = csv.reader(
        io.StringIO("\n".join(lines).replace("\r", " ")),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for cells in reader:
            if any(separator in cell.partition("\n")[2] for cell in cells):
                notice(
                    f"{path}, line {reader.line_num}: a cell of several lines ends here. If those "
                    "are rows, check its double quotes."
                )
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise CicbenchError(
            f"{path}, line {reader.line_num}: {error}. Check its double quotes, and its length."
        ) from error


def _columns(header: list[str]) -> dict[str, int]:
    names = list(map(_bare, header))
    return {
        kind: names.index(bare)
        for kind, headings in HEADINGS.items()
        for heading in reversed(headings)  # so the best one is assigned last
        if (bare := _bare(heading)) in names
    }


def _bare(heading: str) -> str:
    return re.sub(r"[\s_-]", "", heading.lower())


def lines_of(frame: pd.DataFrame) -> list[Line]:
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write a CSV in which no text can run as a spreadsheet's formula."""
    text = frame.astype(object).map(_defused).to_csv(index=False, lineterminator="\n")
    write_whole(path, text.encode())


def _defused(cell: Any) -> Any:
    risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell


def write_parquet(table: pa.Table, path: Path, benchmark: str) -> None:
    metadata = {"format": str(FORMAT), "benchmark": benchmark}
    pq.write_table(table.replace_schema_metadata(metadata), path, compression="zstd")


def read_parquet(path: Path, columns: Mapping[str, pa.DataType]) -> pa.Table:
    """Read one of cicbench's Parquet files, which must have at least these columns."""
    try:
        file = pq.ParquetFile(path)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        # Repeated values take no room in the file, but at least a byte each once read.
        cells = file.metadata.num_rows * file.metadata.num_columns
        check_size(max(cells, sum(group.total_byte_size for group in groups)), f"{path}, unpacked,")
        table = file.read()
        check_format(int((table.schema.metadata or {}).get(b"format", 1)), path)
        for name, kind in columns.items():
            table = table.set_column(table.column_names.index(name), name, table[name].cast(kind))
            if table[name].null_count and not pa.types.is_floating(kind):
                raise ValueError(f"its column {name} has empty cells")
    except (OSError, ValueError, pa.ArrowException) as error:
        raise CicbenchError(f"{path} is missing or damaged ({error}). Make it again.") from error
    return table
