"""The one reader of captions: any file or Python value to rows of an image and its captions."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources.abc import Traversable
from itertools import chain, islice
from pathlib import Path, PurePath
from typing import Any

import msgspec

from cicbench.captions.cells import (
    WRAPPED_TEXT,
    items_of,
    looks_joined,
    looks_like_list,
    looks_like_words,
    printed_list,
)
from cicbench.captions.cleaning import MAX_CAPTION_CHARACTERS
from cicbench.captions.columns import (
    Columns,
    Keys,
    Record,
    cell_at,
    divides_images,
    is_list,
    may_be_ids,
    rival_columns,
)
from cicbench.captions.ids import id_text
from cicbench.captions.json_layouts import Sheet, sheet_of
from cicbench.captions.table_layouts import SAMPLE_ROWS, sheet_of_text, sheet_of_workbook
from cicbench.errors import CicbenchError, some
from cicbench.files import decode, read_bytes
from cicbench.notices import notice
from cicbench.parsing import json_values

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv", ".token")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls")
SUFFIXES = (*_JSON_SUFFIXES, *_TABLE_SUFFIXES, *_WORKBOOK_SUFFIXES, ".parquet")
"""The extensions of files that hold captions with image ids. A `.txt` may be anything."""

_JSON_START = re.compile(r'\s*(?:[\[\s]*\{\s*"|\[[\[\s]*"(?:[^"\\]|\\.)*"\s*[,\]])')
_LINE_OF_PROSE = re.compile(r"^[^\W\d]", re.MULTILINE)


class CaptionRow(msgspec.Struct, gc=False):
    """`image` and `captions` are as they were written, so that callers can report wrong ones."""

    place: int
    image: Any
    captions: tuple[Any, ...] = ()
    file: str = ""
    number: str = ""
    label: str = ""
    task: str = ""
    split: str = ""
    is_text: bool = False
    """Whether the caption was a plain text, and not in a list."""


@dataclass
class CaptionTable:
    """`header`, `unit` and `ids_from` are as in `Sheet`."""

    origin: str
    header: list[str]
    unit: str
    ids_from: str
    columns: Columns
    other_columns: dict[str, list[Any]]
    """The first rows' cells under each heading that is not read."""
    rows: list[CaptionRow] = field(default_factory=list)

    def place(self, row: CaptionRow) -> str:
        return f"{self.origin}, {self.unit} {row.place}"

    def image_id(self, row: CaptionRow) -> str:
        if image_id := id_text(row.image):
            return image_id
        [other] = Keys().columns(self.other_columns).get("image", ["KEY"])
        raise CicbenchError(
            f"{self.place(row)}: the image is missing, or is neither text nor a whole number. "
            f"Give its id on every row, or name the column of ids with --id-key {other}"
        )


def read_captions(
    given: Any,
    keys: Keys | None = None,
    *,
    name: object = "The captions",
    required: Sequence[str] = ("image", "caption"),
    from_model: bool = False,
) -> CaptionTable:
    """Read a file, whose content decides its layout, or a Python value, which is called `name`.

    `from_model` says that a model wrote the captions, so that they may hold any text at all.
    If "image" is not `required`, records that have no id are numbered in their order.
    """
    keys = keys or Keys()
    given = Path(given) if isinstance(given, str | os.PathLike) else given
    is_file = hasattr(given, "read_bytes")
    origin = str(given if is_file else name)
    sheet = _file_sheet(given, keys, required) if is_file else sheet_of(given, keys, origin)
    columns, records = keys.require(required, sheet.header, origin), iter(sheet.records)
    first = list(islice(records, SAMPLE_ROWS))
    read = tuple(f"{heading}." for found in columns.values() for heading in found)
    others = {
        str(heading): [cell_at(record, heading) for _, record in first]
        for heading in sheet.header
        if not f"{heading}.".startswith(read)
    }
    header = list(map(str, sheet.header))
    table = CaptionTable(origin, header, sheet.unit, sheet.ids_from, columns, others)
    if "image" not in columns:
        if any(map(may_be_ids, others.values())):
            keys.require(["image"], header, origin)
        table.ids_from = "order"
    elif others and "split" not in columns and "image" in required and not from_model:
        first += records  # a sorted table shows its last split only at its end
        if found := [h for h in others if divides_images(h, (cell_at(r, h) for _, r in first))]:
            columns["split"] = found[:1]
    table.rows = [_row(table, number, record) for number, record in chain(first, records)]
    if "caption" in required:
        (_unwrap_batches if from_model else _read_references)(table)
        _check_column(table, from_model, is_named=keys.names_caption(header))
    return table


def _file_sheet(path: Traversable, keys: Keys, required: Sequence[str]) -> Sheet:
    data, suffix = read_bytes(path), PurePath(path.name).suffix.lower()
    if suffix == ".parquet" or data[:4] == data[-4:] == b"PAR1":
        from cicbench.storage.tables import parquet_records  # pyarrow is slow to import

        return sheet_of(parquet_records(data, path), keys, path)._replace(unit="row")
    if suffix in _WORKBOOK_SUFFIXES:
        return sheet_of_workbook(data, keys, required, path)
    text = decode(data, path)
    # Among plain captions, the first may happen to be JSON.
    if suffix in _JSON_SUFFIXES or (_JSON_START.match(text) and not _LINE_OF_PROSE.search(text)):
        values = json_values(text, path)
        return sheet_of(values[0] if len(values) == 1 else values, keys, path)
    return sheet_of_text(text, suffix in _TABLE_SUFFIXES, keys, required, path)


def _row(table: CaptionTable, number: int, record: Record) -> CaptionRow:
    ids = table.columns.get("image")
    row = CaptionRow(number, _path_of(cell_at(record, ids[0])) if ids else number)
    for kind, headings in table.columns.items():
        if kind not in ("image", "caption"):
            setattr(row, kind, _as_text(cell_at(record, headings[0])))
    cells = [cell_at(record, heading) for heading in table.columns.get("caption", ())]
    if len(cells) != 1:
        row.captions = tuple(filter(None, cells))
    elif isinstance(cells[0], str):
        row.captions, row.is_text = (cells[0],), True
    else:
        row.captions = items_of(cells[0], table.place(row))
    # One row of Kaggle's Flickr30k lacks a separator.
    if row.captions == ("",) and (joined := re.fullmatch(r"([0-9]+)\s+(.+)", row.number)):
        notice(f"{table.place(row)}: no separator after the number. Read as caption {joined[1]}.")
        row.number, row.captions = joined[1], (joined[2],)
    return row


def _path_of(cell: Any) -> Any:
    """Hugging Face stores an image as its bytes and its path."""
    cell = cell.get("path") if isinstance(cell, dict) else cell
    return sys.intern(cell) if type(cell) is str else cell


def _as_text(cell: Any) -> str:
    """Convert a file name, number, split or label. Several labels are joined by semicolons."""
    if type(cell) is str and not cell.startswith("["):
        return sys.intern(cell)  # a large table repeats these millions of times
    cell = _path_of(cell)
    listed = printed_list(cell) if isinstance(cell, str) else cell if is_list(cell) else None
    items = [cell] if listed is None else listed
    return ";".join(id_text(item) or str(item) for item in items if item is not None)


def _unwrap_batches(table: CaptionTable) -> None:
    """`batch_decode` leaves each caption in a list of one. No other model output is parsed."""
    if all(row.is_text and len(printed_list(row.captions[0]) or ()) == 1 for row in table.rows):
        for row in table.rows:
            row.captions = printed_list(row.captions[0]) or ()


def _read_references(table: CaptionTable) -> None:
    """Parse printed lists, and refuse cells that do not hold one reference each."""
    texts = [row for row in table.rows if row.is_text and row.captions[0]]
    lists = [row for row in texts if looks_like_list(row.captions[0])]
    are_lists = len(lists) > len(texts) / 2
    for row in lists if are_lists or table.unit != "record" else ():
        if not are_lists or (parsed := printed_list(row.captions[0])) is None:
            raise CicbenchError(
                f"{table.place(row)}: {row.captions[0][:40]!r} looks like a list or a record. Make "
                "every cell a complete list of quoted texts, or write one caption a row."
            )
        row.captions, row.is_text = parsed, False
    sample = [r for r in table.rows[:SAMPLE_ROWS] if len(str(r.captions)) <= MAX_CAPTION_CHARACTERS]
    joined = [row for row in sample if row.is_text and looks_joined(row.captions[0])]
    if len(joined) > len(sample) / 2 and len({str(r.image) for r in table.rows}) == len(table.rows):
        raise CicbenchError(
            f"{table.place(joined[0])}: most cells hold several captions in one, such as "
            f"{joined[0].captions[0][:80]!r}. Give each caption a row of its own. If each cell is "
            'one caption, write it as a list of one: ["..."].'
        )
    tokenized = [row for row in sample if looks_like_words(row.captions)]
    if len(tokenized) > len(sample) / 2:
        raise CicbenchError(
            f"{table.place(tokenized[0])}: {some(tokenized[0].captions)} are the words of one "
            "caption, and each would count as a reference. Join them with spaces."
        )


def _check_column(table: CaptionTable, from_model: bool, is_named: bool) -> None:
    """Refuse a column that holds no plain captions, or that may not be the one that is meant."""
    flag = f"--caption-key or {'--hypothesis-key' if from_model else '--reference-key'}"
    captions = [row.captions for row in table.rows[:SAMPLE_ROWS]]
    cells = [cell for cell in chain(*captions) if cell != ""]
    if cells and isinstance(record := cells[0], dict):
        inner = max(record, key=lambda key: str(record[key]).count(" "), default="KEY")
        key = f"{table.columns['caption'][0]}.{inner}"
        raise CicbenchError(f"{table.origin} has records as captions. Give {flag} {key}")
    wrapped = [cell for cell in cells if isinstance(cell, str) and WRAPPED_TEXT.fullmatch(cell)]
    if len(wrapped) > max(1, 0.9 * len(cells)):
        raise CicbenchError(
            f"{table.origin}: the captions are printed Python objects or have markers, such as "
            f"{wrapped[0][:80]!r}. Save only the text of each caption."
        )
    if not is_named and (rivals := rival_columns(table.other_columns, captions, from_model)):
        raise CicbenchError(
            f"{table.origin} has captions under {some(table.columns['caption'])} and also under "
            f"{some(rivals)}. Name the ones that you mean with {flag}."
        )
