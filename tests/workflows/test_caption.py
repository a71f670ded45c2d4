import msgspec
import pytest
import timm
from PIL import Image, ImageDraw

import cicbench
from cicbench.features.store import Transform
from cicbench.workflows.attention_pictures import crop_box
from helpers import cli


def test_caption_gives_what_evaluate_scored(bench, world, run, result):
    paths = [world / "data" / name for name in bench["round"].images("test")["file_name"]]
    done = cli("caption", run / "after-blocky.safetensors", *paths, "--task", "round")
    texts = result.captions.query("stage == 'blocky' and task == 'round'")["text"]
    assert done.stdout.splitlines() == [f"{p}\t{t}" for p, t in zip(paths, texts, strict=True)]


def test_a_beam_and_an_unlearned_task(world, run):
    arguments = [
        "caption",
        run / "after-round.safetensors",
        world / "data/train2014/synthetic_000001.png",
    ]
    (expected,) = cicbench.load_captioner(arguments[1], beam=3).caption([arguments[2]], "round")
    assert "floats" in expected
    assert cli(*arguments, "--beam", 3).stdout.endswith(f"\t{expected}\n")
    assert "no learned task 'pointed'" in cli(*arguments, "--task", "pointed").stderr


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
