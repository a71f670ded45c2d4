"""The features that come with cicbench, and the checks that run on them."""

import runpy

import numpy as np
import pytest

import cicbench
from helpers import ROOT, TINY, cli, pets, plan, refused

PUBLISHED = "published:flickr8k-topics"
ONE_TASK = 'dataset = "table"\nmin_count = 1\ntasks = [{ name = "all", every_image = true }]'
IMAGES = {
    "1000268201_693b08cb0e.jpg": "train",
    "1001773457_577c3a7d70.jpg": "val",
    "1002674143_1b742ab4b8.jpg": "test",
}


@pytest.fixture
def three(tmp_path):
    rows = [[name, "A child plays", split] for name, split in IMAGES.items()]
    return pets(tmp_path, [["image", "caption", "split"], *rows], ONE_TASK)


def test_they_need_no_images_and_say_how_they_were_made(three, tmp_path):
    ignored = {"encoder": "mine", "images_are": "grey"}
    features = cicbench.Features(
        cicbench.import_features(three, PUBLISHED, tmp_path / "f", **ignored)
    )
    assert features.images == "squashed and recompressed, as published"
    assert features.encoder.startswith("hf:google/siglip-base-patch16-224")
    assert features.pooled(IMAGES).shape == (3, 768)
    assert len(set(features.split_digests(three).values())) == 3


@pytest.mark.parametrize(
    ("file", "phrase"),
    [
        ("published:flickr8k-topic", f"Did you mean '{PUBLISHED}'"),
        ("mine.npz", "needs --encoder"),
    ],
)
def test_mistakes(three, tmp_path, file, phrase):
    with refused(phrase):
        cicbench.import_features(three, file, tmp_path / "f")


def test_a_checkpoint_captions_a_new_image_through_their_encoder(data, three, tmp_path):
    features = cicbench.import_features(three, PUBLISHED, tmp_path / "f")
    settings = TINY | {"epochs": 20}
    run = cicbench.train(three, features, tmp_path / "run", settings=settings, device="cpu")
    captioner = cicbench.load_captioner(run / "after-all.safetensors", "cpu")
    name = next(iter(IMAGES))
    paths = cicbench.find_images([name], data / "flickr8k")
    assert captioner.caption(paths)[0].startswith("a child")
    (own,), (stored,) = (
        captioner.encoder.pooled(paths).numpy(),
        cicbench.Features(features).pooled([name]),
    )
    assert own @ stored > 0.99 * np.linalg.norm(own) * np.linalg.norm(stored)


@pytest.mark.parametrize(
    ("method", "bleu4", "cider", "tolerance"),
    [("--neighbours", 0.190, 0.413, 0.001), ("--captions=12", 0.151, 0.257, 0.02)],
)
def test_the_checks_on_validation(data, tmp_path, method, bleu4, cider, tolerance):
    """The expected scores are of another implementation, whose k-means had other starts."""
    bench, features, entry = (str(tmp_path / name) for name in ("bench", "features", "entry"))
    cicbench.build_benchmark("flickr8k-topics", data / "flickr8k", out=bench)
    cicbench.import_features(bench, PUBLISHED, features)
    main = runpy.run_path(str(ROOT / "baselines/lookup.py"))["main"]
    main([bench, features, entry, method, "--split", "val"])
    final = cicbench.evaluate(bench, entry, split="val").summary.final
    assert (final["bleu4"], final["cider"]) == pytest.approx((bleu4, cider), abs=tolerance)


@pytest.mark.slow
@pytest.mark.usefixtures("jobs_in_this_process")
def test_a_plan_imports_them_once(three, tmp_path):
    path = plan(
        tmp_path, tmp_path, [{}], recipe="pets.toml", sources=["pets.csv"], features=PUBLISHED
    )
    cicbench.run_sweep(path, tmp_path / "sweep")
    result = cicbench.load_result(tmp_path / "sweep/order-1/results/ft-seed0")
    assert result.declaration.images == "squashed and recompressed, as published"
    assert "to do" not in cli("sweep", path, "--out", tmp_path / "sweep", "--dry-run").stdout
