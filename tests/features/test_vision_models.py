"""Vision models of transformers as encoders, and other sizes of input."""

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from PIL import Image

import cicbench
from helpers import TINY, cli, pets, refused
from tiny_models import LAYER, VISION, saved

SQUARE = {"height": 32, "width": 32}
CROPPED = {"size": {"shortest_edge": 40}, "crop_size": SQUARE}
TEXT = {"hidden_size": 16, "intermediate_size": 16, "vocab_size": 8, **LAYER}
MODELS = {
    "registers": lambda: (
        hf.Dinov2WithRegistersModel,
        hf.Dinov2WithRegistersConfig(**VISION),
        hf.BitImageProcessor(**CROPPED),
    ),
    "siglip": lambda: (
        hf.SiglipModel,
        hf.SiglipConfig(vision_config=VISION, text_config=TEXT),
        hf.SiglipImageProcessor(size=SQUARE),
    ),
    "clip": lambda: (
        hf.CLIPModel,
        hf.CLIPConfig(vision_config=VISION, text_config=TEXT),
        hf.CLIPImageProcessor(**CROPPED),
    ),
    "classifier": lambda: (
        hf.ViTForImageClassification,
        hf.ViTConfig(**VISION),
        hf.ViTImageProcessor(size=SQUARE),
    ),
    "headless": lambda: (
        hf.SiglipVisionModel,
        hf.SiglipVisionConfig(**VISION, vision_use_head=False),
        hf.SiglipImageProcessor(size=SQUARE),
    ),
    "resnet": lambda: (
        hf.ResNetModel,
        hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]),
        hf.ConvNextImageProcessor(size={"shortest_edge": 32}),
    ),
    "masked": lambda: (
        hf.ViTMAEModel,
        hf.ViTMAEConfig(**VISION),
        hf.ViTImageProcessor(size=SQUARE),
    ),
    "text": lambda: (hf.BertModel, hf.BertConfig(**TEXT), hf.ViTImageProcessor()),
}


@pytest.fixture
def extract(tmp_path):
    bench = pets(tmp_path, out=tmp_path / "bench")
    (tmp_path / "images").mkdir()
    for number, name in enumerate(bench.images()["file_name"]):
        pixels = np.random.default_rng(number).integers(0, 256, (50, 70, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / "images" / name)

    def run(encoder, out="f", **options):
        options |= {"encoder": encoder, "precision": "float32", "device": "cpu"}
        made = cicbench.extract_features(bench, tmp_path / "images", tmp_path / out, **options)
        return cicbench.Features(made)

    return run


def assert_stored(features, image_id, pooled, cells):
    np.testing.assert_allclose(features.pooled([image_id])[0], pooled, atol=1e-4)
    np.testing.assert_allclose(features.read("grid", [image_id])[0], cells, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("size", [None, 48])
@pytest.mark.parametrize(
    "family", ["registers", "siglip", "clip", "classifier", "headless", "resnet"]
)
@torch.no_grad()
def test_features_are_the_models_own_outputs(extract, tmp_path, family, size):
    kind, config, processor = MODELS[family]()
    folder = saved(tmp_path / family, kind, config, processor)
    features = extract(f"hf:{folder}", grid=True, image_size=size)

    sizes, options = {}, {}
    if size:
        square = {"height": 48, "width": 48}
        sizes = {"size": {"shortest_edge": 60}, "crop_size": square}
        if family not in ("registers", "clip"):
            sizes = {"size": {"shortest_edge": 48} if family == "resnet" else square}
        options = {} if family in ("registers", "resnet") else {"interpolate_pos_encoding": True}
    pixels = processor(Image.open(tmp_path / "images/3.jpg"), return_tensors="pt", **sizes)
    model = kind.from_pretrained(folder)
    own = getattr(model, "vision_model", getattr(model, "vit", model))(**pixels, **options)
    states = own.last_hidden_state[0]
    pooled = {"classifier": states[0], "headless": states.mean(0)}.get(family, own.pooler_output)
    pooled = pooled.flatten()
    cells = states.flatten(1).T if family == "resnet" else states[-(((size or 32) // 8) ** 2) :]
    assert_stored(features, "3.jpg", pooled, cells)
    again = cicbench.load_encoder(features.method, "cpu").pooled([tmp_path / "images/3.jpg"])
    np.testing.assert_allclose(again[0], pooled, atol=1e-4)


@pytest.mark.parametrize("name", ["resnet10t", "test_vit"])
@torch.no_grad()
def test_another_size_for_timm(extract, tmp_path, monkeypatch, name):
    create = timm.create_model

    def seeded(name, pretrained, **options):
        torch.manual_seed(0)
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", seeded)
    features = extract(name, image_size=np.int64(64), grid=True)
    model = seeded(name, False, num_classes=0, **{"img_size": 64} if "vit" in name else {}).eval()
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, 64, 64)}
    pixels = timm.data.create_transform(**config)(Image.open(tmp_path / "images/3.jpg"))[None]
    maps = model.forward_features(pixels)[0]
    assert_stored(
        features, "3.jpg", model(pixels)[0], maps[1:] if "vit" in name else maps.flatten(1).T
    )
    assert features.encoder.endswith(".64px")
    again = cicbench.load_encoder(features.method, "cpu").pooled([tmp_path / "images/3.jpg"])
    np.testing.assert_allclose(again, model(pixels), atol=1e-4)


def test_other_sizes_and_weights_are_other_encoders(extract, tmp_path):
    kind, config, processor = MODELS["registers"]()
    name = f"hf:{saved(tmp_path / 'model', kind, config, processor)}"
    made = [
        extract(name, "own"),
        extract(name, "same", image_size=32),
        extract(name, "larger", image_size=48),
    ]
    kind(config).save_pretrained(tmp_path / "model")
    made.append(extract(name, "retrained"))
    bench, settings = tmp_path / "bench", TINY | {"epochs": 1}
    runs = [
        cicbench.train(bench, f.path, f.path.with_suffix(".run"), settings=settings) for f in made
    ]
    results = [
        cicbench.evaluate(bench, r, features=f.path) for r, f in zip(runs, made, strict=True)
    ]
    own, same, *others = (result.declaration.encoder for result in results)
    assert own == same and len({own, *others}) == 3
    for features in made[2:]:
        with refused("trained on features with encoder", own):
            cicbench.evaluate(bench, runs[0], features=features.path)


def test_timms_own_size_changes_nothing(extract):
    assert (
        extract("fixed-filters", "a", image_size=64).digest() == extract("fixed-filters").digest()
    )


@pytest.mark.parametrize(
    ("family", "phrase"), [("masked", "no pooled output"), ("text", "takes no images")]
)
def test_models_that_cannot_encode(extract, tmp_path, family, phrase):
    with refused(family, phrase):
        extract(f"hf:{saved(tmp_path / family, *MODELS[family]())}")


def test_a_captioner_keeps_its_own_size(extract, tmp_path):
    hf.LlavaConfig().save_pretrained(tmp_path / "llava")
    options = ["--encoder", f"hf:{tmp_path / 'llava'}", "--image-size", 64, "--out", tmp_path / "f"]
    done = cli("features", tmp_path / "bench", "--images", tmp_path / "images", *options)
    assert "Leave out --image-size" in done.stderr


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "google/siglip-base-patch16-224"])
@torch.no_grad()
def test_real_models_on_flickr8k(data, tmp_path, name):
    published = np.load(data / "flickr8k-features/siglip-base-patch16-224.npz")
    ids = published["image_ids"][::1700].tolist()
    rows = [
        [f"{key}.jpg", "A photo", split]
        for key, split in zip(ids, ["train", "test"] * 2, strict=True)
    ]
    recipe = 'dataset = "table"\ntasks = [{ name = "all", every_image = true }]'
    bench, images = (
        pets(tmp_path, [["image", "caption", "split"], *rows], recipe),
        data / "flickr8k",
    )
    options = {"encoder": f"hf:{name}", "grid": True, "precision": "float32", "device": "cpu"}
    features = cicbench.Features(
        cicbench.extract_features(bench, images, tmp_path / "f", **options)
    )

    names = [row[0] for row in rows]
    photos = [Image.open(path).convert("RGB") for path in cicbench.find_images(names, images)]
    pixels = hf.AutoImageProcessor.from_pretrained(name)(photos, return_tensors="pt")
    model, is_siglip = hf.AutoModel.from_pretrained(name), "siglip" in name
    own = model.get_image_features(**pixels, return_dict=True) if is_siglip else model(**pixels)
    for key, pooled, states in zip(names, own.pooler_output, own.last_hidden_state, strict=True):
        assert_stored(features, key, pooled, states if is_siglip else states[1:])
    if is_siglip:
        pair = features.pooled(names), published["features"][::1700].astype(np.float32)
        assert torch.cosine_similarity(*map(torch.from_numpy, pair)).min() > 0.99
