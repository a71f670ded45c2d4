"""The demo, as it runs from an installed wheel."""

import os
import re
import subprocess
import sys

import pandas as pd
import pytest

import cicbench
from helpers import ROOT


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder into which a wheel of this checkout is installed."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        "site",
    ]
    subprocess.run([*install, *folder.glob("*.whl")], cwd=folder, check=True)
    return folder / "site"


def run_installed(site, *arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(site), "OMP_NUM_THREADS": "1"} | variables
    command = [site / "bin/cicbench", *arguments]
    return subprocess.check_output(command, cwd=site.parent, env=environment, text=True)


@pytest.fixture(scope="module")
def demo(installed):
    folder = installed.parent / "out"
    return folder, run_installed(installed, "demo", "--out", folder)


def test_the_wheel_has_the_whole_package_and_nothing_else(installed):
    def files(folder):
        paths = (folder / "cicbench").rglob("*.*")
        return {path.relative_to(folder) for path in paths if path.suffix != ".pyc"}

    published = ROOT / "leaderboard/results"
    rows = {"cicbench/published" / path.relative_to(published) for path in published.rglob("*.*")}
    assert files(installed) == files(ROOT / "benchmark") | rows
    compared = ["published:rsicd/ft", "published:rsicd/ratt", "--baseline", "ratt"]
    assert "BLEU-4 difference from ratt" in run_installed(installed, "compare", *compared)
    assert {path.name.partition("-")[0] for path in installed.iterdir()} == {"bin", "cicbench"}
    version = re.search("^version: (.*)", (ROOT / "CITATION.cff").read_text("utf-8"), re.M)[1]
    assert run_installed(installed, "--version") == f"cicbench {version}\n"


def test_shell_completion(installed):
    typed = {"COMP_WORDS": "cicbench evaluate --no-t", "COMP_CWORD": "2"}
    answer = run_installed(installed, _CICBENCH_COMPLETE="bash_complete", **typed)
    assert answer == "plain,--no-task-identity\n"


def test_it_ranks_the_four_learners(demo):
    board = pd.read_csv(demo[0] / "leaderboard/leaderboard.csv").dropna(subset="rank")
    assert sorted(board["name"]) == ["ewc", "ft", "lwf", "ratt"]
    assert board["rank"].tolist() == [1, 2, 3, 4]
    assert board["bleu4"].is_monotonic_decreasing
    assert board["name"].iloc[0] == "ratt"
    forgetting = board.set_index("name")["forgetting"]
    assert forgetting["ratt"] < 1 < 20 < forgetting["ft"]
    assert all(phrase in demo[1] for phrase in ("ratt", str(demo[0]), "split flickr8k-topics"))


def test_fine_tuning_learns_each_task_and_then_forgets_it(demo):
    result = cicbench.load_result(demo[0] / "results/ft")
    for task in (0, 1):
        learned, final = result.scores["bleu4"][task][task], result.scores["bleu4"][2][task]
        assert learned > max(0.9, result.floor.scores["bleu4"][task] + 0.2)
        assert final < 0.8 * learned


def test_all_that_it_writes_is_marked_synthetic(demo):
    files = [path for path in demo[0].rglob("*") if path.is_file() and path.name != ".cicbench"]
    unmarked = {
        path.name for path in files if b"synthetic" not in path.name.encode() + path.read_bytes()
    }
    assert unmarked == {"pooled.npy", "grid.npy"}  # bare arrays, which features.json describes
