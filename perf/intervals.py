"""How often `compare` errs, and how often a 95% interval covers the truth, on simulated entries.

    python perf/intervals.py published:flickr8k/{ft,ewc,lwf,ratt}-seed{0,1,2} [--trials 1000]

The captions are real ones, from the given results. Each trial draws its test images anew. For half
of them, an entry has one caption in all its runs, and for the rest each run draws its own. For more
variance between seeds, a random share of each stage's captions is replaced by the worst that any
result wrote. An entry with no randomness has the mean share. An order has one run of each entry.

The entries do not differ. The truth is a score's mean over all the trials.

With `--bench BENCH`, it instead scores every stage of the given results again, and compares the
image margin that a compact result is given with the exact one.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from cicbench.metrics.bootstrap import Cells, resample, resample_stages
from cicbench.metrics.continual import OF_STAGES, forgetting, over_tasks
from cicbench.metrics.ngrams import ORDERS, Floats
from cicbench.metrics.pooling import pool
from cicbench.metrics.registry import BUILT_IN
from cicbench.metrics.significance import LEVEL, difference, over_orders, score_interval, unpaired
from cicbench.scoring.result import Result, cells_of
from cicbench.scoring.score_submission import statistics_table
from cicbench.scoring.stages import BEFORE, ScoredImages
from cicbench.scoring.submission import from_result
from cicbench.splits.benchmark import Benchmark, load_benchmark
from cicbench.statistics.finding import open_results

_BOUNDED = ("mean_over_stages", "forward_transfer")
SCORES = ("bleu4", "cider", "forgetting", *OF_STAGES, *(f"compact {key}" for key in _BOUNDED))
SEED_VARIANCE = {
    "little": (0.0, 0.0),
    "some": (0.04, 0.04),
    "much": (0.12, 0.12),
    "much, in the first entry": (0.12, 0.0),
}
"""For each entry, the standard deviation between its runs of the share that is replaced."""
IMAGES_ONLY = "1 seed against 1, with --images-only"
_RUNS = 3
_NO_RANDOMNESS = (0.0, 1)
_MEAN_SHARE = 0.3
_METRICS = [BUILT_IN["bleu4"], BUILT_IN["cider"]]
_NUMBERS = [
    *("cider", "length", "reference_length"),
    *(f"{count}{order}" for count in ("matches", "ngrams") for order in ORDERS),
]


class Rates(NamedTuple):
    """By the runs that a test or an interval was given, a share of the trials in each score."""

    false_positives: dict[str, Floats]
    coverage: dict[str, Floats]
    spread: Floats
    """Each score's standard deviation between the first entry's seeds."""


def scores_of(cells: Cells, tasks: int) -> Floats:
    """Compute a run's `SCORES`, as (scores, 1 + resamples)."""
    stages, bleu = np.zeros((1 + tasks, tasks)), _METRICS[0]
    for (stage, task), statistics in cells.items():
        stages[1 + stage, task] = pool(statistics, [bleu])["bleu4"]
    ends, cider = resample(_METRICS, cells, {}, tasks).values()
    kept = {cell: each for cell, each in cells.items() if cell[0] in (cell[1], tasks - 1)}
    full, compact = (resample_stages(stages, ends, bleu, each)[0] for each in (cells, kept))
    return np.array(
        [
            *(over_tasks(ends.final), over_tasks(cider.final)),
            forgetting(stages[1:], ends.final, ends.baseline).mean,
            *(formula(full) for formula in OF_STAGES.values()),
            *(OF_STAGES[key](compact) for key in _BOUNDED),
        ]
    )


def as_baseline(runs: Floats) -> Floats:
    """Unpair the scores that `compare` unpairs. Runs are (scores, runs, 1 + resamples)."""
    return np.array([*runs[: -len(_BOUNDED)], *map(unpaired, runs[-len(_BOUNDED) :])])


class Simulation:
    def __init__(self, results: Sequence[Result], seed: int = 0):
        self._rng, tasks = np.random.default_rng(seed), results[0].tasks
        cells = [
            cells_of(each.statistics.sort_values("image_id"), tasks, "entry") for each in results
        ]

        def captions(stage: int, task: int) -> Floats:
            """Return their numbers as (images, results, numbers), with the lowest CIDEr first."""
            found = np.array([[each[stage, task][n] for n in _NUMBERS] for each in cells])
            found = found.transpose(2, 0, 1)
            return np.take_along_axis(found, found[..., :1].argsort(axis=1), axis=1)

        self._tasks, self._choices = len(tasks), len(results)
        self._learned = [captions(task, task) for task in range(len(tasks))]
        self._final = [captions(len(tasks) - 1, task) for task in range(len(tasks))]

    def trial(self, entries: Sequence[tuple[float, int]]) -> list[Floats]:
        """Return each entry's runs, given its spread and its number of runs."""
        images = [self._rng.integers(len(each), size=len(each)) for each in self._final]
        return [self._entry(images, spread, runs) for spread, runs in entries]

    def _entry(self, images: list[np.ndarray], spread: float, runs: int) -> Floats:
        usual, untrained = ([self._picks(len(each)) for each in images] for _ in range(2))
        found = []
        for shares in self._rng.normal(_MEAN_SHARE, spread, (runs, self._tasks)):
            cells = {}
            for task, drawn in enumerate(images):
                cells[BEFORE, task] = self._final[task][drawn, untrained[task]]
                for stage in range(max(0, task - 1), self._tasks):
                    picks = np.where(drawn % 2, usual[task], self._picks(len(drawn)))
                    picks = np.where(self._rng.random(len(drawn)) < shares[stage], 0, picks)
                    captions = self._learned if stage == task else self._final
                    cells[stage, task] = captions[task][drawn, picks]
            named = {cell: dict(zip(_NUMBERS, rows.T, strict=True)) for cell, rows in cells.items()}
            found.append(scores_of(named, self._tasks))
        return np.stack(found, axis=1)

    def _picks(self, images: int) -> np.ndarray:
        return self._rng.integers(self._choices, size=images)


def rates(simulation: Simulation, spreads: Sequence[float], trials: int) -> Rates:
    p_values, intervals, values = defaultdict(list), defaultdict(list), []
    for _ in range(trials):
        ours, *others = simulation.trial([*((each, _RUNS) for each in spreads), _NO_RANDOMNESS])
        theirs, fixed = map(as_baseline, others)
        cases = {
            f"{m} seeds against {n}": (ours[:, :m], theirs[:, :n])
            for m, n in ((2, 2), (3, 3), (3, 2), (2, 3))
        }
        cases |= {f"{n} seeds against no randomness": (ours[:, :n], fixed) for n in (2, 3)}
        cases[IMAGES_ONLY] = ours[:, :1], theirs[:, :1]
        for name, sides in cases.items():
            p_values[name].append([each.p for each in map(difference, *sides)])
        for n in (2, 3):
            p_values[f"{n} orders"].append([over_orders(gaps[:n]).p for gaps in ours - theirs])
            intervals[f"{n} orders"].append([over_orders(runs[:n])[1:3] for runs in ours[:3]])
        for n in (1, 2, 3):
            found = [score_interval(runs[:n]) or (np.nan, np.nan) for runs in ours[:3]]
            intervals[f"{n} seeds"].append(found)
        values.append(ours[:3, :, 0])

    truth, coverage = np.mean(values, axis=(0, 2)), {}
    for name, bounds in intervals.items():
        low, high = np.moveaxis(np.array(bounds), -1, 0)
        coverage[name] = ((low <= truth) & (truth <= high)).mean(axis=0)
    false_positives = {name: (np.array(p) < LEVEL).mean(axis=0) for name, p in p_values.items()}
    return Rates(false_positives, coverage, np.var(values, axis=2, ddof=1).mean(axis=0) ** 0.5)


def rates_without_randomness(simulation: Simulation, trials: int) -> Floats:
    """Only the bootstrap tests two such entries. Its rate is near 5%, so it needs more trials."""
    pairs = (simulation.trial([_NO_RANDOMNESS] * 2) for _ in range(trials))
    p = [[each.p for each in map(difference, ours, as_baseline(theirs))] for ours, theirs in pairs]
    return np.asarray((np.array(p) < LEVEL).mean(axis=0))


def _per_cent(shares: Floats) -> str:
    return " / ".join(f"{100 * share:.1f}" for share in shares)


def compact_margins(results: Sequence[Result], bench: Benchmark) -> Floats:
    """For each pair of entries, divide a compact result's image margins by the exact ones."""
    scored, runs = ScoredImages(bench, results[0].split), defaultdict(list)
    for result in results:
        statistics = statistics_table(from_result(result, result.name, scored), _METRICS, {})
        cells = dict(cells_of(statistics, result.tasks, "entry"))
        for task in range(len(bench)):  # a result that lacks this stage is taken to score 0 in it
            cells.setdefault((BEFORE, task), {name: 0 * n for name, n in cells[task, task].items()})
        runs[result.name].append(scores_of(cells, len(bench)))
    means = [np.mean(each, axis=0)[:, None] for each in runs.values()]
    exact, ratios = [SCORES.index(key) for key in _BOUNDED], []
    for ours, theirs in combinations(means, 2):
        widths = np.array([d.high - d.low for d in map(difference, ours, as_baseline(theirs))])
        ratios.append(widths[-len(_BOUNDED) :] / widths[exact])
    return np.array(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+")
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--bench")
    given = parser.parse_args()
    results = [result for _, result in open_results(given.results)]
    if given.bench:
        ratios = compact_margins(results, load_benchmark(given.bench))
        for key, each in zip(_BOUNDED, ratios.T, strict=True):
            extremes = np.percentile(each, [0, 50, 100]).round(2)
            print(f"{key}, least, median and most of {len(each)} pairs: {extremes}")
        return
    simulation = Simulation(results)
    print(f"Per cent of {given.trials} trials, in {' / '.join(SCORES)}")
    for name, spreads in SEED_VARIANCE.items():
        found = rates(simulation, spreads, given.trials)
        spread = " / ".join(f"{sd:.2g}" for sd in found.spread)
        print(f"Variance between seeds: {name}. The sd is {spread}")
        for what, by_runs in {"p < .05": found.false_positives, "covered": found.coverage}.items():
            for runs, shares in by_runs.items():
                print(f"  {what}, {runs}: {_per_cent(shares)}", flush=True)
    shares = rates_without_randomness(Simulation(results, seed=1), trials := 5 * given.trials)
    print(f"No randomness in either entry, in {trials} trials. p < .05: {_per_cent(shares)}")


if __name__ == "__main__":
    main()
