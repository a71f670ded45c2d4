"""Features belong to the images that they were made from."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cicbench
from cicbench import images as image_files
from cicbench.features.image_folders import repeated_files
from helpers import PETS, PETS_RECIPE, TINY, pets, refused

ROWS = [row for row in PETS[1:] if "piñata" not in row[1]]
ENCODING = {"encoder": "fixed-filters", "precision": "float32"}


def numbered(ids, names=None):
    """A table whose ids are not its file names."""
    names = names or [row[0] for row in ROWS]
    rows = [[key, name, *row[1:]] for key, name, row in zip(ids, names, ROWS, strict=True)]
    return [["image_id", "file_name", *PETS[0][1:]], *rows]


def draw(folder, seed=0):
    folder.mkdir(exist_ok=True)
    for number in range(1, 9):
        pixels = np.random.default_rng([seed, number]).integers(0, 256, (16, 16, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.jpg")
    return folder


@pytest.fixture
def features(tmp_path):
    bench = pets(tmp_path, numbered("abcdefgh"))
    return cicbench.extract_features(bench, draw(tmp_path / "images"), tmp_path / "f", **ENCODING)


def test_renumbered_ids_are_refused_wherever_features_are_opened(features, tmp_path):
    renumbered = pets(tmp_path, numbered("hgfedcba"))
    for use in (
        lambda: cicbench.load_features(features, renumbered),
        lambda: cicbench.train(renumbered, features, tmp_path / "run", settings=TINY),
        lambda: cicbench.CaptionDataset(renumbered[0], "train", features=features),
    ):
        with refused(features, "8 image ids", "a was 1.jpg and is now 8.jpg", "cicbench features"):
            use()


def test_files_that_were_renumbered_with_their_ids_are_known_by_their_captions(features, tmp_path):
    names = [row[0] for row in ROWS][::-1]
    with refused("a now has the captions of another image"):
        cicbench.load_features(features, pets(tmp_path, numbered("hgfedcba", names)))


def test_moved_files_edited_captions_and_another_order_keep_their_features(features, tmp_path):
    head, *rows = numbered("abcdefgh")
    edited = [[key, f"moved/{name}", f"{text} today", *rest] for key, name, text, *rest in rows]
    bench = pets(tmp_path, [head, *edited], 'order = ["dogs", "cats"]\n' + PETS_RECIPE)
    assert cicbench.load_features(features, bench).pooled(["a"]).shape == (1, 16)


def test_images_that_changed_before_a_resume_are_encoded_again(tmp_path, capsys):
    bench, images = pets(tmp_path), draw(tmp_path / "images", seed=1)
    (images / "8.jpg").unlink()
    with refused("lacks 1 image: 8.jpg"):
        cicbench.extract_features(bench, images, tmp_path / "resumed", views=1, **ENCODING)
    draw(images, seed=2)
    resumed, fresh = (
        cicbench.Features(cicbench.extract_features(bench, images, out, views=1, **ENCODING))
        for out in (tmp_path / "resumed", tmp_path / "fresh")
    )
    assert "Encoding 7 changed images again" in capsys.readouterr().err
    for views in (False, True):
        np.testing.assert_array_equal(resumed.array("pooled", views), fresh.array("pooled", views))
    assert resumed.split_digests(bench) == fresh.split_digests(bench)


@pytest.mark.parametrize("route", ["the same file", "the same pixels", "imported"])
def test_a_photograph_in_both_train_and_test_is_found(features, tmp_path, route):
    bench, images = pets(tmp_path), tmp_path / "images"
    shutil.copy(images / "1.jpg", images / "7.jpg")
    if route == "the same pixels":
        Image.open(images / "1.jpg").save(images / "7.jpg", "PNG")
    made = cicbench.extract_features(bench, images, tmp_path / "g", **ENCODING)
    if route == "imported":
        ids = bench.images()["image_id"].to_numpy(str)
        np.savez(tmp_path / "f.npz", image_ids=ids, features=cicbench.Features(made).pooled(ids))
        made = cicbench.import_features(bench, tmp_path / "f.npz", tmp_path / "h", encoder="mine")
    repeats = [cicbench.Features(made).repeated_images(bench, split) for split in ("val", "test")]
    assert repeats == [{}, {"7.jpg": "1.jpg"}]
    same_files = {} if route == "the same pixels" else {"7.jpg": "1.jpg"}
    assert repeated_files(bench, "test", images) == same_files


@pytest.mark.parametrize(("kind", "decoder"), [("pooled", "lstm"), ("grid", "attention")])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_broken_numbers_are_never_scored(bench, world, train, tmp_path, kind, decoder, value):
    run, folder = (
        train(decoder=decoder, epochs=1),
        shutil.copytree(world / "features", tmp_path / "f"),
    )
    image_id = bench.images("test")["image_id"][3]
    array = np.load(folder / f"{kind}.npy", mmap_mode="r+")
    array[cicbench.Features(folder).rows([image_id]), ..., 0] = value
    array.flush()
    with refused(f"{kind}.npy holds NaN or infinity for the images {image_id}."):
        cicbench.evaluate(bench, run, features=folder)


def as_a_release_made_them(bench, images, out, monkeypatch, with_origins):
    """Those features ignored transparency, and the first release's had no origins."""
    with monkeypatch.context() as patch:
        patch.setattr(image_files, "_on_white", lambda image: (image.convert("RGB"), False))
        cicbench.extract_features(bench, images, out, **ENCODING)
    manifest = json.loads((out / "features.json").read_text())
    assert (manifest.pop("transparency"), manifest.pop("images_on_white")) == ("white", 0)
    (out / "features.json").write_text(json.dumps(manifest))
    origins = out / "origins.parquet"
    pd.read_parquet(origins).drop(columns="on_white").to_parquet(origins)
    if not with_origins:
        origins.unlink()
    return out


@pytest.mark.parametrize("with_origins", [True, False])
@pytest.mark.parametrize("changed", ["3.jpg", "9.jpg", None])
def test_a_checkpoint_refuses_features_only_if_white_changed_one_of_its_images(
    tmp_path, monkeypatch, changed, with_origins
):
    bench, images = pets(tmp_path), draw(tmp_path / "images")
    wider = pets(tmp_path, [*PETS, ["9.jpg", "A cat", "cats", "test"]])
    for name in ("3.jpg", "9.jpg"):
        alpha = 0 if name == changed else 255
        Image.new("RGBA", (16, 16), (int(name[0]) * 20, 0, 0, alpha)).save(images / name, "PNG")
    old = as_a_release_made_them(wider, images, tmp_path / "old", monkeypatch, with_origins)
    new = cicbench.extract_features(wider, images, tmp_path / "new", **ENCODING)
    for own, other in ((old, new), (new, old)):
        run = cicbench.train(bench, own, own.with_suffix(".run"), settings=TINY | {"epochs": 1})
        expected = cicbench.evaluate(bench, run, features=own).captions
        if changed == "3.jpg":
            with refused("transparen", "white"):
                cicbench.evaluate(bench, run, features=other)
        elif with_origins or other is new:  # or else nothing shows that the images are the same
            assert cicbench.evaluate(bench, run, features=other).captions.equals(expected)
    if with_origins:  # seeds pool by these
        digests = [cicbench.Features(each).split_digests(bench) for each in (old, new)]
        assert (digests[0] == digests[1]) == (changed != "3.jpg")
