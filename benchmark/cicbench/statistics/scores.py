"""The scores of many results as one array, and the statistics that are taken from it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cicbench.errors import CicbenchError, first_clash, unknown
from cicbench.metrics import significance
from cicbench.metrics.bootstrap import RESAMPLES
from cicbench.metrics.continual import over_tasks
from cicbench.metrics.description import Description, describe
from cicbench.metrics.ngrams import Floats
from cicbench.metrics.pooling import defined
from cicbench.metrics.registry import BUILT_IN, in_order
from cicbench.metrics.significance import Difference
from cicbench.scoring.declaration import marked
from cicbench.scoring.result import (
    FLOOR_NAME,
    Record,
    Result,
    check_whole,
    resamples_of,
    split_name,
)
from cicbench.scoring.tracks import Placing
from cicbench.scoring.verification import Verifier
from cicbench.splits.recipe import BEFORE_NAME
from cicbench.statistics.entries import (
    TRACK_ORDER,
    PooledEntry,
    ScoredRun,
    TaskOrder,
    pool,
    sort_key,
)
from cicbench.statistics.finding import Results, open_results
from cicbench.statistics.orders import check_same_benchmark, check_same_orders

Formula = Callable[["Scores", PooledEntry], ArrayLike]
"""Gives a figure for each of an entry's runs. If it can be tested, each run has a row instead:
the figure, and then its value in each resample of the images."""


class Estimate(NamedTuple):
    """An entry's mean figure, its spread between runs, and its 95% interval. None is undefined."""

    value: float | None = None
    sd: float | None = None
    low: float | None = None
    high: float | None = None


class Labels:
    """The user's own text for entries, tasks and columns. It notes which names are shown."""

    def __init__(self, given: Mapping[str, str] | None = None):
        self.given, self._shown = dict(given or {}), set[str]()

    def __call__(self, name: str, default: str | None = None) -> str:
        self._shown.add(name)
        return self.given.get(name, default or name)

    def check_used(self) -> None:
        """Refuse a label that has renamed nothing."""
        for name in self.given:
            if name not in self._shown:
                raise unknown("shown entry, task or column", name, self._shown, "--label")


@dataclass(frozen=True, eq=False)
class Scores:
    """Every score of some entries on one benchmark. NaN is undefined, or not scored.

    The first axis of each array is the run: one entry with one task order and one seed. Entries
    have different numbers of runs, so each lists its own. A run's tasks are in its own order.
    """

    entries: list[PooledEntry]
    floor: PooledEntry
    """The image-blind floor, which every result carries. It has only final scores."""
    metrics: dict[str, Description]
    """Those that at least one result has, in the order of the arrays."""
    values: Floats
    """By run, metric, stage and task. The first stage is that before any task."""
    resampled: Floats
    """By run, metric, `final` or `baseline` of `Resamples`, 1 + resamples, and task."""
    labels: Labels = field(default_factory=Labels)
    unverified: dict[str, str] | None = None
    """By key, what was lacking to verify a metric. None if nothing was verified."""
    ranked_by: str = "bleu4"

    @property
    def common(self) -> Record:
        """One of the results, for what all share: the benchmark, the split and the floor."""
        return self.floor.runs[0].record

    @property
    def orders(self) -> list[TaskOrder]:
        """Every entry has them all."""
        return self.floor.orders

    @property
    def tasks(self) -> list[str]:
        """In the first order."""
        return self.common.tasks

    @property
    def varied(self) -> str:
        """What a figure is the mean over."""
        return "seeds" if len(self.orders) == 1 else "task orders"

    @property
    def split(self) -> str:
        return split_name(self.common.split)

    def qualified(self, name: str) -> str:
        """Mark a score's name unless it is of the test images, which a reader takes for granted."""
        return name if self.split == "test" else f"{self.split} {name}"

    @property
    def qualifiers(self) -> dict[str, Any]:
        """The columns that any CSV needs if it is not of the test images in one order."""
        usual, ours = (
            {"split": "test", "orders": 1},
            {"split": self.split, "orders": len(self.orders)},
        )
        return {key: value for key, value in ours.items() if value != usual[key]}

    def in_order(self, order: TaskOrder) -> "Scores":
        """Keep the runs of one task order. A figure by stage has a meaning only within one."""

        def part(entry: PooledEntry) -> PooledEntry:
            return replace(entry, runs=[run for run in entry.runs if run.order == order])

        return replace(self, entries=list(map(part, self.entries)), floor=part(self.floor))

    @property
    def metric_keys(self) -> list[str]:
        """Every built-in metric, whether or not a result has it, and then the users' own."""
        return in_order([*BUILT_IN, *self.metrics])

    def metric(self, key: str) -> Description:
        return self.metrics[key] if key in self.metrics else describe(BUILT_IN[key])

    def find_metric(self, given: str, place: str) -> str:
        """Give a scored metric's key. A user's may also be given as its `module:Class`."""
        key = next((k for k, each in self.metrics.items() if given and each.code == given), given)
        if key not in self.metric_keys:
            raise unknown("metric", key, self.metric_keys, place)
        if key not in self.metrics:
            raise CicbenchError(
                f"No result has {self.metric(key).name}. Add it to each with `cicbench evaluate "
                f"BENCH RESULT --metric {key} --out NEW`."
            )
        return key

    def entry(self, name: str, place: str) -> PooledEntry:
        entries = {entry.name: entry for entry in self.entries}
        if name not in entries:
            raise unknown("entry", name, entries, place)
        return entries[name]

    def label(self, entry: PooledEntry) -> str:
        return marked(self.labels(entry.name), entry.saw_images)

    def check_tasks(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.tasks:
                raise unknown("task", name, self.tasks, "--tasks")

    def stages(self, entry: PooledEntry, metric: str) -> Floats:
        """Give each run's scores before any task and after each, as (runs, 1 + tasks, tasks)."""
        return self._part(self.values, entry, metric)

    def matrices(self, entry: PooledEntry, metric: str) -> Floats:
        """Give each run's matrix R."""
        return self.stages(entry, metric)[:, 1:]

    def final(self, entry: PooledEntry, metric: str) -> Floats:
        """Give each run's R[T][j], as (runs, 1 + resamples, tasks)."""
        return self._part(self.resampled, entry, metric)[:, 0]

    def baseline(self, entry: PooledEntry, metric: str) -> Floats:
        """Give R[j][j] in the same way, with NaN where forgetting cannot be measured from it."""
        return self._part(self.resampled, entry, metric)[:, 1]

    def _part(self, array: Floats, entry: PooledEntry, metric: str) -> Floats:
        if metric not in self.metrics:
            return np.full((len(entry.runs), *array.shape[2:]), np.nan)
        return array[[run.index for run in entry.runs], [*self.metrics].index(metric)]

    def estimate(self, formula: Formula, entry: PooledEntry) -> Estimate:
        """Give the mean over an entry's seeds or, if it has several orders, over their means.

        It is undefined if any run's figure is.
        """
        runs = self._figures(formula, entry)
        if (value := defined(runs[:, 0].mean())) is None:
            return Estimate()
        sd = float(runs[:, 0].std(ddof=1)) if len(runs) > 1 else None
        if runs.shape[1] == 1:
            return Estimate(value, sd)
        if len(self.orders) == 1:
            return Estimate(value, sd, *significance.score_interval(runs) or ())
        found = significance.over_orders(runs)
        return Estimate(value, sd, defined(found.low), defined(found.high))

    def difference(self, formula: Formula, entry: PooledEntry, other: PooledEntry) -> Difference:
        """Test `entry` minus `other`, paired by image and by order. It needs the resamples."""
        ours, theirs = self._figures(formula, entry), self._figures(formula, other)
        if len(self.orders) == 1:
            return significance.difference(ours, theirs)
        return significance.over_orders(ours - theirs)

    def _figures(self, formula: Formula, entry: PooledEntry) -> Floats:
        """Give a row for each seed or, with several orders, for each order's mean."""
        runs = np.array(formula(self, entry), float).reshape(len(entry.runs), -1)
        if len(self.orders) == 1:
            return runs
        members = ([run.order == order for run in entry.runs] for order in self.orders)
        return np.array([runs[chosen].mean(axis=0) for chosen in members])

    def ranked(self, metric: str) -> "Scores":
        """Sort the entries by track and by their final score in a metric, and rank them."""
        metric = self.find_metric(metric, "--rank-by")
        sign = 1 if self.metrics[metric].higher_is_better else -1

        def merit(scores: Scores, entry: PooledEntry) -> Floats:
            return sign * over_tasks(scores.final(entry, metric))

        rivals = [entry for entry in self.entries if not entry.is_floor]
        merits = {entry.name: self.estimate(merit, entry).value for entry in rivals}

        def place(entry: PooledEntry) -> tuple[int, str, float, str]:
            lack = np.inf if (value := merits[entry.name]) is None else -value
            return TRACK_ORDER.index(entry.placing.track), entry.track, lack, entry.name

        ranked: list[PooledEntry] = []
        for _, track in groupby(sorted(rivals, key=place), lambda entry: entry.track):
            for rank, entry in enumerate(track, start=1):
                if entry.placing.track == "unranked" or merits[entry.name] is None:
                    ranked.append(entry)
                elif rank == 1:
                    ranked.append(replace(entry, rank=1))
                else:
                    above = ranked[-1]
                    shared = above.rank if merits[above.name] == merits[entry.name] else rank
                    is_behind = self.difference(merit, above, entry).low > 0
                    ranked.append(replace(entry, rank=shared, is_like_above=not is_behind))
        return replace(self, entries=ranked, ranked_by=metric)


def read_scores(
    results: Results, entries: Sequence[str] = (), labels: Mapping[str, str] | None = None
) -> Scores:
    """Pool results into entries, in the order of `entries`, or else as they were given."""
    return scores_of(open_results(results, entries), entries, labels)


def scores_of(
    results: Iterable[tuple[str, Result]],
    entries: Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
    verifier: Verifier | None = None,
) -> Scores:
    """Take what is needed from each result, and refuse any that cannot stand beside the first."""
    arrays = _Arrays()
    for origin, result in results:
        check_whole(result, origin)
        arrays.add(result, origin)
        if verifier:
            verifier.verify(result, origin)
    if not arrays.runs:
        raise CicbenchError("Give at least one result.")
    pooled = {entry.name: entry for entry in pool(arrays.runs)}
    scores = replace(
        arrays.scores([pooled[name] for name in entries or pooled]),
        labels=Labels(labels),
        unverified=verifier.unchecked if verifier else None,
    )
    check_same_orders(scores.entries, scores.orders)
    if clash := first_clash((scores.labels.given.get(name, name), name) for name in pooled):
        label, one, other = clash
        raise CicbenchError(
            f"--label: {one} and {other} would both be shown as '{label}'. Change one."
        )
    return scores


class _Arrays:
    """Collects the numbers of each result, until all the metrics and orders are known."""

    def __init__(self) -> None:
        self.runs: list[ScoredRun] = []
        self._first_of_order: dict[TaskOrder, ScoredRun] = {}
        self._first_with_metric: dict[str, ScoredRun] = {}
        self._resampled: dict[tuple[int, str], Floats] = {}
        self._floors: dict[tuple[TaskOrder, str], tuple[ScoredRun, Floats]] = {}

    def add(self, result: Result, origin: str) -> None:
        self.runs.append(run := ScoredRun.of_result(result, origin, len(self.runs)))
        for known in self._first_of_order.values():
            check_same_benchmark(known, run)
        _keep_first(self._first_of_order, run.order, run)
        for key, each in resamples_of(result, origin).items():
            _check_same_metric(key, self._first_with_metric.get(key, run), run)
            _keep_first(self._first_with_metric, key, run)
            self._resampled[run.index, key] = np.array([each.final, each.baseline])
            if sort_key(run) <= sort_key(self._floors.get((run.order, key), (run,))[0]):
                self._floors[run.order, key] = run, each.floor

    def scores(self, entries: list[PooledEntry]) -> Scores:
        keys, tasks = in_order(self._first_with_metric), len(self.runs[0].order)
        firsts = sorted(self._first_of_order.values(), key=sort_key)
        floors = [replace(run, index=len(self.runs) + n) for n, run in enumerate(firsts)]
        values = np.full((len(self.runs) + len(floors), len(keys), 1 + tasks, tasks), np.nan)
        # Each part is let go as it is copied, and an empty array takes no memory until then.
        resampled = np.empty((*values.shape[:2], 2, 1 + RESAMPLES, tasks))
        resampled[len(self.runs) :] = np.nan
        for run, (place, key) in product(self.runs, enumerate(keys)):
            resampled[run.index, place] = self._resampled.pop((run.index, key), np.nan)
            if key in (record := run.record).metrics:
                before = record.before.scores[key] if record.before else [None] * tasks
                values[run.index, place] = np.array([before, *record.scores[key]], float)
        for run, (place, key) in product(floors, enumerate(keys)):
            if (run.order, key) in self._floors:
                final = self._floors[run.order, key][1]
                values[run.index, place, -1], resampled[run.index, place, 0] = final[0], final
        floor = PooledEntry(FLOOR_NAME, floors, Placing("unranked"), "unranked")
        metrics = {key: self._first_with_metric[key].record.metrics[key] for key in keys}
        return Scores(entries, floor, metrics, values, resampled)


def _keep_first(runs: dict[Any, ScoredRun], key: object, run: ScoredRun) -> None:
    """Choose the run that speaks for all, so that the order of the results changes no digit."""
    runs[key] = min(runs.get(key, run), run, key=sort_key)


def _check_same_metric(key: str, one: ScoredRun, other: ScoredRun) -> None:
    theirs, ours = one.record.metrics[key], other.record.metrics[key]
    if not ours.is_like(theirs):
        raise CicbenchError(
            f"{one.origin} has the metric {key} as of {theirs.signed}, and {other.origin} as of "
            f"{ours.signed}. To compare them, evaluate the older result again with "
            f"--metric {ours.code or key}."
        )


def results_frame(results: Results) -> pd.DataFrame:
    """Give every score of every seed, as rows of name, seed, stage, task, metric and value.

    `stage` is the task that was learned last, or "before". What was not scored has no row. With
    several task orders, `order` has a row's tasks, and on validation `split` says so.
    """
    scores = read_scores(results)
    lines = [
        (entry.name, seed, stage, task, metric, value, " ".join(run.order), scores.split)
        for entry in scores.entries
        for run in entry.runs
        for seed in (run.seed, *run.identical_seeds)
        for metric, stages in zip(scores.metrics, scores.values[run.index], strict=True)
        for stage, by_task in zip((BEFORE_NAME, *run.order), stages, strict=True)
        for task, value in zip(run.order, by_task, strict=True)
        if not np.isnan(value)
    ]
    keys = ["name", "seed", "stage", "task", "metric", "value"]
    frame = pd.DataFrame(lines, columns=[*keys, "order", "split"]).astype({"seed": "Int64"})
    return frame[keys + ["order"] * (len(scores.orders) > 1) + ["split"] * (scores.split != "test")]
