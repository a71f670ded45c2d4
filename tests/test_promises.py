"""What users stored still opens. Never rewrite stored/: a new format gets a new folder."""

import os
import re
import shutil
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import cicbench
from cicbench.scoring.verification import Verifier
from cicbench.training.config import Config
from cicbench.training.settings import preset_file
from helpers import ROOT, after_tasks, cli, refused, write

STORED = ROOT / "tests/stored"


@pytest.mark.parametrize("folder", sorted(STORED.glob("format-*")), ids=lambda path: path.name)
@pytest.mark.slow
@pytest.mark.usefixtures("without_plots")
def test_stored_files_open_and_score_the_same(folder, tmp_path):
    bench, stored = (
        cicbench.load_benchmark(folder / "bench"),
        cicbench.load_result(folder / "result"),
    )
    again = cicbench.evaluate(bench, folder / "run", features=folder / "features", device="cpu")
    assert after_tasks(again).to_dict("list") == after_tasks(stored).to_dict("list")
    for key in stored.metrics:
        assert again.summary.final[key] == pytest.approx(stored.summary.final[key])
    assert (again.declaration, again.history) == (stored.declaration, stored.history)
    with Verifier([bench]) as verifier:
        verifier.verify(stored, "stored")
    assert cicbench.build_leaderboard([stored], tmp_path / "board")["rank"][0] == 1
    assert cicbench.load_features(folder / "features", bench).array("grid").shape == (96, 16, 16)
    run = shutil.copytree(folder / "run", tmp_path / "run")
    options = {"learner": "ratt", "config": folder / "run/settings.toml", "force": True}
    cicbench.train(bench, folder / "features", run, **options)
    then, now = (
        tomllib.loads((each / "submission.toml").read_text()) for each in (folder / "run", run)
    )
    keys = then.keys() - {"costs", "settings", "defaults"}
    assert {key: now[key] for key in keys} == {key: then[key] for key in keys}
    assert now["settings"].items() >= then["settings"].items()
    assert set(now["defaults"]) >= {*then.get("defaults", []), *now["settings"]} - {
        *then["settings"]
    }


def test_a_stored_compact_result_opens_with_the_full_ones_scores():
    full, compact = (
        cicbench.load_result(STORED / "format-3" / name) for name in ("result", "compact-result")
    )
    assert (compact.scores, compact.whole) == (full.scores, full.whole)
    with Verifier([cicbench.load_benchmark(STORED / "format-3/bench")]) as verifier:
        verifier.verify(compact, "stored")


@pytest.mark.slow
@pytest.mark.usefixtures("jobs_in_this_process")
def test_a_stored_sweep_goes_on_and_its_seeds_pool_with_new_ones(tmp_path, monkeypatch):
    """It has a user's learner and metric, and a program that a shell script starts."""
    folder = shutil.copytree(STORED / "format-3", tmp_path / "stored") / "sweep"
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    plan, runs = folder / "plan.toml", sorted(folder.glob("out/order-1/runs/*"))
    stored = pd.read_csv("out/summary.csv")
    shutil.rmtree(next(folder.glob("out/order-1/results/shrinking-*")))
    pd.testing.assert_series_equal(cicbench.run_sweep(plan, "out")["cider"], stored["cider"])
    assert sorted(folder.glob("out/order-1/runs/*")) == runs

    old = shutil.copytree(STORED / "format-3/sweep/out/order-1/results", tmp_path / "old")
    picked = pd.read_csv("out/tuning.csv").query("picked")["setting"].item()
    text = re.sub("tune = .*", f"settings = {{ {picked} }}", plan.read_text())
    write(plan, f"seeds = [0, 1]\n{text}")
    cicbench.run_sweep(plan, "out")
    assert len(list(folder.glob("out/order-1/runs/*"))) == len(runs) + 2
    frame = cicbench.results_frame([old, *folder.glob("out/order-1/results/*-seed1")])
    assert frame.groupby("name")["seed"].nunique().to_dict() == {"Shrinking": 2, "program": 2}

    for name in ("start.sh", "stored_helper.py"):
        write(folder / name, (folder / name).read_text() + "SCALE=2\n")
    with refused("files (start.sh)", "learner_digest (stored_helper)"):
        cicbench.run_sweep(plan, "out")


@pytest.mark.slow
@pytest.mark.usefixtures("jobs_in_this_process")
def test_a_stored_sweeps_orders_keep_their_images_and_are_reported_apart(tmp_path, monkeypatch):
    """Its second order has the incremental rule in reverse, as `--order` once applied it."""
    monkeypatch.chdir(shutil.copytree(STORED / "format-3/orders", tmp_path / "orders"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")

    def images(out):
        benches = (cicbench.load_benchmark(f"{out}/order-{n}/bench") for n in (1, 2))
        return [bench["cats"].image_ids("test") for bench in benches]

    def work():
        return {path: path.stat().st_mtime_ns for path in Path("out").glob("*/r*/*/*.json")}

    stored, stored_images, done = pd.read_csv("out/summary.csv"), images("out"), work()
    assert list(map(len, stored_images)) == [4, 8]  # the images of both pets go to the later task
    summary = cicbench.run_sweep("plan.toml", "out")
    assert summary["order"].tolist() == ["order-1", "order-2"]
    assert summary["cider"].tolist() == pytest.approx(stored["cider"][:2].tolist())
    assert work() == done

    for command in ("compare --baseline program", "report table --out t.md", "leaderboard --out b"):
        said = cli(*command.split(), "out")
        assert (said.exit_code, "different images" in said.stderr) == (1, True)
        folders = re.findall("^- (.*)", said.stderr, re.MULTILINE)
        assert folders == ["out/order-1", "out/order-2"]
    apart = [cicbench.report_table(folder)["cider"].item() for folder in folders]
    assert apart == pytest.approx(summary["cider"].tolist())

    fresh = cicbench.run_sweep("plan.toml", "fresh").set_index("order")["cider"]
    assert images("fresh") == [stored_images[0]] * 2
    assert fresh["mean"] == pytest.approx((fresh["order-1"] + fresh["order-2"]) / 2)

    write(Path("plan.toml"), "seeds = [0, 1]\n" + Path("plan.toml").read_text())
    summary = cicbench.run_sweep("plan.toml", "out")
    assert summary[["order", "seeds"]].to_numpy().tolist() == [["order-1", 2], ["order-2", 2]]
    assert (images("out"), work().items() > done.items()) == (stored_images, True)


def test_the_changelogs_config_restores_the_headline_preset_of_0_2():
    text = re.search("```toml\n(.*?)```", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.DOTALL)[1]
    now, then = preset_file("flickr8k-topics"), preset_file("flickr8k-topics-0.2")
    layers = [("the changelog", tomllib.loads(text))]
    for name in ("ft", "ewc", "lwf", "ratt", "adapters", "replay", "derpp", "joint"):
        assert Config(now, name, layers).table() == Config(then, name, []).table()
    stored = cicbench.load_result(STORED / "format-3/published-result").declaration
    assert not Config(now, "ewc", layers).spec("bfloat16", [], 0, None).differences(stored.spec)


def test_a_stored_sweep_keeps_the_preset_that_it_began_with(data, tmp_path):
    """The stored result is of EWC with 0.2.0's settings, and today's preset has others."""
    out = tmp_path / "out"
    shutil.copytree(STORED / "format-3/published-result", out / "order-1/results/ewc-seed0")
    lines = ['recipe = "flickr8k-topics"', 'features = "published:flickr8k-topics"']
    lines += ['precision = "auto"', 'entries = [{ learner = "ewc" }]']
    plan = write(tmp_path / "plan.toml", "\n".join(lines))
    for _ in range(2):
        summary = cicbench.run_sweep(plan, out, sources=[data / "flickr8k"])
        assert (summary["name"].tolist(), list(out.glob("*/runs/*"))) == (["ewc"], [])
    shutil.copy(preset_file("flickr8k-topics"), out / "preset-flickr8k-topics.toml")
    with refused("ewc.strength", "--redo-stale"):
        cicbench.run_sweep(plan, out, sources=[data / "flickr8k"])
