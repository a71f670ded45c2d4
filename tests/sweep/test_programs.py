"""Outside programs in a sweep, and the processes that a sweep starts."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

import cicbench
from cicbench.sweep import jobs, program
from cicbench.sweep.jobs import gpus_for
from helpers import cli, plan, refused, write

PROGRAM = """
import random, sys, tomllib
import cicbench

bench, out, seed, features, settings, split = sys.argv[1:]
bench, share = cicbench.load_benchmark(bench), tomllib.load(open(settings, "rb"))["share"]
cicbench.load_features(features, bench)
draw = random.Random(seed)
right = bench.captions(split).drop_duplicates("image_id")
texts = {row.image_id: row.text if draw.random() < share else "no" for row in right.itertuples()}
declared = {"name": "mine", "isolates_parameters": True, "settings": {"own": 1}}
entry = cicbench.SubmissionWriter(bench, out, split=split, **declared)
for task in bench:
    entry.add(task, texts)
"""
COMMAND = "python mine.py {bench} {out} {seed} {features} {settings} {split}"
WAITING = """
import pathlib, subprocess, time
child = subprocess.Popen(["sleep", "300"])
pathlib.Path("draft").write_text(f"{child.pid} {__import__('os').getpid()}")
pathlib.Path("draft").rename("started")
time.sleep(300)
"""


@pytest.mark.usefixtures("jobs_in_this_process")
def test_a_program_gets_seeds_tuning_and_paired_differences(world, tmp_path):
    folder = tmp_path / "a folder"
    write(folder / "mine.py", PROGRAM)
    entries = [
        {"command": COMMAND, "tune": {"share": [0.2, 0.9]}},
        {
            "command": COMMAND.replace("mine.py", "-m mine"),
            "name": "half",
            "settings": {"share": 0.5},
        },
    ]
    path = plan(folder, world, entries, seeds=[0, 1], baseline="half", settings={})
    summary = cicbench.run_sweep(path, folder / "out", workers=2).set_index("name")
    assert summary["seeds"].to_dict() == {"mine": 2, "half": 2}
    assert summary.loc["mine", "bleu4_difference_low"] > 0
    assert pd.read_csv(folder / "out/tuning.csv").query("picked")["setting"].item() == "share=0.9"
    declared = cicbench.load_result(folder / "out/order-1/results/mine-seed1").declaration
    assert (declared.seed, declared.settings["own"]) == (1, 1)
    assert declared.settings["sweep"]["settings"] == {"share": 0.9}

    assert "to do" not in cli("sweep", path, "--out", folder / "out", "--dry-run").stdout
    write(folder / "mine.py", f"{PROGRAM}print()")
    with refused("half-seed0 differs", "mine.py"):
        cicbench.run_sweep(path, folder / "out")


def test_a_failed_job_exits_non_zero_and_adds_to_its_log(world, tmp_path):
    path = plan(tmp_path, world, [{"command": "python -c 'raise SystemExit(3)' {out}"}])
    with refused("1 job failed", "exit status 3"):
        cicbench.run_sweep(path, tmp_path / "out")
    (job,) = tmp_path.glob("out/jobs/*.json")
    ((_, log),) = jobs.run_locally([job], workers=1)
    assert log.read_text().count("exit status 3") == 2
    with pytest.raises(SystemExit, match="exit status 3"):
        jobs.work(job)


def is_running(process_id):
    status = Path(f"/proc/{process_id}/status")
    return status.exists() and "zombie" not in status.read_text()


def test_sigterm_ends_the_jobs_and_what_they_started(world, tmp_path):
    write(tmp_path / "waiting.py", WAITING)
    path = plan(tmp_path, world, [{"command": "python waiting.py {out}"}])
    command = [sys.executable, "-m", "cicbench", "sweep", path, "--out", tmp_path / "out"]
    with subprocess.Popen(command) as sweep:
        while not (tmp_path / "started").exists():
            assert sweep.poll() is None
            time.sleep(0.1)
        started = (tmp_path / "started").read_text().split()
        assert all(map(is_running, started))
        sweep.terminate()
        assert sweep.wait(60) == 128 + signal.SIGTERM
    assert not any(map(is_running, started))


@pytest.fixture
def windows(monkeypatch):
    as_on_windows = SimpleNamespace(platform="win32", executable=sys.executable)
    for module in (jobs, program):
        monkeypatch.setattr(module, "sys", as_on_windows)


def test_a_backslash_escapes_only_outside_windows(request):
    def words(command):
        return program.Program(command, {}, ".", []).words

    assert words(r"sh my\ script.sh #1") == ["sh", "my script.sh", "#1"]
    request.getfixturevalue("windows")
    paths = [r"C:\envs\python.exe", r"my tools\new.py", "\\\\host\\data\\", r"{out}\a"]
    assert words("{} \"{}\" '{}' {}".format(*paths)) == paths


@pytest.mark.usefixtures("jobs_in_this_process")
@pytest.mark.parametrize("name", ["python", "python3", "tool", "./start"])
def test_a_program_is_found_without_the_systems_search(world, tmp_path, monkeypatch, name):
    """Windows searches by the parent's PATH and folder, and first beside the base interpreter."""
    expected = {
        "tool": write(tmp_path / "env/Scripts/tool", ""),
        "./start": write(tmp_path / "start", ""),
    }
    for path in expected.values():
        path.chmod(0o755)
    monkeypatch.setattr("sysconfig.get_path", lambda kind: str(tmp_path / "env" / kind.title()))

    def start(command, **_):
        raise OSError(f"started {command[0]} first")

    monkeypatch.setattr(program, "subprocess", SimpleNamespace(Popen=start))
    with pytest.raises(SystemExit) as ended:
        cicbench.run_sweep(plan(tmp_path, world, [{"command": name + " {out}"}]), tmp_path / "out")
    assert ended.value.code == f"started {expected.get(name, sys.executable)} first"


def test_a_stopped_sweep_ends_each_jobs_whole_tree_on_windows(windows, tmp_path, monkeypatch):
    """There, `terminate` kills a job at once, which then cannot stop its program."""
    write(tmp_path / "waiting.py", WAITING)
    taskkill = '#!/bin/sh\n[ "$1 $2 $3" = "/F /T /PID" ] && kill -9 "-$4"\n'
    write(tmp_path / "bin/taskkill", taskkill).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    scripts = {
        "quick": "until [ -e started ]; do sleep 0.05; done",
        "slow": f"exec {sys.executable} waiting.py",
    }

    def start(file, _):  # the session stands in for the tree that Windows keeps
        return subprocess.Popen(
            ["sh", "-c", scripts[file.name]], cwd=tmp_path, start_new_session=True
        )

    monkeypatch.setattr(jobs, "_start", start)
    running = jobs.run_locally([Path("quick"), Path("slow")], workers=2)
    next(running)
    started = (tmp_path / "started").read_text().split()
    assert all(map(is_running, started))
    running.close()
    deadline = time.monotonic() + 10
    while any(map(is_running, started)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("device", "visible", "expected"),
    [
        ("auto", None, ["0", "1"]),
        ("cuda", "5,3", ["5", "3"]),
        ("cuda:1", None, []),
        ("cpu", "0", []),
    ],
)
def test_the_gpus_that_workers_share(monkeypatch, device, visible, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    assert gpus_for(device) == expected


def test_workers_get_different_gpus(world, tmp_path, monkeypatch):
    monkeypatch.setattr("cicbench.sweep.run.gpus_for", lambda _: ["5", "3"])
    command = "sh -c 'echo $CUDA_VISIBLE_DEVICES > gpu{seed}; exit 1' {out}"
    path = plan(tmp_path, world, [{"command": command}], seeds=[0, 1])
    with refused("2 jobs failed"):
        cicbench.run_sweep(path, tmp_path / "out", workers=2)
    assert sorted(path.read_text() for path in tmp_path.glob("gpu?")) == ["3\n", "5\n"]
