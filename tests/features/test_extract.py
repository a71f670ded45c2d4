import json
import shutil
import struct
from itertools import count

import h5py
import numpy as np
import pytest
import timm
import torch
from PIL import ExifTags, Image, ImageOps

import cicbench
from cicbench.features.encoders import PAPER_ENCODER, TimmEncoder
from cicbench.features.store import Features
from cicbench.images import open_image
from helpers import PETS, cli, pets, refused, write

CPU = torch.device("cpu")


def extract(bench, images, out, **options):
    options = {"encoder": "fixed-filters", "precision": "float32", "device": "cpu"} | options
    return Features(cicbench.extract_features(bench, images, out, **options))


@pytest.fixture
def images(world, tmp_path):
    return shutil.copytree(world / "data", tmp_path / "images")


@pytest.fixture
def random_weights(monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **rest: create(name, **rest))


def test_real_images_give_what_timm_gives(data, tmp_path):
    recipe = "dataset='coco'\ncaps={train=4, val=2, test=2}\n[[tasks]]\nname='zebra'"
    bench = cicbench.build_benchmark(write(tmp_path / "r.toml", recipe), data / "coco-sample")
    name = "resnet18.a1_in1k"
    features = extract(bench, data / "coco-sample", tmp_path / "f", encoder=name, grid=True)
    model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    for row in bench.images().itertuples():
        image = prepare(Image.open(data / "coco-sample" / row.file_name).convert("RGB"))[None]
        (at,) = features.rows([row.image_id])
        with torch.no_grad():
            pooled, cells = model(image)[0], model.forward_features(image)[0].flatten(1).T
        np.testing.assert_allclose(features.array("pooled")[at], pooled, atol=1e-4)
        np.testing.assert_allclose(features.array("grid")[at], cells, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("resnet18", (7, 7, 512)),
        ("legacy_seresnet18", (7, 7, 512)),
        ("vit_tiny_patch16_224", (14, 14, 192)),
        ("swin_tiny_patch4_window7_224", (7, 7, 768)),
    ],
)
def test_shapes(random_weights, name, cells):
    encoder = TimmEncoder(name, CPU, "float32")
    arrays = encoder(encoder.prepare(Image.new("RGB", (300, 200)))[None], grid=True)
    assert (arrays["grid"].shape, arrays["pooled"].shape) == ((1, *cells), (1, cells[2]))


def test_the_default_encoder_has_the_papers_transform(random_weights):
    with torch.device("meta"):  # its weights play no part
        transform = TimmEncoder(PAPER_ENCODER, torch.device("meta"), "float32").transform
    assert (transform.input_size, 224 / transform.crop_pct) == ((3, 224, 224), 256)


def test_a_failed_download_and_an_unknown_encoder(bench, world, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise ConnectionError("Name or service not known\nat some depth")

    monkeypatch.setattr(timm, "create_model", fail)
    with refused("resnet152.tv_in1k", "Name or service not known", "--encoder"):
        cicbench.extract_features(bench, world / "data", tmp_path / "f")
    with refused("Did you mean 'resnet50.a1_in1k'"):
        extract(bench, world / "data", tmp_path / "f", encoder="resnte50.a1_in1k")
    assert not list(tmp_path.iterdir())


def test_an_encoder_with_several_maps_has_no_grid(random_weights, bench, world, tmp_path):
    with refused("crossvit_tiny_240", "no single grid", "drop --grid"):
        extract(bench, world / "data", tmp_path / "f", encoder="crossvit_tiny_240", grid=True)
    assert not list(tmp_path.iterdir())


def test_bfloat16_is_close_to_float32(random_weights):
    encoder, batch = TimmEncoder("resnet10t", CPU, "float32"), torch.rand(1, 3, 64, 64)
    exact = encoder(batch)["pooled"]
    encoder.precision = "bfloat16"
    assert 0 < (encoder(batch)["pooled"] - exact).norm() < 0.05 * exact.norm()


@pytest.mark.parametrize(
    ("mode", "level", "form"),
    [
        ("L", 128, "JPEG"),
        ("CMYK", (127, 127, 127, 0), "JPEG"),
        ("RGBA", (128, 128, 128, 255), "PNG"),
        ("I;16", 128 * 257, "PNG"),
    ],
)
def test_grey_in_any_mode(tmp_path, mode, level, form):
    Image.new(mode, (8, 8), level).save(tmp_path / "a.jpg", form)
    assert open_image(tmp_path / "a.jpg").getpixel((4, 4)) == (128, 128, 128)


def test_an_image_past_the_limit(tmp_path, monkeypatch):
    Image.new("1", (100, 100)).save(tmp_path / "a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with refused("a.png", "limit of 2000 pixels"):
        open_image(tmp_path / "a.png")


def test_images_are_found_at_any_depth_in_any_case(bench, world, images, tmp_path):
    (images / "a/b/train2014").mkdir(parents=True)
    (images / "train2014/synthetic_000001.png").rename(
        images / "a/b/train2014/synthetic_000001.PNG"
    )
    write(images / "a/._synthetic_000001.png", b"\0")
    found = extract(bench, images, tmp_path / "f").array("pooled")
    np.testing.assert_array_equal(found, Features(world / "features").array("pooled"))
    shutil.copytree(images / "a", images / "copy")  # as Kaggle's Flickr30k nests a second one
    np.testing.assert_array_equal(extract(bench, images, tmp_path / "g").array("pooled"), found)
    shutil.copy(
        images / "train2014/synthetic_000002.png", images / "copy/b/train2014/synthetic_000001.PNG"
    )
    with refused("different images named synthetic_000001", "a/b/", "copy/b/"):
        extract(bench, images, tmp_path / "h")


def test_every_folder_of_images_is_searched(world, tmp_path):
    folders = ["--images", world / "data/train2014", "--images", world / "data/val2014"]
    options = ["--encoder", "fixed-filters", "--precision", "float32", "--out", tmp_path / "f"]
    assert cli("features", world / "bench", *folders, *options).exit_code == 0
    found, expected = (Features(f).array("pooled") for f in (tmp_path / "f", world / "features"))
    np.testing.assert_array_equal(found, expected)


def test_cocos_images_are_found_under_either_years_name(tmp_path):
    old, new = "val2014/COCO_val2014_000000000042.jpg", "train2017/000000000042.jpg"
    for wanted, present in ((old, new), (new, old)):
        path = write(tmp_path / present[:3] / present, b"")
        assert cicbench.find_images([wanted], tmp_path / present[:3]) == [path]
    assert cicbench.find_images([old], tmp_path) == [tmp_path / "val" / old]
    with refused("lacks 1 image"):
        cicbench.find_images(["42.jpg"], tmp_path)


@pytest.mark.parametrize("mode", ["F", "I"])
def test_levels_of_32_bits_are_refused(tmp_path, mode):
    Image.new(mode, (8, 8), 1).save(tmp_path / "a.tif")
    with refused("a.tif", f"its mode is {mode}"):
        open_image(tmp_path / "a.tif")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_each_orientation_is_turned_as_pillow_turns_it(tmp_path, orientation, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.effect_mandelbrot((24, 16), (-2, 0, 1, 1), 50).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as file:
        expected = ImageOps.exif_transpose(file).convert("RGB")
    np.testing.assert_array_equal(open_image(tmp_path / name), expected)


def test_a_mistyped_exif_tag_does_not_keep_a_photo_from_being_turned(tmp_path):
    orientation, software_as_a_fraction = (274, 3, 1, 6), (305, 5, 1, 38)
    tags = struct.pack(
        "<IH" + "HHII" * 2 + "III", 8, 2, *orientation, *software_as_a_fraction, 0, 1, 2
    )
    Image.new("RGB", (64, 48)).save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0" + tags)
    assert open_image(tmp_path / "a.jpg").size == (48, 64)


def test_a_training_image_is_never_taken_for_its_namesake_in_test(tmp_path):
    rows = [[f"{s}/{t}.jpg", "A pet", t, s] for s in ("train", "test") for t in ("cats", "dogs")]
    bench = pets(tmp_path, [PETS[0], *rows])
    for name, *_ in rows:
        write(tmp_path / "images" / name, b"")
    stage = write(tmp_path / "after-dogs.txt", "")
    cicbench.check_submission(bench, stage, model=print, images=tmp_path / "images/test")
    with refused("lacks 2 images", "test/cats.jpg"):
        cicbench.check_submission(bench, stage, model=print, images=tmp_path / "images/train")
    with refused("lacks 1 image"):
        cicbench.CaptionDataset(bench["cats"], "test", images=tmp_path / "images/train")
    with refused("lacks 1 image", "train/cats.jpg is in another folder than test/cats.jpg"):
        cicbench.find_images(["test/cats.jpg"], tmp_path / "images/train")


def test_a_jpeg_is_turned_upright_and_must_be_whole(tmp_path):
    exif, path = Image.Exif(), tmp_path / "a.jpg"
    exif[ExifTags.Base.Orientation] = 6
    Image.linear_gradient("L").resize((64, 32)).save(path, exif=exif)
    upright = open_image(path)
    assert upright.size == (32, 64)
    assert upright.getpixel((0, 9)) > upright.getpixel((31, 9))
    write(path, path.read_bytes()[:-40])
    with refused("a.jpg", "truncated"):
        open_image(path)


def test_a_file_name_never_leads_out_of_the_folder(images, tmp_path):
    write(tmp_path / "secret.png", b"")
    with refused("lacks 1 image"):
        cicbench.find_images(["../secret.png"], images)


def test_bad_images_are_all_listed_and_the_rest_is_kept(bench, world, images, tmp_path, capsys):
    missing, cut = (images / f"train2014/synthetic_00000{n}.png" for n in (1, 2))
    missing.unlink()
    write(cut, cut.read_bytes()[:-60])
    with refused("lacks 1 image", missing.name, f"{cut} cannot be read", "2 images"):
        extract(bench, images, tmp_path / "f")
    assert not (tmp_path / "f").exists()
    with refused("other settings", "--force"):
        extract(bench, images, tmp_path / "f", grid=True)

    shutil.copytree(world / "data", images, dirs_exist_ok=True)
    found = extract(bench, images, tmp_path / "f").array("pooled")
    assert "190 of 192 are done" in capsys.readouterr().err
    np.testing.assert_allclose(found, Features(world / "features").array("pooled"), atol=1e-6)


def test_the_grid_is_half_precision_and_pools_to_the_vector(world):
    features = Features(world / "features")
    grid = features.array("grid")
    assert isinstance(grid, np.memmap)
    assert grid.dtype == np.float16
    np.testing.assert_allclose(grid.mean(1, np.float32), features.array("pooled"), atol=5e-3)


def test_views_are_seeded_and_of_training_images_only(bench, world, tmp_path, capsys):
    first, again, other = (
        extract(bench, world / "data", tmp_path / out, views=2, seed=seed)
        for out, seed in (("a", 0), ("b", 0), ("c", 1))
    )
    assert "will take 24.6 kB" in capsys.readouterr().err  # (192 + 2 × 96) × 16 × 4 bytes
    views = first.array("pooled", views=True)
    assert set(first.manifest.view_image_ids) == set(bench.images("train")["image_id"])
    assert np.array_equal(views, again.array("pooled", views=True))
    assert not np.array_equal(views, other.array("pooled", views=True))
    assert not np.array_equal(views[:, 0], views[:, 1])
    assert np.array_equal(first.array("pooled"), Features(world / "features").array("pooled"))


@pytest.mark.parametrize("name", ["own.npz", "own.h5"])
def test_importing(world, tmp_path, name):
    stored = Features(world / "features")
    ids = np.array([f"{int(i):012}" for i in stored.manifest.image_ids] + ["999"], "S")[::-1]
    rows = np.vstack([stored.array("pooled"), np.ones((1, 16))])[::-1]
    if name.endswith("npz"):
        np.savez(tmp_path / name, image_ids=ids, features=rows)
    else:
        with h5py.File(tmp_path / name, "w") as file:
            file.update(image_ids=ids, features=rows)
    options = ["--import", tmp_path / name, "--encoder", "mine", "--out", tmp_path / "f"]
    cli("features", world / "bench", *options)
    assert np.array_equal(Features(tmp_path / "f").array("pooled"), stored.array("pooled"))
    assert json.loads((tmp_path / "f/features.json").read_text())["encoder"] == "mine"


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"image_ids": np.arange(2, 194)}, "lacks 1 image: 1."),
        ({"image_ids": np.array([1, *range(1, 192)])}, "rows 0 and 1 are both image 1"),
        ({"image_ids": np.arange(1, 193).astype(object)}, "never unpickles"),
        ({"features": np.full((192, 2), np.nan)}, "NaN"),
        ({"features": np.ones((191, 2))}, "one row"),
    ],
)
def test_wrong_imports(bench, tmp_path, change, phrase):
    arrays = {"image_ids": np.arange(1, 193), "features": np.ones((192, 2))} | change
    np.savez(tmp_path / "own.npz", **arrays)
    with refused("own.npz", phrase):
        cicbench.import_features(bench, tmp_path / "own.npz", tmp_path / "f", encoder="mine")


def test_a_stopped_extraction_resumes_even_after_the_images_have_moved(
    bench, world, images, tmp_path, monkeypatch, capsys
):
    encode, calls = TimmEncoder.__call__, count()

    def stop_once(*arguments, **options):
        if next(calls) == 23:
            raise KeyboardInterrupt
        return encode(*arguments, **options)

    monkeypatch.setattr(TimmEncoder, "__call__", stop_once)
    with pytest.raises(KeyboardInterrupt):
        extract(bench, images, tmp_path / "f")
    found = extract(bench, world / "data", tmp_path / "f").array("pooled")
    assert "160 of 192 are done" in capsys.readouterr().err
    assert np.array_equal(found, Features(world / "features").array("pooled"))


def test_features_that_overflow_their_dtype_are_refused(bench, world, tmp_path, monkeypatch):
    forward = TimmEncoder.forward
    monkeypatch.setattr(
        TimmEncoder, "forward", lambda *given: {k: 1e6 * v for k, v in forward(*given).items()}
    )
    with refused("grid features that float16 cannot hold", "synthetic_"):
        extract(bench, world / "data", tmp_path / "f", grid=True)


def test_a_bare_name_is_recorded_with_its_weights(random_weights):
    assert TimmEncoder("resnet18", CPU).name == "resnet18.a1_in1k"


def test_numpys_integers_are_seeds_and_settings(bench, world, tmp_path):
    plain = {"views": 1, "seed": 3, "batch_size": 64}
    one, other = (
        extract(bench, world / "data", tmp_path / out, **options)
        for out, options in (("a", plain), ("b", {k: np.int64(v) for k, v in plain.items()}))
    )
    assert one.digest() == other.digest()
    np.testing.assert_array_equal(one.array("pooled", True), other.array("pooled", True))


def test_a_seed_without_views_changes_nothing(bench, world, tmp_path):
    plain, seeded = (extract(bench, world / "data", tmp_path / str(n), seed=n) for n in (0, 3))
    assert seeded.manifest == plain.manifest


def test_a_file_that_lacks_an_array_or_is_no_archive(bench, tmp_path):
    np.savez(tmp_path / "own.npz", ids=np.arange(1, 193), features=np.ones((192, 2)))
    np.save(tmp_path / "own.npy", np.ones((192, 2)))
    for name in ("own.npz", "own.npy"):
        with refused(name, "image_ids and features"):
            cicbench.import_features(bench, tmp_path / name, tmp_path / "f", encoder="mine")
