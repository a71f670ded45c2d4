"""Outside programs in a sweep, and the processes that a sweep starts."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch

import cicbench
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


def test_a_failed_job_exits_non_zero(world, tmp_path):
    path = plan(tmp_path, world, [{"command": "python -c 'raise SystemExit(3)' {out}"}])
    with refused("1 job failed", "exit status 3"):
        cicbench.run_sweep(path, tmp_path / "out")
    (job,) = tmp_path.glob("out/jobs/*.json")
    assert subprocess.run([sys.executable, "-m", "cicbench.sweep.jobs", job]).returncode == 1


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
