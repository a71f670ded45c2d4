import json
import pickle
import runpy
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

import cicbench
from helpers import (
    ROOT,
    TINY,
    TRANSFORMER,
    after_tasks,
    as_records,
    captions_of,
    cli,
    declared_track,
    refused,
    write,
)


def wrapped(path, device):
    """A user's factory, whose model captions image files as a run's checkpoint does."""
    return SimpleNamespace(caption=cicbench.load_captioner(path, device).caption, decoding="greedy")


def same_scores(one, other):
    return (one.scores, one.summary, one.forgotten) == (
        other.scores,
        other.summary,
        other.forgotten,
    )


@pytest.mark.parametrize(("learner", "decoder"), [("ratt", "lstm"), ("ft", "attention")])
def test_one_entry_by_three_routes(train, bench, world, tmp_path, learner, decoder):
    run = train(learner, decoder=decoder, epochs=4)
    as_run = cicbench.evaluate(bench, run, features=world / "features")
    for stage, rows in after_tasks(as_run).groupby("stage"):
        captions = dict(zip(rows["image_id"], rows["text"], strict=True))
        write(tmp_path / f"entry/after-{stage}.json", as_records(captions))
    write(tmp_path / "entry/submission.toml", 'name = "files"\nisolates_parameters = true')
    as_files = cicbench.evaluate(bench, tmp_path / "entry")
    as_model = cicbench.evaluate(bench, run, model=wrapped, images=world / "data")
    assert same_scores(as_run, as_files)
    assert same_scores(as_run, as_model)
    assert after_tasks(as_run).equals(as_model.captions)
    assert [r.source for r in (as_run, as_files, as_model)] == [
        "checkpoints",
        "captions",
        "checkpoints",
    ]


@pytest.mark.parametrize("decoder", ["lstm", TRANSFORMER])
def test_the_stage_before_is_the_model_that_training_began_with(
    train, evaluate, decoder, monkeypatch
):
    monkeypatch.syspath_prepend(ROOT)
    options = {"decoder": decoder, "epochs": 1, "seed": 3}
    result = evaluate(train(**options), trust_code=True)
    still = evaluate(train(out="still", learning_rate=1e-30, **options), trust_code=True)
    for task in result.tasks:
        assert captions_of(result, "before", task) == captions_of(still, "round", task)
    r, before = result.scores["bleu1"], result.before.scores["bleu1"]
    table = cicbench.report_table(result, columns="bleu1_forward_transfer")
    expected = (r[0][1] - before[1] + r[1][2] - before[2]) / 2
    assert table["bleu1_forward_transfer"].item() == pytest.approx(expected)


def test_random_weights_scores_are_not_shown(bench, world, run, result, board_of, tmp_path):
    given = ["--features", world / "features", "--out", tmp_path / "result"]
    printed = cli("evaluate", world / "bench", run, *given).stdout
    board_of(result)
    for text in (printed, (tmp_path / "board/README.md").read_text("utf-8")):
        assert "forward transfer" in text.lower()
        assert "before any task" not in text
    older = cicbench.evaluate(bench, run, model=wrapped, images=world / "data")
    assert (older.before, older.track) == (None, result.track)
    line = board_of([older, result]).loc["ft"]
    assert (line["seeds"], line["before"]) == (1, result.before.mean["bleu4"])


def test_the_outside_example_by_both_routes(bench, world, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    runpy.run_path("baselines/nearest_neighbour.py")["main"](
        world / "bench", world / "data", tmp_path / "out"
    )
    model = {"model": "baselines.nearest_neighbour:load", "images": world / "data"}
    as_files = cicbench.evaluate(bench, tmp_path / "out")
    assert same_scores(as_files, cicbench.evaluate(bench, tmp_path / "out", **model))
    assert as_files.summary.forgetting > 50
    assert as_files.track == "open"


def test_a_model_is_told_only_tasks_that_it_has_learned(bench, world, tmp_path):
    (tmp_path / "after-blocky").mkdir()
    told = []

    class Model:
        def caption(self, image_paths, task):
            told.append(task)
            return ["a shape"] * len(image_paths)

    cicbench.evaluate(bench, tmp_path, model=lambda path, device: Model(), images=world / "data")
    assert told == ["round", "blocky", "blocky"]
    Model.caption = lambda *_: ["only one"]
    with refused("given 16 images", "only one"):
        cicbench.evaluate(bench, tmp_path, model=lambda *_: Model(), images=world / "data")


def test_decoding_keeps_to_the_tasks_words(bench, result):
    for (stage, task), rows in after_tasks(result).groupby(["stage", "task"]):
        words = bench[min(bench[stage].index, bench[task].index)].vocabulary
        assert set(" ".join(rows["text"]).split()) <= set(list(words)[4:])


def test_one_checkpoint_gives_its_row(bench, world, run, result, tmp_path):
    path = shutil.copy(run / "after-pointed.safetensors", tmp_path / "best.safetensors")
    alone = cicbench.evaluate(bench, path, features=world / "features")
    assert alone.scores["bleu4"] == [[None] * 3, [None] * 3, result.scores["bleu4"][2]]
    assert (alone.name, alone.track, alone.summary.forgetting) == ("best", "unranked", None)


def rewrite(path, tensors=None, header=None):
    with safetensors.safe_open(path, "pt") as file:
        metadata = json.loads(file.metadata()["cicbench"]) | (header or {})
    content = safetensors.torch.load(path.read_bytes()) | (tensors or {})
    safetensors.torch.save_file(content, path, {"cicbench": json.dumps(metadata)})


@pytest.mark.parametrize(
    ("damage", "phrases"),
    [
        (lambda path: torch.save({"a": torch.ones(1)}, path), ["is a pickle", "--model"]),
        (lambda path: write(path, pickle.dumps([1])), ["is a pickle"]),
        (lambda path: write(path, path.read_bytes()[:-9]), ["cut off", "Submit"]),
        (lambda path: write(path, b""), ["cut off"]),
        (
            lambda path: safetensors.torch.save_file({"a": torch.ones(1)}, path),
            ["metadata", "--model"],
        ),
        (
            lambda path: rewrite(path, {"image.bias": torch.full([16], torch.nan)}),
            ["NaN", "image.bias"],
        ),
        (
            lambda path: rewrite(path, {"image.bias": torch.ones(3)}),
            ["[3] but should be float32 [16]"],
        ),
        (lambda path: rewrite(path, {"extra": torch.ones(3)}), ["extra", "should be absent"]),
        (lambda path: rewrite(path, header={"words": list("abcde")}), ["ids of no word"]),
        (lambda path: rewrite(path, header={"format": 99}), ["format 99", "Upgrade"]),
        (
            lambda path: rewrite(path, header={"benchmark": "coco", "fingerprint": "1:abc"}),
            ["coco (1:abc)", "synthetic-shapes (1:"],
        ),
        (lambda path: shutil.copy(path.with_stem("after-round"), path), ["renamed"]),
    ],
)
def test_bad_checkpoints(bench, world, run, tmp_path, damage, phrases):
    path = shutil.copytree(run, tmp_path / "run") / "after-blocky.safetensors"
    damage(path)
    with refused(path, *phrases):
        cicbench.check_submission(bench, path.parent, features=world / "features")


def test_a_checkpoint_past_the_limit(run, monkeypatch):
    monkeypatch.setattr("cicbench.checkpoints.checkpoint.MAX_CHECKPOINT_BYTES", 10)
    with refused("after-round.safetensors", "limit"):
        cicbench.load_captioner(run / "after-round.safetensors")


def test_features_that_do_not_fit(bench, world, run, tmp_path):
    folder = shutil.copytree(world / "features", tmp_path / "f")
    manifest = json.loads((folder / "features.json").read_text())
    lost = bench.images("test")["image_id"][0]
    for change, phrases in [
        ({"encoder": "resnet18"}, ["fixed-filters", "resnet18"]),
        ({"images": "blurred"}, ["original", "blurred"]),
        ({"dataset": "coco"}, ["coco", "synthetic-shapes"]),
        ({"image_ids": [i.replace(lost, "x") for i in manifest["image_ids"]]}, [f"image: {lost}"]),
    ]:
        write(folder / "features.json", manifest | change)
        with refused(folder, *phrases):
            cicbench.evaluate(bench, run, features=folder)
    with refused("Give --features"):
        cicbench.evaluate(bench, run)


def test_checkpoints_of_two_runs_are_no_entry(bench, world, train):
    one, other = train(out="one"), train(out="other", seed=1)
    shutil.copy(other / "after-pointed.safetensors", one)
    with refused("after-round", "after-pointed", "different runs"):
        cicbench.evaluate(bench, one, features=world / "features")


def test_other_imported_features_under_the_same_name(bench, tmp_path):
    for scale in (1, 2):
        np.savez(tmp_path / "f.npz", image_ids=np.arange(1, 193), features=np.eye(192) * scale)
        cicbench.import_features(bench, tmp_path / "f.npz", tmp_path / f"f{scale}", encoder="mine")
    run = cicbench.train(bench, tmp_path / "f1", tmp_path / "run", settings=TINY)
    result = cicbench.evaluate(bench, run, features=tmp_path / "f1")
    assert declared_track(result).track == "reference"
    with refused("f2 holds other numbers"):
        cicbench.evaluate(bench, run, features=tmp_path / "f2")


def test_a_model_that_declares_no_task_identity_is_not_told(bench, world, tmp_path):
    write(tmp_path / "after-pointed.pt", "")
    write(tmp_path / "submission.toml", "name = 'x'\ntask_identity = false")
    model = SimpleNamespace(caption=lambda paths, task: [f"told {task}"] * len(paths))
    result = cicbench.evaluate(bench, tmp_path, model=lambda *_: model, images=world / "data")
    assert set(result.captions["text"]) == {"told None"}
