"""Runs, checkpoints and scores from before and after an edit to a user's code are told apart."""

import re
import sys

import pandas as pd
import pytest

import cicbench
from helpers import ROOT, cli, plan, refused, write

LEARNER = """
import os, cicbench, edited_helper

class Mine(cicbench.Learner):
    def start_task(self, model, lesson):
        if lesson.index == 1 and os.path.exists("stop"):
            raise KeyboardInterrupt
        self.strength = edited_helper.STRENGTH
"""


@pytest.fixture
def code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "edited_learner.py", LEARNER)
    write(tmp_path / "edited_helper.py", "STRENGTH = 1\n")
    write(tmp_path / "edited_decoder.py", (ROOT / "baselines/transformer.py").read_bytes())

    def append(module, text):
        with (tmp_path / f"edited_{module}.py").open("a") as file:
            file.write(f"\n{text}\n")

    yield append
    for module in ("learner", "helper", "decoder"):
        sys.modules.pop(f"edited_{module}", None)


@pytest.mark.usefixtures("jobs_in_this_process")
def test_a_sweep_notices_what_a_learner_imports_or_reads_but_no_comment(code, world, tmp_path):
    entry = {"learner": "edited_learner:Mine", "files": ["words.txt"], "settings": {"epochs": 1}}
    write(tmp_path / "words.txt", "one")
    cicbench.run_sweep(plan(tmp_path, world, [entry]), "out")
    code("learner", "# a comment")
    path = plan(tmp_path, world, [entry], seeds=[0, 1])
    assert cicbench.run_sweep(path, "out")["seeds"].tolist() == [2]
    code("helper", "STRENGTH = 2")
    write(tmp_path / "words.txt", "two")
    with refused("seed0 differs", "learner_digest (edited_helper)", "files (words.txt)"):
        cicbench.run_sweep(path, "out")


def test_a_stopped_run_resumes_after_a_comment_but_not_after_an_edit(
    code, train, evaluate, tmp_path
):
    stop = write(tmp_path / "stop", "")
    with pytest.raises(KeyboardInterrupt):
        train("edited_learner:Mine", epochs=1)
    stop.unlink()
    code("helper", "STRENGTH = 2")
    with refused("unfinished work", "learner_digest (edited_helper)"):
        train("edited_learner:Mine", epochs=1)
    write(tmp_path / "edited_helper.py", "STRENGTH = 1\n")
    write(tmp_path / "edited_learner.py", f"# a comment\n{LEARNER}")
    del sys.modules["edited_learner"], sys.modules["edited_helper"]
    assert evaluate(train("edited_learner:Mine", epochs=1)).name == "Mine"


def test_a_class_that_is_defined_again_is_another_entry(train, evaluate, tmp_path):
    def defined(strength):
        namespace = {"__name__": "__main__"}
        exec(
            LEARNER.replace(", edited_helper", "").replace("edited_helper.STRENGTH", strength),
            namespace,
        )
        return namespace["Mine"]

    first, same, other = (
        evaluate(train(defined(strength), f"run{seed}", seed, epochs=1))
        for seed, strength in enumerate(["1", "1  # again", "2"])
    )
    assert first.declaration.differences(same.declaration) == []
    with refused("both called 'Mine'", "learner_digest"):
        cicbench.build_leaderboard([first, other], tmp_path / "board")


@pytest.mark.parametrize("edit", ["WORDS.add('a')", "LOSS = torch.nn.HuberLoss(delta=2)"])
def test_a_notebooks_settings_are_in_a_metrics_signature_but_not_its_log(edit):
    notebook = {"__name__": "__main__"}
    cell = """
import cicbench, torch
WORDS, LOG, LOSS = set(), [], torch.nn.HuberLoss()
class Mine(cicbench.Metric):
    key = "mine"
    def statistics(self, hypotheses, references):
        LOG.append(1)
        return [len(WORDS) + LOSS.delta]
"""
    signatures = []
    for code in (cell, "", edit):
        exec(code, notebook)
        signatures.append(cicbench.score(["a"], ["a"], metrics=[notebook["Mine"]])["signature"])
    assert signatures[0] == signatures[1] != signatures[2]


def test_a_checkpoint_whose_code_has_changed(code, train, evaluate, world):
    run = train(decoder="edited_decoder:Transformer", epochs=1, layers=1)
    code("decoder", "# a comment")
    trained = evaluate(run, trust_code=True).declaration
    code("decoder", "Transformer.caption = lambda self, rows, *_: ['a shape'] * len(rows)")
    with refused("edited_decoder:Transformer has been edited", "--allow-changed-code"):
        evaluate(run, trust_code=True)
    caption = ["caption", run / "after-round.safetensors", next(world.glob("data/val2014/*"))]
    assert "--allow-changed-code" in cli(*caption, "--trust-code").stderr
    assert cli(*caption, "--trust-code", "--allow-changed-code").stdout.endswith("\ta shape\n")

    result = evaluate(run, trust_code=True, allow_changed_code=True)
    assert set(result.captions["text"]) == {"a shape"}
    ran = result.declaration
    assert ran.digests["trained_decoder_digest"] == trained.digests["decoder_digest"]
    assert ran.settings["decoder_digest"] != trained.settings["decoder_digest"]
    assert "decoder_digest (edited_decoder)" in ran.differences(trained)


class Short(cicbench.Metric):
    key = "short"

    def __init__(self, limit=5, pattern=None):
        self.limit, self.calls, self.seen = limit, 0, []

    def statistics(self, hypotheses, references):
        self.calls += 1
        self.seen.append(hypotheses.texts)
        return [len(tokens) < self.limit for tokens in hypotheses.tokens]


def test_a_metrics_arguments_are_in_its_signature_but_not_its_state(bench, result, world, tmp_path):
    def scored(metric):
        return cicbench.evaluate(bench, world / "result", metrics=[metric])

    used, changed = Short(5), Short(5)
    changed.limit = 7
    assert len({scored(each).signature for each in (used, used, Short(limit=5), Short)}) == 1
    unlike = [Short(5), Short(9), changed, Short(5, re.compile("a")), Short(5, re.compile("b"))]
    unlike += [Short(5, kind({word: [1]})) for kind in (pd.DataFrame, dict.keys) for word in "ab"]
    results = list(map(scored, unlike))
    assert len({each.signature for each in results}) == len(unlike)
    other = cicbench.evaluate(bench, world / "result", metrics=[Short(9)], name="other")
    with refused("has the metric short as of"):
        cicbench.build_leaderboard([results[0], other], tmp_path / "board")
