"""An untrained model in one command, and in a sweep."""

import pytest
import transformers

import cicbench
import plain_transformers as plain
import tiny_models
from cicbench.captions.cleaning import clean_caption
from cicbench.storage.formats import toml_bytes
from helpers import cli, refused, write


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    monkeypatch.setattr("cicbench.devices.has_bfloat16", lambda device: False)


@pytest.mark.parametrize("family", ["smolvlm", "llava_next"])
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
    assert (result.declaration.pretraining, result.label) == ("unknown", result.name)
    assert result.declaration.settings["prompt"] == prompt


@pytest.fixture
def first_caption(small, world):
    """Returns a model's caption of one image, and that image."""

    def caption(folder, **options):
        options |= {"model": f"hf:{folder}", "images": world / "data", "limit": 1}
        first = cicbench.evaluate(small, **options).captions.iloc[0]
        name = small.images().set_index("image_id")["file_name"][first["image_id"]]
        (path,) = cicbench.find_images([name], world / "data")
        return first["text"], path

    return caption


@pytest.mark.parametrize(
    ("family", "prompt"),
    [("blip", ""), ("blip", "a red"), ("git", ""), ("git", "a red"), ("vit_gpt2", "")],
)
def test_a_model_with_no_chat_template(family, prompt, first_caption, small, tmp_path):
    folder = getattr(tiny_models, f"tiny_{family}")(small, tmp_path / family)
    ours, path = first_caption(folder, prompt=prompt or None)
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    images = transformers.AutoImageProcessor.from_pretrained(folder)
    given, start = images(plain.Image.open(path), return_tensors="pt"), 0
    if prompt:  # as the model cards do it: BLIP takes [SEP] off for itself, and GIT gets none
        ids = tokenizer(prompt, return_tensors="pt")["input_ids"]
        given["input_ids"], start = ids if family == "blip" else ids[:, :-1], ids.shape[1] - 1
    tokens = model.generate(**given, max_new_tokens=40)[0, start:]
    expected = " ".join(tokenizer.decode(tokens, skip_special_tokens=True).split())
    assert ours == clean_caption(expected, "") != ""


def test_a_models_own_settings_for_decoding_change_no_caption(first_caption, small, tmp_path):
    folder = tiny_models.tiny_llava(small, tmp_path / "llava")
    greedy, path = first_caption(folder)
    config = transformers.GenerationConfig.from_pretrained(folder)
    config.update(repetition_penalty=5.0, no_repeat_ngram_size=1, min_new_tokens=30)
    config.save_pretrained(folder)
    assert clean_caption(plain.caption(*plain.load(folder), path, 40), "") != greedy
    assert first_caption(folder)[0] == greedy


def test_a_prompt_that_the_model_cannot_take(first_caption, small, tmp_path):
    with refused("reads no text"):
        first_caption(tiny_models.tiny_vit_gpt2(small, tmp_path / "joined"), prompt="What?")
    folder = tiny_models.tiny_llava(small, tmp_path / "llava")
    assert first_caption(folder, prompt="<image>What?") == first_caption(folder, prompt="What?")
    (folder / "chat_template.jinja").unlink()
    for prompt in (None, "What?"):
        with refused("llava cannot take the prompt", "<image>"):
            first_caption(folder, prompt=prompt)
    assert first_caption(folder, prompt="<image> What?")[0]


def test_mistakes(small, world, run):
    with refused("Give a submission", "hf:MODEL"):
        cicbench.evaluate(small, model="mine:load", images=world / "data")
    with refused("Give --images"):
        cicbench.evaluate(small, model="hf:any")
    with refused("scores that model untrained", "--features"):
        cicbench.evaluate(small, run, model="hf:any", images=world / "data")
    with refused("--prompt", "cannot change"):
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
