import os
import re
import shutil
import subprocess
import sys
import time
import tomllib

import numpy as np
import pandas as pd
import pytest

import cicbench
from cicbench.sweep.run import Sweep
from helpers import (
    ROOT,
    SAVED_FORMS,
    TINY,
    cli,
    plan,
    refused,
    run_jobs_in_this_process,
    same_weights,
    write,
)

LEARNER = """
import os, pathlib, time, cicbench

class Failing(cicbench.Learner):
    def start_task(self, model, lesson):
        raise ValueError("out of luck")

class Waiting(cicbench.Learner):
    def start_task(self, model, lesson):
        if lesson.index == 1 and "SLURM_JOB_ID" in os.environ and not os.path.exists("waiting"):
            pathlib.Path("draft").write_text(os.environ["SLURM_JOB_ID"])
            os.rename("draft", "waiting")
            time.sleep(300)
"""


@pytest.fixture
def own_learners(tmp_path, monkeypatch):
    write(tmp_path / "swept_learners.py", LEARNER)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def slurm():
    if not os.environ.get("CICBENCH_TEST_SLURM"):
        pytest.skip("needs a Slurm of its own: run it under .ci/with-slurm")


@pytest.fixture(scope="module")
def swept(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    entries = [
        {},
        {"task_identity": False},
        {"name": "../x", "tune": {"learning_rate": [1e-7, 0.02]}},
    ]
    orders = [["round", "blocky", "pointed"], ["pointed", "round", "blocky"]]
    data = os.path.relpath(world / "data", folder)
    keys = {"sources": [data], "images": data, "encoder": "fixed-filters", "baseline": "ft"}
    keys["features_precision"] = "float32"
    path = plan(folder, world, entries, recipe=str(world / "recipe.toml"), orders=orders, **keys)
    with pytest.MonkeyPatch.context() as patch:
        run_jobs_in_this_process(patch)
        assert "../x" in cli("sweep", path, "--out", folder / "out").stdout
    return path, folder / "out"


def test_a_sweep_trains_as_train_does_and_shares_what_it_can(swept, bench, tmp_path):
    _, out = swept
    (features,) = out.glob("features-*")
    run = cicbench.train(bench, features, tmp_path / "run", settings=TINY)
    assert sorted(same_weights(run, each) for each in out.glob("order-1/runs/*")) == [False, True]
    board = pd.read_csv(out / "order-2/board/leaderboard.csv").set_index("name")
    assert board.loc[["ft", "ft-no-task"], "task_identity"].tolist() == [True, False]
    assert cicbench.load_result(out / "order-2/results/ft-seed0").tasks[0] == "pointed"
    assert sorted(path.name for path in out.parent.iterdir()) == ["out", "plan.toml"]


def test_only_the_best_setting_on_validation_is_scored_on_test(swept):
    _, out = swept
    tried = [cicbench.load_result(path) for path in out.glob("order-1/validation/*")]
    assert [each.split for each in tried] == ["val", "val"]
    best = max(tried, key=lambda each: each.summary.final["bleu4"])
    (tested,) = map(cicbench.load_result, out.glob("order-1/results/x-*"))
    assert tested.declaration.differences(best.declaration) == []
    assert tested.declaration.tuned == ["settings.learning_rate"]
    assert set(pd.read_csv(out / "tuning.csv").query("picked")["setting"]) == {"learning_rate=0.02"}


def test_the_summary_across_orders(swept):
    _, out = swept
    summary = pd.read_csv(out / "summary.csv").set_index(["order", "name"])
    ours, base = (
        pd.Series(
            cicbench.load_result(out / f"order-{n}/results/{name}-seed0").summary.final["cider"]
            for n in (1, 2)
        )
        for name in ("ft-no-task", "ft")
    )
    line = summary.loc["mean", "ft-no-task"]
    assert (line["cider"], line["cider_difference"]) == pytest.approx(
        (ours.mean(), (ours - base).mean())
    )
    # The same run under another name. Its orders count as runs, but in one order it has no test.
    bounds = summary.xs("../x", level="name")[["bleu4_difference_low", "bleu4_difference_high"]]
    assert bounds.loc["mean"].tolist() == [0, 0]
    assert bounds.loc["order-1"].isna().all()


@pytest.mark.usefixtures("jobs_in_this_process")
def test_results_are_kept_without_their_runs_unless_the_plan_has_changed(swept, tmp_path):
    path, out = swept
    copy = shutil.copytree(out, tmp_path / "out", ignore=shutil.ignore_patterns("runs", "feat*"))
    assert "to do" not in cli("sweep", path, "--out", copy, "--dry-run").stdout
    cicbench.run_sweep(path, copy)
    assert (copy / "summary.csv").read_text() == (out / "summary.csv").read_text()
    assert not [*copy.glob("*/runs"), *copy.glob("feat*")]
    changed = write(tmp_path / "plan.toml", path.read_text().replace("epochs = 2", "epochs = 3"))
    with refused("ft-seed0 differs", "epochs"):
        cicbench.run_sweep(changed, copy)


@pytest.mark.usefixtures("jobs_in_this_process")
def test_automatic_precision_follows_the_hardware_and_keeps_results(world, tmp_path, monkeypatch):
    out = tmp_path / "out"
    for seeds, found in (([0], "float32"), ([0, 1], "bfloat16")):
        choose = "cicbench.training.context.choose_precision"
        monkeypatch.setattr(choose, lambda name, _, found=found: {"auto": found}[name])
        cicbench.run_sweep(plan(tmp_path, world, [{}], precision="auto", seeds=seeds), out)
    results = map(cicbench.load_result, sorted(out.glob("order-1/results/*")))
    assert [each.declaration.costs.precision for each in results] == ["float32", "bfloat16"]
    with refused("ft-seed1 differs", "precision"):
        cicbench.run_sweep(plan(tmp_path, world, [{}], seeds=[0, 1]), out)


def test_a_dry_run_gives_each_orders_tasks(swept, tmp_path):
    listed = cli("sweep", swept[0], "--out", tmp_path / "out", "--dry-run")
    assert "The tasks of order-2 are pointed, round, blocky." in listed.stderr


@pytest.mark.usefixtures("jobs_in_this_process")
def test_a_stale_result_is_reported_before_any_tuning(world, tmp_path):
    entries = [{"learner": "ratt", "task_identity": False, "tune": {"strength": [1, 2]}}]
    out = tmp_path / "out"
    cicbench.run_sweep(plan(tmp_path, world, entries), out, workers=2)
    before = sorted(out.rglob("*"))
    changed = plan(tmp_path, world, entries, settings=TINY | {"epochs": 1})
    assert "ratt-no-task-seed0 differs" in cli("sweep", changed, "--out", out, "--dry-run").stderr
    with refused("ratt-no-task-seed0 differs", "epochs"):
        cicbench.run_sweep(changed, out)
    assert sorted(out.rglob("*")) == before


@pytest.mark.usefixtures("jobs_in_this_process")
def test_results_of_features_that_were_replaced_are_stale(bench, world, tmp_path):
    def replace_features(last_row):
        features = np.eye(192)
        features[-1] = last_row
        np.savez(tmp_path / "f.npz", image_ids=np.arange(1, 193), features=features)
        cicbench.import_features(bench, tmp_path / "f.npz", tmp_path / "f", encoder="x", force=True)

    replace_features(0.5)
    path = plan(tmp_path, world, [{}], features="f")
    cicbench.run_sweep(path, tmp_path / "out")
    replace_features(0.7)
    with refused("ft-seed0 differs", "in features"):
        cicbench.run_sweep(path, tmp_path / "out")
    shutil.rmtree(tmp_path / "out/order-1/results")
    assert len(cicbench.run_sweep(path, tmp_path / "out")) == 1
    assert len(list(tmp_path.glob("out/order-1/runs/*"))) == 2


def test_images_that_changed_after_they_were_encoded(swept, world, tmp_path):
    path, out = swept
    data = shutil.copytree(world / "data", tmp_path / "data")
    one, other = sorted(data.glob("val2014/*"))[:2]
    shutil.copy(one, other)
    with refused("1 image file", other.name):
        cicbench.run_sweep(path, out, images=data)


def test_jobs_are_processes_with_logs_and_a_failed_one_stops_no_other(
    world, tmp_path, own_learners, train
):
    path = plan(tmp_path, world, [{"learner": "swept_learners:Failing"}, {}], device="cpu")
    with refused("1 job failed", "Failing, seed 0", "out of luck"):
        cicbench.run_sweep(path, "out", workers=2)
    assert pd.read_csv("out/summary.csv")["name"].tolist() == ["ft"]
    (run,) = tmp_path.glob("out/order-1/runs/ft-*")
    assert same_weights(run, train())
    log = (tmp_path / f"out/jobs/order-1-{run.name}.log").read_text()
    assert "on cpu, with 1 thread, in float32" in log
    assert "epoch 1" in log


@pytest.mark.usefixtures("jobs_in_this_process")
def test_learners_of_one_name_and_edited_ones_are_told_apart(world, tmp_path, own_learners):
    for module in ("swept_one", "swept_two"):
        write(tmp_path / f"{module}.py", f"NAME = {module!r}\n{LEARNER}")
    entries = [{"name": key, "learner": f"swept_{key}:Waiting"} for key in ("one", "two")]
    (order,) = Sweep(plan(tmp_path, world, entries), "out").orders
    assert len(order.jobs(tried=())) == 2
    path = plan(tmp_path, world, entries[:1])
    cicbench.run_sweep(path, "out")
    write(tmp_path / "swept_one.py", f"EDITED = True\n{LEARNER}")
    with refused("one-seed0 differs", "learner_digest"):
        cicbench.run_sweep(path, "out")


def test_nothing_that_a_plan_asks_for_is_dropped(world, tmp_path):
    entry = {"learner": "ewc", "settings": {"ewc": {"strength": 5}}, "tune": {"strength": [1, 9]}}
    (order,) = Sweep(plan(tmp_path, world, [entry]), "out").orders
    assert [it.candidate.config.learner.settings.strength for it in order.trials()] == [1, 9]
    with refused("views = 4", "has 0"):
        cicbench.run_sweep(plan(tmp_path, world, [{}], views=4), tmp_path / "out")
    with refused("features_precision = bfloat16", "has float32"):
        cicbench.run_sweep(
            plan(tmp_path, world, [{}], features_precision="bfloat16"), tmp_path / "out"
        )


@pytest.mark.parametrize(
    ("entries", "keys", "phrases"),
    [
        ([{"learner": "rat"}], {}, ["entry 1", "Did you mean 'ratt'"]),
        ([{}, {"tune": {"epoch": [1]}}], {}, ["entry 2", "Did you mean 'epochs'"]),
        ([{"tune": {"epochs": [1, -1]}}], {}, ["entry 1", ">= 0"]),
        ([{"seed": 1}], {}, ["Did you mean 'seeds'"]),
        ([{}, {}], {}, ["two entries are called 'ft'"]),
        ([{}], {"seeds": [1, 1]}, ["1 is twice"]),
        ([{}], {"baseline": "ftt"}, ["Did you mean 'ft'"]),
        ([{"learner": "ft", "command": "x {out}"}], {}, ["only one of `learner`, `command`"]),
        ([{"command": "python mine.py"}], {}, ["entry 1", "needs {out}"]),
        ([{"command": "x {out} {seeds}"}], {}, ["Did you mean 'seed'"]),
        ([{"command": "x '{out}"}], {}, ["stray quote"]),
        ([{"command": "x {out} }"}], {}, ["stray quote or brace"]),
        ([{"command": "x {out}"}], {"seeds": [0, 1]}, ["needs {seed}"]),
        ([{"command": "x {out}", "settings": {"a": 1}}], {}, ["needs {settings}"]),
        ([{"command": "x {out} {settings}", "tune": {"a": [1, 2]}}], {}, ["needs {split}"]),
        ([{}], {"recipe": "coco", "orders": [["food"]]}, ["each task once"]),
        ([{"files": ["absent.txt"]}], {}, ["entry 1", "absent.txt, which does not exist"]),
        ([{"init": "run{seed}/last"}], {}, ["`init` names", "run0/last"]),
        ([{"command": "x {out}", "init": "last"}], {}, ["only for a `learner`"]),
    ],
)
def test_a_wrong_plan_is_refused_before_any_work(world, tmp_path, entries, keys, phrases):
    with refused("plan.toml", *phrases):
        cicbench.run_sweep(plan(tmp_path, world, entries, **keys), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_option_may_replace_a_plans_key(world, tmp_path):
    listing = ["--out", tmp_path / "out", "--dry-run"]
    path = plan(tmp_path, world, [{}], encoder="fixed-filters")
    assert cli("sweep", path, *listing, "--images", world / "data").exit_code == 0
    keys = {"recipe": str(world / "recipe.toml"), "images": "data", "encoder": "fixed-filters"}
    path = plan(tmp_path, world, [{}], **keys)
    assert cli("sweep", path, *listing, "--features", world / "features").exit_code == 0


@pytest.mark.parametrize("option", ["--source", "--images", "--features"])
def test_stored_work_does_not_stand_in_for_a_mistyped_option(swept, option):
    said = cli("sweep", swept[0], "--out", swept[1], option, "mistyped").stderr
    assert "mistyped does not exist" in said


@pytest.mark.usefixtures("jobs_in_this_process")
def test_an_entry_may_be_trained_with_no_task(bench, world, tmp_path):
    entries = [
        {"task_identity": False},
        {"train_task_identity": False},
        {"name": "same", "settings": {"train_task_identity": False}, "task_identity": False},
    ]
    out = tmp_path / "out"
    for _ in range(2):
        cicbench.run_sweep(plan(tmp_path, world, entries), out)
    declared = (cicbench.load_result(path).declaration for path in out.glob("order-1/results/*"))
    assert {each.name: (each.trained_with_task, each.task_identity) for each in declared} == {
        "ft-no-task": (True, False),
        "ft-trained-no-task": (False, False),
        "same": (False, False),
    }
    run = cicbench.train(
        bench, world / "features", tmp_path / "run", settings=TINY, task_identity=False
    )
    assert sorted(same_weights(run, each) for each in out.glob("order-1/runs/*")) == [False, True]


@pytest.mark.usefixtures("jobs_in_this_process")
def test_an_entry_may_start_from_a_checkpoint(bench, world, train, tmp_path):
    first = train(epochs=1) / "after-round.safetensors"
    init = shutil.copy(first, tmp_path / "start0.safetensors")
    out, path = tmp_path / "out", plan(tmp_path, world, [{"init": "start{seed}.safetensors"}])
    cicbench.run_sweep(path, out)
    warm = cicbench.train(bench, world / "features", tmp_path / "warm", settings=TINY, init=init)
    assert same_weights(warm, *out.glob("order-1/runs/*"))
    cicbench.run_sweep(plan(tmp_path, world, [{"init": str(first)}]), out)
    shutil.copy(warm / first.name, init)
    for entry in ({"init": init.name}, {}):
        with refused("ft-seed0 differs", "init_digest"):
            cicbench.run_sweep(plan(tmp_path, world, [entry]), out)


@pytest.mark.usefixtures("jobs_in_this_process")
def test_results_tell_how_their_features_were_encoded(world, tmp_path):
    keys = {"recipe": str(world / "recipe.toml"), "sources": [str(world / "data")]}
    keys |= {"images": str(world / "data"), "encoder": "fixed-filters", "image_size": 32}

    def sweep(**changed):
        path = plan(tmp_path, world, [{}], **keys | {"features_precision": "float32"} | changed)
        cicbench.run_sweep(path, tmp_path / "out")

    sweep()
    (features,) = tmp_path.glob("out/features-*")
    assert cicbench.load_features(features, world / "bench").encoder == "fixed-filters.32px"
    shutil.rmtree(features)
    sweep(features_precision="auto")
    assert not list(tmp_path.glob("out/features-*"))
    with refused("ft-seed0 differs", "encoder"):
        sweep(image_size=64)
    with refused("ft-seed0 differs", "features_precision"):
        sweep(features_precision="bfloat16")


@pytest.mark.parametrize("board", ["flickr8k-topics", "rsicd", "flickr8k", "mixed"])
def test_the_published_plans_accept_the_published_results(board, data, tmp_path):
    names = {"rsicd": ["rsicd"], "flickr8k": ["flickr8k", "flickr30k"]}
    names["flickr8k-topics"] = ["flickr8k"]
    sources = names.get(board, names["rsicd"] + names["flickr8k"])
    options = [part for name in sources for part in ("--source", data / name)]
    shutil.copytree(ROOT / "leaderboard/results" / board, tmp_path / "order-1/results")
    listed = cli(
        "sweep", ROOT / f"baselines/{board}.toml", "--out", tmp_path, "--dry-run", *options
    )
    assert listed.exit_code == 0, listed.stderr
    on_test = [line for line in listed.stdout.splitlines() if ", on test" in line]
    assert len(on_test) > 10
    # Results on validation are not published, so a tuned entry would be tuned again.
    assert all("done" in line or "after tuning" in line for line in on_test)


def test_sources_that_are_not_there_are_named(world, tmp_path):
    keys = {"recipe": str(world / "recipe.toml"), "sources": ["nowhere"], "images": "nowhere"}
    with refused(tmp_path / "nowhere", "--source"):
        cicbench.run_sweep(plan(tmp_path, world, [{}], **keys), tmp_path / "out")


def test_a_folder_of_the_users_is_left_alone(world, tmp_path):
    write(tmp_path / "out/summary.csv", "mine")
    with refused("not the folder of a sweep", "summary.csv"):
        cicbench.run_sweep(plan(tmp_path, world, [{}]), tmp_path / "out")


# The plan of `mixed` needs its base model's files, so only the test above takes it.
@pytest.mark.parametrize(
    "path",
    [path for path in sorted(ROOT.glob("baselines/*.toml")) if path.stem != "mixed"],
    ids=lambda path: path.stem,
)
def test_the_published_plans_list_their_jobs_with_no_data(path, tmp_path):
    done = cli("sweep", path, "--out", tmp_path / "out", "--dry-run")
    plan = tomllib.loads(path.read_text("utf-8"))
    seeds = sum(len(entry.get("seeds", plan.get("seeds", [0]))) for entry in plan["entries"])
    assert done.stdout.count(", on test") == seeds * len(plan.get("orders", [None]))
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("jobs_in_this_process")
@pytest.mark.parametrize("interruption", ["requeue", "pre-emption"])
def test_an_interrupted_job_on_slurm_goes_on(world, tmp_path, own_learners, slurm, interruption):
    path = plan(tmp_path, world, [{"learner": "swept_learners:Waiting"}])
    command = [sys.executable, "-m", "cicbench", "sweep", path, "--out", "slurm", "--slurm"]
    inside_a_job = {"SLURM_MEM_PER_CPU": "1", "SLURM_MEM_PER_NODE": "1"}  # srun refuses these
    hiding_it = {"SQUEUE_STATES": "PENDING", "SQUEUE_PARTITION": "urgent", "SQUEUE_NAMES": "other"}
    with subprocess.Popen(command, env=os.environ | inside_a_job | hiding_it) as sweep:
        while not (tmp_path / "waiting").exists():
            assert sweep.poll() is None
            time.sleep(0.2)
        job = (tmp_path / "waiting").read_text()
        with refused("still in Slurm's queue", f"scancel {job}"):
            cicbench.run_sweep(path, "slurm", slurm=True)
        urgent = ["sbatch", "--partition=urgent", "--cpus-per-task=2", "--wrap=true"]
        requeue = ["scontrol", "requeue", job]
        subprocess.run(requeue if interruption == "requeue" else urgent, check=True)
        cicbench.run_sweep(path, "local")
        assert sweep.wait(240) == 0
    logs = [log.read_text() for log in tmp_path.glob("slurm/jobs/*_log.err")]
    assert len(logs) == (1 if interruption == "requeue" else 2)
    assert "Resuming round after epoch 2" in "".join(logs)
    for name in ("summary.csv", "order-1/board/per_task.csv"):
        assert (tmp_path / "slurm" / name).read_text() == (tmp_path / "local" / name).read_text()


def test_failures_on_slurm(world, tmp_path, own_learners, slurm):
    with refused("1 job failed", "out of luck"):
        failing = plan(tmp_path, world, [{"learner": "swept_learners:Failing"}])
        cicbench.run_sweep(failing, "failing", slurm=True)
    (log,) = tmp_path.glob("failing/jobs/*_log.err")
    shown = subprocess.check_output(["scontrol", "show", "job", log.name.split("_")[0]], text=True)
    assert "JobState=FAILED" in shown

    for wrong, phrase in [
        ({"partiton": "x"}, "partiton"),
        ({"partition": "x"}, "refused a job"),
        ({"time": "04:00:00"}, "in minutes"),
    ]:
        with refused("plan.toml, slurm", phrase):
            cicbench.run_sweep(plan(tmp_path, world, [{}], slurm=wrong), "wrong", slurm=True)


@pytest.mark.parametrize(
    ("asked", "cores"),
    [
        ({}, ["2", "2"]),
        ({"gres": "gpu:1"}, ["4", "2"]),
        ({"additional_parameters": {"gpus-per-task": 1}}, ["4", "2"]),
        ({"gres": "gpu:1", "cpus_per_task": 3}, ["3", "3"]),
        ({"gpus_per_task": 1, "cpus_per_gpu": 6}, []),  # sbatch refuses both kinds of cores
    ],
)
def test_encoding_on_a_gpu_of_slurm_gets_cores_to_decode_images(
    world, tmp_path, monkeypatch, asked, cores
):
    from cicbench.sweep.slurm import Slurm

    fakes = {
        "sbatch": f'cat "$1" >> {tmp_path}/scripts; echo Submitted batch job 1',
        "srun": "",
        "squeue": "",
    }
    for name, line in fakes.items():
        write(tmp_path / "bin" / name, f"#!/bin/sh\n{line}\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(time, "sleep", lambda _: None)
    sweep = Sweep(plan(tmp_path, world, [{}], threads=2, slurm=asked), tmp_path / "out")
    files = [tmp_path / "features-0123abcd.json", tmp_path / "order-1-ft-0123abcd-seed0.json"]
    assert [file for file, _ in Slurm(sweep.plan)(files)] == files
    assert re.findall(r"--cpus-per-task=(\d+)", (tmp_path / "scripts").read_text()) == cores


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_plan_saved_another_way(world, tmp_path, form):
    path = plan(tmp_path, world, [{"name": "Café für zwei"}])
    write(path, SAVED_FORMS[form](path.read_text("utf-8")))
    assert "Café für zwei" in cli("sweep", path, "--out", tmp_path / "out", "--dry-run").stdout
