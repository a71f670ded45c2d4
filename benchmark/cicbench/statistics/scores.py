"""The entries of one benchmark: their names, their columns and their ranks."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

from cicbench.errors import CicbenchError, unknown
from cicbench.metrics.description import Description, describe
from cicbench.metrics.pooling import defined
from cicbench.metrics.registry import BUILT_IN, in_order
from cicbench.scoring.declaration import marked
from cicbench.scoring.result import Record
from cicbench.scoring.signature import metric_fields, signature_fields
from cicbench.splits.recipe import Published, built_in_recipes, load_recipe
from cicbench.statistics.columns import BY_TASK, FINAL, Column, all_columns
from cicbench.statistics.entries import TRACK_ORDER, PooledEntry, TaskOrder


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
        return "validation" if self.common.split == "val" else self.common.split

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

    @cached_property
    def columns(self) -> dict[str, Column]:
        keys = self.metric_keys
        return all_columns({key: self.metrics.get(key) or describe(BUILT_IN[key]) for key in keys})

    def check_metric(self, key: str, place: str) -> None:
        if key not in self.metric_keys:
            raise unknown("metric", key, self.metric_keys, place)
        if key not in self.metrics:
            raise CicbenchError(
                f"No result has {self.columns[key].heading}. Add it to each with `cicbench "
                f"evaluate BENCH RESULT --metric {key} --out NEW`."
            )

    def find_columns(self, given: str, place: str) -> list[Column]:
        """Find what a user names: `KEY`, one task's `KEY@TASK`, or each task's `KEY@tasks`."""
        key, at, task = given.partition("@")
        if (column := self.columns.get(key)) is None:
            raise unknown("score or column", key, self.columns, place)
        if column.metric:
            self.check_metric(column.metric, place)
        if not at:
            return [column]
        if column.measure not in BY_TASK:
            raise CicbenchError(f"{place}: only a metric and its forgetting have a value by task.")
        last = [] if column.measure == FINAL else [order[-1] for order in self.orders]
        if task in last:
            raise CicbenchError(f"{place}: {task} is the last task, so it has no forgetting.")
        if task in self.tasks:
            return [column.on(task)]
        if task != "tasks":
            raise unknown("task", task, [*self.tasks, "tasks"], place)
        return [column.on(each) for each in self.tasks if each not in last]

    def label(self, entry: PooledEntry) -> str:
        return marked(self.labels(entry.name), entry.declaration)

    def check_tasks(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.tasks:
                raise unknown("task", name, self.tasks, "--tasks")

    def signature(self, entry: PooledEntry) -> str:
        """Join every field of its runs' signatures, with each value that any of them has."""
        fields: dict[str, set[str]] = {}
        for line in sorted((run.record.signature for run in entry.runs), key=len, reverse=True):
            for key, value in signature_fields(line).items():
                fields.setdefault(key, set()).add(value)
        line = "|".join(f"{key}:{'+'.join(sorted(values))}" for key, values in fields.items())
        if entry is not self.floor:
            return line
        return f"{line.partition('|decoding:')[0]}|decoding:none{metric_fields(self.metrics)}"

    def merit(self, entry: PooledEntry) -> float | None:
        """The final score by which entries are ranked, negated if lower is better."""
        value = (column := self.columns[self.ranked_by]).value(entry)
        return value if value is None or column.higher_is_better else -value

    def is_like(self, better: PooledEntry, other: PooledEntry) -> bool | None:
        """Whether the lead of `better` is not significant. None if it cannot be tested."""
        _, low, high, _ = (column := self.columns[self.ranked_by]).difference(better, other)
        least_lead = defined(low if column.higher_is_better else -high)
        return None if least_lead is None else least_lead <= 0

    def ranked(self, metric: str) -> "Scores":
        """Sort the entries by track and by their final score in a metric, and rank them."""
        self.check_metric(metric, "--rank-by")
        scores = replace(self, ranked_by=metric)
        means = {entry: scores.merit(entry) for entry in self.entries if not entry.is_floor}

        def place(entry: PooledEntry) -> tuple[int, str, float, str]:
            key = math.inf if (value := means[entry]) is None else -value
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
