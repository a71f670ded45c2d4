"""What Windows does differently, as far as it can be tried elsewhere."""

import os
import subprocess
import sys
import tomllib
from pathlib import PureWindowsPath

import numpy as np
from packaging.requirements import Requirement

from cicbench.datasets.sources import shared_folders
from helpers import ROOT


def test_numpy_has_64_bit_integers_on_windows_too():
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    [numpy] = (each for each in map(Requirement, wanted) if each.name == "numpy")
    assert "1.26.4" not in numpy.specifier
    assert np.__version__ in numpy.specifier


def test_output_that_is_redirected_as_cp1252(entered, tmp_path):
    def printed(encoding):
        command = ["leaderboard", tmp_path / "a", tmp_path / "b", "--out", tmp_path / encoding]
        return subprocess.check_output(
            [sys.executable, "-m", "cicbench", *command],
            env=os.environ | {"PYTHONIOENCODING": encoding},
        ).decode(encoding)

    entered("café − 犬", out=tmp_path / "a")
    entered("b", out=tmp_path / "b")
    whole, narrow = printed("utf-8"), printed("cp1252")
    assert "café − 犬" in whole
    assert r"café - \u72ac" in narrow
    assert narrow.count("~") == whole.count("≈") > 0


def test_sources_on_two_drives():
    near = PureWindowsPath(r"C:\data\entities\Sentences\1.txt")
    others = [r"D:\data\entities\train.txt", r"C:\data\train.txt", r"C:\data\entities\train.txt"]
    assert [shared_folders(near, PureWindowsPath(other)) for other in others] == [0, 2, 3]
