"""Text that is read line by line: a table, lines that start with an id, or plain captions."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from cicbench.errors import CicbenchError
from cicbench.io.files import WrongFileError, split_lines
from cicbench.io.headings import Keys
from cicbench.io.ids import IMAGE_ENDING
from cicbench.io.layouts import Record, Sheet
from cicbench.notices import notice

_SAMPLE_LINES = 100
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
_STARTS_WITH_ID = re.compile(rf'"?(?:{_ID})"?[\s,;|]', re.IGNORECASE)
_MAY_BE_ID = re.compile(r"[^\s,;|]*[0-9]|.*\S\t+\S")
_THREE_CELLS = re.compile(r"\t[^\t]+\t+\S")
_ID_HEADER = ("image_id", "caption_number", "caption")


def sheet_of_text(
    text: str, is_table: bool, keys: Keys, required: Sequence[str], origin: object
) -> Sheet:
    """`is_table` says that the file's ending rules out plain captions."""
    lines = [line.rstrip("\r") for line in split_lines(text)]
    sample = [line for line in lines[:_SAMPLE_LINES] if line.strip()]
    headers = (re.split(f"[{_SEPARATORS}]", line.replace('"', "")) for line in sample)
    if not any(keys.columns(header).keys() >= set(required) for header in headers):
        have_ids = [bool(_id_line(line) or _STARTS_WITH_ID.match(line)) for line in sample]
        is_keyed = sum(have_ids) > len(sample) / 2
        has_more_columns = sum(map(bool, map(_THREE_CELLS.search, sample))) > len(sample) / 2
        if is_keyed and _id_line(sample[0]) and not has_more_columns:
            return Sheet(_ID_HEADER, _id_records(lines, origin), "line", "line")
        if not (is_keyed or is_table or "caption" in keys.columns(lines[:1])):
            if sum(bool(_MAY_BE_ID.match(line)) for line in sample) > max(1, len(sample) / 2):
                notice(
                    f"{origin}: most lines start with a number or hold a tab, but each is read as "
                    "one caption. If they have image ids or columns, add a header row."
                )
            records = ((n, {"id": n, "caption": line}) for n, line in enumerate(lines, start=1))
            return Sheet(["id", "caption"], records, "line", "order")
    return _table(lines, keys, required, origin)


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


def _table(lines: list[str], keys: Keys, required: Sequence[str], origin: object) -> Sheet:
    """The rows below the first one that names every required kind of column."""
    rows, widest = _cells(lines, origin), list[str]()
    with suppress(CicbenchError):  # any text file may be tried, and prose has stray quotes
        for _, cells in islice(rows, _SAMPLE_LINES):
            if keys.columns(cells).keys() >= set(required):
                return Sheet(cells, _records(rows, cells, origin), "line")
            widest = max(widest, list(filter(None, cells)), key=len)
    return Sheet(widest, ())  # the caller's message lists what it has


def _records(
    rows: Iterator[tuple[int, list[str]]], header: list[str], origin: object
) -> Iterator[tuple[int, Record]]:
    width = max(at for at, name in enumerate(header, start=1) if name)
    for line, cells in rows:
        if any(cells[width:]):
            raise CicbenchError(
                f"{origin}, line {line}: {len(cells)} cells under {width} headings. "
                "Put double quotes around a cell that holds the separator."
            )
        if any(cells) and cells != header:
            yield line, dict(zip(header, cells + [""] * (width - len(cells)), strict=False))


def _cells(lines: list[str], origin: object) -> Iterator[tuple[int, list[str]]]:
    import clevercsv  # slow to import, and only tables need it

    # Detection is slow on a whole file. Lines with quotes join the sample, wherever they are.
    quoted = (line for line in islice(lines, _SAMPLE_LINES, None) if '"' in line)
    sample = "\n".join([*lines[:_SAMPLE_LINES], *islice(quoted, _SAMPLE_LINES)])
    dialect = clevercsv.Detector().detect(sample.replace("\r", " "), delimiters=list(_SEPARATORS))
    separator = (dialect and dialect.delimiter) or ","
    # Captions hold commas, so those tables are always quoted. With tabs or bars, many are not.
    is_quoted = separator in ",;" or getattr(dialect, "quotechar", "") == '"'
    reader = csv.reader(
        (line.replace("\r", " ") + "\n" for line in lines),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    last_line = 0
    try:
        for cells in reader:
            spans_lines, last_line = reader.line_num > last_line + 1, reader.line_num
            if spans_lines and any(separator in cell.partition("\n")[2] for cell in cells):
                notice(
                    f"{origin}, line {last_line}: a cell of several lines ends here. If those "
                    "are rows, check its double quotes."
                )
            yield last_line, list(map(str.strip, cells))
    except csv.Error as error:
        raise CicbenchError(
            f"{origin}, line {reader.line_num}: a cell does not end where it should. Check the "
            "double quotes up to here, and write a quote inside a quoted cell twice."
        ) from error
