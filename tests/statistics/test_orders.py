"""Several task orders of one benchmark, pooled into one row."""

import random
import shutil

import msgspec
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cicbench
from cicbench.demo import shapes
from helpers import REFERENCE_TRACK, first_references, refused, write

ORDERS = ["round blocky pointed", "blocky round pointed", "pointed round blocky"]
SEEDS = [2, 1, 1]


def scored(bench, folder, name, seed=0, out=None, **declared):
    """Score an entry that is right for a share of the images, which depends on its order."""
    draw = random.Random(f"{name} {seed} {bench.task_names}")
    entry = cicbench.SubmissionWriter(
        bench, folder, name=name, seed=seed, force=True, **REFERENCE_TRACK | declared
    )
    share = draw.uniform(0.3, 0.9)
    for task in bench:
        right = first_references(bench).items()
        entry.add(task, {key: text if draw.random() < share else "no" for key, text in right})
    return cicbench.evaluate(bench, entry.path, out)


@pytest.fixture(scope="module")
def benches(world):
    recipe, data = world / "recipe.toml", world / "data"
    return [cicbench.build_benchmark(recipe, data, order=order.split()) for order in ORDERS]


@pytest.fixture(scope="module")
def runs(benches, tmp_path_factory):
    """By name and order, each seed's result."""
    folder = tmp_path_factory.mktemp("orders") / "entry"
    return {
        name: [
            [scored(bench, folder, name, seed) for seed in range(seeds)]
            for bench, seeds in zip(benches, SEEDS, strict=True)
        ]
        for name in "ab"
    }


@pytest.fixture
def results(runs):
    return [result for orders in runs.values() for seeds in orders for result in seeds]


def by_order(orders, figure=lambda result: result.summary.final["cider"]):
    return np.array([np.mean(list(map(figure, seeds))) for seeds in orders])


def test_a_row_is_the_mean_and_sd_of_each_orders_mean(runs, results, tmp_path):
    frame = cicbench.report_table(results, tmp_path / "t.tex", columns="cider,cider@round")
    line = frame.set_index("name").loc["a"]
    for key, means in {
        "cider": by_order(runs["a"]),
        "cider@round": by_order(runs["a"], lambda r: r.scores["cider"][-1][r.tasks.index("round")]),
    }.items():
        assert [line[key], line[f"{key}_sd"]] == pytest.approx([means.mean(), means.std(ddof=1)])
    assert line["orders"] == 3
    assert "over 3 task orders" in (tmp_path / "t.tex").read_text("utf-8")
    assert "3 task orders" in cicbench.cite(results).paragraph
    assert set(cicbench.results_frame(results)["order"]) == set(ORDERS)
    with refused("blocky is the last task"):
        cicbench.report_table(results, columns="forgetting@blocky")


def test_a_difference_is_paired_by_order(runs, results):
    ours, theirs = by_order(runs["b"]), by_order(runs["a"])
    low, high = stats.ttest_rel(ours, theirs).confidence_interval()
    alone = [
        cicbench.compare(a + b, "a", "cider", images_only=True).iloc[0]
        for a, b in zip(*runs.values(), strict=True)
    ]
    of_images = np.mean([each.high - each.difference for each in alone[1:]])
    (line,) = cicbench.compare(results, "a", "cider").itertuples()
    assert line.difference == pytest.approx((ours - theirs).mean())
    margin = np.hypot((high - low) / 2, of_images)
    assert line.high - line.difference == pytest.approx(margin, rel=0.05)
    assert (line.orders, line.covers) == (3, "images and orders")


def test_a_board_verifies_each_order_and_keeps_their_stages_apart(
    runs, results, benches, board_of, tmp_path, page
):
    board = board_of(results[::-1], verify=benches)
    line = board.loc["a"]
    assert line["cider"] == pytest.approx(by_order(runs["a"]).mean())
    assert all(bench.fingerprint[:14] in line["signature"] for bench in benches)
    cells = pd.read_csv(tmp_path / "board/per_task.csv").query("name == 'a'")
    last = runs["a"][2][0]
    assert cells[cells["order"] == ORDERS[2]]["cider"].tolist() == pytest.approx(
        np.ravel(last.scores["cider"])
    )
    panels = cicbench.report_plot("summary", results, metric="cider").axes
    assert [axes.lines[0].get_ydata()[-1] for axes in panels] == pytest.approx(by_order(runs["a"]))
    page.goto((tmp_path / "board/index.html").as_uri())
    page.get_by_label("Metric").select_option("CIDEr in order 3")
    assert page.locator("#tasks tbody th").first.inner_text() == "1. pointed"


def test_entries_must_have_the_same_orders(results):
    with refused("3 task orders", "b lacks the order pointed, round, blocky"):
        cicbench.compare(results[:-1], "a")


@pytest.mark.parametrize("is_recorded", [True, False])
def test_another_corpus_is_no_other_order(results, world, tmp_path, is_recorded):
    shutil.copytree(world / "data/annotations", tmp_path / "data/annotations")
    for path in tmp_path.glob("data/annotations/captions_*.json"):
        write(path, path.read_text().replace(" red ", " very crimson "))
    bench = cicbench.build_benchmark(
        world / "recipe.toml", tmp_path / "data", order=ORDERS[1].split()
    )
    pair = [results[0], scored(bench, tmp_path / "entry", "a")]
    if not is_recorded:
        pair = [msgspec.structs.replace(each, recipe_digest=None) for each in pair]
    with refused("cannot be compared"):
        cicbench.report_table(pair)


def test_another_recipe_is_no_other_order(results, world, tmp_path):
    recipe = write(tmp_path / "recipe.toml", "blur = 0.1\n" + shapes.RECIPE)
    bench = cicbench.build_benchmark(recipe, world / "data", order=ORDERS[1].split())
    with refused("cannot be compared"):
        cicbench.report_table([results[0], scored(bench, tmp_path / "entry", "a")])


def by_each_order(benches, folder, declare):
    """One entry in two orders, which declares what `declare` gives for 1 and for 2."""
    return [scored(bench, folder, "a", **declare(n)) for n, bench in enumerate(benches[:2], 1)]


def test_orders_may_differ_in_what_both_tuned_and_in_what_follows(benches, tmp_path):
    def declare(n):
        settings = {"replay": {"memory": 10 * n}}
        tuned = ["settings.replay.memory"]
        return {"settings": settings, "tuned": tuned, "old_data": True, "memory": 10 * n}

    tuned = by_each_order(benches, tmp_path / "entry", declare)
    (line,) = cicbench.report_table(tuned, tmp_path / "t.md").itertuples()
    assert line.bleu4 == pytest.approx(np.mean([each.summary.final["bleu4"] for each in tuned]))
    assert "20 images of each task" in line.track
    assert (
        "tuned for each order, so they differ in replay.memory" in (tmp_path / "t.md").read_text()
    )


@pytest.mark.parametrize(
    ("declare", "key"),
    [
        (lambda n: {"settings": {"rate": n}}, "settings.rate"),
        (lambda n: {"settings": {"rate": n}, "tuned": ["settings.rate"][: n - 1]}, "settings.rate"),
        (lambda n: {"settings": {"rate": n, "b": n}, "tuned": ["settings.rate"]}, "in settings.b."),
        (lambda n: {"made_examples": n == 1, "tuned": ["settings.rate"]}, "made_examples"),
        (
            lambda n: {
                "settings": {"rate": n},
                "tuned": ["settings.rate"],
                "digests": {"sweep.files": {"mine.py": str(n)}},
            },
            "in sweep.files (mine.py).",
        ),
    ],
)
def test_orders_may_differ_in_nothing_else(benches, tmp_path, declare, key):
    with refused(key):
        cicbench.report_table(by_each_order(benches, tmp_path / "entry", declare))


def test_seeds_of_one_order_may_not_differ_in_a_tuned_setting(entered):
    seeds = [entered("a", seed=n, settings={"rate": n}, tuned=["settings.rate"]) for n in (0, 1)]
    with refused("settings.rate"):
        cicbench.report_table(seeds)
