"""Which file an image is, and which pixels it has."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import cicbench
from cicbench.images import open_image
from helpers import refused, write

WHITE = (255, 255, 255)


def png(colour_type, bits, row, *chunks):
    """A PNG of two pixels, written by hand because Pillow cannot write most of these."""
    header = struct.pack(">IIBBBBB", 2, 1, bits, colour_type, 0, 0, 0)
    chunks = [
        b"IHDR" + header,
        *chunks,
        b"IDAT" + zlib.compress(b"\0" + bytes.fromhex(row)),
        b"IEND",
    ]
    framed = (
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each))
        for each in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def clear(level):
    return b"tRNS" + bytes.fromhex(level)


TRANSPARENT_THEN_GREY = {
    "RGBA": png(6, 8, "00000000 555555ff"),
    "half transparent": png(6, 8, "ff000000 000000aa"),
    "LA": png(4, 8, "0000 55ff"),
    "16-bit RGBA": png(6, 16, "0000000000000000 555555555555ffff"),
    "16-bit LA": png(4, 16, "00000000 5555ffff"),
    "palette": png(3, 8, "00 01", b"PLTE\0\0\0UUU", clear("00")),
    "palette with alpha": png(3, 8, "00 01", b"PLTE" + bytes(6), clear("00aa")),
    "a grey level": png(0, 8, "10 55", clear("0010")),
    "a 2-bit level": png(0, 2, "90", clear("0002")),
    "a 4-bit level": png(0, 4, "25", clear("0002")),
    "a 16-bit level": png(0, 16, "1234 5555", clear("1234")),
    "a colour": png(2, 8, "102030 555555", clear("001000200030")),
    "a 16-bit colour": png(2, 16, "100120023003 555555555555", clear("100120023003")),
}


@pytest.mark.parametrize("kind", TRANSPARENT_THEN_GREY)
def test_transparency_is_laid_on_white(tmp_path, kind):
    image = open_image(write(tmp_path / "a.png", TRANSPARENT_THEN_GREY[kind]))
    assert [image.getpixel((x, 0)) for x in (0, 1)] == [WHITE, (85, 85, 85)]


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.tif"])
def test_transparency_in_other_formats(tmp_path, name):
    Image.new("RGBA", (4, 4), (0, 0, 0, 0)).save(tmp_path / name)
    assert open_image(tmp_path / name).getpixel((0, 0)) == WHITE


@pytest.mark.parametrize(
    ("name", "order"),
    [("a.png", "<"), ("a.tif", "<"), ("a.tif", ">"), ("a.pgm", "<"), ("a.jp2", "<")],
)
def test_16_bits_in_any_byte_order_and_format(tmp_path, name, order):
    greys = np.arange(255).reshape(15, 17)
    image = Image.fromarray((greys * 257 + 100).astype(f"{order}u2"))
    (image.convert("I") if name == "a.pgm" else image).save(tmp_path / name)  # for Pillow 10
    np.testing.assert_array_equal(open_image(tmp_path / name), np.dstack([greys] * 3))


def test_a_16_bit_tiff_whose_zero_is_white(tmp_path):
    Image.new("I;16", (4, 4), 0).save(tmp_path / "a.tif", tiffinfo={262: 0})
    assert open_image(tmp_path / "a.tif").getpixel((0, 0)) == WHITE


def find(tmp_path, names, files, folders=("images",)):
    for name in files.split():
        write(tmp_path / name, name)
    paths = cicbench.find_images(names.split(), [tmp_path / folder for folder in folders])
    return " ".join(path.relative_to(tmp_path).as_posix() for path in paths)


@pytest.mark.parametrize(
    ("names", "files"),
    [
        ("a/1.jpg b/2.jpg", "images/1.jpg images/2.jpg"),
        ("a/1.jpg b/1.jpg", "images/x/a/1.jpg images/x/b/1.jpg"),
        (r"/home/me/a/1.jpg C:\old\b\2.jpg", "images/1.jpg images/2.jpg"),
        ("1.jpg 2.jpg", "images/a/1.jpg images/b/2.jpg"),
        ("val2014/COCO_val2014_000000000042.jpg", "images/train2017/000000000042.jpg"),
        ("val2017/000000000042.jpg", "images/all/000000000042.jpg"),
        ("000000000042.jpg", "images/val2014/COCO_val2014_000000000042.jpg"),
    ],
)
def test_a_flat_folder_and_cocos_names(tmp_path, names, files):
    assert find(tmp_path, names, files) == files


@pytest.mark.parametrize(
    ("names", "files", "folders"),
    [
        ("a/1.jpg", "images/b/1.jpg", ["images"]),
        ("a/1.jpg a/2.jpg", "images/1.jpg images/a/2.jpg", ["images"]),
        ("a/1.jpg a/2.jpg", "b/1.jpg a/2.jpg", ["a", "b"]),
        ("a/1.jpg b/2.jpg", "b/1.jpg b/2.jpg", ["b"]),
        ("a/1.jpg b/1.jpg", "images/1.jpg", ["images"]),
        ("x/a/1.jpg x/a/2.jpg", "images/y/a/1.jpg images/x/a/2.jpg", ["images"]),
        ("cats/images/1.jpg", "all/dogs/images/1.jpg", ["all"]),
        ("cats/images/1.jpg", "dogs/images/1.jpg", ["dogs"]),
        ("cats/images/1.jpg", "dogs/images/1.jpg", ["dogs/images"]),
        ("train/cats/1.jpg", "images/test/cats/1.jpg", ["images"]),
    ],
)
def test_a_file_of_the_same_name_in_another_folder_is_not_taken(tmp_path, names, files, folders):
    with refused("lacks", f"{files.split()[0]} is in another folder than {names.split()[0]}"):
        find(tmp_path, names, files, folders)
    for name in names.split():  # as the message advises
        write(tmp_path / "right" / name, name)
    assert find(tmp_path, names, "", ["right"]) == " ".join(f"right/{n}" for n in names.split())
