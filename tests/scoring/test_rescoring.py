"""Scoring a stored result again, and results of format 1 beside new ones."""

import json
import shutil

import msgspec
import numpy as np
import pandas as pd
import pytest

import cicbench
from helpers import ROOT, cli, pets, refused, write

OLD = ROOT / "tests/stored/format-1"


class Length(cicbench.Metric):
    key = "length"

    def statistics(self, hypotheses, references):
        return [len(tokens) for tokens in hypotheses.tokens]


def test_it_gives_what_evaluating_the_model_would(bench, world, run, result, tmp_path):
    again = cicbench.evaluate(bench, world / "result", tmp_path / "again", metrics=[Length])
    direct = tmp_path / "direct"
    cicbench.evaluate(bench, run, direct, features=world / "features", metrics=[Length])
    assert (again.source, again.declaration) == ("checkpoints", result.declaration)
    assert again.history == result.history is not None
    for path in direct.iterdir():
        assert path.read_bytes() == (tmp_path / "again" / path.name).read_bytes(), path.name


def test_it_keeps_its_split_and_its_other_metrics(bench, world, run, tmp_path):
    given = {"split": "val", "metrics": Length, "task_identity": False}
    first = cicbench.evaluate(bench, run, tmp_path / "a", features=world / "features", **given)
    cli("evaluate", world / "bench", tmp_path / "a", "--name", "new", "--out", tmp_path / "b")
    again = cicbench.load_result(tmp_path / "b")
    assert (again.name, again.declaration.name, again.split) == ("new", "new", "val")
    assert (again.scores, again.floor, again.signature) == (
        first.scores,
        first.floor,
        first.signature,
    )
    pd.testing.assert_frame_equal(again.statistics, first.statistics)


def test_what_cannot_be_scored_again(bench, world, result, tmp_path):
    for option, flag in [({"beam": 3}, "--beam"), ({"split": "val"}, "--split")]:
        with refused(flag):
            cicbench.evaluate(bench, world / "result", **option)
    with refused("belongs to synthetic-shapes"):
        cicbench.evaluate(pets(tmp_path), world / "result")
    cicbench.evaluate(bench, world / "result", tmp_path / "edited", metrics=[Length])
    captions = pd.read_parquet(path := tmp_path / "edited/captions.parquet")
    captions.assign(text="a cat").to_parquet(path)
    with refused("its length cannot be kept"):
        cicbench.evaluate(bench, tmp_path / "edited")
    assert cicbench.evaluate(bench, path.parent, metrics=[Length]).summary.final["length"] == 2


def test_format_1_reads_as_undefined_in_what_it_lacks():
    old = cicbench.load_result(OLD / "result")
    stored = json.loads((OLD / "result/result.json").read_text())
    assert list(old.metrics) == ["bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider"]
    assert stored["summary"]["final"].items() <= old.summary.final.items()
    assert (old.scores["similarity"], "meteor" in old.metrics) == ([[None] * 3] * 3, False)
    assert old.summary.final["image_use"] is None
    cider = np.array(stored["scores"]["cider"])
    stages = [cider[stage, : stage + 1].mean() for stage in range(3)]
    assert old.summary.mean_over_stages["cider"] == pytest.approx(np.mean(stages))


@pytest.mark.slow
@pytest.mark.usefixtures("without_plots")
def test_format_1_pools_with_new_results_and_stays_ranked(tmp_path):
    new = cicbench.evaluate(OLD / "bench", OLD / "result", metrics=[Length])
    seed = msgspec.structs.replace(new.declaration, seed=1)
    results = [
        OLD / "result",
        cicbench.Result(**msgspec.structs.asdict(new) | {"declaration": seed}),
    ]
    row = cicbench.build_leaderboard(results, tmp_path / "pooled", verify=OLD / "bench").iloc[0]
    assert (row["seeds"], row["identical_seeds"]) == (1, 1)
    assert row["bleu4"] == pytest.approx(new.summary.final["bleu4"])
    printed = cli("leaderboard", OLD / "result", "--out", tmp_path / "alone").stdout
    cells = next(line.split() for line in printed.splitlines() if line.startswith("1 "))
    assert [*cells[:4], cells[-1]] == ["1", "ratt", "1", f"{row['bleu4']:.4f}", "undefined"]
    assert "stored without it" in printed


def test_a_newer_format_is_refused(world, result, tmp_path):
    path = shutil.copytree(world / "result", tmp_path / "newer") / "result.json"
    write(path, json.loads(path.read_text()) | {"format": 99})
    with refused("from a newer cicbench"):
        cicbench.load_result(path.parent)


def test_a_result_is_not_taken_for_a_pretrained_models(bench, world, result):
    with refused("scores that model untrained", world / "result"):
        cicbench.evaluate(bench, world / "result", model="hf:any/model", images=world / "data")
