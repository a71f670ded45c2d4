"""Opening an image file, as a viewer shows it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from cicbench.errors import CicbenchError, Problems
from cicbench.files import StrPath

_MOST_ELONGATION = 100  # an encoder enlarges the shorter side, and the longer grows with it
# Pillow's own function for this also writes the EXIF data back, which fails on a mistyped tag.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow brings the levels of these PNGs to 8 bits, but not the level that is marked transparent.
_TO_8_BITS = {"L;2": 85, "L;4": 17, "RGB;16B": 1 / 256}


class DecodedImage(NamedTuple):
    image: Image.Image
    on_white: bool
    """Whether laying it on white changed any pixel."""


def open_image(path: StrPath) -> Image.Image:
    """Decode a whole image: upright, in 8-bit RGB, and with its transparency laid on white."""
    return decode_image(path).image


def check_readable(paths: Iterable[StrPath]) -> None:
    """Name every file that cannot be read, not only the first."""
    problems = Problems()
    for path in paths:
        with problems.collecting():
            open_image(path)
    if problems.found:
        raise CicbenchError("\n".join(problems.found))


def decode_image(path: StrPath) -> DecodedImage:
    try:
        with Image.open(path) as file:
            _check(file, path)
            image = _in_8_bits(file)  # loading turns a TIFF upright, and then drops its tag
            turn = _UPRIGHT.get(file.getexif().get(ExifTags.Base.Orientation, 1))
            return _on_white(image if turn is None else image.transpose(turn))
    except Image.DecompressionBombError as error:
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise _refusal(path, f"it passes the limit of {most:,} pixels. Make it smaller") from error
    except (OSError, ValueError, SyntaxError) as error:
        why = getattr(error, "strerror", None) or "it is truncated or damaged, or is no image"
        raise _refusal(path, why) from error


def _check(file: Image.Image, path: StrPath) -> None:
    if max(file.size) > _MOST_ELONGATION * min(file.size):
        raise _refusal(path, f"its sides {file.size} pass the limit of {_MOST_ELONGATION} to 1")
    if file.mode == "F" or (file.mode == "I" and file.format != "PPM"):  # a PGM has 16 bits
        raise _refusal(
            path,
            f"its mode is {file.mode}, whose signed or 32-bit levels have no fixed range from "
            "black to white. Save it with 8 or 16 unsigned bits for each channel",
        )


def _in_8_bits(file: ImageFile.ImageFile) -> Image.Image:
    """Load the pixels. Pillow's own conversion would clip 16-bit greys to white."""
    stored_as = str(file.tile[0][3]) if file.tile else ""
    file.load()
    clear = file.info.get("transparency")
    if clear is not None and stored_as in _TO_8_BITS:
        scaled = (np.array(clear) * _TO_8_BITS[stored_as]).astype(int).tolist()
        file.info["transparency"] = tuple(scaled) if file.mode == "RGB" else scaled
    if not file.mode.startswith("I"):
        return file
    levels = np.asarray(file)
    grey = Image.fromarray((levels // 257).astype(np.uint8))
    if file.getexif().get(ExifTags.Base.PhotometricInterpretation) == 0:  # a TIFF whose 0 is white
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


def _refusal(path: StrPath, why: str) -> CicbenchError:
    return CicbenchError(f"{path} cannot be read as an image: {why}.")
