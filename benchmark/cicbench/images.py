"""Opening an image file, as a viewer shows it."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from cicbench.errors import CicbenchError, Problems
from cicbench.files import StrPath

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")

_MAX_ASPECT_RATIO = 100  # an encoder enlarges the shorter side, and the longer grows with it
# Pillow brings the levels of these PNGs to 8 bits, but not the level that is marked transparent.
_TO_8_BITS = {"L;2": 85, "L;4": 17, "RGB;16B": 1 / 256}


class DecodedImage(NamedTuple):
    image: Image.Image
    on_white: bool
    """Whether compositing it onto white changed any pixel."""


def open_image(path: StrPath) -> Image.Image:
    """Decode a whole image: upright, in 8-bit RGB, and composited onto white."""
    return decode_image(path).image


def load_each(load: Callable[[Item], Loaded], images: Iterable[Item]) -> list[Loaded]:
    """Load images in threads, and raise one error that names every unreadable file."""
    problems = Problems()

    def attempt(image: Item) -> list[Loaded]:
        with problems.collecting():
            return [load(image)]
        return []

    with ThreadPoolExecutor() as pool:
        loaded = [each for found in pool.map(attempt, images) for each in found]
    if problems.found:
        raise CicbenchError("\n".join(sorted(problems.found)))
    return loaded


def check_readable(paths: Iterable[StrPath]) -> None:
    load_each(lambda path: open_image(path).size, paths)


def decode_image(path: StrPath) -> DecodedImage:
    try:
        with Image.open(path) as file:
            _check(file)
            return _on_white(_load(file))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise CicbenchError(f"{path} cannot be read as an image: {error}") from error


def _check(file: Image.Image) -> None:
    if max(file.size) > _MAX_ASPECT_RATIO * min(file.size):
        raise ValueError(f"its sides {file.size} exceed the limit of {_MAX_ASPECT_RATIO} to 1.")
    if file.mode == "F" or (file.mode == "I" and file.format != "PPM"):  # a PGM has 16 bits
        raise ValueError(
            f"its mode is {file.mode}, whose signed or 32-bit levels have no fixed range from "
            "black to white. Save it with 8 or 16 unsigned bits for each channel."
        )


def _load(file: ImageFile.ImageFile) -> Image.Image:
    """Load the pixels upright and in 8 bits. Pillow would clip 16-bit greys to white."""
    stored_as = str(file.tile[0][3]) if file.tile else ""
    file.load()
    exif = file.getexif()
    file.info.pop("exif", None)  # or Pillow would write it back, which fails on a mistyped tag
    ImageOps.exif_transpose(file, in_place=True)
    clear = file.info.get("transparency")
    if clear is not None and stored_as in _TO_8_BITS:
        scaled = (np.array(clear) * _TO_8_BITS[stored_as]).astype(int).tolist()
        file.info["transparency"] = tuple(scaled) if file.mode == "RGB" else scaled
    if not file.mode.startswith("I"):
        return file
    levels = np.asarray(file)
    grey = Image.fromarray((levels // 257).astype(np.uint8))
    if exif.get(ExifTags.Base.PhotometricInterpretation) == 0:  # a TIFF whose 0 is white
        grey = ImageOps.invert(grey)
    if clear is not None:
        grey.putalpha(Image.fromarray(levels != clear))
    return grey


def _on_white(image: Image.Image) -> DecodedImage:
    if not image.has_transparency_data:
        return DecodedImage(image.convert("RGB"), on_white=False)
    image = image.convert("RGBA")
    laid = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    return DecodedImage(laid, on_white=laid.tobytes() != image.convert("RGB").tobytes())
