"""Training, resuming and evaluating on a GPU. These skip where there is none."""

import itertools

import pytest
import torch

import cicbench
import tiny_models
from helpers import TINY, weights

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]

LEARNERS = [
    *("ft", "ewc", "lwf", "ratt", "replay", "derpp", "adapters", "joint"),
    *("gfr", "magmax", "nscl", "si", "separate"),
]


def train(bench, world, out, learner, precision="float32", **settings):
    options = {"learner": learner, "device": "cuda", "precision": precision}
    return cicbench.train(bench, world / "features", out, settings=TINY | settings, **options)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_a_run_learns_and_scores_alike_on_the_cpu(learner, precision, bench, world, tmp_path):
    run = train(bench, world, tmp_path / "run", learner, precision, epochs=16)
    on_gpu, on_cpu = (
        cicbench.evaluate(bench, run, features=world / "features", device=device)
        for device in ("cuda", "cpu")
    )
    assert on_gpu.scores["bleu4"][0][0] > 0.4
    assert (on_gpu.captions["text"] == on_cpu.captions["text"]).mean() > 0.95
    assert on_gpu.declaration.costs.device == torch.cuda.get_device_name()


@pytest.mark.parametrize("learner", ["ewc", "ratt", "adapters", "gfr", "nscl", "si", "magmax"])
def test_a_stopped_run_resumes(learner, bench, world, tmp_path, monkeypatch):
    whole = weights(train(bench, world, tmp_path / "whole", learner, batch_size=1000))
    steps, step = itertools.count(), torch.optim.Adam.step

    def stop_once(optimizer):
        if next(steps) == 3:
            raise KeyboardInterrupt
        step(optimizer)

    monkeypatch.setattr(torch.optim.Adam, "step", stop_once)
    with pytest.raises(KeyboardInterrupt):
        train(bench, world, tmp_path / "run", learner, batch_size=1000)
    resumed = weights(train(bench, world, tmp_path / "run", learner, batch_size=1000))
    torch.testing.assert_close(resumed, whole, atol=1e-3, rtol=1e-3)


def test_a_pretrained_model_from_images(bench, world, tmp_path):
    name, features = f"hf:{tiny_models.tiny_smolvlm(bench, tmp_path / 'tiny')}", tmp_path / "tokens"
    cicbench.extract_features(bench, world / "data", features, encoder=name, device="cuda")
    options = {"decoder": name, "learner": "olora", "settings": {"learning_rate": 0.02}}
    run = cicbench.train(bench, features, tmp_path / "run", device="cuda", **options)
    result = cicbench.evaluate(bench, run, features=features, device="cuda")
    assert result.summary.final["bleu1"] > result.before.mean["bleu1"]
