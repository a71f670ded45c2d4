"""Every column that a table can have for an entry.

To add a continual score, add a `Measure` to `MEASURES`. It is then a column in each metric, for
`report table --columns` and in a board's CSVs, and a board's page has a table of it if
`boards/texts.toml` explains it under [measures].
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cicbench.errors import CicbenchError, unknown
from cicbench.metrics import continual
from cicbench.metrics.continual import over_tasks
from cicbench.metrics.ngrams import Floats
from cicbench.scoring.declaration import Costs, Declaration
from cicbench.scoring.signature import metric_fields, signature_fields
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.scores import Estimate, Scores
from cicbench.statistics.settings import declared_settings, find_setting, setting_text
from cicbench.ui.tables import number_text

EVERY_TASK = "tasks"
DECLARED = (
    *("encoder", "images", "pretraining", "pretraining_saw_images", "from_scratch", "decoding"),
    *("task_identity", "old_data", "parameters", "parameters_per_task", "code"),
)
SCORE_DIGITS = 4
_SETTING = "settings."

Reader = Callable[[Scores, PooledEntry], Any]
ByMetric = Callable[[Scores, PooledEntry, str], Floats]


@dataclass(frozen=True)
class Column:
    """A number, which is a mean over an entry's runs, or a fact about the entry."""

    key: str
    heading: str
    read: Reader
    """Returns the fact, or is the number's `Formula`."""
    digits: int | None = None
    """After the point. A fact has none."""
    higher_is_better: bool | None = None
    """None where no entry is called the best, as in a cost."""
    by_task: Reader | None = None
    """Returns each task's value, with its resamples."""
    is_testable: bool = False
    continual: tuple[str, str] | None = None
    """Its key in `ScoredRun.continual`."""
    task: str | None = None
    is_optional: bool = False
    """Whether an entry that lacks the value gets a blank, and not the word "undefined"."""

    def is_exact(self, *entries: PooledEntry) -> bool:
        """Whether its resamples all come from per-image statistics, so that they can be paired."""
        return not any(self.continual in run.inexact for entry in entries for run in entry.runs)

    def digits_of(self, value: float | None) -> int:
        """A small cost has two significant digits, so that it does not read as 0."""
        if value and self.digits and self.higher_is_better is None:
            return max(self.digits, 1 - math.floor(math.log10(value)))
        return self.digits or 0

    def estimate(self, scores: Scores, entry: PooledEntry) -> Estimate:
        return scores.estimate(self.read, entry)

    def value(self, scores: Scores, entry: PooledEntry) -> Any:
        if self.digits is None:
            return self.read(scores, entry)
        value = scores.mean(self.read, entry)
        return value if self.digits or value is None else round(value)

    def text(self, scores: Scores, entry: PooledEntry) -> object:
        value = self.value(scores, entry)
        if not self.digits:
            return "" if value is None else value
        is_blank = self.is_optional or entry is scores.floor
        return number_text(value, self.digits_of(value), "" if is_blank else "undefined")

    def on(self, task: str) -> "Column":
        """Return one task's part of a metric or of its forgetting."""

        def read(scores: Scores, entry: PooledEntry) -> list[Floats]:
            assert self.by_task
            runs = zip(entry.runs, self.by_task(scores, entry), strict=True)
            return [values[:, run.order.index(task)] for run, values in runs]

        return replace(self, key=f"{self.key}@{task}", read=read, task=task)


class Measure(NamedTuple):
    """A way to sum up an entry's scores in any one metric."""

    key: str
    heading: str
    formula: ByMetric
    by_task: ByMetric | None = None
    is_percent_lost: bool = False
    is_optional: bool = False
    names_its_metric: bool = False
    """Whether its key always does, so that leaderboard.csv has it in every metric."""


def _of_stages(key: str, heading: str, is_optional: bool = False) -> Measure:
    """Build one of `_OF_STAGES`, which has resamples if they were asked for."""

    def formula(scores: Scores, entry: PooledEntry, metric: str) -> Floats:
        if all((metric, key) in run.continual for run in entry.runs):
            return np.array([run.continual[metric, key][: scores.rows] for run in entry.runs])
        return _OF_STAGES[key](scores.stages(entry, metric))

    return Measure(key, heading, formula, is_optional=is_optional)


def _final(scores: Scores, entry: PooledEntry, metric: str) -> Floats:
    return over_tasks(scores.resampled(entry, metric))


def _lost(scores: Scores, entry: PooledEntry, metric: str) -> continual.Forgetting:
    final, baseline = (scores.resampled(entry, metric, part) for part in (0, 1))
    way = scores.metric(metric).higher_is_better
    return continual.forgetting(scores.matrices(entry, metric), final, baseline, way)


def _forgetting(scores: Scores, entry: PooledEntry, metric: str) -> Floats:
    return _lost(scores, entry, metric).mean


def _forgetting_by_task(scores: Scores, entry: PooledEntry, metric: str) -> Floats:
    by_task = _lost(scores, entry, metric).by_task
    return np.insert(by_task, by_task.shape[-1], np.nan, axis=-1)  # the last task has none


def _whole(scores: Scores, entry: PooledEntry, metric: str) -> Floats:
    found = [None if entry is scores.floor else run.record.whole.get(metric) for run in entry.runs]
    return np.array(found, float)


_OF_STAGES = continual.OF_STAGES | {
    "zero_shot": lambda stages: continual.zero_shot_score(stages[:, 1:]),
    "before": lambda stages: over_tasks(stages[:, 0]),
    "gain": lambda stages: over_tasks(stages[:, -1]) - over_tasks(stages[:, 0]),
}
FINAL = Measure("final_score", "", _final, by_task=Scores.resampled)
MEASURES = [
    Measure("forgetting", "forgetting %", _forgetting, _forgetting_by_task, is_percent_lost=True),
    _of_stages("learning_score", "learning score"),
    _of_stages("backward_transfer", "backward transfer"),
    _of_stages("mean_over_stages", "average incremental score"),
    _of_stages("zero_shot", "next-task score"),
    _of_stages("before", "before any task", is_optional=True),
    _of_stages("gain", "gain", is_optional=True),
    _of_stages("forward_transfer", "forward transfer", is_optional=True),
    Measure("whole", "whole-corpus score", _whole, is_optional=True, names_its_metric=True),
]


def measured(scores: Scores, measure: Measure, metric: str) -> Column:
    """Build a measure's column in one metric. A key that names no metric is in BLEU-4."""
    described = scores.metric(metric)
    if measure is FINAL:
        key, heading = metric, described.name
    elif metric == "bleu4" and not measure.names_its_metric:
        key, heading = measure.key, measure.heading
    else:
        key, heading = f"{metric}_{measure.key}", f"{described.name} {measure.heading}"
    return Column(
        key,
        heading,
        partial(measure.formula, metric=metric),  # type: ignore[call-arg]
        digits=1 if measure.is_percent_lost else SCORE_DIGITS,
        higher_is_better=described.higher_is_better and not measure.is_percent_lost,
        by_task=measure.by_task and partial(measure.by_task, metric=metric),  # type: ignore[call-arg]
        is_testable=bool(measure.by_task) or measure.key in continual.OF_STAGES,
        continual=(metric, measure.key),
        is_optional=measure.is_optional,
    )


def _cost(
    key: str, heading: str, cost: Callable[[Declaration], float | None], unit: float = 1
) -> Column:
    def read(_: Scores, entry: PooledEntry) -> Floats:
        declared = (entry.declaration and run.record.declaration for run in entry.runs)
        return np.asarray(np.array([each and cost(each) for each in declared], float) / unit)

    return Column(key, heading, read, digits=0 if unit == 1 else 1)


def _largest(cost: Column) -> Column:
    """Show the most that any run recorded, in place of the mean."""

    def read(scores: Scores, entry: PooledEntry) -> Floats:
        return np.full(len(entry.runs), np.fmax.reduce(cost.read(scores, entry)))

    return replace(cost, read=read, is_optional=True)


def _setting(key: str, scores: Scores, place: str) -> Column:
    """Build a setting's column. An entry that was tuned for each order lists each value."""
    name = key.removeprefix(_SETTING)

    def read(_: Scores, entry: PooledEntry) -> object:
        found = (find_setting(run.record.declaration, name, place) for run in entry.runs)
        values = list(dict.fromkeys(value for each in found for value in each.values()))
        return " / ".join(map(setting_text, values)) if values[1:] else next(iter(values), None)

    if all(read(scores, entry) is None for entry in scores.entries):
        known = {each for e in scores.entries for each in declared_settings(e.declaration)}
        raise unknown("setting", key, [k for k in known if "." in k] or ["none"], place)
    return Column(key, name.replace("_", " "), read)


def _fact(key: str, read: Callable[[PooledEntry], object], heading: str = "") -> Column:
    """The floor is no entry, so it has none of these."""
    heading = heading or key.replace("_", " ")
    return Column(key, heading, lambda scores, e: None if e is scores.floor else read(e))


def _declared(key: str) -> Column:
    return _fact(key, lambda entry: getattr(entry.declaration, key, None))


def _source(entry: PooledEntry) -> str:
    is_given = any(run.record.source == "captions" for run in entry.runs)
    return "from captions" if is_given else "from checkpoints"


def _signature(scores: Scores, entry: PooledEntry) -> str:
    """Join every field of its runs' signatures, with each value that any of them has."""
    fields: dict[str, dict[str, None]] = {}
    for signature in sorted((run.record.signature for run in entry.runs), key=len, reverse=True):
        for key, value in signature_fields(signature).items():
            fields.setdefault(key, {})[value] = None
    signature = "|".join(f"{key}:{'+'.join(sorted(values))}" for key, values in fields.items())
    if entry is not scores.floor:
        return signature
    return f"{signature.partition('|decoding:')[0]}|decoding:none{metric_fields(scores.metrics)}"


def repeated_images(entry: PooledEntry) -> int | None:
    """Count the scored images that are also training images, if any run could tell."""
    counts = (run.record.repeated_images for run in entry.runs)
    return max((count for count in counts if count is not None), default=None)


_OF_ANY_BENCHMARK = [
    Column("name", "name", Scores.label),
    Column("track", "track", lambda _, entry: entry.track),
    Column("signature", "signature", _signature),
    _fact("rank", lambda entry: entry.rank),
    _fact("seeds", lambda entry: entry.seeds),
    _fact("identical_seeds", lambda entry: entry.identical_seeds),
    _fact("covers", lambda entry: entry.covers),
    _fact("like_above", lambda entry: entry.is_like_above),
    _fact("like_leader", lambda entry: entry.is_like_leader),
    _fact("little_image_use", lambda entry: entry.has_little_image_use),
    _fact("unchanged", lambda entry: all(run.is_unchanged for run in entry.runs)),
    _fact("repeated_images", repeated_images),
    _fact("track_reason", lambda entry: entry.placing.reason, heading="not ranked because"),
    _fact("source", _source, heading="scored"),
    *(_declared(key) for key in ("role", *DECLARED) if not key.startswith("parameters")),
    _cost("training_minutes", "training (min)", lambda d: (d.costs or Costs()).seconds, 60),
    _cost("parameters", "parameters", lambda d: d.parameters),
    _cost("parameters_per_task", "added parameters per task", lambda d: d.parameters_per_task),
    _cost("memory", "images kept per task", lambda d: 0 if d.old_data is False else d.memory),
    _cost("memory_total", "images kept in all", lambda d: d.memory_total),
    _largest(
        _cost("memory_mb", "memory kept (MB)", lambda d: (d.costs or Costs()).learner_bytes, 1e6)
    ),
    _largest(_cost("trials", "tuning trials", lambda d: d.trials)),
]


def all_columns(scores: Scores) -> dict[str, Column]:
    """Build every column that these scores can have, by its key."""
    found = {column.key: column for column in _OF_ANY_BENCHMARK}
    for metric in scores.metric_keys:
        for measure in MEASURES:
            column = measured(scores, measure, metric)
            found[f"{metric}_{measure.key}"] = found[column.key] = column
    return found | {key: measured(scores, FINAL, key) for key in scores.metric_keys}


def find_columns(keys: Iterable[str], scores: Scores, place: str) -> list[Column]:
    """Find the columns that a user names. `KEY@TASK` is one task's, and `KEY@tasks` each task's."""
    known = {key: each for key, each in all_columns(scores).items() if each.digits is not None}
    tasks, found = scores.tasks, list[Column]()
    for given in keys:
        if given.startswith(_SETTING):
            found.append(_setting(given, scores, place))
            continue
        key, at, task = given.partition("@")
        if key in tasks and key not in known and not at:
            key, at, task = "bleu4", "@", key
        if key not in known:
            raise unknown("score or column", key, [*known, *tasks], place)
        if named := [each for each in scores.metric_keys if f"{key}_".startswith(f"{each}_")]:
            scores.find_metric(max(named, key=len), place)
        if at and not known[key].by_task:
            raise CicbenchError(f"{place}: only a metric and its forgetting have a value by task.")
        # The last task has had no time to be forgotten.
        last = [] if key in scores.metrics else [order[-1] for order in scores.orders]
        possible = [each for each in tasks if each not in last]
        if task in last:
            raise CicbenchError(f"{place}: {task} is the last task, so it has no forgetting.")
        if at and task not in (*tasks, EVERY_TASK):
            raise unknown("task", task, [*tasks, EVERY_TASK], place)
        found += map(known[key].on, [task] if task in tasks else possible) if at else [known[key]]
    return list({column.key: column for column in found}.values())


def values_of(
    scores: Scores,
    entry: PooledEntry,
    columns: Iterable[Column],
    endings: Iterable[str] = ("", "_sd", "_low", "_high"),
) -> dict[str, object]:
    """Compute an entry's line of a CSV. A number has a key for each part of its `Estimate`."""
    line: dict[str, object] = {}
    for column in columns:
        if column.digits is not None:
            keys = (column.key + ending for ending in endings)
            line |= zip(keys, np.array(column.estimate(scores, entry), float), strict=False)
        if not column.digits:
            line[column.key] = column.value(scores, entry)
    return line
