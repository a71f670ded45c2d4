import msgspec
import numpy as np
import pytest
import timm
import torch
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from cicbench.checkpoints.attention_pictures import crop_box
from cicbench.features.store import Transform
from cicbench.models.decoders.attention import AttentionDecoder
from helpers import cli


def test_caption_gives_what_evaluate_scored(bench, world, run, result):
    paths = [world / "data" / name for name in bench["round"].images("test")["file_name"]]
    done = cli("caption", run / "after-blocky.safetensors", *paths, "--task", "round")
    texts = result.captions.query("stage == 'blocky' and task == 'round'")["text"]
    assert done.stdout.splitlines() == [f"{p}\t{t}" for p, t in zip(paths, texts, strict=True)]


def test_a_beam_and_an_unlearned_task(world, train):
    paths = sorted(world.glob("data/val2014/*"))
    arguments = ["caption", train(epochs=1) / "after-pointed.safetensors", *paths, "--task"]
    assert cli(*arguments, "round", "--beam", 5).stdout != cli(*arguments, "round").stdout
    assert "no learned task 'square'" in cli(*arguments, "square").stderr


def test_each_word_is_drawn_with_its_own_cell(train, world, tmp_path, monkeypatch):
    def attention(self, features, embedded):
        """The nth word looks at the nth cell alone, counting along the rows."""
        return torch.eye(16)[None, : embedded.shape[1]]

    monkeypatch.setattr(AttentionDecoder, "attention", attention)
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda self, *_, **__: figures.append(self))
    Image.new("RGB", (128, 64), "white").save(tmp_path / "wide.png")
    checkpoint = train(decoder="attention") / "after-round.safetensors"
    printed = cli("caption", checkpoint, tmp_path / "wide.png", "--attention", tmp_path / "out")
    words = printed.stdout.split("\t")[1].split()
    assert len(words) > 4
    for place, (word, axes) in enumerate(zip(words, figures[0].axes, strict=False)):
        veil = axes.images[1]
        assert axes.get_title() == f"{word} (100%)"
        assert np.argwhere(veil.get_array()[..., 3] == 0).tolist() == [[place // 4, place % 4]]
        assert (veil.origin, list(veil.get_extent())) == ("upper", [32, 96, 64, 0])


def test_attention_pictures(train, world, run, tmp_path):
    image = world / "data/train2014/synthetic_000001.png"
    arguments = ["caption", train(decoder="attention") / "after-round.safetensors", image]
    assert cli(*arguments, "--attention", tmp_path / "pictures").stdout == cli(*arguments).stdout
    with Image.open(tmp_path / "pictures/1-synthetic_000001.png") as picture:
        assert cli(*arguments).stdout.split("\t")[1].strip() in picture.info["Title"]
    plain = cli("caption", run / "after-round.safetensors", image, "--attention", tmp_path / "none")
    assert "no attention to draw" in plain.stderr


@pytest.mark.parametrize("size", [(500, 333), (200, 640)])
@pytest.mark.parametrize(("mode", "share"), [("center", 0.875), ("squash", 0.9), ("border", 1.0)])
def test_the_crop_box_is_where_timm_crops(size, mode, share):
    """Paint what should be the middle cell of seven, and see where the encoder finds it."""
    transform = Transform((3, 224, 224), "bilinear", (0.0,) * 3, (1.0,) * 3, share, mode)
    left, top, right, bottom = crop_box(*size, transform)
    across, down = (right - left) * 3 / 7, (bottom - top) * 3 / 7
    image = Image.new("RGB", size)
    ImageDraw.Draw(image).rectangle(
        (left + across, top + down, right - across, bottom - down), "white"
    )
    lit = (
        timm.data.create_transform(**msgspec.structs.asdict(transform))(image)[0] > 0.5
    ).nonzero()
    assert lit.amin(0).tolist() + lit.amax(0).tolist() == pytest.approx([96, 96, 127, 127], abs=1.5)
