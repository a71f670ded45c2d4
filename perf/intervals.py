"""How often a 95% interval covers the truth, and how often `compare` errs, on simulated entries.

    python perf/intervals.py published:flickr8k/{ft,ewc,lwf,ratt}-seed{0,1,2} [--trials 1000]

The captions are real ones, from the given results. Each trial draws its test images anew. For half
of them, an entry has one caption in all its runs, and for the rest each run draws its own. A run's
luck is the share of its final captions that are replaced by the worst that any result wrote. A task
order moves that share as much again, for both entries alike, and has one run of each.

The two entries do not differ. The truth is a figure's mean over all the trials.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cicbench.metrics.bootstrap import resample
from cicbench.metrics.continual import forgetting, over_tasks
from cicbench.metrics.ngrams import ORDERS, Floats, Statistics
from cicbench.metrics.registry import BUILT_IN
from cicbench.metrics.significance import LEVEL, difference, over_orders, score_interval
from cicbench.scoring.result import Result, cells_of
from cicbench.statistics.finding import open_results

SCORES = ("BLEU-4", "CIDEr", "forgetting")
LUCK = {
    "none": (0.0, 0.0),
    "some": (0.04, 0.04),
    "much": (0.12, 0.12),
    "much, in one entry": (0.12, 0.0),
}
"""For each entry, the standard deviation between its runs of the share that is replaced."""
_SEEDS = (1, 2, 3, 5)
_PAIRS_OF_SEEDS = ((3, 3), (3, 1), (1, 3), (1, 1))
_TASK_ORDERS = 3
_MEAN_SHARE = 0.3
_NUMBERS = [
    *("cider", "length", "reference_length"),
    *(f"{count}{order}" for count in ("matches", "ngrams") for order in ORDERS),
]


class Runs(NamedTuple):
    """One entry's figures, as (scores, runs, 1 + resamples)."""

    seeds: Floats
    orders: Floats


class Rates(NamedTuple):
    """By the runs that an interval or a test was given, a share of the trials in each score."""

    coverage: dict[str, Floats]
    false_positives: dict[str, Floats]
    spread: Floats
    """Each score's standard deviation between the first entry's seeds."""


class Simulation:
    def __init__(self, results: Sequence[Result], seed: int = 0):
        self._draw, tasks = np.random.default_rng(seed), results[0].tasks
        cells = [
            cells_of(each.statistics.sort_values("image_id"), tasks, "entry") for each in results
        ]

        def captions(stage: int, task: int) -> Floats:
            """Return their numbers as (images, results, numbers), with the lowest CIDEr first."""
            found = np.array([[each[stage, task][n] for n in _NUMBERS] for each in cells])
            found = found.transpose(2, 0, 1)
            return np.take_along_axis(found, found[..., :1].argsort(axis=1), axis=1)

        self._last, self._choices = len(tasks) - 1, len(results)
        self._learned = [captions(task, task) for task in range(len(tasks))]
        self._final = [captions(self._last, task) for task in range(len(tasks))]

    def trial(self, luck: Sequence[float]) -> list[Runs]:
        images = [self._draw.integers(len(each), size=len(each)) for each in self._final]
        of_orders = self._draw.normal(_MEAN_SHARE, luck[0], _TASK_ORDERS)
        entries = []
        for spread, seeds in zip(luck, (max(_SEEDS), max(map(max, _PAIRS_OF_SEEDS))), strict=True):
            habits = [self._picks(len(each)) for each in images]
            shares = self._draw.normal([*[_MEAN_SHARE] * seeds, *of_orders], spread)
            runs = np.stack([self._run(images, habits, share) for share in shares], axis=1)
            entries.append(Runs(runs[:, :seeds], runs[:, seeds:]))
        return entries

    def _run(self, images: list[np.ndarray], habits: list[np.ndarray], share: float) -> Floats:
        cells = {}
        for task, (drawn, habit) in enumerate(zip(images, habits, strict=True)):
            picks = np.where(drawn % 2, habit, self._picks(len(drawn)))
            cells[task, task] = _statistics(self._learned[task][drawn, picks])
            picks = np.where(self._draw.random(len(drawn)) < share, 0, picks)
            cells[self._last, task] = _statistics(self._final[task][drawn, picks])
        found = resample([BUILT_IN["bleu4"], BUILT_IN["cider"]], cells, {}, len(images))
        bleu, cider = found["bleu4"], found["cider"]
        lost = forgetting(np.diag(bleu.baseline[0]), bleu.final, bleu.baseline)
        return np.array([over_tasks(bleu.final), over_tasks(cider.final), lost.mean])

    def _picks(self, images: int) -> np.ndarray:
        return self._draw.integers(self._choices, size=images)


def _statistics(rows: Floats) -> Statistics:
    return dict(zip(_NUMBERS, rows.T, strict=True))


def rates(simulation: Simulation, luck: Sequence[float], trials: int) -> Rates:
    intervals, p_values = defaultdict(list), defaultdict(list)
    of_seeds, of_orders, orders = [], [], f"{_TASK_ORDERS} orders"
    for _ in range(trials):
        ours, theirs = simulation.trial(luck)
        of_seeds.append(ours.seeds[..., 0])
        of_orders.append(ours.orders[..., 0])
        for n in _SEEDS:
            found = [score_interval(runs[:n]) or (np.nan, np.nan) for runs in ours.seeds]
            intervals[f"{n} seeds"].append(found)
        intervals[orders].append([over_orders(runs)[1:3] for runs in ours.orders])
        for m, n in _PAIRS_OF_SEEDS:
            pairs = zip(ours.seeds[:, :m], theirs.seeds[:, :n], strict=True)
            p_values[f"{m} seeds against {n}"].append([difference(*pair).p for pair in pairs])
        p_values[orders].append([over_orders(gaps).p for gaps in ours.orders - theirs.orders])

    coverage = {}
    for name, bounds in intervals.items():
        truth = np.mean(of_orders if name == orders else of_seeds, axis=(0, 2))
        low, high = np.moveaxis(np.array(bounds), -1, 0)
        coverage[name] = ((low <= truth) & (truth <= high)).mean(axis=0)
    false_positives = {name: (np.array(p) < LEVEL).mean(axis=0) for name, p in p_values.items()}
    return Rates(coverage, false_positives, np.var(of_seeds, axis=2, ddof=1).mean(axis=0) ** 0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+")
    parser.add_argument("--trials", type=int, default=1000)
    given = parser.parse_args()
    simulation = Simulation([result for _, result in open_results(given.results)])
    print(f"Per cent of {given.trials} trials, in {' / '.join(SCORES)}")
    for name, luck in LUCK.items():
        found = rates(simulation, luck, given.trials)
        spread = " / ".join(f"{sd:.2g}" for sd in found.spread)
        print(f"Luck: {name}. The sd between seeds is {spread}")
        for what, by_runs in {"covered": found.coverage, "p < .05": found.false_positives}.items():
            for runs, shares in by_runs.items():
                figures = " / ".join(f"{100 * share:.1f}" for share in shares)
                print(f"  {what}, {runs}: {figures}", flush=True)


if __name__ == "__main__":
    main()
