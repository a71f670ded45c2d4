"""Pretrained captioners, the stage before any task, and no task identity."""

import runpy
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import cicbench
from helpers import (
    PETS,
    PETS_RECIPE,
    REFERENCE_TRACK,
    ROOT,
    TINY,
    cli,
    declared_track,
    first_references,
    pets,
    refused,
    write,
)
from tiny_models import tiny_gpt2


def test_the_pretrained_example_by_both_routes(bench, world, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    folders = [world / "bench", world / "features", tmp_path / "out"]
    arguments = [*folders, "--base", tiny_gpt2(bench, tmp_path / "tiny"), "--epochs", 4]
    runpy.run_path("baselines/gpt2_lora.py")["main"](list(map(str, arguments)))
    as_files = cicbench.evaluate(bench, tmp_path / "out")
    model = {"model": "baselines.gpt2_lora:load", "images": world / "data"}
    as_model = cicbench.evaluate(bench, tmp_path / "out", **model)
    assert as_files.captions.equals(as_model.captions)
    assert (as_files.summary, as_files.before) == (as_model.summary, as_model.before)
    assert (as_model.name, as_model.source) == ("tiny-lora", "checkpoints")
    assert declared_track(as_model).track == "open"
    assert as_model.captions.groupby("stage")["text"].agg(tuple).nunique() == 4


def test_the_pretrained_example_with_a_half_precision_base(bench, world, tmp_path):
    base = tiny_gpt2(bench, tmp_path / "tiny", "bfloat16")
    arguments = [world / "bench", world / "features", tmp_path / "out", "--base", base]
    runpy.run_path(ROOT / "baselines/gpt2_lora.py")["main"](list(map(str, arguments)))
    result = cicbench.evaluate(bench, tmp_path / "out")
    assert result.captions.groupby("stage")["text"].agg(tuple).nunique() > 1
    assert (result.declaration.pretraining, result.label) == ("unknown", result.name)


@pytest.mark.usefixtures("without_plots")
def test_the_stage_before_is_beside_the_matrix(entered, tmp_path):
    plain, with_before = entered("a", 1), entered("b", 1, before=0.5)
    assert (with_before.scores, with_before.summary) == (plain.scores, plain.summary)
    before = with_before.before.mean["bleu4"]
    assert 0.3 < before < 0.7
    board = cicbench.build_leaderboard([plain, with_before], tmp_path / "board").set_index("name")
    assert board["gain"].dropna().to_dict() == pytest.approx({"b": 1 - before})
    cells = pd.read_csv(tmp_path / "board/per_task.csv").query("stage == 'before'")
    assert cells["bleu4"].tolist() == pytest.approx(with_before.before.scores["bleu4"])


def test_an_untouched_model_is_not_ranked(entered):
    result = entered("frozen", 1, before=1)
    assert (result.track, result.summary.forgetting) == ("unranked", 0)
    assert result.summary.final["bleu4"] == result.before.mean["bleu4"]


def test_the_stage_before_needs_every_task(bench, tmp_path):
    entry = cicbench.SubmissionWriter(bench, tmp_path / "entry")
    with refused("The predictions before", "16 of the 16", "pointed"):
        entry.add("before", dict(list(first_references(bench).items())[:32]))


def test_seen_images_are_marked_in_every_output(entered, world, tmp_path):
    result = entered("big", pretraining_saw_images=True, out=tmp_path / "result")
    assert "saw_images:yes" in result.signature
    outputs = [
        cli("evaluate", world / "bench", tmp_path / "entry0", "--out", tmp_path / "again").stdout,
        cli("leaderboard", tmp_path / "result", "--out", tmp_path / "board").stdout,
    ]
    files = [path for path in (tmp_path / "board").glob("[!.]*") if path.suffix != ".png"]
    outputs += [path.read_text("utf-8") for path in files]
    assert len(outputs) == 13
    line_break = r"\\{}"  # in a heading of table.tex
    assert all("(saw the images)" in text.replace(line_break, " ") for text in outputs)


def trained_on_pets(folder, rows, recipe, **settings):
    bench = pets(folder, rows, recipe)
    ids = bench.images()["image_id"].tolist()
    looks = [[1.0, 0] if key in ("1.jpg", "2.jpg") else [0, 1.0] for key in ids]
    np.savez(folder / "f.npz", image_ids=ids, features=looks)
    features = cicbench.import_features(bench, folder / "f.npz", folder / "features", encoder="x")
    run = cicbench.train(bench, features, folder / "run", settings=TINY | {"epochs": 20} | settings)
    return [
        cicbench.evaluate(bench, run, features=features, task_identity=told)
        for told in (True, False)
    ]


@pytest.mark.usefixtures("without_plots")
def test_with_one_task_its_identity_is_worth_nothing(tmp_path):
    recipe = PETS_RECIPE.replace('\n[[tasks]]\nname = "dogs"\n', "")
    told, untold = trained_on_pets(tmp_path, PETS, recipe)
    assert told.scores["bleu1"][0][0] > 0
    assert (told.scores, told.summary) == (untold.scores, untold.summary)
    assert told.captions.equals(untold.captions)
    assert (untold.name, declared_track(untold).track, untold.declaration.task_identity) == (
        "ft-no-task",
        "open",
        False,
    )
    assert untold.signature == f"{told.signature}|task_identity:no"
    assert len(cicbench.build_leaderboard([told, untold], tmp_path / "board")) == 3


def test_a_later_tasks_word_reaches_an_earlier_tasks_image_only_without_identity(tmp_path):
    rows = [row for row in PETS if row[3] != "val"]
    told, untold = (
        set(" ".join(result.captions.query("stage == 'dogs' and task == 'cats'")["text"]).split())
        for result in trained_on_pets(tmp_path, rows, PETS_RECIPE, first_task_epochs=3)
    )
    cats, dogs = (set(task.vocabulary) for task in pets(tmp_path, rows))
    assert "dog" in untold & (dogs - cats)
    assert told and told <= cats


def test_an_outside_model_gets_none_and_mixed_images(bench, world, tmp_path):
    write(tmp_path / "after-pointed.pt", "")
    calls = []
    model = SimpleNamespace(
        caption=lambda paths, task: calls.append((paths, task)) or [""] * len(paths)
    )
    cicbench.evaluate(
        bench, tmp_path, model=lambda *_: model, images=world / "data", task_identity=False
    )
    ((paths, task),) = calls
    owners = bench.images("test").set_index("file_name")["task"]
    assert task is None
    assert len({owners[f"val2014/{path.name}"] for path in paths[:16]}) == 3


def test_caption_files_cannot_lose_their_task(bench, tmp_path):
    entry = cicbench.SubmissionWriter(bench, tmp_path / "entry", **REFERENCE_TRACK)
    entry.add("round", first_references(bench))
    with refused("cannot change the caption files"):
        cicbench.evaluate(bench, entry.path, task_identity=False)
