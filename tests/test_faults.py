"""Each writing command, stopped at its steps on the disk. CICBENCH_FAULTS sets at how many."""

import errno
import itertools
import multiprocessing
import os
import random
import re
import shutil
import signal
import sys

import pytest

from cicbench.storage.formats import toml_bytes
from cicbench.storage.outputs import output_folder
from cicbench.storage.run_spec import RunSpec
from helpers import TINY, cli, refused, write

COMMANDS = {
    "split": "split {w}/recipe.toml --source {w}/data",
    "describe": "describe {w}/bench --images-only",
    "export": "export {w}/bench --format nlg-eval",
    "features": "features {w}/bench --images {w}/data --encoder fixed-filters --grid",
    "train": "train {w}/bench --features {w}/features --learner ewc --config {config}",
    "evaluate": "evaluate {w}/bench {w}/run --features {w}/features",
    "leaderboard": "leaderboard {w}/result",
}
STEPS = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir")


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def interrupt():
    raise KeyboardInterrupt


def fill_the_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


FAULTS = [kill, interrupt, fill_the_disk]


def with_fault(work, folder, fault=None, step=0):
    """Work in a process of its own, and give the number of steps that it took in the folder."""
    context = multiprocessing.get_context("fork")
    taken = context.RawValue("i", 0)

    def watch(event, arguments):
        path = str(arguments[0]) if event in STEPS else "/"
        if path.startswith(str(folder)) or not path.startswith("/"):  # rmtree gives bare names
            taken.value += 1
            if taken.value == step:
                fault()

    process = context.Process(target=lambda: (sys.addaudithook(watch), work()))
    process.start()
    process.join()
    assert fault or process.exitcode == 0
    return taken.value


def content(folder):
    paths = (path for path in folder.rglob("[!.]*") if path.is_file())
    found = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return {
        name: re.sub(rb"(seconds|peak_memory) = .*", b"", data)  # a run's costs vary
        for name, data in found.items()
        if not name.startswith("resume/")
    }


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("job", [None, RunSpec(facts={"seed": 0})])
def test_replacing_an_output_stopped_at_every_step(tmp_path, fault, job):
    out = tmp_path / "out"

    def make(text, force=True):
        with output_folder(out, "a run", force=force, job=job, writes=["a", "part"]) as folder:
            for name in ("a", "part/b"):
                write(folder / name, text)

    old, new = ({"a": text, "part/b": text} for text in (b"old", b"new"))
    make("old")
    steps = with_fault(lambda: make("new"), tmp_path)
    assert steps > 20
    for step in range(1, steps + 1):
        make("old")
        assert (content(out), os.listdir(tmp_path)) == (old, ["out"])  # noqa: PTH208
        with_fault(lambda: make("new"), tmp_path, fault, step)
        assert content(out) in (old, new) or not out.exists()
        with refused("already exists"):  # by now it is back, if it was between two renames
            make("never", force=False)
        assert content(out) in (old, new)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_stopped_command_spoils_nothing_and_runs_again(world, result, tmp_path, name):
    config = write(tmp_path / "c.toml", toml_bytes(TINY))
    arguments = [word.format(w=world, config=config) for word in COMMANDS[name].split()]
    folder, out = tmp_path / "outputs", tmp_path / "outputs/out"

    def command():
        assert cli(*arguments, "--out", out, "--force").exit_code == 0

    command()
    whole, steps = content(out), with_fault(command, folder)
    draw = random.Random(name)
    for fault in itertools.islice(
        itertools.cycle(FAULTS), int(os.environ.get("CICBENCH_FAULTS", 2))
    ):
        if draw.random() < 0.5:
            shutil.rmtree(out)
        with_fault(command, folder, fault, draw.randint(1, steps))
        assert not out.exists() or content(out) == whole
        command()
        assert (content(out), list(folder.iterdir())) == (whole, [out])


def test_a_read_only_output_is_not_replaced(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write anywhere
    with refused("read-only"), output_folder(tmp_path / "out", "a run", force=True):
        pass
