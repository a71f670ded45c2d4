"""A quick look at a few images of each task."""

from types import SimpleNamespace

import pytest

import cicbench
from helpers import cli, coco_oracle, first_references, refused


def test_it_scores_those_images_alone(bench, run, result, evaluate):
    quick = evaluate(run, limit=5)
    assert set(quick.captions.groupby(["stage", "task"]).size()) == {5}
    assert len(quick.captions.merge(result.captions)) == len(quick.captions)

    task = bench[0]
    rows = quick.captions.query("stage == task == @task.name")
    references = [task.references("test")[key] for key in rows["image_id"]]
    expected = coco_oracle(references, [text.split() for text in rows["text"]])
    for key in ("bleu4", "cider"):
        assert quick.scores[key][0][0] == pytest.approx(expected[key], abs=1e-6)


def test_it_says_so_and_cannot_go_on_a_board(bench, world, tmp_path):
    entry = cicbench.SubmissionWriter(bench, tmp_path / "entry", name="mine")
    for task in bench:
        entry.add(task, first_references(bench))
    said = cli("evaluate", world / "bench", entry.path, "--limit", 2, "--out", tmp_path / "quick")
    assert "unranked (it is a quick look at 2 images of each task)" in said.output
    again = cicbench.evaluate(bench, tmp_path / "quick")
    assert (again.limit, "|limit:2" in again.signature) == (2, True)
    with refused("quick look", "without --limit"):
        cicbench.build_leaderboard([tmp_path / "quick"], tmp_path / "board")
    with refused("quick look"):
        cicbench.create_study(tmp_path / "quick", tmp_path / "quick", world, tmp_path / "study")


def test_a_users_model_is_shown_only_those_images(bench, world, run):
    def load(path, device):
        return SimpleNamespace(caption=cicbench.load_captioner(path, device).caption)

    given = {"model": load, "images": world / "data"}
    assert len(cicbench.evaluate(bench, run, limit=2, **given).captions) == 2 * len(bench) ** 2
