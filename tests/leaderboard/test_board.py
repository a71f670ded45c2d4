import csv

import msgspec
import numpy as np
import pandas as pd
import pytest

import cicbench
from cicbench.evaluation.result import FLOOR_NAME
from helpers import cli, pets, refused


@pytest.fixture
def variant(result):
    """The shared result under another declaration, with its final BLEU-4 set."""

    def make(name, bleu4, track="reference", **declared):
        replace = msgspec.structs.replace
        summary = replace(result.summary, final=result.summary.final | {"bleu4": bleu4})
        declaration = replace(result.declaration, name=name, **declared)
        return replace(result, name=name, summary=summary, declaration=declaration, track=track)

    return make


def test_the_files_hold_the_results_numbers(world, result, tmp_path):
    assert "ft" in cli("leaderboard", world / "result", "--out", tmp_path / "board").stdout
    board = pd.read_csv(tmp_path / "board/leaderboard.csv").set_index("name")
    assert board.loc["ft", "bleu4"] == pytest.approx(sum(result.scores["bleu4"][2]) / 3)
    assert board.loc["ft", "forgetting"] == pytest.approx(result.summary.forgetting)
    assert board.loc[FLOOR_NAME, "cider"] == pytest.approx(result.floor.mean["cider"])
    assert board["meteor"].isna().all()
    cells = pd.read_csv(tmp_path / "board/per_task.csv").query("name == 'ft'")
    assert cells["cider"].to_numpy().reshape(3, 3) == pytest.approx(
        np.array(result.scores["cider"])
    )
    assert cells["forgetting"].dropna().tolist() == pytest.approx(result.summary.forgetting_by_task)
    assert (tmp_path / "board/stages.png").read_bytes().startswith(b"\x89PNG")


def test_ranks_are_within_tracks_and_seeds_are_pooled(variant, bench, tmp_path):
    results = [
        variant("a", 0.1, seed=0),
        variant("a", 0.3, seed=1, notes="again"),
        variant("b", 0.25),
        variant("tied", 0.25),
        variant("other encoder", 0.01, encoder="vit"),
        variant("pretrained", 0.9, "open"),
        variant("joint", 0.95, "unranked"),
        cicbench.evaluate_floor(bench),
    ]
    board = cicbench.build_leaderboard(results, tmp_path / "board").set_index("name")
    ranks = {"b": 1, "tied": 1, "a": 3, "other encoder": 1, "pretrained": 1, "joint": 0}
    assert list(board["rank"].fillna(0).items()) == [*ranks.items(), (FLOOR_NAME, 0)]
    assert board.loc["a", ["seeds", "bleu4", "bleu4_sd"]].tolist() == pytest.approx(
        [2, 0.2, 0.02**0.5]
    )


def test_what_cannot_share_a_board(variant, result, bench, tmp_path):
    for others, phrases in [
        ([result], ["both 'ft' with seed 0", "counts once"]),
        ([variant("ft", 0.1, seed=1, decoding="beam")], ["both called 'ft'", "differ in decoding"]),
        ([cicbench.evaluate_floor(bench, split="val")], ["test split", "val split"]),
        ([cicbench.evaluate_floor(pets(tmp_path))], ["synthetic-shapes (1:", "pets (1:"]),
    ]:
        with refused(*phrases):
            cicbench.build_leaderboard([result, *others], tmp_path / "board")
    with refused("Did you mean 'cider'"):
        cicbench.build_leaderboard([result], tmp_path / "board", rank_by="CIDEr-D")
    with refused("--meteor"):
        cicbench.build_leaderboard([result], tmp_path / "board", rank_by="meteor")
    assert not (tmp_path / "board").exists()


def test_names_stay_text(variant, tmp_path):
    names = ["=SUM(A1)", "-x", "<script>", "a|b", "$x^$", "../x", "[bold]"]
    results = [variant(name, -place) for place, name in enumerate(names)]
    cicbench.build_leaderboard(results, tmp_path / "board")
    with (tmp_path / "board/leaderboard.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows[:-1]] == ["'=SUM(A1)", "'-x", *names[2:]]
    assert rows[1]["bleu4"] == "-1.0"
    assert [path.name for path in tmp_path.iterdir()] == ["board"]
