"""The boards in leaderboard/, against their results."""

import re

import pandas as pd
import pytest

import cicbench
from cicbench.leaderboard.paper import reported
from helpers import ROOT

BOARDS = ROOT / "leaderboard"


def without_pictures(path):
    """Plots differ in their bytes between releases of matplotlib."""
    return re.sub(r'"data:image/[^"]*"', "", path.read_text("utf-8"))


@pytest.mark.parametrize("results", sorted(BOARDS.glob("results/*")), ids=lambda path: path.name)
def test_each_board_verifies_and_is_up_to_date(results, real, java, tmp_path):
    committed, fresh = BOARDS / results.name, tmp_path / "board"
    bench = None if "coco" in results.name else real(results.name)  # ours has spliced captions
    board = cicbench.build_leaderboard(sorted(results.iterdir()), fresh, verify=bench)
    assert all("split:test" in signature for signature in board["signature"])
    assert board[["image_use", "similarity"]].notna().all(axis=None)
    assert not bench or "not verified" not in (fresh / "README.md").read_text("utf-8")
    assert {p.name for p in committed.iterdir()} == {p.name for p in fresh.iterdir()}
    for path in fresh.iterdir():
        if path.suffix == ".csv":
            pd.testing.assert_frame_equal(
                pd.read_csv(committed / path.name), pd.read_csv(path), rtol=1e-8
            )
        elif path.suffix in ((".md", ".tex", ".html") if bench else (".tex",)):
            assert without_pictures(committed / path.name) == without_pictures(path)


def test_of_the_entries_only_the_three_strings_are_unranked_and_none_is_marked():
    board = pd.read_csv(BOARDS / "flickr8k/leaderboard.csv").query("role == 'entry'")
    assert board["name"][board["rank"].isna()].tolist() == ["three-strings"]
    assert not board["little_image_use"].any()


def test_the_readme_repeats_the_board():
    board = pd.read_csv(BOARDS / "flickr8k/leaderboard.csv").set_index("name")
    readme = (ROOT / "README.md").read_text("utf-8")
    rows = re.findall(r"^\| `([^`]+)` \| \w+ \| ([-\d. |]+) \|$", readme, re.MULTILINE)
    assert len(rows) >= 4
    for name, cells in rows:
        line = board.loc[name]
        keys = ("bleu4", "image_use", "cider", "meteor", "similarity", "learning_score")
        scores = [f"{line[key]:.3f}" for key in keys]
        assert cells.split(" | ") == [f"{line['seeds']:.0f}", *scores, f"{line['forgetting']:z.0f}"]


def test_the_papers_page_has_the_figures_that_boards_compare_with():
    page = (BOARDS / "paper/README.md").read_text("utf-8")
    rows = re.findall(r"^\| \w+ \| (0\..*) \|$", page, re.MULTILINE)
    figures = [
        [figure for by_task in table.values() for figure in by_task[task].values()]
        for table in map(reported, ["coco-paper", "flickr30k-paper"])
        for task in table["ft"]
    ]
    assert [list(map(float, re.split(" [/|] ", row))) for row in rows] == figures
