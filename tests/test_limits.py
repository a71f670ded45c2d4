"""Input past each limit, in a process that may use only so much memory and time."""

import os
import resource
import struct
import subprocess
import sys
import time
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import cicbench
from cicbench.datasets.sources import Sources
from cicbench.files import read_bytes
from helpers import PETS_RECIPE, cli, refused, write

GIB = 2**30


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    return path


def misstated_zip(path, size):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", bytes(2**24))
        archive.getinfo("a.csv").file_size = size
    return path


def capped(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (GIB, GIB))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    command = [sys.executable, "-m", "cicbench", *arguments]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}  # each thread reserves memory
    done = subprocess.run(command, preexec_fn=cap, env=one_thread, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("make", "phrase"),
    [
        (lambda f: sparse(f / "a.csv", 50 * GIB), "limit is 1,073,741,824"),
        (lambda f: misstated_zip(f / "a.zip", 50 * GIB), "limit is 1,073,741,824"),
        (lambda f: misstated_zip(f / "a.zip", 10), "Bad CRC"),
        (lambda f: write(f / "a.csv", "image,caption\n1.jpg," + "a " * 6000), "limit is 10,000"),
        (lambda f: write(f / "a.csv", "image,caption\n1.jpg," + '"a, ' * 10**6), "line 2"),
    ],
)
def test_sources(tmp_path, make, phrase):
    recipe = write(tmp_path / "pets.toml", PETS_RECIPE)
    assert phrase in capped("split", recipe, "--source", make(tmp_path), "--out", tmp_path / "b")


def test_a_table_that_does_not_fit_in_memory(tmp_path):
    recipe, table = write(tmp_path / "pets.toml", PETS_RECIPE), tmp_path / "a.csv"
    with table.open("wb") as file:
        file.write(b"image,caption,label\n")
        file.writelines([b"1.jpg,a cat,cats\n" * 2**16] * 256)
    said = capped("split", recipe, "--source", table, "--out", tmp_path / "b")
    table.unlink()
    assert "`cicbench split` ran out of memory" in said
    assert list(tmp_path.iterdir()) == [recipe]


def test_depth(tmp_path):
    deep = write(tmp_path / "a.json", '{"x":' + "[" * 10**6)
    assert "nested past" in capped("score", "--references", deep, "--hypothesis", deep)
    assert "nested past" in capped(
        "split",
        write(tmp_path / "a.toml", "x=" + "[" * 10**6),
        "--source",
        deep,
        "--out",
        tmp_path / "b",
    )


def test_pixels_and_checkpoints(world, tmp_path):
    picture = world / "data/train2014/synthetic_000001.png"
    data = bytearray(picture.read_bytes())
    data[16:24] = struct.pack(">II", 60_000, 60_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    huge = sparse(tmp_path / "huge.safetensors", 50 * GIB)
    too_large = write(tmp_path / "huge.png", bytes(data))
    assert "limit of 178956970 pixels" in cli("caption", huge, too_large).stderr
    Image.new("L", (1, 60_000)).save(tmp_path / "thin.png")
    assert "limit of 100 to 1" in cli("caption", huge, tmp_path / "thin.png").stderr
    assert "limit of 4 GiB" in capped("caption", huge, picture)


def test_a_stream_past_the_limit(monkeypatch):
    monkeypatch.setattr("cicbench.files.MAX_FILE_BYTES", 10**4)
    with refused("/dev/zero", "the limit"):
        read_bytes(Path("/dev/zero"))


@pytest.mark.parametrize("as_list", [False, True])
def test_a_parquet_file_of_repeated_text(tmp_path, as_list):
    texts = pa.DictionaryArray.from_arrays(np.zeros(200_000, np.int32), ["a dog " * 1500])
    cells = pa.ListArray.from_arrays(range(200_001), texts) if as_list else texts
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"id": range(200_000), "caption": cells}), path, store_schema=False)
    assert "limit is 1,073,741,824" in capped("score", "--references", path, "--hypothesis", path)


@pytest.mark.parametrize("form", ['{{"1": "{}"}}', "{}", "1.jpg#0\t{}", "image,caption\n1,{}"])
def test_a_huge_caption_is_refused_at_once(tmp_path, form):
    path, start = write(tmp_path / "a.txt", form.format("a dog; " * 2**21)), time.process_time()
    with refused("a.txt", "limit"):
        cicbench.score(path, path)
    assert time.process_time() - start < 3


def test_a_path_in_a_zip_never_leads_out_of_it(tmp_path):
    write(tmp_path / "a.txt", "outside")
    (tmp_path / "in").mkdir()
    with zipfile.ZipFile(tmp_path / "in/a.zip", "w") as archive:
        for name in ("../a.txt", str(tmp_path / "a.txt"), "b/a.txt"):
            archive.writestr(zipfile.ZipInfo(name), "inside")
    found = Sources([tmp_path / "in/a.zip"]).search("a.txt")
    assert {read_bytes(path) for path in found} == {b"inside"}
