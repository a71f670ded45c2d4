"""A table's columns: the value of each for an entry, with its spread, interval and test.

To add a continual score, put its heading in `MEASURES` and its formula in `_OF_STAGES`. It is then
a column in each metric, for `report table --columns` and in a board's CSVs. A board's page has a
table of it if `boards/texts.toml` explains it under [measures].
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from cicbench.metrics import continual, significance
from cicbench.metrics.continual import over_tasks
from cicbench.metrics.description import Description
from cicbench.metrics.ngrams import Floats
from cicbench.metrics.pooling import defined
from cicbench.scoring.declaration import Costs, Declaration
from cicbench.statistics.entries import PooledEntry, TaskOrder
from cicbench.ui.tables import number_text

SCORE_DIGITS = 4
FINAL = "final_score"
MEASURES = {
    FINAL: "final score",
    "forgetting": "forgetting %",
    "learning_score": "learning score",
    "backward_transfer": "backward transfer",
    "mean_over_stages": "average incremental score",
    "zero_shot": "next-task score",
    "before": "before any task",
    "gain": "gain",
    "forward_transfer": "forward transfer",
    "whole": "whole-corpus score",
}
"""The heading of each way to summarize an entry's scores in one metric."""
BY_TASK = (FINAL, "forgetting")
_OF_STAGES = continual.OF_STAGES | {
    "zero_shot": lambda stages: continual.zero_shot_score(stages[:, 1:]),
    "before": lambda stages: over_tasks(stages[:, 0]),
    "gain": lambda stages: over_tasks(stages[:, -1]) - over_tasks(stages[:, 0]),
}
_COSTS: dict[str, tuple[str, float, Callable[[Declaration], float | None]]] = {
    "training_minutes": ("training (min)", 60, lambda d: (d.costs or Costs()).seconds),
    "parameters": ("parameters", 1, lambda d: d.parameters),
    "parameters_per_task": ("added parameters per task", 1, lambda d: d.parameters_per_task),
    "memory": ("images kept per task", 1, lambda d: 0 if d.old_data is False else d.memory),
    "memory_total": ("images kept in all", 1, lambda d: d.memory_total),
    "memory_mb": ("memory kept (MB)", 1e6, lambda d: (d.costs or Costs()).learner_bytes),
    "trials": ("tuning trials", 1, lambda d: d.trials),
}
"""Each cost's heading, its unit, and its place in a declaration."""
_LARGEST = ("memory_mb", "trials")
"""These costs are the maximum over an entry's runs, and not the mean."""
_OPTIONAL = ("before", "gain", "forward_transfer", "whole", *_LARGEST)
"""An entry that lacks one of these gets a blank, and not the word "undefined"."""


class Column(NamedTuple):
    """A score or a cost. None is undefined, which an entry's value is if any of its runs' is."""

    key: str
    heading: str
    measure: str
    """A key of `MEASURES` or of `_COSTS`."""
    digits: int
    metric: str = ""
    higher_is_better: bool | None = None
    """None for a cost, in which no entry is called the best."""
    task: str | None = None

    @property
    def is_testable(self) -> bool:
        return self.measure in (*BY_TASK, *continual.OF_STAGES)

    def on(self, task: str) -> "Column":
        """Select one task's final score or forgetting."""
        return self._replace(key=f"{self.key}@{task}", task=task)

    def value(self, entry: PooledEntry) -> float | None:
        """Average over the seeds, and then over the orders. A count is rounded."""
        value = defined(self._repeats(entry, entry.orders, rows=1)[:, 0].mean())
        return value if self.digits or value is None else round(value)

    def sd(self, entry: PooledEntry) -> float | None:
        """The standard deviation over the seeds or, with several orders, over those."""
        values = self._repeats(entry, entry.orders, rows=1)[:, 0]
        return defined(values.std(ddof=1)) if len(values) > 1 else None

    def interval(self, entry: PooledEntry) -> tuple[float | None, float | None]:
        """The 95% interval of a column whose runs were resampled."""
        repeats = self._repeats(entry, entry.orders)
        if np.isnan(repeats[:, 0]).any():
            return None, None
        if len(entry.orders) == 1:
            return significance.score_interval(repeats) or (None, None)
        found = significance.over_orders(repeats)
        return defined(found.low), defined(found.high)

    def difference(
        self, entry: PooledEntry, other: PooledEntry, images_only: bool = False
    ) -> significance.Difference:
        """Test `entry` minus `other`, paired by image and by order.

        There is no test if either needs a second seed. `images_only` leaves the seeds out of it.
        """
        ours, theirs = (self._repeats(each, entry.orders) for each in (entry, other))
        gap = float(ours[:, 0].mean() - theirs[:, 0].mean())
        is_single = entry.needs_second_seed or other.needs_second_seed
        if np.isnan(gap) or (is_single and not images_only):
            return significance.Difference(gap)
        theirs = theirs if self.is_exact(entry, other) else significance.unpaired(theirs)
        if images_only:
            return significance.difference(ours.mean(axis=0)[None], theirs.mean(axis=0)[None])
        if len(entry.orders) == 1:
            return significance.difference(ours, theirs)
        return significance.over_orders(ours - theirs)

    def is_exact(self, *entries: PooledEntry) -> bool:
        """Whether its resamples all come from per-image statistics, so that they can be paired."""
        return not any((self.metric, self.measure) in r.inexact for e in entries for r in e.runs)

    def digits_of(self, value: float | None) -> int:
        """A small cost has two significant digits, so that it does not read as 0."""
        if value and self.digits and not self.metric:
            return max(self.digits, 1 - math.floor(math.log10(value)))
        return self.digits

    def text(self, entry: PooledEntry) -> object:
        value = self.value(entry)
        if not self.digits:
            return "" if value is None else value
        is_blank = self.measure in _OPTIONAL or (entry.is_floor and not entry.declaration)
        return number_text(value, self.digits_of(value), "" if is_blank else "undefined")

    def _repeats(
        self, entry: PooledEntry, orders: list[TaskOrder], rows: int | None = None
    ) -> Floats:
        """Return a row for each seed or, with several orders, for each order's mean."""
        runs = np.array(self._runs(entry, rows), float).reshape(len(entry.runs), -1)
        if len(orders) == 1:
            return runs
        members = ([run.order == order for run in entry.runs] for order in orders)
        return np.array([runs[chosen].mean(axis=0) for chosen in members])

    def _runs(self, entry: PooledEntry, rows: int | None) -> object:
        """Compute each run's value and, if it can be tested, its resamples, up to `rows` in all."""
        metric, measure, runs = self.metric, self.measure, entry.runs
        if measure in _COSTS:
            _, unit, cost = _COSTS[measure]
            declared = (run.record.declaration for run in runs)
            costs = np.array([each and cost(each) for each in declared], float) / unit
            return np.full_like(costs, np.fmax.reduce(costs)) if measure in _LARGEST else costs
        if measure == "whole":
            return [run.record.whole.get(metric) for run in runs]
        if all((metric, measure) in run.continual for run in runs):
            return [run.continual[metric, measure][:rows] for run in runs]
        if measure in _OF_STAGES:
            return _OF_STAGES[measure](entry.stages(metric))
        by_task = entry.resampled(metric, 0, rows)
        mean = over_tasks(by_task)
        if measure == "forgetting":
            baseline, described = entry.resampled(metric, 1, rows), runs[0].record.metrics
            is_higher = metric not in described or described[metric].higher_is_better
            lost, mean = continual.forgetting(entry.matrices(metric), by_task, baseline, is_higher)
            by_task[..., :-1], by_task[..., -1] = lost, np.nan  # the last task has none
        if self.task is None:
            return mean
        return [by_task[at, :, run.order.index(self.task)] for at, run in enumerate(runs)]


def all_columns(metrics: Mapping[str, Description]) -> dict[str, Column]:
    """Build every column, by its key and as `METRIC_MEASURE`. A key with no metric is in BLEU-4."""
    found = {
        key: Column(key, heading, key, digits=0 if unit == 1 else 1)
        for key, (heading, unit, _) in _COSTS.items()
    }
    for metric, described in metrics.items():
        for measure, name in MEASURES.items():
            key, heading = f"{metric}_{measure}", f"{described.name} {name}"
            if measure == FINAL:
                key, heading = metric, described.name
            elif metric == "bleu4" and measure != "whole":
                key, heading = measure, name
            is_loss = measure == "forgetting"
            digits, is_higher = 1 if is_loss else SCORE_DIGITS, described.higher_is_better
            column = Column(key, heading, measure, digits, metric, is_higher and not is_loss)
            found[key] = found[f"{metric}_{measure}"] = column
    return found
