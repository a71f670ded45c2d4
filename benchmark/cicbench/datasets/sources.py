"""Finding a dataset's files in folders and zips, however they were unpacked."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.resources.abc import Traversable
from pathlib import Path

import zipp

from cicbench.captions.ids import without_ending
from cicbench.errors import CicbenchError, some
from cicbench.files import StrPath, WrongFileError, files_below, is_stray, read_bytes

_MAX_ZIP_DEPTH = 2  # GitHub's zip of Flickr30k Entities holds annotations.zip


@dataclass
class _Tree:
    """The files of one folder or zip."""

    root: Traversable
    names: list[str]
    depth: int = 0

    @cached_property
    def zips(self) -> list["_Tree"]:
        if self.depth == _MAX_ZIP_DEPTH:
            return []
        inner = (self.root / name for name in self.names if name.lower().endswith(".zip"))
        return [_zip_tree(path, self.depth + 1) for path in inner]

    @cached_property
    def sidecars(self) -> dict[str, str | None]:
        """Each image's `1.txt` or `1.jpg.txt`, if at least half of the images have one."""
        texts = {name[:-4]: name for name in self.names if name[-4:].lower() == ".txt"}
        stems = {name: stem for name in self.names if (stem := without_ending(name)) != name}
        found = {name: texts.get(name) or texts.get(stem) for name, stem in stems.items()}
        return found if 2 * sum(map(bool, found.values())) >= len(found) else {}


class Sources:
    """The paths that a user gave, searched together."""

    def __init__(self, paths: Sequence[StrPath]):
        self.paths = list(dict.fromkeys(Path(path) for path in paths))
        self._trees = [_tree(path) for path in self.paths]
        self._used: set[str] = set()
        self.headings: set[str] = set()
        """The columns of all the tables that were found in them."""

    def search(self, pattern: str) -> list[Traversable]:
        """Find the files whose path ends in a match. Zips are opened only if nothing else does."""
        return self.use(next(filter(None, self.search_by_depth(pattern)), []))

    def search_by_depth(self, pattern: str, sidecars: bool = True) -> Iterator[list[Traversable]]:
        """Yield the matches, in any case: first in the sources, then in the zips within them."""
        matches = re.compile(rf"(?:^|/)(?:{pattern})$", re.IGNORECASE).search
        for trees in self._by_depth():
            found = []
            for tree in trees:
                skipped = () if sidecars else set(tree.sidecars.values())
                found += [tree.root / n for n in filter(matches, tree.names) if n not in skipped]
            yield found

    def sidecars(self) -> dict[Traversable, Traversable | None]:
        """Map each image to the text file beside it, where captions are stored that way."""
        for trees in self._by_depth():
            if found := {
                tree.root / image: tree.root / text if text else None
                for tree in trees
                for image, text in tree.sidecars.items()
            }:
                return found
        return {}

    def _by_depth(self) -> Iterator[list[_Tree]]:
        trees = self._trees
        while trees:
            yield trees
            trees = [inner for tree in trees for inner in tree.zips]

    def find(self, name: str) -> Traversable | None:
        """Find the one file of this name, in which `*` matches anything."""
        found = self.search(re.escape(name).replace(r"\*", "[^/]*"))
        if len(found) > 1 and len({read_bytes(path) for path in found}) > 1:
            raise CicbenchError(
                f"There are different files named {name}: {some(found)}. "
                "Give a --source that holds only the one you mean."
            )
        return found[0] if found else None

    def require(self, name: str, dataset: str) -> Traversable:
        if (found := self.find(name)) is None:
            raise self.lack(dataset, name)
        return found

    def use(self, paths: list[Traversable]) -> list[Traversable]:
        """Record that these files were needed, and return them."""
        self._used.update(map(str, paths))
        return paths

    def unused(self) -> list[Path]:
        """The sources that hold no file that was needed."""
        return [
            top
            for top in self.paths
            if not any(Path(path).absolute().is_relative_to(top.absolute()) for path in self._used)
        ]

    def lack(self, dataset: str, looked_for: str) -> WrongFileError:
        return WrongFileError(
            f"Cannot find {dataset}: looked for {looked_for} in {some(self.paths) or 'no source'}. "
            "Add the folder, zip or file with --source, and unpack any other kind of archive."
        )


def _tree(source: Path) -> _Tree:
    if source.is_dir():
        return _Tree(source, sorted(files_below(source)))
    if not source.exists():
        raise CicbenchError(f"The source {source} does not exist. Check the path.")
    if source.suffix.lower() == ".zip":
        return _zip_tree(source, depth=1)
    return _Tree(source.parent, [source.name])


def _zip_tree(path: Traversable, depth: int) -> _Tree:
    try:
        archive = zipfile.ZipFile(path if isinstance(path, Path) else io.BytesIO(read_bytes(path)))
    except (zipfile.BadZipFile, NotImplementedError, OSError) as error:
        raise CicbenchError(
            f"Cannot unzip {path}: {error}. If it is damaged, delete it and download it again."
        ) from error
    archive.filename = str(path)
    names = [
        name
        for name in archive.namelist()
        if not any(is_stray(part) or not part for part in name.split("/"))  # "" is / or a folder
    ]
    return _Tree(zipp.Path(archive), sorted(names), depth)
