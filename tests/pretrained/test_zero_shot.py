"""An untrained model in one command, and in a sweep."""

import pytest
import transformers

import cicbench
import plain_transformers as plain
import tiny_models
from cicbench.io.cleaning import clean_caption
from cicbench.io.formats import toml_bytes
from helpers import cli, refused, write


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    monkeypatch.setattr("cicbench.devices.has_bfloat16", lambda device: False)


@pytest.mark.parametrize("family", ["smolvlm", "llava", "llava_next"])
def test_each_image_is_captioned_once_as_transformers_does(
    family, small, world, tmp_path, monkeypatch
):
    folder = getattr(tiny_models, f"tiny_{family}")(small, tmp_path / family)
    images, prompt = small.images("test"), "What shape?"
    paths = cicbench.find_images(images["file_name"], world / "data")
    model, processor = plain.load(folder)
    expected = [clean_caption(plain.caption(model, processor, p, 40, prompt), "") for p in paths]

    rows, generate = [], transformers.GenerationMixin.generate

    def counted(model, **given):
        rows.append((id(model), len(given["input_ids"])))
        return generate(model, **given)

    monkeypatch.setattr(transformers.GenerationMixin, "generate", counted)
    arguments = ["--model", f"hf:{folder}", "--images", world / "data", "--prompt", prompt]
    said = cli("evaluate", world / "small", *arguments, "--out", tmp_path / "result")
    assert said.exit_code == 0, said.output
    result = cicbench.load_result(tmp_path / "result")
    for _, stage in result.captions.groupby("stage"):
        assert stage.set_index("image_id")["text"][images["image_id"]].tolist() == expected
    assert (len(dict(rows)), sum(count for _, count in rows)) == (1, len(images))
    assert (result.name, result.track) == (f"{family}-zero-shot", "unranked")
    assert (result.declaration.pretraining, result.saw_images) == ("unknown", None)
    assert result.declaration.settings["prompt"] == prompt


def test_a_model_with_no_chat_template(small, world, tmp_path):
    folder = tiny_models.tiny_blip(small, tmp_path / "blip")
    result = cicbench.evaluate(small, model=f"hf:{folder}", images=world / "data", limit=1)
    first = result.captions.iloc[0]
    name = small.images().set_index("image_id")["file_name"][first["image_id"]]
    (path,) = cicbench.find_images([name], world / "data")
    model, processor = plain.load(folder)
    pixels = processor(images=plain.Image.open(path), return_tensors="pt")
    tokens = model.generate(**pixels, max_new_tokens=40)[0]
    expected = " ".join(processor.decode(tokens, skip_special_tokens=True).split())
    assert first["text"] == clean_caption(expected, "") != ""


def test_mistakes(small, world, run):
    with refused("Give a submission", "hf:MODEL"):
        cicbench.evaluate(small, model="mine:load", images=world / "data")
    with refused("Give --images"):
        cicbench.evaluate(small, model="hf:any")
    with refused("--prompt", "train --set prompt"):
        cicbench.evaluate(small, run, prompt="What is it?")


@pytest.mark.slow
@pytest.mark.usefixtures("jobs_in_this_process")
def test_a_sweep_from_images(tiny, world, tmp_path):
    made = tiny("smolvlm")
    table = {"bench": str(world / "small"), "images": str(world / "data"), "encoder": made.name}
    table |= {"settings": made.settings, "entries": [{"model": made.name}, {"learner": "olora"}]}
    plan = write(tmp_path / "plan.toml", toml_bytes(table))
    assert (said := cli("sweep", plan, "--out", tmp_path / "out")).exit_code == 0, said.output
    results = map(cicbench.load_result, (tmp_path / "out/order-1/results").iterdir())
    assert {result.name for result in results} == {"smolvlm-zero-shot", "olora-smolvlm"}
    assert cli("sweep", plan, "--out", tmp_path / "out", "--dry-run").exit_code == 0

    table["entries"][0]["settings"] = {"prompt": "What is it?"}
    said = cli("sweep", write(plan, toml_bytes(table)), "--out", tmp_path / "out")
    assert "differs from what the plan now asks for, in prompt" in said.output
