"""Finding image files, and making random views of them."""

import hashlib
import math
import os
import posixpath
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image, ImageOps

from cicbench.errors import CicbenchError, counted, first_clash, some
from cicbench.features.origins import digest_of
from cicbench.io.files import StrPath, files_below, read_bytes
from cicbench.io.ids import IdMatcher, base_name, stem, without_ending
from cicbench.io.images import open_image
from cicbench.notices import notice
from cicbench.splits.benchmark import Benchmark

_LEAST_VIEW_AREA = 0.6
_MOST_VIEW_STRETCH = 4 / 3
_COCO_2014_PREFIX = re.compile(r"^coco_(train|val|test)2014_")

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

    def __str__(self) -> str:
        return " with ".join(map(str, self._folders))

    def find_each(self, file_names: Iterable[str], among: Iterable[str] = ()) -> list[Path | None]:
        """A file in other folders than its name gives will do, unless it could be another image."""
        names = list(file_names)
        uses = Counter(stem(_plain_name(name)) for name in {*names, *among})
        found = [(self._find(name, uses[stem(_plain_name(name))] > 1), name) for name in names]
        if clash := first_clash((path, name) for path, name in found if path):
            path, one, other = clash
            raise CicbenchError(
                f"{path} is the only match for both {one} and {other}. Add the other."
            )
        if moved := [f"{path} for {name}" for path, name in found if path and not _is(path, name)]:
            notice(f"Taking images of the same name from other folders: {some(moved, 2)}.")
        return [path for path, _ in found]

    def _find(self, file_name: str, has_namesakes: bool) -> Path | None:
        named = self._by_name.get(_plain_name(file_name), [])
        found = [path for path in named if _is(path, file_name)] or ([] if has_namesakes else named)
        return self._only_one(found) if found else None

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


def file_digest(path: Path) -> str:
    return digest_of(read_bytes(path))


def _is(path: Path, file_name: str) -> bool:
    """Whether a path ends in this name, with the folders that the name gives."""
    whole, tail = (
        posixpath.normpath(without_ending(text).replace("\\", "/").lower())
        for text in (str(path.absolute()), file_name)
    )
    return whole.endswith("/" + tail.lstrip("/"))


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
        raise CicbenchError(f"{images} lacks {counted(len(absent), 'image')}: {some(absent)}.")
    return [path for path in paths if path]


def paths_of(bench: Benchmark, image_ids: Iterable[str], folders: Folders) -> list[Path]:
    """Give the file of each of these images of a benchmark."""
    names = bench._file_names
    return find_images([names[key] for key in image_ids], folders, among=names.values())


def check_readable(paths: Iterable[StrPath]) -> None:
    """Name every file that cannot be read, not only the first."""
    problems = []
    for path in paths:
        try:
            open_image(path)
        except CicbenchError as error:
            problems.append(str(error))
    if problems:
        raise CicbenchError("\n".join(problems))


def random_view(image: Image.Image, seed: int, image_id: str, view: int) -> Image.Image:
    """A crop, mirrored half of the time, that depends on nothing but these arguments."""
    draw = random.Random(hashlib.sha256(f"{seed}:{image_id}:{view}".encode()).digest())
    area = draw.uniform(_LEAST_VIEW_AREA, 1)
    stretch = _MOST_VIEW_STRETCH ** draw.uniform(-1, 1)
    width = math.ceil(image.width * min(1, math.sqrt(area * stretch)))
    height = math.ceil(image.height * min(1, math.sqrt(area / stretch)))
    left, top = draw.randint(0, image.width - width), draw.randint(0, image.height - height)
    crop = image.crop((left, top, left + width, top + height))
    return ImageOps.mirror(crop) if draw.random() < 0.5 else crop
