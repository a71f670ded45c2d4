"""The one reader of captions: any file or Python value to rows of an image and its captions."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.resources.abc import Traversable
from itertools import chain, islice
from pathlib import Path, PurePath
from typing import Any

import msgspec

from cicbench.captions.cells import (
    has_words,
    items_of,
    letters,
    looks_joined,
    looks_like_list,
    looks_like_words,
    printed_list,
    text_in,
)
from cicbench.captions.columns import (
    MODELS_TEXT,
    OTHER_TEXT,
    SPLIT_NAME,
    TRUE_TEXT,
    Columns,
    Keys,
    Record,
    bare,
    cell_at,
    is_list,
)
from cicbench.captions.ids import id_text
from cicbench.captions.json_layouts import Sheet, several_lists, sheet_of
from cicbench.captions.table_layouts import sheet_of_text, sheet_of_workbook
from cicbench.errors import CicbenchError, counted, some
from cicbench.files import decode, read_bytes
from cicbench.notices import notice
from cicbench.parsing import json_values

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv", ".token")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls")
SUFFIXES = (*_JSON_SUFFIXES, *_TABLE_SUFFIXES, *_WORKBOOK_SUFFIXES, ".parquet")
"""The endings that say that a file holds captions with image ids. A `.txt` may be anything."""

_SAMPLE_ROWS = 100
_JSON_START = re.compile(r'\s*(?:[\[\s]*\{\s*"|\[[\[\s]*"(?:[^"\\]|\\.)*"\s*[,\]])')
_LINE_OF_PROSE = re.compile(r"^[^\W\d]", re.MULTILINE)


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
    other_columns: dict[str, list[Any]]
    """The first rows' cells under each heading that is not read."""

    def place(self, row: CaptionRow) -> str:
        return f"{self.origin}, {self.unit} {row.place}"

    def image_id(self, row: CaptionRow) -> str:
        if image_id := id_text(row.image):
            return image_id
        raise CicbenchError(
            f"{self.place(row)}: the image is missing, or is neither text nor a whole number. "
            "Give its id on every row."
        )

    def other_texts(self) -> dict[str, list[str]]:
        """The texts in `other_columns` that are not paths, and do not repeat the row's captions."""
        own = [[letters(text) for text in row.captions] for row in self.rows[:_SAMPLE_ROWS]]
        return {
            heading: [
                text
                for text, captions in zip(map(text_in, cells), own, strict=False)
                if text is not None and not any(each and each in letters(text) for each in captions)
            ]
            for heading, cells in self.other_columns.items()
        }

    def models_columns(self) -> list[str]:
        """The headings that may have the model's text, if the captions prove to be the truth."""
        return [
            heading
            for heading, texts in self.other_texts().items()
            if (MODELS_TEXT.search(bare(heading)) and re.search(r"[^\W\d]{3}", " ".join(texts)))
            or (not OTHER_TEXT.search(bare(heading)) and len(set(filter(has_words, texts))) > 1)
        ]

    def unclear_column(self, others: Iterable[str], flag: str) -> CicbenchError:
        return CicbenchError(
            f"{self.origin} has captions under {some(self.columns['caption'])} and also under "
            f"{some(others)}. Name the ones that you mean with {flag}."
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
    """
    keys = keys or Keys()
    given = Path(given) if isinstance(given, str | os.PathLike) else given
    is_file = hasattr(given, "read_bytes")
    origin = str(given if is_file else name)
    sheet = _file_sheet(given, keys, required) if is_file else sheet_of(given, keys, origin)
    records = iter(sheet.records)
    first = list(islice(records, _SAMPLE_ROWS))
    if from_model and sheet.joins_splits:
        splits = dict.fromkeys(record["split"] for _, record in chain(first, records))
        raise several_lists(splits, origin)
    columns = keys.require(required, sheet.header, origin)
    read = tuple(f"{heading}." for found in columns.values() for heading in found)
    others = {
        str(heading): [cell_at(record, heading) for _, record in first]
        for heading in sheet.header
        if heading and not f"{heading}.".startswith(read)
    }
    if splits_under := "split" not in columns and _split_column(others):
        columns["split"] = [splits_under]
    header = list(map(str, sheet.header))
    table = CaptionTable(origin, [], header, columns, sheet.unit, sheet.ids_from, others)
    bare_rows = _add_rows(table, chain(first, records))
    if splits_under and len({row.split for row in table.rows}) == 1:  # it divides nothing
        del columns["split"]
        for row in table.rows:
            row.split = ""
    if "caption" in required:
        if from_model:
            _unwrap_batches(table.rows if sheet.is_table else [])
        else:
            _read_lists(table, bare_rows, sheet.is_table)
            _check_not_joined(table, bare_rows)
            _check_not_words(table)
        if not keys.names_caption(header):
            _check_column(table, from_model)
    return table


def _file_sheet(path: Traversable, keys: Keys, required: Sequence[str]) -> Sheet:
    data, suffix = read_bytes(path), PurePath(path.name).suffix.lower()
    if suffix == ".parquet" or data[:4] == data[-4:] == b"PAR1":
        from cicbench.storage.tables import parquet_records  # pyarrow is slow to import

        return sheet_of(parquet_records(data, path), keys, path)._replace(is_table=True)
    if suffix in _WORKBOOK_SUFFIXES:
        return sheet_of_workbook(data, keys, required, path)
    text = decode(data, path)
    # Among plain captions, the first may happen to be JSON.
    if suffix in _JSON_SUFFIXES or (_JSON_START.match(text) and not _LINE_OF_PROSE.search(text)):
        values = json_values(text, path)
        return sheet_of(values[0] if len(values) == 1 else values, keys, path)
    return sheet_of_text(text, suffix in _TABLE_SUFFIXES, keys, required, path)


def _split_column(columns: dict[str, list[Any]]) -> str | None:
    """The heading of a column that holds nothing but the names of splits."""
    for heading, cells in columns.items():
        if cells and all(isinstance(cell, str) and SPLIT_NAME.fullmatch(cell) for cell in cells):
            return heading
    return None


def _add_rows(table: CaptionTable, records: Iterable[tuple[int, Record]]) -> list[CaptionRow]:
    """Fill the table, and give the rows whose captions are one bare text and not in a list."""
    details = {kind: found[0] for kind, found in table.columns.items() if kind != "caption"}
    image_at, captions_at = details.pop("image"), table.columns.get("caption", [])
    flags = [key for key in table.header if bare(key) in ("isprecanned", "isrejected")]  # VizWiz's
    bare_rows, flagged = [], 0
    for number, record in records:
        row = CaptionRow(number, _path_of(cell_at(record, image_at)), ())
        table.rows.append(row)
        cells = [cell_at(record, heading) for heading in captions_at]
        if len(cells) != 1:
            row.captions = tuple(filter(None, cells))
        elif isinstance(cells[0], str):
            row.captions = (cells[0],)
            bare_rows.append(row)
        else:
            row.captions = items_of(cells[0], table.place(row))
        for kind, heading in details.items():
            setattr(row, kind, _detail(cell_at(record, heading)))
        # One row of Kaggle's Flickr30k lacks a separator.
        if row.captions == ("",) and (joined := re.fullmatch(r"([0-9]+)\s+(.+)", row.number)):
            notice(
                f"{table.place(row)}: no separator after the number. Read as caption {joined[1]}."
            )
            row.number, row.captions = joined[1], (joined[2],)
        if flags and any(str(record.get(key)).lower() in ("true", "1") for key in flags):
            flagged += len(row.captions)
    if flagged:
        notice(
            f"{table.origin}: {counted(flagged, 'caption')} flagged as canned or rejected will "
            "count, as in pycocoevalcap. To leave them out, remove them from the file."
        )
    return bare_rows


def _path_of(cell: Any) -> Any:
    """Hugging Face stores an image as its bytes and its path."""
    cell = cell.get("path") if isinstance(cell, dict) else cell
    return sys.intern(cell) if type(cell) is str else cell


def _detail(cell: Any) -> str:
    """A file name, number, split or label as text. Several labels are joined by semicolons."""
    if type(cell) is str and not cell.startswith("["):
        return sys.intern(cell)  # a large table repeats these millions of times
    cell = _path_of(cell)
    listed = printed_list(cell) if isinstance(cell, str) else cell if is_list(cell) else None
    items = [cell] if listed is None else listed
    texts = (id_text(item) or str(item) for item in items if item is not None)
    return ";".join(filter(None, texts))


def _unwrap_batches(rows: list[CaptionRow]) -> None:
    """`batch_decode` leaves each caption in a list of one. No other text of a model's is parsed."""
    texts = (row.captions[0] if len(row.captions) == 1 else None for row in rows)
    if all(isinstance(text, str) and len(printed_list(text) or ()) == 1 for text in texts):
        for row in rows:
            row.captions = printed_list(row.captions[0]) or ()


def _read_lists(table: CaptionTable, bare_rows: list[CaptionRow], is_table: bool) -> None:
    """Read a column in which most cells are printed lists of captions."""
    filled = [row for row in bare_rows if row.captions[0]]
    lists = [row for row in filled if looks_like_list(row.captions[0])]
    if lists and len(lists) <= len(filled) / 2:
        if is_table:
            raise CicbenchError(
                f"{table.place(lists[0])}: {lists[0].captions[0][:40]!r} looks like a list, but "
                "most rows hold plain text. Make every cell a list, or write one caption a row."
            )
        return
    for row in lists:
        if (texts := printed_list(row.captions[0])) is None:
            raise CicbenchError(
                f"{table.place(row)}: {row.captions[0][:40]!r} is a list or a record, but not of "
                "quoted texts, or it is cut off. Write one caption a row."
            )
        row.captions = texts
    if lists:
        bare_rows.clear()


def _check_not_joined(table: CaptionTable, bare_rows: list[CaptionRow]) -> None:
    """Refuse a file in which most images have one cell, with several captions in it."""
    joined = [row for row in bare_rows[:_SAMPLE_ROWS] if looks_joined(row.captions[0])]
    if len(joined) <= min(len(table.rows), _SAMPLE_ROWS) / 2:
        return
    uses = Counter(id_text(row.image) for row in table.rows)
    if all(uses[id_text(row.image)] == 1 for row in joined):
        raise CicbenchError(
            f"{table.place(joined[0])}: most cells hold several captions in one, such as "
            f"{joined[0].captions[0][:80]!r}. Give each caption a row of its own. If each cell is "
            'one caption, write it as a list of one: ["..."].'
        )


def _check_not_words(table: CaptionTable) -> None:
    sample = table.rows[:_SAMPLE_ROWS]
    split_up = [row for row in sample if looks_like_words(row.captions)]
    if len(split_up) > len(sample) / 2:
        raise CicbenchError(
            f"{table.place(split_up[0])}: {some(split_up[0].captions)} are the words of one "
            "caption, and each would count as a reference. Join them with spaces."
        )


def _check_column(table: CaptionTable, from_model: bool) -> None:
    """Refuse to read the usual heading if another one is as likely to be meant."""
    likely = MODELS_TEXT if from_model else TRUE_TEXT
    sample = table.rows[:_SAMPLE_ROWS]
    is_constant = len({str(row.captions) for row in sample}) == 1
    is_prompt = is_constant and bare(table.columns["caption"][0]) == "text"
    rivals = [
        heading
        for heading, texts in table.other_texts().items()
        if not OTHER_TEXT.search(bare(heading))
        and sum(map(has_words, texts)) > len(sample) / 2
        and (likely.search(bare(heading)) or (is_prompt and len(set(texts)) > 1))
    ]
    if rivals:
        flag = "--hypothesis-key" if from_model else "--reference-key"
        raise table.unclear_column(rivals, f"{flag} or --caption-key")
