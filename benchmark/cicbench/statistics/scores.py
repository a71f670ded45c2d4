"""The scores of many results, and the statistics that are computed from them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cicbench.errors import CicbenchError, unknown
from cicbench.metrics import significance
from cicbench.metrics.continual import over_tasks
from cicbench.metrics.description import Description, describe
from cicbench.metrics.ngrams import Floats
from cicbench.metrics.pooling import defined
from cicbench.metrics.registry import BUILT_IN, in_order
from cicbench.metrics.significance import Difference
from cicbench.scoring.declaration import marked
from cicbench.scoring.result import Record, split_name
from cicbench.splits.recipe import Published, built_in_recipes, load_recipe
from cicbench.statistics.entries import TRACK_ORDER, PooledEntry, TaskOrder

Formula = Callable[["Scores", PooledEntry], ArrayLike]
"""Returns a value for each of an entry's runs. If it can be tested, each run has a row instead:
the value, and then that in each resample of the images."""


class Estimate(NamedTuple):
    """A mean over runs, with its standard deviation and 95% interval. None is undefined."""

    value: float | None = None
    sd: float | None = None
    low: float | None = None
    high: float | None = None


class Labels:
    """The user's own text for entries, tasks and columns. It collects the names that exist."""

    def __init__(self, given: Mapping[str, str], known: Iterable[str]):
        self.given, self._known = given, set(known)

    def __call__(self, name: str, default: str | None = None) -> str:
        self._known.add(name)
        return self.given.get(name, default or name)

    def check_spelling(self) -> None:
        for name in self.given:
            if name not in self._known:
                raise unknown("entry, task or column", name, self._known, "--label")


@dataclass(frozen=True, eq=False)
class Scores:
    """Every score of some entries on one benchmark. NaN is undefined, or not scored.

    A run is one entry with one task order and one seed. Its arrays have its tasks in that order.
    """

    entries: list[PooledEntry]
    floor: PooledEntry
    """The image-blind floor, which every result carries. It has only final scores."""
    metrics: dict[str, Description]
    """Those that at least one result has."""
    labels: Labels
    title: str
    """The benchmark's name, unless a board has its own."""
    changed_metrics: list[str]
    """The users' metrics whose code differs between the results, which the user has allowed."""
    unverified: dict[str, str] | None = None
    """By key, what was lacking to verify a metric. None if nothing was verified."""
    ranked_by: str = "bleu4"
    rows: int | None = None
    """How many rows of the resamples are used. By default all are."""

    @property
    def common(self) -> Record:
        """One of the results, for what all share: the benchmark, the split and the floor."""
        return self.floor.runs[0].record

    @cached_property
    def orders(self) -> list[TaskOrder]:
        """Every entry has them all."""
        return self.floor.orders

    @property
    def tasks(self) -> list[str]:
        """In the first order."""
        return self.common.tasks

    @property
    def fingerprints(self) -> str:
        """Each task order has its own."""
        return ", ".join(run.record.fingerprint for run in self.floor.runs)

    @cached_property
    def status(self) -> str:
        """Whether the benchmark is the split that the built-in recipe of its name publishes."""
        name = self.common.benchmark
        published = load_recipe(name).published if name in built_in_recipes() else Published()
        return published.status(self.common.membership, self.common.fingerprint)

    @property
    def varied(self) -> str:
        """What a score is the mean over."""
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
        ours = {"split": self.split, "orders": len(self.orders)}
        return {key: value for key, value in ours.items() if value not in ("test", 1)}

    def in_order(self, order: TaskOrder) -> "Scores":
        """Keep the runs of one task order. A score by stage has a meaning only within one."""

        def part(entry: PooledEntry) -> PooledEntry:
            return replace(entry, runs=[run for run in entry.runs if run.order == order])

        return replace(self, entries=list(map(part, self.entries)), floor=part(self.floor))

    @cached_property
    def metric_keys(self) -> list[str]:
        """Every built-in metric, whether or not a result has it, and then the users' own."""
        return in_order([*BUILT_IN, *self.metrics])

    def metric(self, key: str) -> Description:
        return self.metrics[key] if key in self.metrics else describe(BUILT_IN[key])

    def find_metric(self, given: str, place: str) -> str:
        """Find a scored metric's key. A user's may also be given as its `module:Class`."""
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
        """Return each run's scores before any task and after each, as (runs, 1 + tasks, tasks)."""
        absent = np.full((1 + len(self.tasks), len(self.tasks)), np.nan)
        return np.array([run.stages.get(metric, absent) for run in entry.runs])

    def matrices(self, entry: PooledEntry, metric: str) -> Floats:
        """Return each run's matrix R."""
        return self.stages(entry, metric)[:, 1:]

    def resampled(self, entry: PooledEntry, metric: str, part: int = 0) -> Floats:
        """Return each run's R[T][j], or in part 1 R[j][j], as (runs, 1 + resamples, tasks)."""
        absent = np.broadcast_to(np.nan, entry.runs[0].resampled["bleu4"].shape)
        parts = (run.resampled[metric] if metric in run.stages else absent for run in entry.runs)
        return np.array([each[part, : self.rows] for each in parts])

    @cached_property
    def _without_resamples(self) -> "Scores":
        return replace(self, rows=1)

    def mean(self, formula: Formula, entry: PooledEntry) -> float | None:
        """Average over the seeds, and then over the orders. One undefined run makes it None."""
        return defined(self._without_resamples._runs(formula, entry)[:, 0].mean())

    def estimate(self, formula: Formula, entry: PooledEntry) -> Estimate:
        """Compute `mean` with its spread over the seeds or, with several orders, over those."""
        runs = self._runs(formula, entry)
        if (value := defined(runs[:, 0].mean())) is None:
            return Estimate()
        sd = float(runs[:, 0].std(ddof=1)) if len(runs) > 1 else None
        if runs.shape[1] == 1:
            return Estimate(value, sd)
        if len(self.orders) == 1:
            return Estimate(value, sd, *significance.score_interval(runs) or ())
        found = significance.over_orders(runs)
        return Estimate(value, sd, defined(found.low), defined(found.high))

    def difference(
        self,
        formula: Formula,
        entry: PooledEntry,
        other: PooledEntry,
        images_only: bool = False,
        is_paired: bool = True,
    ) -> Difference:
        """Test `entry` minus `other`, paired by image and by order. It needs the resamples.

        There is no test if either needs a second seed. `images_only` leaves the seeds out of it.
        """
        ours, theirs = self._runs(formula, entry), self._runs(formula, other)
        gap = float(ours[:, 0].mean() - theirs[:, 0].mean())
        is_single = entry.needs_second_seed or other.needs_second_seed
        if np.isnan(gap) or (is_single and not images_only):
            return Difference(gap)
        theirs = theirs if is_paired else significance.unpaired(theirs)
        if images_only:
            return significance.difference(ours.mean(axis=0)[None], theirs.mean(axis=0)[None])
        if len(self.orders) == 1:
            return significance.difference(ours, theirs)
        return significance.over_orders(ours - theirs)

    def _runs(self, formula: Formula, entry: PooledEntry) -> Floats:
        """Return a row for each seed or, with several orders, for each order's mean."""
        runs = np.array(formula(self, entry), float).reshape(len(entry.runs), -1)
        if len(self.orders) == 1:
            return runs
        members = ([run.order == order for run in entry.runs] for order in self.orders)
        return np.array([runs[chosen].mean(axis=0) for chosen in members])

    def merit(self, entry: PooledEntry) -> Floats:
        """The `Formula` by which entries are ranked: their final score, with higher as better."""
        sign = 1 if self.metrics[self.ranked_by].higher_is_better else -1
        return sign * over_tasks(self.resampled(entry, self.ranked_by))

    def is_like(self, better: PooledEntry, other: PooledEntry) -> bool | None:
        """Whether the lead of `better` is not significant. None if it cannot be tested."""
        low = defined(self.difference(Scores.merit, better, other).low)
        return None if low is None else low <= 0

    def ranked(self, metric: str) -> "Scores":
        """Sort the entries by track and by their final score in a metric, and rank them."""
        scores = replace(self, ranked_by=self.find_metric(metric, "--rank-by"))
        means = {e: scores.mean(Scores.merit, e) for e in self.entries if not e.is_floor}

        def place(entry: PooledEntry) -> tuple[int, str, float, str]:
            key = np.inf if (value := means[entry]) is None else -value
            return TRACK_ORDER.index(entry.placing.track), entry.track, key, entry.name

        def with_rank(entry: PooledEntry, above: list[PooledEntry]) -> PooledEntry:
            if entry.placing.track == "unranked" or means[entry] is None:
                return entry
            rank = 1 + sum(means[each] != means[entry] for each in above)
            leader, last = (scores.is_like(above[at], entry) if above else None for at in (0, -1))
            return replace(entry, rank=rank, is_like_leader=leader, is_like_above=last)

        tracks = (list(own) for _, own in groupby(sorted(means, key=place), lambda e: e.track))
        ranked = [with_rank(entry, own[:at]) for own in tracks for at, entry in enumerate(own)]
        return replace(scores, entries=ranked)

    def tracks(self) -> list["Scores"]:
        """Split ranked scores by track. With no entry, there is one part, for the floor."""
        tracks = groupby(self.entries, lambda entry: entry.track)
        return [replace(self, entries=list(own)) for _, own in tracks] or [self]

    def leading(self, count: int) -> list[PooledEntry]:
        """Pick entries for a plot: the first of each track, fine-tuning, and then the top rows."""
        firsts = [entry for track in self.tracks() for entry in track.entries[:1]]
        firsts += [entry for entry in self.entries if entry.name == "ft"]
        chosen = list(dict.fromkeys(firsts + self.entries))[:count]
        return [entry for entry in self.entries if entry in chosen]
