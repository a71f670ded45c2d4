"""Files that are read row by row: tables, workbooks, lines that start with an id, plain lines."""

import csv
import io
import re
import warnings
import zipfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, product

from cicbench.captions.cleaning import MAX_CAPTION_CHARACTERS
from cicbench.captions.columns import SPLIT_NAME, Keys, Record
from cicbench.captions.ids import IMAGE_ENDING, id_text, without_ending
from cicbench.captions.json_layouts import Sheet, join_splits
from cicbench.errors import CicbenchError, some
from cicbench.files import WrongFileError, check_size, split_lines

_Rows = Iterator[tuple[int, list[str]]]
"""Each row's cells, with the number of the line or row at which it starts."""

SAMPLE_ROWS = 100
"""How many rows decide a file's layout."""
_SEPARATORS = ",;\t|"
# An image's file name, or a word with more digits than a caption's first word would have.
_ID = rf"[^\s,;|]+{IMAGE_ENDING}|(?=\S*[0-9]{{5}})[\w/-]+"
_ID_LINES = [
    re.compile(pattern, re.IGNORECASE | re.DOTALL)
    for pattern in (
        rf"([^\t#]+{IMAGE_ENDING}|[^\s#]+)#(?:[a-z]+#)?([0-9]{{1,9}})(?:\s(.*))?",  # 1.jpg#0
        rf"([^\t]+{IMAGE_ENDING}|(?=\S*[0-9])\S+)()\t([^\t]*)",
        rf"({_ID})():? ([^\t]*)",
    )
]
_ID_HEADER = ("image_id", "caption_number", "caption")
_STARTS_WITH_ID = re.compile(rf'"?(?:{_ID})"?[\s,;|]', re.IGNORECASE)
_STARTS_WITH_NUMBER = re.compile(r"[^\s,;|]*[0-9][.:)]?[\s,;|]+\S")
_TWO_CELLS = re.compile(rf"\S *\t\s*\S|[,;|] ?[^\s,;|]+{IMAGE_ENDING}$", re.IGNORECASE)
_THREE_CELLS = re.compile(r"\t[^\t]+\t+\S")


def sheet_of_text(
    text: str, is_table: bool, keys: Keys, required: Sequence[str], origin: object
) -> Sheet:
    """`is_table` says that the file's extension rules out plain captions."""
    lines = [line.rstrip("\r") for line in split_lines(text)]
    sample = [line[:MAX_CAPTION_CHARACTERS] for line in lines[:SAMPLE_ROWS] if line.strip()]
    pairs = product(sample, _SEPARATORS)
    headed = (
        s for line, s in pairs if keys.fit(line.replace('"', "").split(s), [*required, "image"])
    )
    if not (separator := next(headed, None)):
        have_ids = _most(_id_line(line) or _STARTS_WITH_ID.match(line) for line in sample)
        if have_ids and _id_line(sample[0]) and not _most(map(_THREE_CELLS.search, sample)):
            return Sheet(_ID_HEADER, _id_records(lines, origin), "line", "line")
        has_columns = have_ids or _most(map(_TWO_CELLS.search, sample))
        if not (has_columns or is_table or "caption" in keys.columns(lines[:1])):
            if sample[2:] and _most(map(_STARTS_WITH_NUMBER.match, sample)):
                raise WrongFileError(
                    f"{origin}: most lines start with a number. If that is the image's id, put a "
                    "tab after it. If it is a word of the caption, give the lines as a JSON list."
                )
            records = ((n, {"id": n, "caption": line.strip()}) for n, line in enumerate(lines, 1))
            return Sheet(["id", "caption"], records, "line", "order")
        separator = _likely_separator(sample)
    rows = partial(_cells, lines, separator, _is_quoted(lines, separator), origin)
    sheet = _table(rows, keys, required, origin, "line")
    return sheet._replace(records=_without_swallowed_rows(sheet, separator, keys, origin))


def _likely_separator(lines: list[str]) -> str:
    import clevercsv  # slow to import

    sample = "\n".join(lines).replace("\r", " ")
    dialect = clevercsv.Detector().detect(sample, delimiters=list(_SEPARATORS))
    return (dialect and dialect.delimiter) or ","


def _most(matches: Iterator[object]) -> bool:
    found = list(map(bool, matches))
    return sum(found) > len(found) / 2


def _id_line(line: str) -> re.Match[str] | None:
    return next(filter(None, (form.fullmatch(line.strip(" ")) for form in _ID_LINES)), None)


def _id_records(lines: list[str], origin: object) -> Iterator[tuple[int, Record]]:
    for number, line in enumerate(lines, start=1):
        if found := _id_line(line):
            yield number, dict(zip(_ID_HEADER, found.groups(""), strict=True))
        elif line.strip():
            raise WrongFileError(
                f"{origin}, line {number}: expected an image id, a tab and a caption, as on the "
                "first line."
            )


def sheet_of_workbook(data: bytes, keys: Keys, required: Sequence[str], origin: object) -> Sheet:
    """Read the one worksheet that has the required columns, or one for each split."""
    sheets = {name: rows for name, rows in _worksheets(data, origin).items() if rows}
    tables = {}
    for name, rows in sheets.items():
        has_header = any(keys.fit(cells, required) for cells in rows[:SAMPLE_ROWS])
        if has_header or SPLIT_NAME.fullmatch(name) or len(sheets) == 1:
            place = f"{origin}, sheet {name}"
            tables[name] = _table(partial(enumerate, rows, 1), keys, required, place, "row")
            keys.require(required, tables[name].header, place)
    if len(tables) <= 1:
        return next(iter(tables.values()), Sheet([], ()))
    if all(map(SPLIT_NAME.fullmatch, tables)):
        return join_splits(tables)
    raise WrongFileError(f"{origin} holds several tables: {some(tables)}. Save the one you mean.")


def _worksheets(data: bytes, origin: object) -> dict[str, list[list[str]]]:
    import pandas as pd  # slow to import
    from openpyxl.utils.escape import unescape  # Excel stores a carriage return as _x000D_

    try:
        if zipfile.is_zipfile(file := io.BytesIO(data)):
            size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            check_size(size, f"{origin}, unpacked,")
        with warnings.catch_warnings(action="ignore"):  # of styles, which do not matter here
            frames = pd.read_excel(file, None, header=None, dtype=object, na_filter=False)
    except (CicbenchError, MemoryError):
        raise
    except Exception as error:  # the engines raise errors of many kinds
        raise WrongFileError(f"Cannot read {origin} as a workbook: {error}") from error
    return {
        str(name): [
            [unescape(id_text(cell) or str(cell)).strip() for cell in row]
            for row in frame.to_numpy()
        ]
        for name, frame in frames.items()
    }


def _table(
    rows: Callable[[], _Rows], keys: Keys, required: Sequence[str], origin: object, unit: str
) -> Sheet:
    """Read the rows below the header, preferring one that also names an image column."""
    head = [list[str]()]
    with suppress(CicbenchError):  # any text file may be tried, and prose has stray quotes
        head.extend(cells for _, cells in islice(rows(), SAMPLE_ROWS))
    for kinds, (at, cells) in product([[*required, "image"], required], enumerate(head)):
        if keys.fit(cells, kinds):
            return Sheet(cells, _records(islice(rows(), at, None), cells, origin), unit)
    widest = max((list(filter(None, cells)) for cells in head), key=len)
    if any(without_ending(cell) != cell or len(cell.split()) > 3 for cell in widest):
        is_last = without_ending(widest[-1]) != widest[-1]
        raise WrongFileError(
            f"{origin} has no header row. Add one that names every column, with the file's own "
            f"separator, such as: {'caption,image' if is_last else 'image,caption'}"
        )
    return Sheet(widest, ())  # the caller's message lists the headings


def _records(rows: _Rows, header: list[str], origin: object) -> Iterator[tuple[int, Record]]:
    width = max(at for at, name in enumerate(header, start=1) if name)
    for line, cells in rows:
        if any(cells[width:]):
            raise CicbenchError(
                f"{origin}, line {line}: {len(cells)} cells under {width} headings. "
                "Put double quotes around a cell that holds the separator."
            )
        if any(cells) and cells != header:
            yield line, dict(zip(header, cells + [""] * (width - len(cells)), strict=False))


def _is_quoted(lines: list[str], separator: str) -> bool:
    """Captions hold commas, so those tables are always quoted. With tabs or bars, many are not."""
    if separator in ",;":
        return True
    try:
        deque(_cells(lines, separator, True, "The table"), maxlen=0)
    except CicbenchError:  # a caption such as `"Stop" on a sign` was written as it is
        return False
    return True


def _cells(lines: list[str], separator: str, is_quoted: bool, origin: object) -> _Rows:
    reader = csv.reader(
        (line.replace("\r", " ") + "\n" for line in lines),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            yield line, list(map(str.strip, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise CicbenchError(f"{origin}, line {line}: {error}. Check its double quotes.") from error


def _without_swallowed_rows(
    sheet: Sheet, separator: str, keys: Keys, origin: object
) -> Iterator[tuple[int, Record]]:
    """Refuse a cell of several lines that holds another row's image id, as a stray quote makes."""
    header, image = sheet.header, keys.columns(sheet.header).get("image", [None])[0]
    for line, record in sheet.records:
        for heading, cell in record.items():
            if "\n" not in cell or image is None:
                continue
            at, lines = header.index(image), cell.split("\n")
            if at < header.index(heading):
                pieces = [each.split(separator)[at:-1] for each in lines[1:]]
            else:
                pieces = [each.split(separator)[1:][at - len(header) :] for each in lines[:-1]]
            if any(_shape(piece[0]) == _shape(record[image]) for piece in pieces if piece):
                raise CicbenchError(
                    f"{origin}, line {line}: a double quote opens here and takes in the rows up to "
                    f"line {line + len(lines) - 1}. Remove it, or put its whole cell in double "
                    "quotes and write that quote twice."
                )
        yield line, record


def _shape(image_id: str) -> tuple[bool, ...]:
    """Describe a text in a way that separates one table's ids from a caption's words."""
    text = image_id.strip()
    if without_ending(text) != text:
        return (True,)
    return " " in text or not text, bool(re.search("[0-9]", text))
