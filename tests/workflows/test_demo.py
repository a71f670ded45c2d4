import pandas as pd
import pytest

import cicbench
from helpers import cli


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "out"
    return folder, cli("demo", "--out", folder).stdout


def test_it_ranks_the_four_learners(demo):
    board = pd.read_csv(demo[0] / "leaderboard/leaderboard.csv").dropna(subset="rank")
    assert sorted(board["name"]) == ["ewc", "ft", "lwf", "ratt"]
    assert all(phrase in demo[1] for phrase in ("ratt", str(demo[0]), "cicbench split flickr8k"))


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
