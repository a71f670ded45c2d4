"""Equal budgets of trials, and ablations of the setting that they pick."""

import math

import pandas as pd
import pytest

import cicbench
from cicbench.sweep.run import Sweep
from helpers import TINY, plan, refused, write

RATE = {"low": 1e-4, "high": 0.1, "log": True}
ORDERS = [["round", "blocky", "pointed"], ["pointed", "round", "blocky"]]


@pytest.fixture
def points(world, tmp_path):
    def tried(entry, **keys):
        sweep = Sweep(plan(tmp_path, world, [entry], **keys), tmp_path / "out")
        return [each.tuned for each in sweep.orders[0].entries[0].candidates]

    return tried


def test_the_first_trial_is_untuned_and_a_larger_budget_starts_with_the_same(points):
    entry = {"learner": "ewc", "tune": {"learning_rate": RATE, "strength": [1, 10, 100]}}
    entry["settings"] = {"strength": 7}
    few, many = points(entry, trials=4), points(entry | {"trials": 9}, trials=4)
    assert few[0] == {"learning_rate": TINY["learning_rate"], "strength": 7}
    assert (len(few), len(many), many[:4]) == (4, 9, few)
    assert {point["strength"] for point in many[1:]} == {1, 10, 100}


def test_points_cover_a_range_more_evenly_than_random_ones(points):
    rates = [each["learning_rate"] for each in points({"tune": {"learning_rate": RATE}}, trials=17)]
    places = sorted(math.log(rate / 1e-4, 1000) for rate in rates[1:])
    assert [places[0], 1 - places[-1]] == pytest.approx([1 / 32] * 2, abs=1 / 31)
    assert list(pd.Series(places).diff()[1:]) == pytest.approx([1 / 16] * 15, abs=0.002)


def test_a_setting_has_its_own_type_however_its_range_is_written(points):
    tune = {"memory": {"low": 1, "high": 3}, "alpha": {"low": 0, "high": 1}}
    tried = points({"learner": "derpp", "tune": tune}, trials=12)[1:]
    assert {each["memory"] for each in tried} == {1, 2, 3}
    assert len({each["alpha"] for each in tried}) == 11


def test_a_small_space_is_tried_once(points):
    assert points({"tune": {"epochs": [1, 2, 3]}}, trials=8) in (
        [{"epochs": 2}, {"epochs": 1}, {"epochs": 3}],
        [{"epochs": 2}, {"epochs": 3}, {"epochs": 1}],
    )


@pytest.mark.parametrize(
    ("entry", "keys", "phrases"),
    [
        ({"tune": {"learning_rate": RATE}}, {}, ["entry 1", "learning_rate", "`trials`"]),
        ({"tune": {"learning_rate": RATE | {"low": 0}}}, {"trials": 2}, ["tune", "above 0"]),
        ({"tune": {"learning_rate": RATE | {"low": 1}}}, {"trials": 2}, ["tune", "below"]),
        ({"tune": {"learning_rat": RATE}}, {"trials": 2}, ["entry 1", "learning_rate"]),
        ({"tune": {"epochs": [1, 2]}}, {"tune_seeds": [3]}, ["tune_seeds", "trials"]),
        ({"like": "ewc"}, {}, ["entry 1, like", "ewc"]),
    ],
)
def test_a_mistake_in_the_tuning_is_named(points, entry, keys, phrases):
    with refused("plan.toml", *phrases):
        points(entry, **keys)


def test_one_plan_tunes_two_learners_and_ablates_the_pick(world, tmp_path, jobs_in_this_process):
    entries = [
        {"learner": "ft", "tune": {"learning_rate": RATE}},
        {"learner": "ewc", "tune": {"learning_rate": RATE, "ewc.strength": [10, 1000]}},
        {"name": "no-penalty", "like": "ewc", "settings": {"strength": 0}},
    ]
    keys = {"recipe": str(world / "recipe.toml"), "sources": [str(world / "data")]}
    keys |= {"features": str(world / "features"), "orders": ORDERS, "seeds": [0, 1]}
    keys |= {"settings": TINY | {"epochs": 1, "learning_rate": 1e-6}, "tune_seeds": [5]}
    out = tmp_path / "out"
    cicbench.run_sweep(plan(tmp_path, world, entries, trials=2, **keys), out)

    validated = [cicbench.load_result(path) for path in out.glob("order-*/validation/*")]
    assert [(each.tasks, each.declaration.seed) for each in validated] == [(ORDERS[0], 5)] * 4
    best = max(
        (each for each in validated if each.name == "ewc"),
        key=lambda each: each.summary.final["bleu4"],
    ).declaration.settings
    assert best["learning_rate"] > 1e-6
    for name, strength in (("ewc", best["ewc"]["strength"]), ("no-penalty", 0)):
        tested = [cicbench.load_result(path) for path in out.glob(f"order-*/results/{name}-*")]
        assert [
            (it.trials, it.settings["learning_rate"], it.settings["ewc"]["strength"])
            for it in (each.declaration for each in tested)
        ] == [(2, best["learning_rate"], strength)] * 4
    assert len(pd.read_csv(out / "tuning.csv")) == 4

    trained = {path: path.stat().st_mtime_ns for path in out.glob("order-1/runs/*-seed5")}
    cicbench.run_sweep(plan(tmp_path, world, entries, trials=3, **keys), out, redo_stale=True)
    assert {path: path.stat().st_mtime_ns for path in trained} == trained
    assert len(list(out.glob("order-1/runs/*-seed5"))) == 6
    assert cicbench.load_result(out / "order-2/results/ft-seed1").declaration.trials == 3


def test_a_smaller_budget_hides_no_trial(world, tmp_path, jobs_in_this_process):
    for trials in (3, 1):
        entries = [{"tune": {"learning_rate": RATE}, "trials": trials}]
        path = plan(tmp_path, world, entries, settings=TINY | {"epochs": 1})
        cicbench.run_sweep(path, tmp_path / "out", redo_stale=True)
    assert cicbench.load_result(tmp_path / "out/order-1/results/ft-seed0").declaration.trials == 3


def test_earlier_trials_are_counted_and_retrain_nothing(world, tmp_path, jobs_in_this_process):
    def trials(**declared):
        tuned = {"learner": "ft", "tune": {"learning_rate": RATE}, "trials": 2} | declared
        entries = [tuned, {"like": "ft", "task_identity": False}]
        path = plan(tmp_path, world, entries, settings=TINY | {"epochs": 1})
        cicbench.run_sweep(path, tmp_path / "out")  # it would stop if any work were stale
        results = tmp_path.glob("out/order-1/results/*")
        return [cicbench.load_result(each).declaration.trials for each in results]

    assert trials() == [2, 2]
    assert trials(earlier_trials=6) == [8, 8]


def test_a_new_size_limit_makes_the_results_stale(world, tmp_path, jobs_in_this_process):
    keys = {"recipe": "recipe.toml", "sources": [str(world / "data")]}
    keys |= {"features": str(world / "features"), "settings": TINY | {"epochs": 1}}
    path, text = plan(tmp_path, world, [{}], **keys), (world / "recipe.toml").read_text()
    write(tmp_path / "recipe.toml", text)
    cicbench.run_sweep(path, tmp_path / "out")
    write(tmp_path / "recipe.toml", f"{text}\n[published]\nmax_parameters = 10\n")
    with refused("ft-seed0", "max_parameters"):
        cicbench.run_sweep(path, tmp_path / "out")
    cicbench.run_sweep(path, tmp_path / "out", redo_stale=True)
    assert cicbench.load_result(tmp_path / "out/order-1/results/ft-seed0").max_parameters == 10
