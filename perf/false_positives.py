"""How often `compare` gives p < .05 for two simulated entries that do not differ.

    python perf/false_positives.py leaderboard/results/flickr8k [--trials 2000]

The captions are real ones, from the given results. Each trial draws its test images anew. For half
of them, an entry has one caption in all its runs, and for the rest each run draws its own. A run's
luck is the share of its final captions that are replaced by the worst that any result wrote.
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cicbench.metrics.bootstrap import resample
from cicbench.metrics.continual import forgetting, over_tasks
from cicbench.metrics.ngrams import ORDERS, Floats, Statistics
from cicbench.metrics.registry import BUILT_IN
from cicbench.metrics.significance import LEVEL, difference
from cicbench.reporting.finding import open_results
from cicbench.scoring.result import Result, cells_of

SCORES = ("BLEU-4", "CIDEr", "forgetting")
LUCK = {
    "none": (0.0, 0.0),
    "some": (0.04, 0.04),
    "much": (0.12, 0.12),
    "much, in one entry": (0.12, 0.0),
}
"""For each entry, the standard deviation between its runs of the share that is replaced."""
SEEDS = ((3, 3), (3, 1), (1, 3), (1, 1))
_MEAN_SHARE = 0.3
_NUMBERS = [
    *("cider", "length", "reference_length"),
    *(f"{count}{order}" for count in ("matches", "ngrams") for order in ORDERS),
]


class Simulation:
    def __init__(self, results: Sequence[Result], seed: int = 0):
        self._draw, tasks = np.random.default_rng(seed), results[0].tasks
        cells = [
            cells_of(each.statistics.sort_values("image_id"), tasks, "entry") for each in results
        ]

        def captions(stage: int, task: int) -> Floats:
            """Give their numbers as (images, results, numbers), with the lowest CIDEr first."""
            found = np.array([[each[stage, task][n] for n in _NUMBERS] for each in cells])
            found = found.transpose(2, 0, 1)
            return np.take_along_axis(found, found[..., :1].argsort(axis=1), axis=1)

        self._last, self._choices = len(tasks) - 1, len(results)
        self._learned = [captions(task, task) for task in range(len(tasks))]
        self._final = [captions(self._last, task) for task in range(len(tasks))]

    def trial(self, luck: Sequence[float]) -> list[Floats]:
        """Give three runs of each entry, as (scores, runs, 1 + resamples)."""
        images = [self._draw.integers(len(each), size=len(each)) for each in self._final]
        entries = []
        for spread in luck:
            habits = [self._picks(len(each)) for each in images]
            entries.append(np.stack([self._run(images, habits, spread) for _ in range(3)], axis=1))
        return entries

    def _run(self, images: list[np.ndarray], habits: list[np.ndarray], spread: float) -> Floats:
        share = np.clip(self._draw.normal(_MEAN_SHARE, spread), 0, 2 * _MEAN_SHARE)
        cells = {}
        for task, (drawn, habit) in enumerate(zip(images, habits, strict=True)):
            picks = np.where(drawn % 2, habit, self._picks(len(drawn)))
            cells[task, task] = _statistics(self._learned[task][drawn, picks])
            picks = np.where(self._draw.random(len(drawn)) < share, 0, picks)
            cells[self._last, task] = _statistics(self._final[task][drawn, picks])
        found = resample([BUILT_IN["bleu4"], BUILT_IN["cider"]], cells, {}, len(images))
        bleu, cider = found["bleu4"], found["cider"]
        by_task = bleu.final, cider.final, forgetting(bleu.final, bleu.baseline)
        return np.array([over_tasks(each) for each in by_task])

    def _picks(self, images: int) -> np.ndarray:
        return self._draw.integers(self._choices, size=images)


def _statistics(rows: Floats) -> Statistics:
    return dict(zip(_NUMBERS, rows.T, strict=True))


def false_positives(
    simulation: Simulation, luck: Sequence[float], trials: int
) -> tuple[dict[tuple[tuple[int, int], str], float], Floats]:
    """Give the share of trials with p < .05, and each score's sd between the first entry's runs."""
    counts: Counter[tuple[tuple[int, int], str]] = Counter()
    variances = []
    for _ in range(trials):
        ours, theirs = simulation.trial(luck)
        variances.append(ours[..., 0].var(axis=1, ddof=1))
        for seeds in SEEDS:
            for score, one, other in zip(SCORES, ours, theirs, strict=True):
                counts[seeds, score] += difference(one[: seeds[0]], other[: seeds[1]]).p < LEVEL
    return {key: count / trials for key, count in counts.items()}, np.mean(variances, axis=0) ** 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--trials", type=int, default=2000)
    given = parser.parse_args()
    simulation = Simulation([result for _, result in open_results(given.results)])
    print(f"Per cent of {given.trials} trials with p < {LEVEL}, in {' / '.join(SCORES)}")
    for name, luck in LUCK.items():
        rates, spreads = false_positives(simulation, luck, given.trials)
        print(f"Luck: {name}. The sd between runs is", " / ".join(f"{sd:.2g}" for sd in spreads))
        for seeds in SEEDS:
            figures = " / ".join(f"{100 * rates[seeds, score]:.1f}" for score in SCORES)
            print(f"  seeds {seeds[0]} against {seeds[1]}: {figures}", flush=True)


if __name__ == "__main__":
    main()
