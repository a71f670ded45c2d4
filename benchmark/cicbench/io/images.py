"""Opening an image file."""

from PIL import ExifTags, Image

from cicbench.errors import CicbenchError
from cicbench.io.files import StrPath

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


def open_image(path: StrPath) -> Image.Image:
    """Decode a whole image, upright and in RGB."""
    try:
        with Image.open(path) as file:
            _check(file, path)
            file.load()  # which turns a TIFF upright, and then drops its tag
            turn = _UPRIGHT.get(file.getexif().get(ExifTags.Base.Orientation, 1))
            image = file if turn is None else file.transpose(turn)
            if image.mode.startswith("I;16"):  # converting would clip it to white
                image = image.point(lambda level: level / 257)
            return image.convert("RGB")
    except Image.DecompressionBombError as error:
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise _refusal(path, f"it passes the limit of {most:,} pixels. Make it smaller") from error
    except (OSError, ValueError, SyntaxError) as error:
        why = getattr(error, "strerror", None) or "it is truncated or damaged, or is no image"
        raise _refusal(path, why) from error


def _check(file: Image.Image, path: StrPath) -> None:
    if max(file.size) > _MOST_ELONGATION * min(file.size):
        raise _refusal(path, f"its sides {file.size} pass the limit of {_MOST_ELONGATION} to 1")
    if file.mode in ("F", "I"):
        raise _refusal(
            path,
            f"its mode is {file.mode}, whose 32-bit levels have no fixed range from black to "
            "white. Save it with 8 or 16 bits for each channel",
        )


def _refusal(path: StrPath, why: str) -> CicbenchError:
    return CicbenchError(f"{path} cannot be read as an image: {why}.")
