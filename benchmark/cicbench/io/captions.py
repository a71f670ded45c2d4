"""The one reader of captions: any file or Python value to rows of an image and its captions."""

import ast
import os
import re
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources.abc import Traversable
from pathlib import Path, PurePath
from typing import Any

import msgspec

from cicbench.errors import CicbenchError, counted, some
from cicbench.io.files import decode, read_bytes
from cicbench.io.headings import Columns, Keys, bare
from cicbench.io.ids import id_text
from cicbench.io.layouts import Record, Sheet, sheet_of
from cicbench.io.lines import sheet_of_text
from cicbench.io.parsing import json_values
from cicbench.notices import notice

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv", ".token", ".parquet")
SUFFIXES = (*_JSON_SUFFIXES, *_TABLE_SUFFIXES)
"""The endings that say that a file holds captions with image ids. A `.txt` may be anything."""

_SAMPLE_ROWS = 100
_JSON_START = re.compile(r'\s*(?:[\[\s]*\{\s*"|\[[\[\s]*"(?:[^"\\]|\\.)*"\s*[,\]])')
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_LIST_START = re.compile(r"""(?:array\()?\[\s*(?:np\.str_\(|[\[{]?['"]|]$)|c?[({](['"]).*\1[,:}]""")
_ITEMS = rf"(?:(?:np\.str_\()?(?:{_QUOTED.pattern})\)?\s*(?:,\s*)?)*"
_LIST = re.compile(rf"(?:array\(|c)?[\[({{]\s*({_ITEMS})[\])}}](?:,\s*dtype=\S+|\))?\s*")
_JOINED = re.compile(r"[|;\n] ?\w|^[\[{].*[]}]$")


class CaptionRow(msgspec.Struct, gc=False):
    """`image` and `captions` are as they were written, so that callers can report wrong ones."""

    place: int
    image: Any
    captions: tuple[Any, ...]
    file: str = ""
    number: str = ""
    label: str = ""
    task: str = ""
    split: str = ""


@dataclass(frozen=True)
class CaptionTable:
    origin: str
    rows: list[CaptionRow]
    header: list[str]
    columns: Columns
    unit: str
    ids_from: str
    """As in `Sheet`."""

    def place(self, row: CaptionRow) -> str:
        return f"{self.origin}, {self.unit} {row.place}"

    def image_id(self, row: CaptionRow) -> str:
        if image_id := id_text(row.image):
            return image_id
        raise CicbenchError(
            f"{self.place(row)}: the image is missing, or is neither text nor a whole number. "
            "Give its id on every row."
        )


def read_captions(
    given: Any,
    keys: Keys | None = None,
    *,
    name: object = "The captions",
    required: Sequence[str] = ("image", "caption"),
    from_model: bool = False,
) -> CaptionTable:
    """Read a file, whose content decides its layout, or a Python value, which is called `name`."""
    keys = keys or Keys()
    given = Path(given) if isinstance(given, str | os.PathLike) else given
    is_file = hasattr(given, "read_bytes")
    origin = str(given if is_file else name)
    sheet = _file_sheet(given, keys, required) if is_file else sheet_of(given, keys, origin)
    columns = keys.require(required, sheet.header, origin)
    unread = [key for key in sheet.header if key and not any(key in c for c in columns.values())]
    flags = [key for key in unread if bare(key) in ("isprecanned", "isrejected")]  # VizWiz's
    unread = [key for key in unread if key not in flags]
    rows, rivals, flagged = [], set[Any](), 0
    for place, record in sheet.records:
        rows.append(_row(place, record, columns, f"{origin}, {sheet.unit} {place}"))
        if flags and any(str(record.get(key)).lower() in ("true", "1") for key in flags):
            flagged += len(rows[-1].captions)
        if len(rows) <= _SAMPLE_ROWS:
            rivals.update(key for key in unread if _could_be_meant(key, record, columns, keys))
    if rivals:
        read = dict.fromkeys(key for found in columns.values() for key in found)
        notice(
            f"{origin}: reading the columns {some(read, 12)}, and passing over "
            f"{some((key for key in unread if key in rivals), 12)}. To take the ids or the "
            "captions from another column, name it with --id-key or --caption-key."
        )
    if flagged:
        notice(
            f"{origin}: {counted(flagged, 'caption')} flagged as canned or rejected will count, as "
            "in pycocoevalcap. To leave them out, remove them from the file."
        )
    sample = [str(text) for row in rows[:_SAMPLE_ROWS] for text in row.captions]
    if len(joined := list(filter(_JOINED.search, sample))) > max(1, len(sample) / 2):
        notice(
            f"{origin}: most captions look like several in one, such as {joined[0][:80]!r}, but "
            "each is read as one. If they are several, give each a row of its own."
        )
    header = list(map(str, sheet.header))
    return CaptionTable(origin, rows, header, columns, sheet.unit, sheet.ids_from)


def _file_sheet(path: Traversable, keys: Keys, required: Sequence[str]) -> Sheet:
    data, suffix = read_bytes(path), PurePath(path.name).suffix.lower()
    if suffix == ".parquet" or data[:4] == data[-4:] == b"PAR1":
        from cicbench.io.tables import parquet_records  # pyarrow is slow to import

        return sheet_of(parquet_records(data, path), keys, path)
    text = decode(data, path)
    if suffix in _JSON_SUFFIXES or _JSON_START.match(text):
        values = json_values(text, path)
        return sheet_of(values[0] if len(values) == 1 else values, keys, path)
    return sheet_of_text(text, suffix in _TABLE_SUFFIXES, keys, required, path)


def _could_be_meant(key: Any, record: Record, columns: Columns, keys: Keys) -> bool:
    """Whether a column that is not read holds text, or ids that rival the file names."""
    if bare(key) == "id":
        return not keys.image and columns["image"] == columns.get("file")
    cell = record.get(key)
    first = cell[0] if isinstance(cell, list) and cell else cell
    return isinstance(first, str) and not keys.caption and not first.startswith("http")


def _row(number: int, record: Record, columns: Columns, place: str) -> CaptionRow:
    row = CaptionRow(number, None, ())
    for kind, found in columns.items():
        cell = record.get(found[0])
        if kind == "image":
            row.image = _path_of(cell)
        elif kind == "caption":
            texts = filter(None, map(record.get, found)) if found[1:] else _items(cell, place)
            row.captions = tuple(texts)
        elif isinstance(cell, str) and not cell.startswith("["):
            setattr(row, kind, sys.intern(cell))  # a large table repeats these millions of times
        elif cell is not None:
            items = _items(_path_of(cell), place)
            setattr(row, kind, ";".join(id_text(item) or str(item) for item in items if item != ""))
    # One row of Kaggle's Flickr30k lacks a separator.
    if row.captions == ("",) and (joined := re.fullmatch(r"([0-9]+)\s+(.+)", row.number)):
        notice(f"{place}: no separator after the number. Read as caption {joined[1]}.")
        row.number, row.captions = joined[1], (joined[2],)
    return row


def _path_of(cell: Any) -> Any:
    """Hugging Face stores an image as its bytes and its path."""
    cell = cell.get("path") if isinstance(cell, dict) else cell
    return sys.intern(cell) if type(cell) is str else cell


def _items(cell: Any, place: str) -> Iterable[Any]:
    """A cell's one value, or all of them if it holds a list."""
    if isinstance(cell, str):
        return _listed(cell, place) if _LIST_START.match(cell) else [cell]
    is_list = isinstance(cell, Iterable) and not isinstance(cell, Mapping | bytes)
    # In Karpathy's layout and its copies, each caption is a record.
    return [
        each.get("raw", each.get("caption", each)) if isinstance(each, dict) else each
        for each in (cell if is_list else [cell])
    ]


def _listed(cell: str, place: str) -> list[str]:
    """Read a list as Python, JSON or R writes it, or as NumPy does, with no commas."""
    if found := _LIST.fullmatch(cell):
        # Python warns of a backslash that escapes nothing.
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            return list(map(_unquoted, _QUOTED.findall(found[1])))
    if cell.endswith(("]", "}", "=object)")):
        raise CicbenchError(
            f"{place}: {cell[:40]!r} is a list or a record, but not of quoted texts. Write one "
            "caption a row."
        )
    # A model may write anything, so a stray bracket is no reason to refuse its captions.
    notice(f"{place}: {cell[:40]!r} starts like a list but is not one, so it is read as one text.")
    return [cell]


def _unquoted(quoted: str) -> str:
    text: str = ast.literal_eval(quoted.replace("\n", " ").replace("\\/", "/"))
    return text.encode("utf-16", "surrogatepass").decode("utf-16")  # JSON writes emoji as halves
