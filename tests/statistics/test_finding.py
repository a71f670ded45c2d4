"""Which results a folder stands for."""

import shutil

import pytest

import cicbench
from helpers import cli, refused, write


def found(*results):
    frame = cicbench.report_table(results)
    return dict(zip(frame["name"], frame["seeds"], strict=True))


def test_results_are_found_at_any_depth(entered, tmp_path):
    deep = tmp_path / "deep"
    entered("ewc", out=deep / "ewc")
    entered("lwf", out=deep / "ewc/more/lwf")
    for seed in range(2):
        entered("ft", seed=seed, out=deep / f"ft/seed{seed}")
    entered("linked", out=tmp_path / "elsewhere")
    (deep / "link").symlink_to(tmp_path / "elsewhere")
    (deep / "ft/loop").symlink_to(deep)
    write(deep / "another program/result.json", {"accuracy": 1})
    assert found(deep) == {"ewc": 1, "lwf": 1, "ft": 2, "linked": 1}


def test_a_result_that_is_found_twice_counts_once(entered, tmp_path):
    result = entered("ft", out=tmp_path / "all/ft")
    shutil.copytree(tmp_path / "all/ft", tmp_path / "all/backup/ft")
    given = tmp_path / "all", tmp_path / "all/ft", tmp_path / "all/../all/ft", result, result
    assert found(*given) == {"ft": 1}
    assert cicbench.results_frame(given).equals(cicbench.results_frame(result))


@pytest.mark.parametrize(
    "place",
    [
        *("ft.partial", "demo.partial/results/ft", ".ft.cicbench-replaced"),
        *("set-aside/1/order-1/results/ft", "order-1/validation/ft"),
    ],
)
def test_unfinished_replaced_and_tuning_work_is_not_searched(entered, tmp_path, place):
    entered("old", out=tmp_path / "old")
    shutil.copytree(tmp_path / "old", tmp_path / "sweep" / place)
    with refused("has no finished result"):
        found(tmp_path / "sweep")
    entered("ft", out=tmp_path / "sweep/order-1/results/ft-seed0")
    assert found(tmp_path / "sweep") == {"ft": 1}
    assert found(tmp_path / "sweep" / place) == {"old": 1}


@pytest.mark.parametrize("damaged", ["result.json", "statistics.parquet"])
def test_a_damaged_result_is_not_passed_over(entered, tmp_path, damaged):
    for name in ("ewc", "ft"):
        entered(name, out=tmp_path / "all" / name)
    (tmp_path / "all/ft" / damaged).unlink()
    with refused(tmp_path / "all/ft" / damaged):
        found(tmp_path / "all")


def test_what_a_glob_matches_beside_the_results_is_skipped(entered, board_of, tmp_path):
    for name in ("ewc", "ft"):
        entered(name, out=tmp_path / "results" / name)
    entered("ft", 0.25, seed=1, out=tmp_path / "results/set-aside/1/ft")
    board_of(tmp_path / "results", "results/board")
    write(tmp_path / "results/notes.txt", "mine")
    (tmp_path / "results/x.partial").mkdir()
    matched = sorted(tmp_path.glob("results/*"))
    assert found(*matched) == {"ewc": 1, "ft": 1}
    said = cli("compare", *matched, "--baseline", "ft").stderr
    assert all(name in said for name in ("notes.txt", "x.partial", "board", "set-aside"))
    assert cli("leaderboard", *matched, "--out", matched[0], "--force").exit_code == 0
    with refused("lwf does not exist"):
        found(*matched, tmp_path / "results/lwf")
    with refused("has no finished result"):
        found(*matched[:1], *matched[3:])
    write(tmp_path / "results/ewc/result.json", "")
    with refused("ewc/result.json"):
        found(*matched)


def test_published_rows_by_board_entry_or_folder():
    printed = cli("compare", "published:mixed", "--baseline", "ft", "--entries", "ewc").stdout
    assert "over 3 seeds" in printed
    assert found("published:mixed/ft", "published:mixed/adapters-seed1") == {"ft": 3, "adapters": 1}
    assert cicbench.load_result("published:mixed/ft").declaration.seed == 0
    for given, phrase in [
        ("published:rscid", "flickr8k-topics, mixed, rsicd"),
        ("published:mixed/..", "adapters, adapters-no-task, ewc"),
        ("published:mixed", "is a whole board"),
    ]:
        with refused(phrase):
            cicbench.load_result(given)
