"""Finding the tables that have the wanted columns, whatever their files are called."""

import re
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from importlib.resources.abc import Traversable
from pathlib import Path, PurePath

from cicbench.captions.columns import Keys
from cicbench.captions.reader import CaptionTable, read_captions
from cicbench.datasets.corpus import SPLIT_NAMES
from cicbench.datasets.sources import Sources
from cicbench.errors import CicbenchError, first_clash, some
from cicbench.files import WrongFileError

_TEXT_TABLES = r"(?![0-9]+\.txt)[^/]+\.(?:csv|tsv|txt)"  # not Entities' 31,783 numbered files
# COCO's instances files, which are mostly polygons, are skipped.
_OTHER_TABLES = r"(?!instances_)[^/]+\.(?:jsonl?|ndjson|parquet|token|xls[xm]?)"

_Tables = dict[Traversable, CaptionTable]


def find_tables(
    sources: Sources, keys: Keys, columns: Sequence[str], wanted: str, skip: Container[str] = ()
) -> list[CaptionTable]:
    """Find the table that has these columns, or one for each split.

    If there is none, a `WrongFileError` names what was `wanted`, and what each file lacked.
    """
    errors: dict[Traversable, WrongFileError] = {}
    required = [kind for kind in columns if kind != "split"]  # a file's name may give the split

    def read(paths: Iterable[Traversable]) -> _Tables:
        tables = {}
        for path in paths:
            is_our_output = Path(str(path)).with_name(".cicbench").exists()
            if str(path) in skip or (is_our_output and path not in sources.paths):
                continue
            try:
                table = read_captions(path, keys, required=required)
                if table.ids_from == "order":
                    raise WrongFileError(
                        f"{path} has no header row or image ids. If another file lists the ids, "
                        "join the two files: paste IDS CAPTIONS > a.tsv, then --source a.tsv"
                    )
                tables[path] = table
            except WrongFileError as error:
                errors[path] = error
        return tables

    found = (sources.search_by_depth(n, sidecars=False) for n in (_TEXT_TABLES, _OTHER_TABLES))
    for text_files, other_files in zip(*found, strict=True):
        tables = read(text_files)
        if not _with_header(tables) or _splits_of(tables):
            tables |= read(other_files)
        # Notes and settings can pass for a file with no header, so one must be asked for.
        asked_for = {p: tables[p] for p in tables if p in sources.paths or ".token" in p.name}
        tables = _with_header(tables) or asked_for
        if "split" in columns and not _splits_of(tables):
            tables = {path: table for path, table in tables.items() if "split" in table.columns}
        if tables:
            return _one_dataset(tables, errors, sources, columns)
    lack = sources.lack(wanted, f"a table with the columns {', '.join(columns)}")
    reasons = "".join(f"\n- {error}" for error in list(errors.values())[:5])
    raise WrongFileError(f"{lack} These files were skipped:{reasons}") if reasons else lack


def _one_dataset(
    tables: _Tables, errors: Mapping[Traversable, Exception], sources: Sources, kinds: Sequence[str]
) -> list[CaptionTable]:
    """Leave out copies, and refuse tables that are not the parts of one whole dataset."""
    distinct: _Tables = {}
    splits = _splits_of(sources.use(list(tables)))
    for path, table in tables.items():
        if not table.rows:
            raise CicbenchError(f"{table.origin} has no rows. Add some, one a line.")
        sources.headings.update(table.header)
        if splits:
            _take_split(path, table, splits[path])
        if all(table.rows != other.rows for other in distinct.values()):
            distinct[path] = table
    if len(distinct) > 1 and not _are_parts(distinct, bool(splits)):
        raise CicbenchError(
            f"Several tables have the columns {', '.join(kinds)}: {some(tables)}. Give only the "
            "one you mean as a --source, or one each named train, val and test."
        )
    suffixes = {PurePath(path.name).suffix for path in splits} - {".txt"}
    for path, error in errors.items():
        is_alike = PurePath(path.name).suffix in suffixes and "label" not in path.name.lower()
        if is_alike and any(_named_splits(path)):
            raise CicbenchError(error)  # skipping it would lose part of a split
    return list(distinct.values())


def _with_header(tables: _Tables) -> _Tables:
    return {path: table for path, table in tables.items() if table.ids_from == "column"}


def _named_splits(path: Traversable) -> tuple[str | None, str | None]:
    """Return the splits that a file's name and its folder's name state."""
    place = PurePath(str(path))
    named = {SPLIT_NAMES.get(word) for word in re.split("[^a-z]", place.stem.lower())} - {None}
    return named.pop() if len(named) == 1 else None, SPLIT_NAMES.get(place.parent.name.lower())


def _splits_of(paths: Collection[Traversable]) -> dict[Traversable, str]:
    """Take every split from the files' names, or all from their folders: `train` may be a class."""
    for splits in zip(*map(_named_splits, paths), strict=True):
        if all(splits) and len(set(splits)) > 1:
            return dict(zip(paths, splits, strict=True))
    return {}


def _take_split(path: Traversable, table: CaptionTable, split: str) -> None:
    folder = PurePath(str(path)).parent.name
    is_image_folder = path.name.startswith("metadata.")  # Hugging Face's paths start from there
    for row in table.rows:
        row.split = row.split or split
        if is_image_folder and row.file and not row.file.startswith(f"{folder}/"):
            row.image = f"{folder}/{row.file}" if row.image == row.file else row.image
            row.file = f"{folder}/{row.file}"


def _are_parts(tables: _Tables, are_splits: bool) -> bool:
    """Whether files are the parts of one dataset, rather than versions of it."""
    wholes = {path: re.sub("[0-9]+-of-[0-9]+.*", "", str(path)) for path in tables}
    claims = (
        ((row.split, str(row.image)), wholes[path]) for path in tables for row in tables[path].rows
    )
    return len(set(wholes.values())) == 1 or (are_splits and not first_clash(claims))
