"""Finding the tables that have the wanted columns, whatever their files are called."""

import re
from collections.abc import Collection, Container, Iterable, Sequence
from importlib.resources.abc import Traversable
from pathlib import PurePath

from cicbench.captions.columns import Keys
from cicbench.captions.reader import CaptionTable, read_captions
from cicbench.datasets.corpus import SPLIT_NAMES
from cicbench.datasets.sources import Sources
from cicbench.errors import CicbenchError, first_clash, some
from cicbench.files import WrongFileError

_TEXT_TABLES = r"(?![0-9]+\.txt)[^/]+\.(?:csv|tsv|txt)"  # not Entities' 31,783 numbered files
# COCO's instances files, which are mostly polygons, are skipped.
_OTHER_TABLES = r"(?!instances_)[^/]+\.(?:jsonl?|ndjson|parquet|token|xls[xm]?)"


class TableSearch:
    """Looks for one table, or for one file for each split."""

    def __init__(self, sources: Sources, keys: Keys | None = None, skip: Container[str] = ()):
        self._sources, self._keys, self._skip = sources, keys, skip
        self._misses: dict[Traversable, WrongFileError] = {}

    def require(self, dataset: str, looked_for: str, *choices: Sequence[str]) -> list[CaptionTable]:
        """Find the tables that have the first of these sets of columns that any table has."""
        if tables := next(filter(None, map(self.find, choices)), None):
            return tables
        raise self.lack(dataset, looked_for)

    def lack(self, dataset: str, looked_for: str) -> CicbenchError:
        """Build the error for a search that found nothing, with what each file lacked."""
        reasons = "".join(f"\n- {error}" for error in list(self._misses.values())[:5])
        lack = self._sources.lack(dataset, looked_for)
        return CicbenchError(f"{lack} These files were skipped:{reasons}") if reasons else lack

    def find(self, columns: Sequence[str]) -> list[CaptionTable]:
        """Find the tables with these columns. A file's name may stand in for a `split` column."""
        self._misses = {}
        by_depth = (
            self._sources.search_by_depth(name, sidecars=False)
            for name in (_TEXT_TABLES, _OTHER_TABLES)
        )
        for text_files, other_files in zip(*by_depth, strict=True):
            tables = self._read(text_files, columns)
            if not _with_header(tables) or _splits_of(tables):
                tables |= self._read(other_files, columns)
            # Notes and settings can pass for a file with no header, so one must be asked for.
            tables = _with_header(tables) or {
                path: table
                for path, table in tables.items()
                if path in self._sources.paths or ".token" in path.name
            }
            if "split" in columns and not _splits_of(tables):
                tables = {path: each for path, each in tables.items() if "split" in each.columns}
            if tables:
                return self._chosen(tables, columns)
        return []

    def _read(
        self, paths: Iterable[Traversable], columns: Sequence[str]
    ) -> dict[Traversable, CaptionTable]:
        tables, required = {}, [kind for kind in columns if kind != "split"]
        for path in paths:
            if self._sources.is_output(path) or str(path) in self._skip:
                continue
            try:
                table = read_captions(path, self._keys, required=required)
                if table.ids_from == "order":
                    raise WrongFileError(
                        f"{path} has no header row or image ids. If another file lists the ids, "
                        "join the two files: paste IDS CAPTIONS > a.tsv, then --source a.tsv"
                    )
                tables[path] = table
            except WrongFileError as error:
                self._misses[path] = error
        return tables

    def _chosen(
        self, tables: dict[Traversable, CaptionTable], columns: Sequence[str]
    ) -> list[CaptionTable]:
        distinct: dict[Traversable, CaptionTable] = {}
        splits = _splits_of(tables)
        for path, table in tables.items():
            self._sources.use(path)
            if splits:
                _take_split(path, table, splits[path])
            if all(table.rows != other.rows for other in distinct.values()):
                distinct[path] = table
        if len(distinct) > 1 and not _are_parts(distinct, bool(splits)):
            raise CicbenchError(
                f"Several tables have the columns {', '.join(columns)}: {some(tables)}. Give "
                "only the one you mean as a --source, or one each named train, val and test."
            )
        suffixes = {PurePath(path.name).suffix for path in tables}
        for path, error in self._misses.items():
            is_alike = PurePath(path.name).suffix in suffixes - {".txt"}
            if (
                splits
                and any(_named_splits(path))
                and is_alike
                and "label" not in path.name.lower()
            ):
                raise error  # skipping it would lose part of a split
        for table in distinct.values():
            if not table.rows:
                raise CicbenchError(f"{table.origin} has no rows. Add some, one a line.")
        return list(distinct.values())


def _with_header(tables: dict[Traversable, CaptionTable]) -> dict[Traversable, CaptionTable]:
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


def _are_parts(tables: dict[Traversable, CaptionTable], are_splits: bool) -> bool:
    """Whether files are the parts of one dataset, rather than versions of it."""
    wholes = {path: re.sub("[0-9]+-of-[0-9]+.*", "", str(path)) for path in tables}
    claims = (
        ((row.split, str(row.image)), wholes[path]) for path in tables for row in tables[path].rows
    )
    return len(set(wholes.values())) == 1 or (are_splits and not first_clash(claims))
