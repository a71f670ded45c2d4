"""Finding and opening image files."""

import hashlib
import math
import posixpath
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image, ImageOps

from cicbench.errors import CicbenchError, counted, first_clash, some
from cicbench.io.files import StrPath, files_below
from cicbench.io.ids import IdMatcher, base_name, stem, without_ending
from cicbench.notices import notice

_MOST_ELONGATION = 100  # an encoder enlarges the shorter side, and the longer grows with it
_LEAST_VIEW_AREA = 0.6
_MOST_VIEW_STRETCH = 4 / 3


class ImageFolder:
    """Finds files by name, anywhere below a folder. A name never leads out of it."""

    def __init__(self, path: StrPath):
        self.path = Path(path)
        if not self.path.is_dir():
            raise CicbenchError(f"{path} is not a folder. Give --images the unpacked images.")
        self._by_name = defaultdict(list)
        for relative in files_below(self.path):
            name = base_name(relative).lower()
            self._by_name[name].append(relative)
            if stem(name) != name:  # a table may give names without their ending
                self._by_name[stem(name)].append(relative)

    def find_each(self, file_names: Iterable[str], among: Iterable[str] = ()) -> list[Path | None]:
        """A file in other folders than its name gives will do, unless it could be another image."""
        names = list(file_names)
        uses = Counter(stem(name).lower() for name in {*names, *among})
        found = [(self._find(name, uses[stem(name).lower()] > 1), name) for name in names]
        if clash := first_clash((path, name) for path, name in found if path):
            path, one, other = clash
            raise CicbenchError(
                f"{path} is the only match for both {one} and {other}. Add the other."
            )
        if moved := [f"{path} for {name}" for path, name in found if path and not _is(path, name)]:
            notice(f"Taking images of the same name from other folders: {some(moved, 2)}.")
        return [path for path, _ in found]

    def _find(self, file_name: str, has_namesakes: bool) -> Path | None:
        named = [self.path / found for found in self._by_name.get(base_name(file_name).lower(), [])]
        found = [path for path in named if _is(path, file_name)] or ([] if has_namesakes else named)
        if len(found) > 1:
            raise CicbenchError(
                f"{self.path} has more than one image named {base_name(file_name)}: "
                f"{some(sorted(found))}. Remove the extra ones, or give a narrower folder."
            )
        return found[0] if found else None

    def find_by_id(self, image_ids: Sequence[str]) -> list[Path]:
        """For when the file names are not at hand: `42` finds COCO_val2014_000000000042.jpg."""
        matcher = IdMatcher({name: name for names in self._by_name.values() for name in names})
        found = {image_id: matcher.find(image_id) for image_id in image_ids}
        if absent := [image_id for image_id, name in found.items() if name is None]:
            raise CicbenchError(
                f"{self.path} has no single file named after {some(absent)}. Check the folder, or "
                "give --bench, which has the images' file names."
            )
        return [self.path / str(found[image_id]) for image_id in image_ids]


def _is(path: Path, file_name: str) -> bool:
    """Whether a path ends in this name, with the folders that the name gives."""
    whole, tail = (
        posixpath.normpath(without_ending(text).replace("\\", "/").lower())
        for text in (str(path.absolute()), file_name)
    )
    return whole.endswith("/" + tail.lstrip("/"))


def find_images(
    file_names: Iterable[str], folder: StrPath, *, among: Iterable[str] = ()
) -> list[Path]:
    """The path of each of a benchmark's `file_name`s, anywhere below a folder.

    `among` is all of its file names, so that `train/1.jpg` is never taken for `test/1.jpg`.
    """
    names = list(file_names)
    paths = ImageFolder(folder).find_each(names, among)
    if absent := sorted({name for name, path in zip(names, paths, strict=True) if path is None}):
        raise CicbenchError(f"{folder} lacks {counted(len(absent), 'image')}: {some(absent)}.")
    return [path for path in paths if path]


def open_image(path: StrPath) -> Image.Image:
    """Decode a whole image, upright and in RGB."""
    try:
        with Image.open(path) as file:
            if max(file.size) > _MOST_ELONGATION * min(file.size):
                raise ValueError(f"its sides {file.size} pass the limit of {_MOST_ELONGATION} to 1")
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # converting would clip it to white
                image = image.point(lambda level: level / 257)
            return image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise CicbenchError(f"{path} cannot be read as an image: {error}") from error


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
