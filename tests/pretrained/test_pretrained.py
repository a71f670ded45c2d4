"""Pretrained models in the one loop, against plain transformers and peft."""

import itertools

import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import transformers

import cicbench
import plain_transformers as plain
import tiny_models
from cicbench.captions.cleaning import clean_caption
from cicbench.learners.olora import Olora
from cicbench.training.context import prepare
from helpers import captions_of, cli, refused, same_weights, weights

FAMILIES = ["smolvlm", "llava"]
LEARNERS = ["ft", "ewc", "lwf", "replay", "derpp", "adapters", "olora", "joint", "si", "magmax"]
PLAIN_LOSS = ["ft", "replay", "joint"]  # the other learners compute this loss too
ALIKE = ["a dog on a road", "a cat on a road", "a dog", "a dog on a road", "a dog on a bench", "a"]


@pytest.fixture
def files(small, world):
    images = small.images()
    paths = cicbench.find_images(images["file_name"], world / "data")
    return dict(zip(images["image_id"], paths, strict=True))


def as_stored(text):
    return clean_caption(text, "")


def with_texts(examples, texts):
    pairs = zip(examples, itertools.cycle(texts))
    return [example._replace(text=text) for example, text in pairs]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("start_alike", [False, True])
def test_the_shared_prefix_gives_transformers_own_loss_and_gradients(
    family, start_alike, tiny, small, files, tmp_path
):
    made = tiny(family)
    context = prepare(small, made.features, settings=made.settings, device="cpu")
    model = context.new_model(0)
    for name, trained in model.trained_tensors().items():
        if "lora_B" in name:  # while B is 0, A has no gradient
            trained.data.normal_(std=0.1)
    examples = context.data.training_examples(0)[1:12]
    examples = with_texts(examples, ALIKE) if start_alike else examples
    batch = context.data.batch(model, examples, np.random.default_rng(0))
    assert 1 < len(batch.passes[0].inputs) == len(set(batch.image_ids)) < len(examples)
    ours = model(batch)
    ours.loss.backward()

    model.export(tmp_path)
    base, processor = plain.load(made.folder)
    theirs = peft.PeftModel.from_pretrained(base, tmp_path, is_trainable=True)
    parts = [plain.summed_loss(theirs, processor, files[e.image_id], e.text) for e in examples]
    total, tokens = map(sum, zip(*parts, strict=True))
    (total / tokens).backward()
    assert (len(ours.hidden), ours.loss.item()) == (
        tokens,
        pytest.approx(total.item() / tokens, 1e-4),
    )
    gradients = {n: w.grad for n, w in theirs.named_parameters() if w.requires_grad}
    assert len(gradients) == len(model.trained_tensors()) == 14
    for name, expected in gradients.items():  # the stored tokens are rounded to float16
        found = model.get_parameter(f"lora.{name}").grad
        assert (found - expected).norm() < 5e-3 * expected.norm()


@pytest.mark.parametrize("family", [*FAMILIES, "gpt2"])
def test_special_tokens_in_a_caption_are_plain_text(family, tiny, small):
    made, text = tiny(family), "A screen shows <image> and <end> in green."
    model = prepare(small, made.features, settings=made.settings, device="cpu").new_model(0)
    words = model.labels_of(text)[:-1]
    assert model.tokenizer.decode(words, skip_special_tokens=True).strip() == text


def test_a_repeated_caption_is_read_once_and_counts_each_time(tiny, small):
    made = tiny("smolvlm")
    context = prepare(small, made.features, settings=made.settings, device="cpu")
    model, example = context.new_model(0), context.data.training_examples(0)[0]
    once, thrice = (
        context.data.batch(model, [example] * times, np.random.default_rng(0)) for times in (1, 3)
    )
    assert torch.equal(thrice.passes[0].inputs, once.passes[0].inputs)
    torch.testing.assert_close(model(thrice).hidden, model(once).hidden.repeat(3, 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "family"), [*zip(LEARNERS, itertools.cycle(["llava", "smolvlm", "gpt2"]))]
)
def test_every_learner(family, learner, tiny, small, tmp_path):
    made = tiny(family)
    gentle = {"strength": 0.1} if learner == "ewc" else {}  # the default holds a tiny model still
    run = made.train(tmp_path / "run", learner, batch_size=20, **gentle)
    result = cicbench.evaluate(small, run, features=made.features, split="val")
    untaught = np.log(
        transformers.AutoConfig.from_pretrained(made.folder).get_text_config().vocab_size
    )
    assert all(epoch.val_loss < untaught - 0.5 for epoch in result.history.epochs)
    for task in small.task_names:
        assert captions_of(result, task, task) != captions_of(result, "before", task)

    declared = result.declaration
    assert declared.name == f"{learner}-{family}"
    assert (declared.pretraining, declared.pretraining_saw_images) == ("unknown", None)
    assert (declared.parameters_per_task > 0) == (learner in ("adapters", "olora"))
    assert not [name for name in weights(run) if "base_layer" in name or "vision" in name]


@pytest.mark.parametrize(
    ("family", "learner", "task"),
    [("smolvlm", "ft", None), ("llava", "olora", None), ("llava", "adapters", 1)],
)
def test_an_exported_adapter_gives_our_captions_in_plain_peft(
    family, learner, task, tiny, small, files, tmp_path
):
    made, names = tiny(family), small.task_names
    run = made.train(tmp_path / "run", learner)
    result = cicbench.evaluate(small, run, features=made.features)
    last = run / f"after-{names[-1]}.safetensors"
    arguments = ["export", last, "--format", "peft", "--out", tmp_path / "adapter"]
    if task:
        assert "Choose one with --task" in cli(*arguments).output
        arguments += ["--task", names[task]]
    else:
        assert "Did you mean 'round'" in cli(*arguments, "--task", "ronud").output
        arguments += ["--task", names[0]]  # all tasks share the one adapter
    assert cli(*arguments).exit_code == 0

    model, processor = plain.load(made.folder)
    shown = small[task or 0]
    paths = [files[key] for key in sorted(shown.images("test")["image_id"])]

    def ours(stage):
        rows = result.captions.query(f"stage == {stage!r} and task == {shown.name!r}")
        return rows.sort_values("image_id")["text"].tolist()

    assert ours("before") == [as_stored(plain.caption(model, processor, p, 6)) for p in paths]
    model = peft.PeftModel.from_pretrained(model, tmp_path / "adapter")
    theirs = [plain.caption(model, processor, path, 6) for path in paths]
    assert ours(names[-1]) == list(map(as_stored, theirs)) != ours("before")
    assert cicbench.load_captioner(last).caption(paths, shown.name) == theirs


@pytest.mark.slow
@pytest.mark.parametrize("learner", [name for name in LEARNERS if name not in PLAIN_LOSS])
def test_every_kind_of_loss_trains_in_bfloat16(learner, tiny, small, tmp_path):
    made = tiny("smolvlm")
    settings = made.settings | {"base_precision": "bfloat16", "epochs": 1}
    options = {"learner": learner, "settings": settings, "device": "cpu", "precision": "bfloat16"}
    run = cicbench.train(small, made.features, tmp_path / "run", **options)
    result = cicbench.evaluate(small, run, features=made.features, split="val")
    assert captions_of(result, "round", "round") != captions_of(result, "before", "round")


def test_adapters_forget_nothing_and_have_a_router(tiny, small, tmp_path):
    made, (first, *_, last) = tiny("smolvlm"), small.task_names
    run = made.train(tmp_path / "run", "adapters")
    told = cicbench.evaluate(small, run, features=made.features)
    assert captions_of(told, first, first) == captions_of(told, last, first)
    routed = cicbench.evaluate(small, run, features=made.features, task_identity=False)
    right = np.array(captions_of(routed, last, last)) == captions_of(told, last, last)
    assert right.mean() >= routed.router_accuracy_by_task[-1]
    assert 0 < np.mean(routed.router_accuracy_by_task) < 1


def test_olora_against_its_formula(tiny, small):
    made, strength, scale = tiny("llava"), 0.3, 2
    settings = made.settings | {"olora.strength": strength, "rank": 3}
    context = prepare(small, made.features, "olora", settings=settings, device="cpu")
    learner, adapters = context.config.learner, []
    for task in range(3):
        model = context.new_model(task)
        learner.start_task(model, cicbench.Lesson("", task, 0, None, 0, None, [], []))
        adapters.append(learner.task_tensors(model))
        for tensor in adapters[-1].values():
            tensor.data.normal_(std=0.1)
    batch = context.data.batch(model, context.data.training_examples(2)[:7], None)
    loss = learner.loss(model, batch)

    merged, overlap = {}, 0
    for site in model.adapter_sites():
        a, b = ([adapter[f"{kind}.{site}"] for adapter in adapters] for kind in "AB")
        name = f"{site}.base_layer.weight"
        merged[name] = model.get_parameter(name) + scale * sum(map(torch.matmul, b, a))
        overlap += sum((a[2] @ old.T).abs().sum() for old in a[:2])
    expected = torch.func.functional_call(model, merged, (batch,)).loss
    assert loss.item() == pytest.approx((expected + strength * overlap).item(), 1e-5)
    assert {key[0] for key, tensor in learner.state.items() if tensor.requires_grad} == {"2"}

    fresh = context.new_model(2)
    with torch.no_grad():
        Olora(learner.settings).use_task(fresh, adapters, None)
    assert fresh(batch).loss.item() == pytest.approx(expected.item(), 1e-5)


@pytest.mark.parametrize("learner", ["derpp", "olora"])
def test_a_stopped_run_resumes_to_the_same_weights(learner, tiny, tmp_path, monkeypatch):
    made, steps, step = tiny("smolvlm"), itertools.count(), torch.optim.Adam.step
    whole = made.train(tmp_path / "whole", learner, epochs=2, batch_size=1000)

    def stop_once(optimizer):
        if next(steps) == 3:
            raise KeyboardInterrupt
        step(optimizer)

    monkeypatch.setattr(torch.optim.Adam, "step", stop_once)
    with pytest.raises(KeyboardInterrupt):
        made.train(tmp_path / "stopped", learner, epochs=2, batch_size=1000)
    assert same_weights(whole, made.train(tmp_path / "stopped", learner, epochs=2, batch_size=1000))
    assert next(steps) == 7


def test_the_learning_rate_falls_to_zero_in_each_task(tiny, tmp_path, monkeypatch):
    rates, step = [], torch.optim.Adam.step
    monkeypatch.setattr(
        torch.optim.Adam, "step", lambda own: (rates.append(own.param_groups[0]["lr"]), step(own))
    )
    tiny("gpt2").train(tmp_path / "run", epochs=4, batch_size=1000, learning_rate=0.04)
    assert rates == pytest.approx([0.04, 0.03, 0.02, 0.01] * 3)


def test_a_half_precision_base_under_a_float32_prefix(tiny, small, tmp_path):
    made = tiny("gpt2")
    run = made.train(tmp_path / "run", "olora", base_precision="bfloat16")
    result, task = cicbench.evaluate(small, run, features=made.features), small.task_names[-1]
    assert captions_of(result, task, task) != captions_of(result, "before", task)


def test_gpt2_exports_its_prefix_too(tiny, small, world, tmp_path):
    made = tiny("gpt2")
    last = made.train(tmp_path / "run", "olora") / "after-pointed.safetensors"
    folder = cicbench.export_adapter(last, tmp_path / "adapter")
    base = transformers.AutoModelForCausalLM.from_pretrained(made.folder)
    model = peft.PeftModel.from_pretrained(base, folder)
    image = safetensors.torch.load_file(folder / "prefix.safetensors")
    image_ids = small.images("test")["image_id"].tolist()
    pooled = torch.from_numpy(cicbench.Features(made.features).pooled(image_ids))
    normal = torch.nn.functional.layer_norm(pooled, pooled.shape[1:])
    prefix = (normal @ image["image.1.weight"].T + image["image.1.bias"]).unflatten(1, (4, -1))
    tokens = model.generate(inputs_embeds=prefix, max_new_tokens=6, do_sample=False)
    texts = transformers.AutoTokenizer.from_pretrained(made.folder).batch_decode(tokens, True)
    ours = cicbench.load_captioner(last).trained.caption(pooled, pooled, None)
    assert ours == [" ".join(text.split()) for text in texts]


class Shrinks(cicbench.Learner):
    def after_step(self, model):
        next(w for w in model.parameters() if not w.requires_grad).data *= 0.9


class Unfreezes(cicbench.Learner):
    def start_task(self, model, lesson):
        model.requires_grad_(True)


def test_a_learner_that_changes_the_shared_base_is_stopped(tiny, tmp_path):
    made = tiny("gpt2")
    before = made.train(tmp_path / "before")
    for learner in (Shrinks, Unfreezes):
        with refused("modified the base model gpt2"):
            made.train(tmp_path / learner.__name__, learner)
    assert same_weights(before, made.train(tmp_path / "after"))


def test_a_base_that_has_changed_is_refused(small, world, tmp_path):
    base = tiny_models.tiny_gpt2(small, tmp_path / "base")
    settings = {"base": str(base), "max_new_tokens": 2}
    run = cicbench.train(
        small, world / "features", tmp_path / "run", decoder="gpt2", settings=settings
    )
    tiny_models.tiny_gpt2(small, base, "bfloat16")
    with refused(str(base), "has changed"):
        cicbench.evaluate(small, run, features=world / "features")


def test_a_chat_template_that_has_changed_is_refused(small, world, tmp_path):
    base, features = tiny_models.tiny_llava(small, tmp_path / "base"), tmp_path / "features"
    cicbench.extract_features(small, world / "data", features, encoder=f"hf:{base}")
    (base / "chat_template.jinja").write_text(tiny_models.CHAT.replace("assistant", "answer"))
    with refused("reads only its own image tokens"):
        cicbench.train(small, features, tmp_path / "run", decoder=f"hf:{base}")


@pytest.mark.parametrize(
    ("model_type", "own"),
    [
        ("granite", {"logits_scaling": 8.0}),
        ("lfm2", {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]}),
        ("mistral", {"sliding_window": 4}),
        ("bloom", {}),
    ],
)
def test_a_base_that_cannot_share_a_prefix_is_refused(model_type, own, small, world, tmp_path):
    base = tiny_models.tiny_language_model(small, tmp_path / "base", model_type, **own)
    settings = {"decoder": "gpt2", "base": str(base)}
    with refused("share one prefix", "Choose another base"):
        cicbench.train(small, world / "features", tmp_path / "run", settings=settings)
    assert list(tmp_path.iterdir()) == [base]


@pytest.mark.parametrize(
    ("family", "reason"),
    [
        ("llava_next", "depends on the image"),
        ("blip", "common interface"),
        ("vit_gpt2", "common interface"),
    ],
)
def test_other_models_are_pointed_to_training_from_pixels(family, reason, small, world, tmp_path):
    folder = getattr(tiny_models, f"tiny_{family}")(small, tmp_path / family)
    with refused(reason, f"train BENCH --images DIR --decoder hf:{folder}"):
        cicbench.extract_features(small, world / "data", tmp_path / "f", encoder=f"hf:{folder}")


def test_mistakes(tiny, small, world, run, tmp_path):
    llava, smolvlm = tiny("llava"), tiny("smolvlm")
    for features in (world / "features", smolvlm.features):
        with refused("reads only its own image tokens", f"--encoder {llava.name}"):
            cicbench.train(small, features, tmp_path / "run", decoder=llava.name)
    with refused("olora is defined only for a pretrained model"):
        cicbench.train(small, world / "features", tmp_path / "run", learner="olora")
    for learner in ("olora", "adapters"):
        with refused("lora_rank does not change", f"{learner}.rank"):
            llava.train(tmp_path / "run", learner, lora_rank=16)
    with refused("RATT is defined only"):
        llava.train(tmp_path / "run", "ratt")
    with refused("no setting 'prompt'"):
        cicbench.train(small, world / "features", tmp_path / "run", settings={"prompt": "Hm?"})
    with refused("Cannot load the model", "Check its name"):
        cicbench.train(small, llava.features, tmp_path / "run", decoder=f"hf:{tmp_path}/no/model")
    with refused("not a pretrained model"):
        cicbench.export_adapter(run / "after-pointed.safetensors", tmp_path / "adapter")
    assert not list(tmp_path.iterdir())
