"""Runs, checkpoints and scores from before and after an edit to a user's code are told apart."""

import re
import shutil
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


def test_classes_with_no_source_never_pool_silently(train, evaluate):
    def defined(strength):
        namespace = {"__name__": "__main__"}
        exec(
            LEARNER.replace(", edited_helper", "").replace("edited_helper.STRENGTH", strength),
            namespace,
        )
        return namespace["Mine"]

    results = [evaluate(train(defined(str(n)), f"run{n}", n, epochs=1)) for n in range(2)]
    with refused("both called 'Mine'", "learner_digest"):
        cicbench.report_table(results)


ACTING = """
class Acting(Mine):
    def task_tensors(self, model):
        return {"bias": model.image.bias}

    def use_task(self, model, tensors, task):
        model.image.bias.copy_(tensors[task]["bias"])
"""


@pytest.mark.usefixtures("jobs_in_this_process")
def test_a_harmless_edit_is_declared_once_and_a_further_edit_stops_the_sweep(code, world, tmp_path):
    def sweep(seeds, **options):
        entry = {"learner": "edited_learner:Acting", "settings": {"epochs": 1}}
        return cicbench.run_sweep(plan(tmp_path, world, [entry], seeds=seeds), "out", **options)

    code("learner", ACTING)
    sweep([0])
    code("learner", "class Variant(Acting): pass")
    with refused("seed0 differs", "edited_learner", "--redo-stale", "--allow-changed-code"):
        sweep([0])
    sweep([0], allow_changed_code=True)
    shutil.rmtree("out/order-1/results")  # its checkpoints are then scored under the new code
    assert sweep([0, 1])["seeds"].tolist() == [2]
    assert len(list(tmp_path.glob("out/order-1/runs/*"))) == 2
    assert cicbench.report_table(shutil.copytree("out/order-1/results", "copy"))["seeds"][0] == 2
    code("helper", "STRENGTH = 2")
    with refused("seed0 differs", "seed1 differs", "edited_helper"):
        sweep([0, 1])


@pytest.mark.usefixtures("jobs_in_this_process")
def test_a_file_that_a_setting_names_is_an_input(code, world, tmp_path):
    code("learner", "import dataclasses")
    code("learner", "Mine.Settings = dataclasses.make_dataclass('Settings', [('words', str)])")
    entry = {"learner": "edited_learner:Mine", "settings": {"epochs": 1, "words": "words.txt"}}
    write(tmp_path / "words.txt", "one")
    cicbench.run_sweep(plan(tmp_path, world, [entry]), "out")
    write(tmp_path / "words.txt", "two")
    with refused("seed0 differs", "inputs (words.txt)"):
        cicbench.run_sweep(plan(tmp_path, world, [entry], seeds=[0, 1]), "out")


LISTED = """
class Listed(cicbench.Metric):
    key = "listed"

    def statistics(self, hypotheses, references):
        return [len(open("words.txt").read().split())] * len(hypotheses.texts)
"""


@pytest.mark.usefixtures("jobs_in_this_process")
def test_a_plans_own_files_keep_two_versions_of_a_metric_apart(code, world, tmp_path):
    def sweep(names, **options):
        entries = [{"name": name, "settings": {"epochs": 1}} for name in names]
        keys = {"metrics": ["edited_learner:Listed"], "files": ["words.txt"]}
        return cicbench.run_sweep(plan(tmp_path, world, entries, **keys), "out", **options)

    code("learner", LISTED)
    write(tmp_path / "words.txt", "one")
    sweep("a")
    write(tmp_path / "words.txt", "one two")
    with refused("a-seed0 differs", "words.txt"):
        sweep("ab")
    assert sweep("ab", redo_stale=True)["listed"].tolist() == [2, 2]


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
