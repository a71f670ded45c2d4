"""Every route through torch on a simulated CUDA and MPS device, against the same on the CPU."""

import functools
import itertools

import numpy as np
import pytest
import torch
import transformers

import cicbench
import tiny_models
from cicbench.learners.registry import LEARNERS
from cicbench.training.data import TrainingData
from cicbench.training.step import TrainingStep
from helpers import LITTLE_REPLAY, TINY, cli, refused, weights, write
from simulator import simulated

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:RNN module weights")]
on_each_device = pytest.mark.parametrize("kind", ["cuda", "mps"])

RECIPE = """
dataset = "coco"
min_count = 1
caps = { train = 8, val = 1, test = 2 }
[[tasks]]
name = "round"
supercategories = ["round"]
[[tasks]]
name = "pointed"
supercategories = ["pointed"]
"""
ONE_STEP_AN_EPOCH = {"batch_size": 1000, "epochs": 2, "learning_rate": 0.002, "pick_by": "last"}
WORD_LEVEL = TINY | ONE_STEP_AN_EPOCH | {"max_words": 3}
PRETRAINED = ONE_STEP_AN_EPOCH | {"max_new_tokens": 2}


class Lab:
    """Two small tasks, and the inputs of each decoder."""

    def __init__(self, world, folder):
        self.folder, self.images = folder, world / "data"
        recipe = write(folder / "recipe.toml", RECIPE)
        self.bench = cicbench.build_benchmark(recipe, self.images, out=folder / "bench")
        self.paths = cicbench.find_images(self.bench.images("test")["file_name"], self.images)
        gpt2 = tiny_models.tiny_gpt2(self.bench, folder / "gpt2")
        self.captioner = f"hf:{tiny_models.tiny_llava(self.bench, folder / 'llava')}"
        tokens = self.encode(self.captioner, folder / "tokens", device="cpu").path
        stored = {"features": self.encode("fixed-filters", folder / "features", device="cpu").path}
        self.decoders = {
            "lstm": (stored, WORD_LEVEL),
            "attention": (stored, WORD_LEVEL | {"decoder": "attention"}),
            "gpt2": (stored, PRETRAINED | {"decoder": "gpt2", "base": str(gpt2)}),
            "tokens": ({"features": tokens}, PRETRAINED | {"decoder": self.captioner}),
            "pixels": ({"images": self.images}, PRETRAINED | {"decoder": self.captioner}),
        }
        self.cpu_run = functools.cache(self._cpu_run)

    def encode(self, encoder, out, **options):
        options = {"encoder": encoder, "grid": True, "precision": "float32"} | options
        return cicbench.Features(cicbench.extract_features(self.bench, self.images, out, **options))

    def train(self, decoder, learner, out, **options):
        inputs, settings = self.decoders[decoder]
        settings = settings | {"gfr": LITTLE_REPLAY}
        options = inputs | {"learner": learner, "settings": settings} | options
        return cicbench.train(self.bench, out=out, **options)

    def evaluate(self, decoder, run, **options):
        return cicbench.evaluate(self.bench, run, **self.decoders[decoder][0], **options)

    def _cpu_run(self, decoder, learner):
        return self.train(decoder, learner, self.folder / f"{decoder}-{learner}", device="cpu")


@pytest.fixture(scope="module")
def lab(world, tmp_path_factory):
    return Lab(world, tmp_path_factory.mktemp("devices"))


@pytest.fixture
def stop_in_the_last_epoch(monkeypatch):
    """The fourth step is the second task's second epoch, which leaves an optimizer to restore."""

    def arm():
        steps, step = itertools.count(), torch.optim.Adam.step

        def stop_once(optimizer):
            if next(steps) == 3:
                raise KeyboardInterrupt
            step(optimizer)

        monkeypatch.setattr(torch.optim.Adam, "step", stop_once)

    return arm


@on_each_device
@pytest.mark.parametrize(
    ("decoder", "learner"),
    [
        *(("gpt2" if kind.needs_pretrained else "lstm", name) for name, kind in LEARNERS.items()),
        ("attention", "ft"),
        ("tokens", "lwf"),
        ("pixels", "adapters"),
    ],
)
def test_a_stopped_run_resumes_and_ends_as_on_the_cpu(
    kind, decoder, learner, lab, stop_in_the_last_epoch, tmp_path, capsys
):
    expected = weights(lab.cpu_run(decoder, learner))
    stop_in_the_last_epoch()
    with simulated(kind) as device:
        with pytest.raises(KeyboardInterrupt):
            lab.train(decoder, learner, tmp_path / "run")
        run = lab.train(decoder, learner, tmp_path / "run")
        device.operators = 0
        result = lab.evaluate(decoder, run, task_identity=False)
    assert device.operators
    assert "Resuming pointed after epoch 1" in capsys.readouterr().err
    assert result.declaration.costs.device == {"cuda": "Simulated GPU", "mps": "mps"}[kind]
    # Adam is not fused on MPS, and magnifies its other rounding where a gradient is almost 0.
    share = {"cuda": 1, "mps": 0.99}[kind]
    for name, found in weights(run).items():
        # At the first step, gfr's student equals its teacher, so old offsets get only rounding.
        if not (kind == "mps" and name.endswith(("bias.0", "input.0"))):
            assert found.isclose(expected[name], 1e-3, 1e-4).float().mean() >= share, name
    on_cpu = lab.evaluate(decoder, run, task_identity=False, device="cpu")
    assert result.captions.equals(on_cpu.captions)


def waits_of_each_step(device, monkeypatch):
    """Record the waits of each step, from the start of its batch to the end of `after_step`."""
    found, batch, step = [], TrainingData.batch, TrainingStep.__call__

    def start(*arguments):
        if not is_stepping:
            device.waits.clear()
        return batch(*arguments)

    def finish(*arguments):
        nonlocal is_stepping
        is_stepping = True  # a learner may make further batches
        loss = step(*arguments)
        is_stepping = False
        found.append(list(device.waits))
        return loss

    is_stepping = False
    monkeypatch.setattr(TrainingData, "batch", start)
    monkeypatch.setattr(TrainingStep, "__call__", finish)
    return found


@pytest.mark.parametrize(
    ("decoder", "learner"),
    [
        *(("lstm", name) for name, kind in LEARNERS.items() if not kind.needs_pretrained),
        ("attention", "ft"),
    ],
)
def test_a_word_level_step_on_cuda_never_waits(decoder, learner, lab, tmp_path, monkeypatch):
    settings = lab.decoders[decoder][1] | {"epochs": 1, "clip_norm": 1.0, "weight_decay": 0.01}
    with simulated("cuda") as device:
        waits = waits_of_each_step(device, monkeypatch)
        lab.train(decoder, learner, tmp_path / "run", settings=settings)
    assert waits == [[], []]


def test_a_resumed_step_on_mps_waits_no_more_than_others(
    lab, stop_in_the_last_epoch, tmp_path, monkeypatch
):
    stop_in_the_last_epoch()
    with simulated("mps"), pytest.raises(KeyboardInterrupt):
        lab.train("lstm", "ft", tmp_path / "run")
    with simulated("mps") as device:
        waits = waits_of_each_step(device, monkeypatch)
        lab.train("lstm", "ft", tmp_path / "run")
    assert [set(each) for each in waits] == [{"copy to the device"}]


@on_each_device
@pytest.mark.parametrize("family", ["timm", "vision", "captioner"])
def test_features(kind, family, lab, tmp_path):
    encoder = {"timm": "fixed-filters", "captioner": lab.captioner}.get(family)
    if family == "vision":
        config = transformers.ViTConfig(**tiny_models.VISION)
        processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
        folder = tiny_models.saved(tmp_path / "vit", transformers.ViTModel, config, processor)
        encoder = f"hf:{folder}"
    expected = lab.encode(encoder, tmp_path / "cpu", device="cpu")
    with simulated(kind) as device:
        found = lab.encode(encoder, tmp_path / "device")
    assert device.operators
    for array in ("pooled", "grid"):
        np.testing.assert_allclose(found.array(array), expected.array(array), rtol=2e-3, atol=1e-4)


@on_each_device
@pytest.mark.parametrize(
    ("decoder", "learner"),
    [
        ("lstm", "ratt"),
        ("attention", "ft"),
        ("gpt2", "olora"),
        ("tokens", "lwf"),
        ("pixels", "adapters"),
    ],
)
def test_caption(kind, decoder, learner, lab, tmp_path):
    command = ["caption", lab.cpu_run(decoder, learner) / "after-pointed.safetensors"]
    command += [lab.paths[0], "--beam", 2]
    pictures = ["--attention", tmp_path / "pictures"] if decoder == "attention" else []
    with simulated(kind) as device:
        done = cli(*command, *pictures)
    assert (done.exit_code, device.operators > 0) == (0, True)
    assert done.stdout == cli(*command, "--device", "cpu").stdout


@on_each_device
def test_an_untrained_model(kind, lab, monkeypatch):
    monkeypatch.setattr("cicbench.devices.has_bfloat16", lambda device: False)
    score = functools.partial(cicbench.evaluate, lab.bench, images=lab.images, limit=1)
    with simulated(kind) as device:
        found = score(model=lab.captioner)
    assert device.operators
    assert found.captions.equals(score(model=lab.captioner, device="cpu").captions)


def test_no_model_asks_the_hub_for_kernels(lab):
    """The tests run with HF_HUB_OFFLINE=1, so asking would also fail the others here."""
    checkpoint = lab.cpu_run("tokens", "lwf") / "after-pointed.safetensors"
    with simulated("cuda"):
        captioner = cicbench.load_captioner(checkpoint)
    models = [*captioner.trained.bare.modules(), captioner.encoder._model]
    assert {each.use_kernels for each in models if hasattr(each, "use_kernels")} == {False}


@on_each_device
def test_work_on_the_cpu_leaves_a_live_captioner_on_its_device(kind, lab, tmp_path):
    run = lab.cpu_run("gpt2", "olora")
    checkpoint = run / "after-pointed.safetensors"

    def frozen_weights(captioner):
        return [w for w in captioner.trained.model_for(1).parameters() if not w.requires_grad]

    with simulated(kind):
        live, other = cicbench.load_captioner(checkpoint), cicbench.load_captioner(checkpoint)
        pairs = zip(frozen_weights(live), frozen_weights(other), strict=True)
        assert all(one.data_ptr() == two.data_ptr() for one, two in pairs)  # one copy serves both
        before = live.caption(lab.paths)
        cicbench.export_adapter(checkpoint, tmp_path / "adapter")
        cicbench.check_submission(lab.bench, run, **lab.decoders["gpt2"][0])
        assert cicbench.load_captioner(checkpoint, "cpu").caption(lab.paths) == before
        assert {each.device.type for each in frozen_weights(live)} == {kind}
        assert live.caption(lab.paths) == before


@on_each_device
def test_the_simulator_raises_where_the_device_would(kind):
    with simulated(kind) as device:
        tensor = torch.ones(2, device=kind)
        with pytest.raises(TypeError, match="numpy"):
            (tensor * 2)[:1].numpy()
        with pytest.raises(RuntimeError, match="one device"):
            tensor + torch.ones(2)
        with pytest.raises(RuntimeError, match="generator"):
            torch.rand(2, device=kind, generator=torch.Generator())
        assert (tensor.sum().item(), len(device.waits)) == (2, 1)
        if kind == "mps":
            with pytest.raises(TypeError, match="float64"):
                tensor.double()
        else:
            states, _ = torch.nn.LSTM(2, 2).to(kind).eval()(tensor[None])
            with pytest.raises(RuntimeError, match="training mode"):
                states.sum().backward()
    assert tensor.device.type == "cpu"


def test_a_runs_peak_memory_is_its_own(lab, tmp_path):
    peaks = [1000, 10**9]  # the last is an earlier run's
    with simulated("cuda"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "max_memory_allocated", lambda _: max(peaks))
        patch.setattr(torch.cuda, "reset_peak_memory_stats", lambda _: peaks.pop())
        run = lab.train("lstm", "ft", tmp_path / "run")
    assert lab.evaluate("lstm", run, device="cpu").declaration.costs.peak_memory == 1000


def test_a_buffer_too_large_for_mps_is_out_of_memory(lab, tmp_path):
    class Greedy(cicbench.Learner):
        def loss(self, model, batch):
            raise RuntimeError("Invalid buffer size: 48.00 GiB")

    with simulated("mps"), refused("ran out of memory", "batch_size"):
        lab.train("lstm", Greedy, tmp_path / "run")
