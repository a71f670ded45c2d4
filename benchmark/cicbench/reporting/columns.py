"""The figures that a table can show for an entry, by their keys."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from cicbench.errors import CicbenchError, nearest, unknown
from cicbench.metrics.bootstrap import RESAMPLES
from cicbench.metrics.continual import over_tasks
from cicbench.metrics.ngrams import Floats
from cicbench.metrics.pooling import defined
from cicbench.reporting.metric_set import MetricSet
from cicbench.reporting.rows import Row
from cicbench.reporting.run_scores import RunScores, forgetting_key
from cicbench.scoring.declaration import Costs, Declaration

EVERY_TASK = "tasks"
CONTINUAL = {
    "learning_score": ("learning", "learning score"),
    "mean_over_stages": ("mean_over_stages", "mean over stages"),
    "backward_transfer": ("backward_transfer", "backward transfer"),
    "zero_shot": ("zero_shot", "next-task score"),
}
"""Each continual score's field of a result's summary, and its name."""
_SCORE_DIGITS = 3


@dataclass(frozen=True)
class Column:
    key: str
    heading: str
    digits: int
    of_seed: Callable[[RunScores], object]
    """Gives a seed's figure or None. If `is_testable`, that is followed by its resamples."""
    higher_is_better: bool | None = None
    """None where no entry is called the best, as in a cost."""
    is_testable: bool = False
    task: str | None = None

    def samples(self, row: Row) -> Floats:
        """Give a row for each seed: its figure and, if it is testable, that in each resample."""
        return np.array([np.atleast_1d(np.array(self.of_seed(s), float)) for s in row.seeds])

    def values(self, row: Row) -> Floats:
        return self.samples(row)[:, 0]

    def mean(self, row: Row) -> float | None:
        """Undefined if it is undefined for any seed."""
        return defined(self.values(row).mean())

    def sd(self, row: Row) -> float | None:
        return defined(self.values(row).std(ddof=1)) if len(row.seeds) > 1 else None


def find_columns(
    keys: Iterable[str], metrics: MetricSet, tasks: list[str], place: str
) -> list[Column]:
    """`KEY@TASK` is one task's figure, and `KEY@tasks` gives a column for each task."""
    known, found = _costs() | all_scores(metrics), []
    for given in keys:
        key, at, task = given.partition("@")
        if key in tasks and key not in known and not at:
            key, at, task = "bleu4", "@", key
        if key not in known:
            raise _unknown_column(key, [*known, *tasks], metrics, place)
        if at and not known[key].is_testable:
            raise CicbenchError(
                f"{place}: {key} has no figure for a single task. Only a metric and its "
                "forgetting have."
            )
        if at and task not in (*tasks, EVERY_TASK):
            raise unknown("task", task, [*tasks, EVERY_TASK], place)
        # The last task has had no time to be forgotten.
        possible = tasks if key in metrics.keys else tasks[:-1]
        if task in tasks and task not in possible:
            raise CicbenchError(f"{place}: {task} is the last task, so it has no forgetting.")
        chosen = [task] if task in tasks else possible
        found += [of_task(known[key], tasks, each) for each in chosen] if at else [known[key]]
    return list({column.key: column for column in found}.values())


def all_scores(metrics: MetricSet) -> dict[str, Column]:
    """Give the scores of each metric. A continual score whose key names no metric is BLEU-4's."""
    found = {}
    for key, metric in metrics.scored.items():
        way, lost = metric.higher_is_better, forgetting_key(key)
        prefix, name = ("", "") if key == "bleu4" else (f"{key}_", f"{metric.name} ")
        found[f"{key}_forgetting"] = found[lost] = _resampled(lost, f"{name}forgetting %", 1, False)
        for score, (part, heading) in CONTINUAL.items():
            column = Column(prefix + score, name + heading, _SCORE_DIGITS, _summary(part, key), way)
            found[f"{key}_{score}"] = found[column.key] = column
    return found | {
        key: _resampled(key, metric.name, _SCORE_DIGITS, metric.higher_is_better)
        for key, metric in metrics.scored.items()
    }


def of_task(column: Column, tasks: list[str], task: str) -> Column:
    """Give one task's part of a metric or of its forgetting."""
    way = column.higher_is_better
    return _resampled(column.key, column.heading, column.digits, way, task, tasks.index(task))


def _resampled(
    key: str, heading: str, digits: int, way: bool | None, task: str | None = None, index: int = 0
) -> Column:
    def of_seed(seed: RunScores) -> Floats:
        if key not in seed.resampled:
            return np.full(1 + RESAMPLES, np.nan)
        return seed.resampled[key][:, index] if task else over_tasks(seed.resampled[key])

    return Column(f"{key}@{task}" if task else key, heading, digits, of_seed, way, True, task)


def _summary(part: str, metric: str) -> Callable[[RunScores], object]:
    return lambda seed: getattr(seed.record.summary, part).get(metric)


def _costs() -> dict[str, Column]:
    def cost(
        key: str, heading: str, figure: Callable[[Declaration], float | None], unit: float = 1
    ) -> Column:
        def of_seed(seed: RunScores) -> float | None:
            value = figure(seed.record.declaration) if seed.record.declaration else None
            return None if value is None else value / unit

        return Column(key, heading, 0 if unit == 1 else 1, of_seed)

    costs = [
        cost("training_minutes", "training (min)", lambda d: (d.costs or Costs()).seconds, 60),
        cost("parameters", "parameters", lambda d: d.parameters),
        cost("parameters_per_task", "added parameters per task", lambda d: d.parameters_per_task),
        cost("memory", "images kept per task", lambda d: 0 if d.old_data is False else d.memory),
        cost("memory_mb", "memory kept (MB)", lambda d: (d.costs or Costs()).learner_bytes, 1e6),
    ]
    return {column.key: column for column in costs}


def _unknown_column(key: str, known: list[str], metrics: MetricSet, place: str) -> CicbenchError:
    for metric in metrics.keys:
        if key.partition("_")[0] == metric and metric not in metrics.scored:
            return metrics.lacking(metric)
    short = [each for each in known if not each.startswith(tuple(f"{m}_" for m in metrics.keys))]
    hint = nearest(key, known)
    hint = hint if hint.startswith("Did") else nearest(key, short)
    return CicbenchError(f"{place}: there is no score or column '{key}'. {hint}")
