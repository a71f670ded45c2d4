"""A user's own metric, whether it behaves or not."""

import json
import math
import sys

import numpy as np
import pandas as pd
import pytest

import cicbench
from cicbench.metrics.description import check_key
from cicbench.metrics.registry import BUILT_IN
from cicbench.scoring.signature import signature_fields
from helpers import ODD_NAMES, cli, plan, refused, write

CODE = '''
import numpy as np

import cicbench

class Spread(cicbench.Metric):
    """The standard deviation of the captions' lengths, which is no mean."""

    key, name, higher_is_better = "spread", "spread of lengths", False

    def statistics(self, hypotheses, references):
        length = np.array([len(text) for text in hypotheses.texts])
        return {"length": length, "square": length**2}

    def pool(self, sums, images):
        return np.sqrt(sums["square"] / images - (sums["length"] / images) ** 2)
'''
SPREAD = "own_metric:Spread"


@pytest.fixture
def code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield write(tmp_path / "own_metric.py", CODE)
    sys.modules.pop("own_metric", None)


@pytest.fixture
def scored(code, entered, bench, tmp_path):
    """Two RESULT folders that have the metric."""
    for name, share in (("half", 0.5), ("most", 0.9)):
        entered(name, share, out=tmp_path / name)
        cicbench.evaluate(bench, tmp_path / name, tmp_path / name, metrics=[SPREAD], force=True)
    return [tmp_path / "half", tmp_path / "most"]


def rewrite(code, text):
    write(code, text)
    del sys.modules["own_metric"]


def test_it_has_a_matrix_intervals_and_forgetting(scored):
    result = cicbench.load_result(scored[0])
    spread = result.captions.groupby(["stage", "task"])["text"].agg(
        lambda t: t.str.len().std(ddof=0)
    )
    matrix = spread.unstack().loc[result.tasks, result.tasks].to_numpy()
    assert result.scores["spread"] == pytest.approx(matrix)
    rise = 100 * (matrix[2, :2].sum() / matrix.diagonal()[:2].sum() - 1)  # here a rise is a loss
    assert result.summary.forgetting_by_metric["spread"] == pytest.approx(rise)
    low, high = result.summary.intervals["spread"]
    assert low < result.summary.final["spread"] < high + 0.5
    assert signature_fields(result.signature)["spread"].startswith("v1,")


def test_a_board_needs_none_of_its_code_and_imports_none(scored, code, entered, world, tmp_path):
    rewrite(code, "raise SystemExit('imported')")
    entered("lacks it", out=tmp_path / "lacks")
    given = [*scored, tmp_path / "lacks", "--verify", world / "bench", "--rank-by", "spread"]
    ran = cli("leaderboard", *given, "--out", tmp_path / "board")
    assert "spread of lengths was not verified, for lack of its code" in ran.stdout
    assert f"--metric {SPREAD}" in ran.stderr
    board = pd.read_csv(tmp_path / "board/leaderboard.csv").set_index("name")
    assert board["rank"].dropna().to_dict() == {"most": 1, "half": 2}
    assert board.loc["most", "spread"] < board.loc["half", "spread"]
    assert math.isnan(board.loc["lacks it", "spread"])
    summary = cicbench.load_result(scored[0]).summary
    bounds = board.loc["half", ["spread_low", "spread_high"]].tolist()
    assert bounds == pytest.approx(summary.intervals["spread"])
    line = pd.read_csv(tmp_path / "board/per_metric.csv").set_index(["name", "metric"])
    bounds = line.loc[("half", "spread"), ["forgetting_low", "forgetting_high"]].tolist()
    assert bounds == pytest.approx(summary.forgetting_intervals["spread"])
    assert cicbench.evaluate(world / "bench", scored[0]).summary == summary


@pytest.mark.parametrize(
    ("table", "column"), [("statistics", "spread.square"), ("resamples", "spread.floor")]
)
def test_it_is_verified_once_the_user_names_it(scored, bench, tmp_path, table, column):
    given = {"verify": bench, "metrics": [SPREAD], "force": True}
    cicbench.build_leaderboard(scored, tmp_path / "board", **given)
    assert "not verified" not in (tmp_path / "board/README.md").read_text("utf-8")
    frame = pd.read_parquet(path := scored[0] / f"{table}.parquet")
    frame.loc[5, column] = 7
    frame.to_parquet(path)
    with refused(f"another {column}"):
        cicbench.build_leaderboard(scored, tmp_path / "board", **given)


def test_scores_from_before_and_after_an_edit_are_not_mixed(scored, code, bench, tmp_path):
    rewrite(code, CODE.replace("len(text)", "len(text.split())").replace('"square"', '"squares"'))
    again = cicbench.evaluate(bench, scored[1], metrics=[SPREAD])
    assert [name for name in again.statistics if "." in name] == ["spread.length", "spread.squares"]
    with refused("half has the metric spread as of", f"--metric {SPREAD}"):
        cicbench.build_leaderboard([scored[0], again], tmp_path / "board")
    with refused("the metric is now"):
        cicbench.build_leaderboard(scored, tmp_path / "board", verify=bench, metrics=[SPREAD])


@pytest.mark.usefixtures("jobs_in_this_process")
def test_a_sweep_picks_the_lowest_if_lower_is_better(code, world, tmp_path):
    entries = [{"tune": {"learning_rate": [1e-7, 0.02]}}]
    path = plan(tmp_path, world, entries, metrics=[SPREAD], tune_on="spread")
    summary = cicbench.run_sweep(path, tmp_path / "out")
    tried = pd.read_csv(tmp_path / "out/tuning.csv")
    assert tried["val_spread"].nunique() == 2
    assert tried["picked"].idxmax() == tried["val_spread"].idxmin()
    result = cicbench.load_result(tmp_path / "out/order-1/results/ft-seed0")
    assert summary["spread"][0] == result.summary.final["spread"]
    write(path, path.read_text().replace("metrics = [", 'metrics = ["meteor", '))
    with refused("in the metric meteor", "--redo-stale"):
        cicbench.run_sweep(path, tmp_path / "out")


def test_a_plan_is_refused_before_any_training(code, world, tmp_path):
    for keys, phrase in [
        ({"metrics": ["similarty"]}, "Did you mean 'similarity'"),
        ({"tune_on": "spread"}, "no metric 'spread'"),
        ({"metrics": ["clipscore"]}, "Give the plan `images`"),
    ]:
        with refused(phrase):
            cicbench.run_sweep(plan(tmp_path, world, [{}], **keys), tmp_path / "out")
    assert not list(tmp_path.glob("out/**/runs"))


def metric(numbers=lambda hypotheses: [1, 2], **members):
    own = {"key": "mine", "statistics": lambda self, hypotheses, references: numbers(hypotheses)}
    return type("Mine", (cicbench.Metric,), {"__module__": __name__} | own | members)


@pytest.mark.parametrize(
    ("given", "phrases"),
    [
        (metric(lambda _: 0.5), ["Mine: `statistics` gave a float", "one number for each image"]),
        (metric(lambda _: [1, 2, 3]), ["shape (3,)", "in place of 2 numbers"]),
        (metric(lambda _: None), ["gave a NoneType"]),
        (metric(lambda _: ["1", "2"]), ["in place of 2 numbers"]),
        (metric(lambda _: [1, None]), ["in place of 2 numbers"]),
        (metric(lambda _: {}), ["gave a dict"]),
        (metric(lambda _: [1, math.nan]), ["gave nan for image cat"]),
        (metric(lambda _: [math.inf, 1]), ["gave inf for image dog"]),
        (metric(lambda given: given.image_paths), ["needs_images = True"]),
        (metric(pool=lambda self, sums, images: 1.0), ["`pool` gave a float", "NumPy"]),
        (metric(key=""), ["cannot be a metric's key"]),
        (metric(key="My score"), ["'My score' cannot be"]),
        (metric(key="signature"), ["another meaning"]),
        (metric(key="memory_mb"), ["another meaning"]),
        (metric(key="trials"), ["another meaning"]),
        (metric(key="cider"), ["the built-in cider"]),
        (metric(name="BLEU-4"), ["the built-in bleu4"]),
        ([metric(), metric(version="2")], ["both have the key 'mine'"]),
        ("json:loads", ["not a subclass of cicbench.Metric"]),
        ("spice", ["no metric 'spice'", "module:Class"]),
    ],
)
def test_a_faulty_metric_is_an_error(given, phrases):
    with refused(*phrases):
        cicbench.score({"dog": "a dog", "cat": "a cat"}, {"dog": "a", "cat": "a"}, metrics=given)


def test_an_exception_in_a_metric_reaches_its_author():
    captions = {"dog": "a dog", "cat": "a cat"}
    with pytest.raises(ZeroDivisionError):
        cicbench.score(captions, captions, metrics=metric(lambda _: [1 / 0]))
    with pytest.raises(NotImplementedError, match="needs a method `pool`"):
        cicbench.score(captions, captions, metrics=metric(lambda _: {"a": [1, 2]}))


def test_faults_that_only_a_whole_evaluation_shows(bench, tmp_path):
    def ones(hypotheses):
        return np.ones(len(hypotheses.texts))

    scalar = metric(ones, pool=lambda self, sums, images: np.array([sums["mine"].max() / images]))
    changing = metric(lambda given: {"mine": ones(given), given.image_ids[0]: ones(given)})
    for given, phrase in ((scalar, "in place of 1,001 numbers"), (changing, "the same names")):
        with refused(phrase):
            cicbench.evaluate_floor(bench, tmp_path / "result", metrics=[given])
    assert not (tmp_path / "result").exists()


@pytest.mark.parametrize("name", [" ".join(ODD_NAMES[:5]), "rank"])
def test_its_name_stays_text(bench, world, result, page, tmp_path, name):
    own = metric(lambda given: list(map(len, given.texts)), name=name)
    stored = cicbench.evaluate(bench, world / "result", metrics=[own])
    cicbench.build_leaderboard([stored], tmp_path / "board", rank_by="mine")
    page.goto((tmp_path / "board/index.html").as_uri())
    assert page.locator("th").all_inner_texts()[:4] == ["rank", "name", "seeds", name]
    assert name in page.locator("img").first.get_attribute("alt")


def test_no_key_can_take_another_columns_place(entered, tmp_path):
    result = entered("a", task_identity=False, pretraining_saw_images=True)
    cicbench.build_leaderboard([result], tmp_path / "board")
    taken = {*signature_fields(result.signature), *pd.read_csv(tmp_path / "board/per_task.csv")}
    for column in taken.union(pd.read_csv(tmp_path / "board/leaderboard.csv")).difference(BUILT_IN):
        with pytest.raises(ValueError, match="another meaning"):
            check_key(column)


def test_a_stored_key_is_checked_too(scored, tmp_path):
    path = scored[0] / "result.json"
    write(path, json.dumps(json.loads(path.read_text())).replace('"spread"', '"=cmd()"'))
    with refused("result.json", "cannot be a metric's key"):
        cicbench.load_result(scored[0])
