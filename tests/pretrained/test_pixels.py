"""Training from pixels, against transformers' own loss and `generate`."""

import itertools
import shutil
from contextlib import ExitStack

import numpy as np
import peft
import pytest
import torch
import transformers
from PIL import Image

import cicbench
import tiny_models
from cicbench.captions.cleaning import clean_caption
from cicbench.features.prompts import DEFAULT_PROMPT, Prompter
from cicbench.models.decoders.pixels import PixelDecoder
from cicbench.storage.formats import toml_bytes
from cicbench.training.context import prepare
from helpers import captions_of, cli, refused, same_weights, weights, write

CHATS = ["qwen2_5_vl", "qwen3_vl", "gemma3", "internvl", "llava_next"]
FAMILIES = [*CHATS, "paligemma", "blip", "blip2", "blip2_t5", "git", "vit_gpt2"]
LEARNERS = ["ewc", "lwf", "replay", "derpp", "adapters", "olora", "joint"]
SHORT = {"max_new_tokens": 5, "batch_size": 10, "learning_rate": 0.02}
RECIPE = """
dataset = "coco"
min_count = 1
caps = { train = 6, val = 2, test = 3 }
tasks = [{ name = "round", supercategories = ["round"] }, { name = "pointed", supercategories = ["pointed"] }]
"""  # noqa: E501


class Lab:
    """Two tasks whose images differ in size, and tiny models to train on them."""

    def __init__(self, world, folder):
        self.folder, self.images, self.paths = folder, folder / "images", {}
        recipe = write(folder / "recipe.toml", RECIPE)
        self.bench = cicbench.build_benchmark(recipe, world / "data", out=folder / "bench")
        self.images.mkdir()
        sizes = itertools.cycle([(64, 64), (64, 32), (32, 48)])
        for key, name in self.bench.file_names.items():
            (source,) = cicbench.find_images([name], world / "data")
            self.paths[key] = self.images / source.name
            Image.open(source).resize(next(sizes)).save(self.paths[key])

    def model(self, family):
        folder = self.folder / family
        return (
            folder
            if folder.exists()
            else getattr(tiny_models, f"tiny_{family}")(self.bench, folder)
        )

    def options(self, family, settings):
        decoder = f"hf:{self.model(family)}"
        return {"images": self.images, "decoder": decoder, "settings": SHORT | settings}

    def train(self, family, out, learner="ft", **settings):
        return cicbench.train(
            self.bench, out=out, learner=learner, **self.options(family, settings)
        )

    def context(self, family, learner="ft", **settings):
        return prepare(self.bench, None, learner, device="cpu", **self.options(family, settings))

    def evaluate(self, run, **options):
        return cicbench.evaluate(self.bench, run, images=self.images, **options)


@pytest.fixture(scope="module")
def lab(world, tmp_path_factory):
    return Lab(world, tmp_path_factory.mktemp("pixels"))


class Plain:
    """Each family, used as transformers' documentation uses it."""

    def __init__(self, family, folder, adapter):
        self.family = family
        base = transformers.AutoModelForImageTextToText.from_pretrained(folder)
        self.model = peft.PeftModel.from_pretrained(base, adapter)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        kind = "AutoImageProcessor" if family == "vit_gpt2" else "AutoProcessor"
        self.processor = getattr(transformers, kind).from_pretrained(folder)

    def inputs(self, path, ending=""):
        options = {"images": [Image.open(path).convert("RGB")], "return_tensors": "pt"}
        if self.family in CHATS:
            asked = [{"type": "image"}, {"type": "text", "text": DEFAULT_PROMPT}]
            turns = [{"role": "user", "content": asked}]
            text = self.processor.apply_chat_template(turns, add_generation_prompt=True)
            options["text"] = text + ending
        if self.family == "internvl":
            options["crop_to_patches"] = False
        if self.family == "paligemma":
            options |= {"text": "<image>caption en", "suffix": ending or None}
        return self.processor(**options)

    def caption(self, path):
        inputs = self.inputs(path)
        inputs.pop("labels", None)
        tokens = self.model.generate(**inputs, max_new_tokens=5, do_sample=False)[0]
        prompt = inputs["input_ids"].shape[1] if "input_ids" in inputs else 0
        text = self.tokenizer.decode(tokens[prompt:], skip_special_tokens=True)
        return " ".join(text.split())

    def summed_loss(self, path, text):
        """Return the loss of one caption as a sum over its tokens, and how many those are."""
        words = self.tokenizer.encode(text, add_special_tokens=False)
        count, config = len(words) + 1, self.model.config
        if self.family in CHATS:
            answer = f" {text}{'<turn>' if self.family == 'gemma3' else '<end>'}"
            inputs, count = self.inputs(path, answer), len(self.tokenizer.tokenize(answer))
        else:
            inputs = self.inputs(path, text)
        words, text_side = [*words, self.tokenizer.eos_token_id], config.get_text_config()
        if self.family in ("blip", "git", "blip2"):
            images = [config.image_token_id] * 4 if self.family == "blip2" else []
            inputs["input_ids"] = torch.tensor([[*images, text_side.bos_token_id, *words]])
        if self.family == "blip2_t5":
            start = [config.image_token_id] * 4 + [text_side.bos_token_id]
            inputs["input_ids"] = torch.tensor([start])
        if self.family in ("blip2_t5", "vit_gpt2"):
            config.pad_token_id, inputs["labels"] = 0, torch.tensor([words])
        elif self.family != "paligemma":  # its processor has made them
            inputs["labels"] = inputs["input_ids"].clone()
            inputs["labels"][:, :-count] = -100
        return self.model(**inputs).loss.item() * count, count


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_trains_with_its_own_loss_and_writes_as_generate_does(family, lab, tmp_path):
    run = lab.train(family, tmp_path / "run", epochs=2, pick_by="last")
    result = lab.evaluate(run)
    first, second = (epoch.train_loss for epoch in result.history.epochs[:2])
    assert second < first

    last = run / "after-pointed.safetensors"
    plain = Plain(family, lab.model(family), cicbench.export_adapter(last, tmp_path / "adapter"))
    rows = result.captions.query("stage == 'pointed'")
    paths = [lab.paths[key] for key in rows["image_id"]]
    theirs = list(map(plain.caption, paths))
    assert rows["text"].tolist() == [clean_caption(text, "") for text in theirs]
    captioner = cicbench.load_captioner(last, "cpu")
    assert captioner.caption(paths) == theirs

    model, data = captioner.trained.bare, lab.context(family).data
    examples = data.training_examples(0)[3:17]  # its images have 2, 5, 5 and 2 captions
    ours = model(data.batch(model, examples, None))
    parts = [plain.summed_loss(lab.paths[each.image_id], each.text) for each in examples]
    sums, counts = zip(*parts, strict=True)
    assert ours.loss.item() == pytest.approx(sum(sums) / sum(counts), 1e-4)
    labels = torch.tensor([token for each in examples for token in model.labels_of(each.text)])
    by_token = torch.nn.functional.cross_entropy(ours.logits[0], labels, reduction="none")
    assert [each.sum().item() for each in by_token.split(counts)] == pytest.approx(sums, 1e-3)
    assert not [name for name in weights(run) if "vis" in name or "image" in name]


@pytest.mark.parametrize(
    ("learner", "family"), [*zip(LEARNERS, itertools.cycle(["blip", "qwen3_vl"]))]
)
def test_every_learner(family, learner, lab, tmp_path):
    gentle = {"strength": 0.1} if learner == "ewc" else {}  # the default holds a tiny model still
    result = lab.evaluate(lab.train(family, tmp_path / "run", learner, **gentle))
    assert captions_of(result, "pointed", "pointed") != captions_of(result, "before", "pointed")
    declared = result.declaration
    assert declared.name == f"{learner}-{family}"
    assert declared.memory == {"replay": 6, "derpp": 6, "joint": 6 + 2}.get(learner, 0)


def test_adapters_have_a_router_and_no_lora_beside_their_own(lab, tmp_path):
    run = lab.train("qwen2_5_vl", tmp_path / "run", "adapters")
    told, routed = lab.evaluate(run), lab.evaluate(run, task_identity=False)
    assert captions_of(told, "round", "round") == captions_of(told, "pointed", "round")
    rows = routed.captions.query("stage == 'pointed'")
    captioner = cicbench.load_captioner(run / "after-pointed.safetensors")
    paths = [lab.paths[key] for key in rows["image_id"]]
    assert [clean_caption(t, "") for t in captioner.caption(paths, None)] == rows["text"].tolist()
    right = np.array(captions_of(routed, "pointed", "round")) == captions_of(told, "round", "round")
    assert right.mean() >= routed.router_accuracy_by_task[0]

    base = transformers.AutoModelForImageTextToText.from_pretrained(lab.model("qwen2_5_vl"))
    declared = told.declaration
    assert declared.parameters == base.num_parameters() + 2 * declared.parameters_per_task
    assert not [name for name in weights(run) if "lora_A" in name]


def test_an_images_captions_share_the_vision_tower(lab):
    context = lab.context("gemma3")
    model, seen = context.new_model(0), []
    batch = context.data.batch(model, context.data.training_examples(0)[:10], None)
    patches = next(each for each in model.modules() if isinstance(each, torch.nn.Conv2d))
    patches.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
    model(batch)
    assert seen == [2]


@pytest.mark.parametrize("family", FAMILIES)
def test_special_tokens_in_a_caption_are_plain_text(family, lab):
    context = lab.context(family)
    model, example = context.new_model(0), context.data.training_examples(0)[0]
    tokenizer = model.tokenizer
    text = f"A screen shows {' and '.join(tokenizer.all_special_tokens)} in green."
    usual = model.labels_of(example.text)
    batch = context.data.batch(model, [example._replace(text=text)], None)
    assert model(batch).loss.isfinite()
    words = batch.labels[:-1].tolist()
    assert set(words) & set(tokenizer.all_special_ids) <= {tokenizer.unk_token_id}
    if family not in ("blip", "git"):  # their tiny vocabularies lack these characters
        assert tokenizer.decode(words).strip() == text
    assert model.labels_of(example.text) == usual


class Hooking(cicbench.Learner):
    def loss(self, model, batch):
        with ExitStack() as hooks:
            for name, layer in model.named_modules():
                if name.endswith("language_model.layers.0.mlp"):
                    hooks.enter_context(layer.register_forward_hook(lambda _, __, out: 30 * out))
            return model(batch).loss


@pytest.mark.parametrize("learner", ["ft", "olora", Hooking])
def test_saving_memory_leaves_the_loss_and_the_gradients(learner, lab):
    def step(**settings):
        context, held = lab.context("llava_next", learner, **settings), []
        torch.manual_seed(0)
        model, own = context.new_model(0).train(), context.config.learner
        own.start_task(model, cicbench.Lesson("", 0, 0, None, 0, None, [], []))
        trained = [t for t in (*model.parameters(), *own.state.values()) if t.requires_grad]
        for tensor in trained:
            tensor.data.normal_(std=0.1)
        batch = context.data.batch(model, context.data.training_examples(0)[:12], None)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: held.append(tensor.numel()) or tensor, lambda tensor: tensor
        ):
            loss = own.loss(model, batch)
        return (loss, *torch.autograd.grad(loss, trained)), sum(held)

    usual, most = step()
    saving = [{"micro_batch_size": 4}, {"gradient_checkpointing": True}]
    for settings in (*saving, saving[0] | saving[1]):
        found, held = step(**settings)
        torch.testing.assert_close(found, usual, rtol=1e-4, atol=1e-5)
        assert held < most / 2


def test_a_run_that_ran_out_of_memory_resumes_with_other_settings(lab, tmp_path, monkeypatch):
    whole, predict = lab.train("git", tmp_path / "whole", "replay"), PixelDecoder.predict

    def greedy(model, given, features):
        if len(model.architecture.task_words) > 1 and not model.settings.gradient_checkpointing:
            torch.empty(2**60, dtype=torch.uint8)
        return predict(model, given, features)

    monkeypatch.setattr(PixelDecoder, "predict", greedy)
    with refused("ran out of memory", "micro_batch_size", "caption_batch_size", "max_pixels"):
        lab.train("git", tmp_path / "run", "replay")
    with refused("max_pixels"):
        lab.train("git", tmp_path / "run", "replay", max_pixels=100)
    saving = {"gradient_checkpointing": True, "caption_batch_size": 1}
    run = lab.train("git", tmp_path / "run", "replay", **saving)
    assert same_weights(whole, run)
    assert not lab.evaluate(run).declaration.differences(lab.evaluate(whole).declaration)


def test_a_cap_on_pixels_gives_fewer_tokens(lab):
    def most_patches(**settings):
        context = lab.context("qwen2_5_vl", **settings)
        batch = context.data.batch(context.new_model(0), context.data.training_examples(0), None)
        return batch.passes[0].images["image_grid_thw"].prod(1).max()

    assert (most_patches(), most_patches(max_pixels=32 * 32)) == (64, 16)


def test_a_run_records_its_images(lab, world, tmp_path):
    images, run = shutil.copytree(lab.images, tmp_path / "images"), tmp_path / "run"
    options = ["--decoder", f"hf:{lab.model('blip')}", "--set", "hf.max_new_tokens=3"]
    assert (
        cli("train", lab.folder / "bench", "--images", images, *options, "--out", run).exit_code
        == 0
    )
    evaluate = ["evaluate", lab.folder / "bench", run, "--out", tmp_path / "result"]
    assert "Give --images" in cli(*evaluate).output
    assert cli(*evaluate, "--images", images, "--batch-size", 2).exit_code == 0
    changed = images / lab.paths[lab.bench.image_ids("test")[0]].name
    Image.new("RGB", (8, 8)).save(changed)
    with refused("other image files for test"):
        cicbench.evaluate(lab.bench, run, images=images)
    changed.write_text("broken")
    with refused(changed.name):
        cicbench.train(
            lab.bench, out=tmp_path / "no", **lab.options("blip", {}) | {"images": images}
        )
    with refused("Only --decoder hf:MODEL trains from --images"):
        cicbench.train(lab.bench, out=tmp_path / "no", images=lab.images)
    with refused("Give either --features or"):
        cicbench.train(lab.bench, world / "features", tmp_path / "no", **lab.options("blip", {}))
    assert not list(tmp_path.glob("no*"))


@pytest.mark.usefixtures("jobs_in_this_process")
def test_a_sweep(lab, tmp_path, monkeypatch):
    monkeypatch.setattr("cicbench.boards.board.write_board", lambda *_: None)
    images = shutil.copytree(lab.images, tmp_path / "images")

    def sweep(**more):
        settings = SHORT | {"decoder": f"hf:{lab.model('blip')}"} | more
        keys = {"bench": str(lab.folder / "bench"), "images": "images", "settings": settings}
        plan = write(tmp_path / "plan.toml", toml_bytes(keys | {"entries": [{"learner": "ft"}]}))
        return cicbench.run_sweep(plan, tmp_path / "sweep")

    assert sweep()["name"].tolist() == ["ft-blip"]
    (run,) = tmp_path.glob("sweep/order-1/runs/*")
    assert same_weights(run, lab.train("blip", tmp_path / "alone"))
    assert not list(tmp_path.glob("sweep/features-*"))
    assert len(sweep(micro_batch_size=2)) == 1
    Image.new("RGB", (8, 8)).save(images / lab.paths[lab.bench.image_ids("train")[0]].name)
    with refused("train_images"):
        sweep()


def test_a_model_whose_pass_differs_from_its_generate_is_refused(lab, tmp_path, monkeypatch):
    """With its token types all 0, PaliGemma would see the words that it is to predict."""
    arguments = PixelDecoder._arguments
    monkeypatch.setattr(
        PixelDecoder,
        "_arguments",
        lambda *given: (own := arguments(*given)) | {"token_type_ids": own["token_type_ids"] * 0},
    )
    with refused("same logits as its `generate`", "SubmissionWriter"):
        lab.train("paligemma", tmp_path / "run", prompt="<image>describe en")


def test_reasoning_is_turned_off_and_a_pad_token_is_not_needed(lab, tmp_path):
    folder = shutil.copytree(lab.model("llava_next"), tmp_path / "model")
    thinks = "assistant:{% if enable_thinking is not false %}Let me think.{% endif %}"
    write(folder / "chat_template.jinja", tiny_models.CHAT.replace("assistant:", thinks))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.pad_token = None
    tokenizer.save_pretrained(folder)
    assert Prompter(str(folder)).text.endswith("assistant:")
    ours, usual = (
        cicbench.evaluate(lab.bench, model=f"hf:{each}", images=lab.images).captions
        for each in (folder, lab.model("llava_next"))
    )
    assert ours.equals(usual)


def test_pickled_weights_are_refused_with_how_to_convert_them(lab, tmp_path):
    folder = shutil.copytree(lab.model("git"), tmp_path / "model")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with refused("only as a pickle", "save_pretrained"):
        cicbench.train(lab.bench, out=tmp_path / "run", images=lab.images, decoder=f"hf:{folder}")
