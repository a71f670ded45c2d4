"""Finding the file of each image in the folders that a user gave."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from cicbench.captions.ids import IdMatcher, base_name, stem, without_ending
from cicbench.datasets.corpus import SPLIT_NAMES
from cicbench.errors import CicbenchError, counted, first_clash, some
from cicbench.features.origins import digest_of, repeats_in
from cicbench.files import StrPath, files_below, read_bytes
from cicbench.splits.benchmark import Benchmark

# COCO's numbers are unique, and its years differ only in their folders and this prefix.
_COCO_2014_PREFIX = re.compile(r"^coco_(train|val|test)2014_")
_COCO_NAME = re.compile(r"(train|val|test)201[47][/_][0-9]{12}$")

Folders = StrPath | Sequence[StrPath]
"""One folder of images, or several."""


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
        parents = {path.parent for paths in self._by_name.values() for path in paths}
        self._innermost_folders = {_parts(path.absolute())[-1] for path in parents}

    def __str__(self) -> str:
        return " with ".join(map(str, self._folders))

    def find_each(self, file_names: Iterable[str], among: Iterable[str] = ()) -> list[Path | None]:
        """Find each name's file, or None. `among` are the dataset's other file names.

        A file's path must end in the name. A name that is unique in the dataset may also be found
        without its folders: directly in a given folder, or anywhere if it is one of COCO's.
        """
        names = list(file_names)
        dataset = {*names, *among}
        uses = Counter(map(_plain_name, dataset))
        named_folders = {part for name in dataset for part in _parts(name)[:-1]}
        found: list[tuple[Path | None, str]] = []
        for name in names:
            parts, candidates = _parts(name), self._by_name.get(_plain_name(name), [])
            paths = [path for path in candidates if _parts(path.absolute())[-len(parts) :] == parts]
            if not paths and uses[_plain_name(name)] == 1:
                paths = [p for p in candidates if self._needs_no_folder(parts, p, named_folders)]
            found.append((self._only_one(paths) if paths else None, name))
        if clash := first_clash((path, name) for path, name in found if path):
            path, one, other = clash
            raise CicbenchError(
                f"{path} is the only match for both {one} and {other}. Add the other."
            )
        return [path for path, _ in found]

    def lacking(self, file_names: Sequence[str]) -> str:
        """Say that these files are missing, and why one of the same name was not used."""
        message = f"{self} lacks {counted(len(file_names), 'image')}: {some(file_names)}."
        if not (named := self._by_name.get(_plain_name(file_names[0]))):
            return message
        return (
            f"{message} {min(named)} is in another folder than {file_names[0]}, so it may be "
            "another image. If it is the same, put it in the folders that the name gives, or put "
            "all images in one flat folder with a new name."
        )

    def _needs_no_folder(self, name: tuple[str, ...], path: Path, named_folders: set[str]) -> bool:
        """Whether a file is COCO's, or is in a flat folder that is none of the dataset's own."""
        held = _parts(path.absolute())
        if any(_COCO_NAME.search("/".join(each)) for each in (name, held)):
            return True
        return (
            path.parent in self._folders
            and name[-2] not in self._innermost_folders
            and held[-2] not in named_folders - set(name)
            and not {name[-2], held[-2]} <= SPLIT_NAMES.keys()
        )

    def _only_one(self, paths: list[Path]) -> Path:
        """Identical copies are one image."""
        if len(paths) > 1 and len(set(map(file_digest, paths))) > 1:
            raise CicbenchError(
                f"{self} has different images named {paths[0].name}: {some(sorted(paths))}. "
                "Remove the extra ones, or give a narrower folder."
            )
        return min(paths)

    def find_by_id(self, image_ids: Sequence[str], otherwise: str) -> list[Path]:
        """Find files by image id alone: `42` finds COCO_val2014_000000000042.jpg.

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


def _parts(path: StrPath) -> tuple[str, ...]:
    """Split a path into folders and name, in lower case and without an image's extension."""
    plain = posixpath.normpath(without_ending(str(path)).replace("\\", "/").lower())
    return tuple(plain.lstrip("/").split("/"))


def file_digest(path: Path) -> str:
    return digest_of(read_bytes(path))


def find_images(
    file_names: Iterable[str], folder: Folders, *, among: Iterable[str] = ()
) -> list[Path]:
    """Find the path of each of a benchmark's `file_name`s, anywhere below one folder or several.

    Pass all of the benchmark's file names as `among`, so that two images with the same name in
    different folders, such as `train/1.jpg` and `test/1.jpg`, are not confused.
    """
    names, images = list(file_names), ImageFolder(folder)
    paths = images.find_each(names, among)
    if absent := sorted({name for name, path in zip(names, paths, strict=True) if path is None}):
        raise CicbenchError(images.lacking(absent))
    return [path for path in paths if path]


def paths_of(bench: Benchmark, image_ids: Iterable[str], folders: Folders) -> list[Path]:
    """Find the file of each of these images of a benchmark."""
    names = bench.file_names
    return find_images([names[key] for key in image_ids], folders, among=names.values())


def repeated_files(bench: Benchmark, split: str, folders: Folders) -> dict[str, str]:
    """Map each image of a split whose file duplicates a training image's to that image.

    Images that the folders lack are skipped.
    """
    ids = bench.image_ids("train") + bench.image_ids(split)
    names = [bench.file_names[key] for key in ids]
    paths = ImageFolder(folders).find_each(names, among=bench.file_names.values())
    found = {key: path for key, path in zip(ids, paths, strict=True) if path}
    sizes = {key: path.stat().st_size for key, path in found.items()}
    sizes_repeated = {sizes[key] for key in repeats_in(bench, split, sizes)}  # only these are read
    contents = {key: file_digest(found[key]) for key in found if sizes[key] in sizes_repeated}
    return repeats_in(bench, split, contents)
