"""What other machines do differently, as far as it can be tried on Linux."""

import errno
import fcntl
import gc
import importlib.metadata
import os
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import filelock
import numpy as np
import pytest
import torch
from packaging.requirements import Requirement

import cicbench
from cicbench.demo import run as demo
from cicbench.devices import choose_precision
from cicbench.files import acquire_lock
from cicbench.models.batches import to_device
from cicbench.storage.outputs import output_folder
from helpers import ROOT, TINY, refused


@pytest.mark.parametrize(
    ("name", "too_old"),
    [
        ("numpy", "1.26.4"),  # it has 32-bit integers on Windows
        ("spacy", "3.8.0"),  # it does not import with NumPy 2
        ("filelock", "3.29.0"),  # it has no lease
    ],
)
def test_lower_bounds(name, too_old):
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    [found] = (each for each in map(Requirement, wanted) if each.name == name)
    assert too_old not in found.specifier
    assert importlib.metadata.version(name) in found.specifier


@pytest.mark.slow
def test_output_that_is_redirected_as_cp1252(entered, tmp_path):
    def printed(encoding):
        command = ["leaderboard", tmp_path / "a", tmp_path / "b", "--out", tmp_path / encoding]
        return subprocess.check_output(
            [sys.executable, "-m", "cicbench", *command],
            env=os.environ | {"PYTHONIOENCODING": encoding},
        ).decode(encoding)

    for seed in range(2):
        entered("café − 犬", seed=seed, out=tmp_path / f"a/{seed}")
        entered("b", seed=seed, out=tmp_path / f"b/{seed}")
    whole, narrow = printed("utf-8"), printed("cp1252")
    assert "café − 犬" in whole
    assert r"café \u2212 \u72ac" in narrow
    assert narrow.count(r"\u2248") == whole.count("≈") > 0


@pytest.mark.parametrize(("device", "waits"), [("cuda", False), ("mps", True), ("cpu", True)])
def test_only_a_copy_to_cuda_does_not_wait(monkeypatch, device, waits):
    monkeypatch.setattr(torch.Tensor, "to", lambda *_, non_blocking=False: not non_blocking)
    assert to_device(np.zeros(1), torch.device(device)) is waits


@pytest.mark.slow
def test_the_demo_renames_no_folder_that_has_a_mapped_file(tmp_path, monkeypatch):
    """Windows would refuse."""
    renamed, rename = [], os.rename

    def as_on_windows(folder, target):
        assert f"{folder}/" not in Path("/proc/self/maps").read_text()
        renamed.append(Path(folder).name)
        return rename(folder, target)

    monkeypatch.setattr(os, "rename", as_on_windows)
    monkeypatch.setattr(demo, "LEARNERS", ["ft"])
    monkeypatch.setattr(demo, "SETTINGS", TINY | {"epochs": 1})
    gc.disable()  # a map must not wait for the collector to close it
    try:
        demo.run_demo(tmp_path / "demo")
    finally:
        gc.enable()
    assert {"features.partial", "demo.partial"} <= set(renamed)


def test_bfloat16_is_chosen_only_where_the_processor_has_it(monkeypatch):
    has_it = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    can_tell, cpu = hasattr(torch.cpu, "get_capabilities"), torch.device("cpu")
    assert choose_precision("auto", cpu) == ("bfloat16" if has_it and can_tell else "float32")
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    assert choose_precision("auto", cpu) == "float32"


@pytest.mark.parametrize("has_bfloat16", [False, True])
@pytest.mark.parametrize("stored", ["float32", "bfloat16"])
def test_new_images_are_encoded_in_bfloat16_only_if_the_hardware_has_it(
    stored, has_bfloat16, world, monkeypatch
):
    monkeypatch.setattr("cicbench.devices.has_bfloat16", lambda device: has_bfloat16)
    method = cicbench.Features(world / "features").method.replace("float32", stored)
    assert cicbench.load_encoder(method, "cpu").precision == (stored if has_bfloat16 else "float32")


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK])
def without_flock(request, monkeypatch):
    def flock(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr("cicbench.files.LEASE_SECONDS", 1)


@pytest.mark.slow
@pytest.mark.usefixtures("without_flock")
def test_with_no_flock_a_lock_is_held_only_while_its_job_lives(tmp_path):
    lock = acquire_lock(tmp_path / "lock")
    with pytest.raises(filelock.Timeout):
        acquire_lock(tmp_path / "lock")
    # What a killed job leaves on another node, whose processes cannot be seen from here.
    marker = Path(lock.lock_file)
    left = marker.read_text().replace(socket.gethostname(), "another-node")
    assert "another-node" in left
    lock.release()
    marker.write_text(left)
    lock = acquire_lock(tmp_path / "lock")
    assert "another-node" not in marker.read_text()
    lock.release()


@pytest.mark.slow
@pytest.mark.usefixtures("without_flock")
def test_with_no_flock_an_output_has_one_writer_and_leaves_no_lock(tmp_path):
    out = tmp_path / "out"
    with (
        output_folder(out, "a run"),
        refused("Another cicbench", ".out.cicbench-lock.lease"),
        output_folder(out, "a run"),
    ):
        pass
    assert list(tmp_path.iterdir()) == [out]
