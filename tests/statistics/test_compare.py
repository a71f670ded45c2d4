import json
import runpy

import msgspec
import numpy as np
import pytest
from scipy import stats

import cicbench
from helpers import ROOT, cli, refused

PUBLISHED = ROOT / "leaderboard/results/flickr8k"


@pytest.fixture(scope="module")
def published():
    folders = (PUBLISHED / f"{name}-seed{seed}" for name in ("ft", "ewc") for seed in range(3))
    return list(map(cicbench.load_result, folders))


def final_cider(results):
    """Each image's CIDEr after the last task, by task, with a column for each result."""
    rows = (r.statistics.query(f"system == 'entry' and stage == '{r.tasks[-1]}'") for r in results)
    columns = [each.set_index(["task", "image_id"])["cider"].sort_index() for each in rows]
    return {t: np.column_stack([each[t] for each in columns]) for t in results[0].tasks}


@pytest.mark.parametrize("seeds", [1, 3])
def test_an_interval_follows_from_the_images_and_the_seeds(published, seeds):
    theirs, ours = published[:seeds], published[3 : 3 + seeds]
    one, other = final_cider(ours), final_cider(theirs)
    gaps = [one[task].mean(axis=1) - other[task].mean(axis=1) for task in one]
    margin = 1.96 * np.linalg.norm([stats.sem(each) for each in gaps]) / len(gaps)
    if seeds > 1:
        finals = [[r.summary.final["cider"] for r in side] for side in (ours, theirs)]
        low, high = stats.ttest_ind(*finals, equal_var=False).confidence_interval()
        margin = np.hypot(margin, (high - low) / 2)
    (line,) = cicbench.compare(ours + theirs, "ft", "cider").itertuples()
    assert line.difference == pytest.approx(np.mean([each.mean() for each in gaps]))
    assert line.high - line.difference == pytest.approx(margin, rel=0.1)  # 1,000 resamples
    assert line.difference - line.low == pytest.approx(line.high - line.difference)
    assert line.covers == ("images and seeds" if seeds > 1 else "images only")


def test_forgetting_and_single_tasks_are_corrected_together(published):
    keys = ["forgetting", "cider_forgetting@scene", "bleu4@animals"]
    frame = cicbench.compare(published, "ft", keys).set_index("metric")
    bleu, cider = (np.array([r.scores[key] for r in published]) for key in ("bleu4", "cider"))
    by_seed = [
        100 - 100 * (bleu[:, 2, 0] + bleu[:, 2, 1]) / (bleu[:, 0, 0] + bleu[:, 1, 1]),
        100 - 100 * cider[:, 2, 0] / cider[:, 0, 0],
        bleu[:, 2, 1],
    ]
    expected = [each[3:].mean() - each[:3].mean() for each in by_seed]
    assert frame["difference"][keys].tolist() == pytest.approx(expected)
    ordered = frame.sort_values("p_uncorrected")
    holm = np.maximum.accumulate(ordered["p_uncorrected"].to_numpy() * [3, 2, 1]).clip(max=1)
    assert ordered["p"].tolist() == pytest.approx(holm)


def test_the_command_says_what_it_covers_and_corrects():
    given = ["compare", PUBLISHED / "ft-seed0", PUBLISHED / "ewc-seed0", "--baseline", "ft"]
    printed = cli(*given, "--metric", "cider", "--metric", "forgetting")
    assert "CIDEr difference from ft" in printed.stdout
    assert "corrected for 2 comparisons by Holm's method" in printed.stdout
    assert "ewc covers the images only" in printed.stderr
    mixed = cli(*given, PUBLISHED / "ft-seed1", "--json")
    (line,) = json.loads(mixed.stdout)
    assert (line["name"], line["metric"]) == ("ewc", "bleu4")
    assert line["low"] < line["difference"] < line["high"]
    assert (line["p"] < 0.05) == (line["low"] > 0)
    assert "only one seed of ewc" in mixed.stderr


def test_an_entry_does_not_differ_from_its_copy(published):
    copy = msgspec.structs.replace(published[0], name="copy")
    (line,) = cicbench.compare([published[0], copy], "ft").itertuples()
    assert (line.difference, line.low, line.high, line.p) == (0, 0, 0, 1)


def test_what_is_undefined_is_null_and_is_not_counted(entered, tmp_path):
    for name, share in (("base", 0.5), ("silent", 0)):
        entered(name, share, out=tmp_path / "results" / name)
    metrics = ["--metric", "forgetting", "--metric", "bleu4"]
    printed = cli("compare", tmp_path / "results", "--baseline", "base", *metrics, "--json")
    forgetting, bleu = json.loads(printed.stdout)
    assert (forgetting["difference"], forgetting["p"]) == (None, None)
    assert bleu["p"] == bleu["p_uncorrected"] < 0.001
    assert "corrected for 1 comparison by" in printed.stderr


def test_a_difference_that_cannot_be_tested_is_named(entered, tmp_path):
    for name, share in (("base", 1), ("one right", 0.05)):
        entered(name, share, out=tmp_path / "results" / name)
    printed = cli("compare", tmp_path / "results", "--baseline", "base", "--metric", "forgetting")
    assert "There is no test of forgetting % for one right" in printed.stderr


@pytest.mark.parametrize(
    ("baseline", "metric", "phrase"),
    [
        ("ewcc", "bleu4", "Did you mean 'ewc'"),
        ("ft", "cidre", "Did you mean 'cider'"),
        ("ft", "clipscore", "--metric clipscore"),
        ("ft", "parameters", "cannot be tested"),
        ("ft", "forgetting@vehicles", "the last task"),
        ("ft", "cider@animal", "Did you mean 'animals'"),
    ],
)
def test_mistakes(published, baseline, metric, phrase):
    with refused(phrase):
        cicbench.compare(published[2:4], baseline, metric)


def test_what_cannot_be_compared(published, entered):
    with refused("nothing to compare with ft"):
        cicbench.compare(published[:2], "ft")
    with refused("cannot be compared"):
        cicbench.compare([published[0], entered("other")], "ft")


def test_the_simulation_finds_one_seed_too_few(published):
    script = runpy.run_path(str(ROOT / "perf/intervals.py"))
    found = script["rates"](script["Simulation"](published), script["LUCK"]["much"], 30)
    errs, covers = found.false_positives, found.coverage
    assert errs["3 seeds against 3"].max() < 0.15 < errs["1 seeds against 1"].min()
    assert covers["1 seeds"].max() < 0.85 < min(covers["2 seeds"].min(), covers["3 orders"].min())
