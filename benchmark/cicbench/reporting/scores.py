"""The scores of many results as one array, and the statistics that are taken from it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cicbench.errors import CicbenchError, first_clash, unknown
from cicbench.metrics import bootstrap, significance
from cicbench.metrics.bootstrap import RESAMPLES
from cicbench.metrics.continual import over_tasks
from cicbench.metrics.description import Description, describe
from cicbench.metrics.ngrams import Floats
from cicbench.metrics.pooling import defined
from cicbench.metrics.registry import BUILT_IN, in_order
from cicbench.metrics.significance import Difference
from cicbench.reporting.entries import TRACK_ORDER, PooledEntry, ScoredRun, pool
from cicbench.reporting.finding import Results, open_results
from cicbench.scoring.declaration import marked
from cicbench.scoring.result import (
    FLOOR_NAME,
    Record,
    Result,
    check_comparable,
    check_whole,
    resamples_of,
)
from cicbench.scoring.tracks import Placing
from cicbench.scoring.verification import Verifier
from cicbench.splits.recipe import BEFORE_NAME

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
    def tasks(self) -> list[str]:
        return self.common.tasks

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
        """Give the mean over an entry's runs. It is undefined if any run's figure is."""
        runs = self._figures(formula, entry)
        if (value := defined(runs[:, 0].mean())) is None:
            return Estimate()
        sd = float(runs[:, 0].std(ddof=1)) if len(runs) > 1 else None
        if runs.shape[1] == 1:
            return Estimate(value, sd)
        drawn = bootstrap.over_seeds(list(runs[..., None]), [run.seed for run in entry.runs])
        return Estimate(value, sd, *bootstrap.interval(drawn[:, 0]) or ())

    def difference(self, formula: Formula, entry: PooledEntry, other: PooledEntry) -> Difference:
        """Test `entry` minus `other`, paired by image. The formula must give resamples."""
        return significance.difference(self._figures(formula, entry), self._figures(formula, other))

    def _figures(self, formula: Formula, entry: PooledEntry) -> Floats:
        return np.array(formula(self, entry), float).reshape(len(entry.runs), -1)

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
    if clash := first_clash((scores.labels.given.get(name, name), name) for name in pooled):
        label, one, other = clash
        raise CicbenchError(
            f"--label: {one} and {other} would both be shown as '{label}'. Change one."
        )
    return scores


class _Arrays:
    """Collects the numbers of each result, until all the metrics are known."""

    def __init__(self) -> None:
        self.runs: list[ScoredRun] = []
        self._resampled: dict[tuple[int, str], Floats] = {}
        self._floors: dict[str, tuple[ScoredRun, Floats]] = {}

    def add(self, result: Result, origin: str) -> None:
        if self.runs:
            check_comparable(self.runs[0].record, self.runs[0].origin, result, origin)
        resamples = resamples_of(result, origin)
        self.runs.append(run := ScoredRun.of_result(result, origin, len(self.runs)))
        for key, each in resamples.items():
            self._resampled[run.index, key] = np.array([each.final, each.baseline])
            known, _ = self._floors.get(key, (run, None))
            _check_same_metric(key, known, run)
            if _sorted_first(run, known) is run:
                self._floors[key] = run, each.floor

    def scores(self, entries: list[PooledEntry]) -> Scores:
        keys, first = in_order(self._floors), _sorted_first(*self.runs)
        floor, tasks = replace(first, index=len(self.runs)), len(first.order)
        values = np.full((len(self.runs) + 1, len(keys), 1 + tasks, tasks), np.nan)
        # Each part is let go as it is copied, and an empty array takes no memory until then.
        resampled = np.empty((*values.shape[:2], 2, 1 + RESAMPLES, tasks))
        for run in self.runs:
            for place, key in enumerate(keys):
                resampled[run.index, place] = self._resampled.pop((run.index, key), np.nan)
                if key in (record := run.record).metrics:
                    before = record.before.scores[key] if record.before else [None] * tasks
                    values[run.index, place] = np.array([before, *record.scores[key]], float)
        for place, key in enumerate(keys):
            source, final = self._floors[key]
            values[floor.index, place, -1] = np.array(source.record.floor.scores[key], float)
            resampled[floor.index, place] = [final, np.full_like(final, np.nan)]
        return Scores(
            entries,
            PooledEntry(FLOOR_NAME, [floor], Placing("unranked"), "unranked"),
            {key: self._floors[key][0].record.metrics[key] for key in keys},
            values,
            resampled,
        )


def _sorted_first(*runs: ScoredRun) -> ScoredRun:
    """Choose the run that speaks for all, so that the order of the results changes no digit."""
    return min(runs, key=lambda run: (run.record.name, run.seed or 0))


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

    `stage` is the task that was learned last, or "before". What was not scored has no row.
    """
    scores = read_scores(results)
    lines = [
        (entry.name, seed, stage, task, metric, value)
        for entry in scores.entries
        for run in entry.runs
        for seed in (run.seed, *run.identical_seeds)
        for metric, stages in zip(scores.metrics, scores.values[run.index], strict=True)
        for stage, by_task in zip((BEFORE_NAME, *run.order), stages, strict=True)
        for task, value in zip(run.order, by_task, strict=True)
        if not np.isnan(value)
    ]
    frame = pd.DataFrame(lines, columns=["name", "seed", "stage", "task", "metric", "value"])
    return frame.astype({"seed": "Int64"})
