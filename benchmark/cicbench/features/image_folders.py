"""Finding the file of each image in the folders that a user gave."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from cicbench.captions.ids import IdMatcher, base_name, stem, without_ending
from cicbench.datasets.corpus import SPLIT_NAMES
from cicbench.errors import CicbenchError, counted, first_clash, some
from cicbench.features.origins import Origin, digest_of, repeats_in
from cicbench.files import StrPath, files_below, read_bytes
from cicbench.images import decode_image
from cicbench.splits.benchmark import Benchmark

# COCO's numbers are unique, and its years differ in their folders and in this prefix.
_COCO_2014_PREFIX = re.compile(r"^coco_(train|val|test)2014_")
_COCO_NAME = re.compile(r"(train|val|test)201[47][/_][0-9]{12}$")

Folders = StrPath | Sequence[StrPath]
"""One folder of images, or several."""
_Parts = tuple[str, ...]
"""A path's folders and then its name, in lower case and without an image's ending."""


class _Layout:
    """How some files are arranged in folders."""

    def __init__(self, files: Iterable[_Parts]):
        self._by_name: dict[str, set[_Parts]] = defaultdict(set)
        for parts in files:
            self._by_name[parts[-1]].add(parts[:-1])
        whole = set().union(*self._by_name.values())
        self.folders = {each[start:] for each in whole for start in range(len(each))}
        """Each folder that holds files, with any number of its parents."""

    def has_namesakes(self, file: _Parts, depth: int) -> bool:
        """Whether another file has the same name, and the same `depth` innermost folders."""
        innermost = Counter(each[::-1][:depth] for each in self._by_name[file[-1]])
        return innermost[file[-2::-1][:depth]] > 1


class ImageFolder:
    """Finds files by name, anywhere below one folder or several. A name never leads outside."""

    def __init__(self, folders: Folders):
        given = [folders] if isinstance(folders, str | os.PathLike) else folders
        self._folders = list(dict.fromkeys(map(Path, given)))
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for folder in self._folders:
            if not folder.is_dir():
                raise CicbenchError(f"{folder} is not a folder. Give --images the unpacked images.")
            for relative in files_below(folder):
                name = _plain_name(relative)
                for key in {name, stem(name)}:  # a table may give names without their ending
                    self._by_name[key].append(folder / relative)

    def __str__(self) -> str:
        return " with ".join(map(str, self._folders))

    def find_each(self, file_names: Iterable[str], among: Iterable[str] = ()) -> list[Path | None]:
        """Give each name's file, if there is one. `among` are the other names of the dataset."""
        names = list(file_names)
        dataset = _Layout(map(_parts, {*names, *among}))
        found = [(self._find(name, dataset), name) for name in names]
        if clash := first_clash((path, name) for path, name in found if path):
            path, one, other = clash
            raise CicbenchError(
                f"{path} is the only match for both {one} and {other}. Add the other."
            )
        return [path for path, _ in found]

    def explain_lack(self, file_name: str) -> str:
        """Say why a file of the same name was not taken, if there is one."""
        if not (named := self._by_name.get(_plain_name(file_name))):
            return ""
        return (
            f" {min(named)} is in another folder than {file_name}, so it may be another image. If "
            "it is the same, put it in the folder that the name gives."
        )

    def _find(self, file_name: str, dataset: _Layout) -> Path | None:
        name = _parts(file_name)
        named = {
            path: _parts(path.absolute()) for path in self._by_name.get(_plain_name(file_name), [])
        }
        exact = [path for path, parts in named.items() if parts[-len(name) :] == name]
        found = exact or [path for path in named if self._has_moved(name, path, dataset)]
        return self._only_one(found) if found else None

    def _has_moved(self, name: _Parts, path: Path, dataset: _Layout) -> bool:
        """Whether a file whose path does not end in the name is that image all the same.

        It is if the dataset was copied into one flat folder or under another root, and nothing
        shows that the file's folder and the name's folder are two folders of one dataset.
        """
        held = _parts(path.absolute())
        if any(_COCO_NAME.search("/".join(each)) for each in (name, held)):
            return not dataset.has_namesakes(name, 0)
        outwards = zip(name[-2::-1], held[-2::-1], strict=False)
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], outwards)))
        wanted, found = name[-shared - 2 : -1], held[-shared - 2 : -1]  # from where they differ
        return (
            (shared > 0 or path.parent in self._folders)
            and not dataset.has_namesakes(name, shared)
            and found not in dataset.folders
            and wanted not in self._layout.folders
            and not {*wanted[:1], *found[:1]} <= SPLIT_NAMES.keys()
        )

    @cached_property
    def _layout(self) -> _Layout:
        folders = {path.parent for paths in self._by_name.values() for path in paths}
        return _Layout((*_parts(folder.absolute()), "") for folder in folders)

    def _only_one(self, paths: list[Path]) -> Path:
        """Identical copies are one image."""
        if len(paths) > 1 and len(set(map(file_digest, paths))) > 1:
            raise CicbenchError(
                f"{self} has different images named {paths[0].name}: {some(sorted(paths))}. "
                "Remove the extra ones, or give a narrower folder."
            )
        return min(paths)

    def find_by_id(self, image_ids: Sequence[str], otherwise: str) -> list[Path]:
        """For when the file names are not at hand: `42` finds COCO_val2014_000000000042.jpg.

        `otherwise` tells the user how to give the file names, if an id finds no file.
        """
        files = {path for paths in self._by_name.values() for path in paths}
        matcher = IdMatcher({_plain_name(path.name): path.name for path in files})
        found = {image_id: matcher.find(image_id) for image_id in image_ids}
        if absent := [image_id for image_id, name in found.items() if name is None]:
            raise CicbenchError(
                f"{self} has no single file named after {some(absent)}. Check the folder, or "
                f"{otherwise}."
            )
        return [self._only_one(self._by_name[str(found[image_id])]) for image_id in image_ids]


def _plain_name(file_name: str) -> str:
    """A file's own name in lower case. COCO's images lose the prefix that 2017's names lack."""
    return _COCO_2014_PREFIX.sub("", base_name(file_name).lower())


def _parts(path: StrPath) -> _Parts:
    plain = posixpath.normpath(without_ending(str(path)).replace("\\", "/").lower())
    return tuple(plain.lstrip("/").split("/"))


def file_digest(path: Path) -> str:
    return digest_of(read_bytes(path))


def image_digest(path: Path) -> str:
    """Give what `split_digest` takes for an image file, as stored features would have it."""
    return Origin("", "", file_digest(path), decode_image(path).on_white).source


def find_images(
    file_names: Iterable[str], folder: Folders, *, among: Iterable[str] = ()
) -> list[Path]:
    """Give the path of each of a benchmark's `file_name`s, anywhere below one folder or several.

    Pass all of the benchmark's file names as `among`, so that two images with the same name in
    different folders, such as `train/1.jpg` and `test/1.jpg`, are not confused.
    """
    names, images = list(file_names), ImageFolder(folder)
    paths = images.find_each(names, among)
    if absent := sorted({name for name, path in zip(names, paths, strict=True) if path is None}):
        raise CicbenchError(
            f"{images} lacks {counted(len(absent), 'image')}: {some(absent)}."
            + images.explain_lack(absent[0])
        )
    return [path for path in paths if path]


def paths_of(bench: Benchmark, image_ids: Iterable[str], folders: Folders) -> list[Path]:
    """Give the file of each of these images of a benchmark."""
    names = bench.file_names
    return find_images([names[key] for key in image_ids], folders, among=names.values())


def repeated_files(bench: Benchmark, split: str, folders: Folders) -> dict[str, str]:
    """Give each image of a split whose file is also a training image's, with that image.

    Images that the folders lack are passed over.
    """
    ids = bench.image_ids("train") + bench.image_ids(split)
    names = [bench.file_names[key] for key in ids]
    paths = ImageFolder(folders).find_each(names, among=bench.file_names.values())
    found = {key: path for key, path in zip(ids, paths, strict=True) if path}
    sizes = {key: path.stat().st_size for key, path in found.items()}
    sizes_repeated = {sizes[key] for key in repeats_in(bench, split, sizes)}  # only these are read
    contents = {key: file_digest(found[key]) for key in found if sizes[key] in sizes_repeated}
    return repeats_in(bench, split, contents)
