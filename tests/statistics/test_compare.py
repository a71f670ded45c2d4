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
    (line,) = cicbench.compare(ours + theirs, "ft", "cider", images_only=seeds == 1).itertuples()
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


def test_one_run_has_a_difference_but_no_test():
    given = ["compare", *(PUBLISHED / name for name in ("ft-seed0", "ft-seed1", "ewc-seed0"))]
    given += ["--baseline", "ft"]
    printed = cli(*given, PUBLISHED / "lwf-seed0", PUBLISHED / "lwf-seed1", "--json")
    single, repeated = json.loads(printed.stdout)
    assert [single[key] for key in ("low", "high", "p", "p_uncorrected")] == [None] * 4
    assert single["difference"] > 0
    assert repeated["p"] == repeated["p_uncorrected"] > 0
    assert "A second seed is needed to test any difference from ewc." in printed.stderr
    assert "corrected for 1 comparison by" in printed.stderr
    assert "needs a second seed" in cli(*given).stdout

    printed = cli(*given, "--metric", "cider", "--metric", "forgetting", "--images-only")
    assert "CIDEr difference from ft" in printed.stdout
    assert "corrected for 2 comparisons by Holm's method" in printed.stdout
    assert printed.stdout.count("images only") == 2
    assert "second seed" not in printed.output


def test_an_entry_with_no_randomness_needs_no_second_seed(entered, bench):
    repeats = [entered("repeats")] * 2
    seed = msgspec.structs.replace(repeats[0].declaration, seed=1)
    repeats[1] = msgspec.structs.replace(repeats[0], declaration=seed)
    results = [entered("base"), entered("base", seed=1), entered("trained"), *repeats]
    results += [entered("check", role="check"), cicbench.evaluate_floor(bench)]
    frame = cicbench.compare(results, "base")
    assert frame["name"][frame["p"].isna()].tolist() == ["trained"]
    mixed = [f"published:mixed/{name}" for name in ("zero-shot", "ft", "ewc-seed0")]
    frame = cicbench.compare(mixed, "zero-shot")
    assert frame["name"][frame["p"].isna()].tolist() == ["ewc"]


CONTINUAL = {
    "learning_score": [[0, 0, 0], [1 / 3, 0, 0], [0, 1 / 3, 0], [0, 0, 1 / 3]],
    "backward_transfer": [[0, 0, 0], [-1 / 2, 0, 0], [0, -1 / 2, 0], [1 / 2, 1 / 2, 0]],
    "mean_over_stages": [[0, 0, 0], [1 / 3, 0, 0], [1 / 6, 1 / 6, 0], [1 / 9, 1 / 9, 1 / 9]],
    "forward_transfer": [[0, -1 / 2, -1 / 2], [0, 1 / 2, 0], [0, 0, 1 / 2], [0, 0, 0]],
}
"""Each score's weight on each task, before any task and after each."""


@pytest.mark.parametrize("key", CONTINUAL)
def test_a_continual_score_is_tested_over_images_and_seeds(entered, bench, tmp_path, key, capsys):
    folders = [tmp_path / f"{name}{seed}" for name in "ab" for seed in range(3)]
    results = [
        entered(each.name[0], seed=int(each.name[1]), before=0.25, out=each) for each in folders
    ]
    by_task = []  # each image's part of the score, as (runs, images)
    for task, weights in zip(bench.task_names, np.transpose(CONTINUAL[key]), strict=True):
        rows = (r.statistics.query(f"system == 'entry' and task == '{task}'") for r in results)
        by_task.append(np.array([weights @ r["cider"].to_numpy().reshape(4, -1) for r in rows]))
    scores = sum(each.mean(axis=1) for each in by_task)
    gaps = [each[3:].mean(axis=0) - each[:3].mean(axis=0) for each in by_task]
    of_images = 1.96 * np.linalg.norm([stats.sem(each, ddof=0) for each in gaps])
    low, high = stats.ttest_ind(scores[3:], scores[:3], equal_var=False).confidence_interval()
    (line,) = cicbench.compare(results, "a", f"cider_{key}").itertuples()
    assert line.difference == pytest.approx(scores[3:].mean() - scores[:3].mean())
    assert line.high - line.difference == pytest.approx(np.hypot(of_images, (high - low) / 2), 0.06)
    assert "conservative" not in capsys.readouterr().err

    compact = [cicbench.evaluate(bench, each, compact=True) for each in folders]
    (bounded,) = cicbench.compare(compact, "a", f"cider_{key}").itertuples()
    assert bounded.difference == pytest.approx(line.difference)
    is_exact = key in ("learning_score", "backward_transfer")
    assert ("conservative" not in capsys.readouterr().err) == is_exact
    assert bounded.high == pytest.approx(line.high) if is_exact else bounded.p > 0


def test_a_compact_results_margin_is_not_too_small(real):
    script = runpy.run_path(str(ROOT / "perf/intervals.py"))
    names = ("ft", "ewc", "ratt", "ratt-no-task")
    results = [cicbench.load_result(f"published:flickr8k-topics/{n}-seed0") for n in names]
    assert script["compact_margins"](results, real("flickr8k-topics")).min() > 1


def test_a_continual_score_that_neither_entry_has(published):
    lacking = [
        msgspec.structs.replace(each, name=name, metrics={"bleu4": each.metrics["bleu4"]})
        for name in "ab"
        for each in published[:2]
    ]
    frame = cicbench.compare([*lacking, *published[:2]], "a", "cider_learning_score")
    assert frame[["difference", "p"]].isna().all(axis=None)


def test_the_settings_that_differ_are_named(entered, tmp_path, capsys):
    def run(name, defaults=(), **settings):
        settings |= {"learner": name, name: {"strength": len(name)}, "learner_digest": name}
        return entered(name, settings=settings, defaults=[*defaults], trained_by_cicbench=True)

    results = [run("ft", epochs=6), run("ewc", ["dropout"], epochs=9, dropout=0, hidden_size=99)]
    results.append(entered("outside", settings={"clusters": 4}))
    cicbench.compare(results, "ft")
    cicbench.report_table(results, tmp_path / "t.md")
    for text in (capsys.readouterr().err, (tmp_path / "t.md").read_text("utf-8")):
        assert "settings: epochs, hidden_size." in text.replace("\\", "")
    cicbench.compare([results[0], run("lwf", epochs=6)], "ft")
    assert "settings" not in capsys.readouterr().err


def test_an_entry_does_not_differ_from_its_copy(published):
    copy = msgspec.structs.replace(published[0], name="copy")
    (line,) = cicbench.compare([published[0], copy], "ft", images_only=True).itertuples()
    assert (line.difference, line.low, line.high, line.p) == (0, 0, 0, 1)


def test_what_is_undefined_is_null_and_is_not_counted(entered, tmp_path):
    for name, share in (("base", 0.5), ("silent", 0)):
        entered(name, share, role="check", out=tmp_path / "results" / name)
    metrics = ["--metric", "forgetting", "--metric", "bleu4"]
    printed = cli("compare", tmp_path / "results", "--baseline", "base", *metrics, "--json")
    forgetting, bleu = json.loads(printed.stdout)
    assert (forgetting["difference"], forgetting["p"]) == (None, None)
    assert bleu["p"] == bleu["p_uncorrected"] < 0.001
    assert "corrected for 1 comparison by" in printed.stderr


def test_a_difference_that_cannot_be_tested_is_named(entered, tmp_path):
    for name, share in (("base", 1), ("one right", 0.05)):
        entered(name, share, role="check", out=tmp_path / "results" / name)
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
    found = script["rates"](script["Simulation"](published), script["SEED_VARIANCE"]["much"], 30)
    errs, covers = found.false_positives, found.coverage
    assert errs.pop(script["IMAGES_ONLY"]).mean() > 0.15 > max(map(np.mean, errs.values()))
    assert covers["1 seeds"].max() < 0.85 < min(covers["2 seeds"].min(), covers["3 orders"].min())
