"""Every column that a table can have for an entry.

To add a continual score, add a `Measure` to `MEASURES`. It is then a column in each metric, for
`report table --columns` and in a board's CSVs, and the board shows it if it has an `about`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cicbench.errors import CicbenchError, nearest, unknown
from cicbench.metrics import continual
from cicbench.metrics.continual import over_tasks
from cicbench.metrics.ngrams import Floats
from cicbench.scoring.declaration import Costs, Declaration
from cicbench.scoring.signature import metric_fields, signature_fields
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.glossary import metric_meaning
from cicbench.statistics.scores import Estimate, Scores
from cicbench.ui.tables import Heading, Table, figure_text, interval_text

LIKE_ABOVE = "≈"
LITTLE_IMAGE_USE = "†"
EVERY_TASK = "tasks"
DECLARED = (
    *("encoder", "images", "pretraining", "pretraining_saw_images", "from_scratch", "decoding"),
    *("task_identity", "old_data", "parameters", "parameters_per_task", "code"),
)
SCORE_DIGITS = 4

Reader = Callable[[Scores, PooledEntry], Any]
ByMetric = Callable[[Scores, PooledEntry, str], Floats]


@dataclass(frozen=True)
class Column:
    """A figure, which is a mean over an entry's runs, or a fact about the entry."""

    key: str
    heading: str
    read: Reader
    """Gives the fact, or is the figure's `Formula`."""
    digits: int | None = None
    """After the point. A fact has none."""
    higher_is_better: bool | None = None
    """None where no entry is called the best, as in a cost."""
    meaning: str = ""
    by_task: Reader | None = None
    """Gives each task's figure, with its resamples. Such a column can be tested."""
    task: str | None = None
    is_optional: bool = False
    """Whether an entry that lacks the figure gets a blank, and not the word "undefined"."""
    describe: Reader | None = None
    """Gives the text for a reader, where that says more than the value."""

    @property
    def is_testable(self) -> bool:
        return self.by_task is not None

    def estimate(self, scores: Scores, entry: PooledEntry) -> Estimate:
        return scores.estimate(self.read, entry)

    def value(self, scores: Scores, entry: PooledEntry) -> Any:
        if self.digits is None:
            return self.read(scores, entry)
        value = self.estimate(scores, entry).value
        return value if self.digits or value is None else round(value)

    def text(self, scores: Scores, entry: PooledEntry) -> object:
        if self.describe:
            return self.describe(scores, entry)
        value = self.value(scores, entry)
        if not self.digits:
            return "" if value is None else value
        is_blank = self.is_optional or entry is scores.floor
        return figure_text(value, self.digits, "" if is_blank else "undefined")

    def on(self, task: str) -> "Column":
        """Give one task's part of a metric or of its forgetting."""

        def read(scores: Scores, entry: PooledEntry) -> list[Floats]:
            assert self.by_task
            runs = zip(entry.runs, self.by_task(scores, entry), strict=True)
            return [figures[:, run.order.index(task)] for run, figures in runs]

        return replace(self, key=f"{self.key}@{task}", read=read, task=task, describe=None)


class Measure(NamedTuple):
    """A way to sum up an entry's scores in any one metric."""

    key: str
    heading: str
    formula: ByMetric
    meaning: str = ""
    """Of its column in BLEU-4, where a board's main table has that."""
    about: str = ""
    """Of its table in each metric, where a board has one."""
    by_task: ByMetric | None = None
    is_percent_lost: bool = False
    is_optional: bool = False
    names_its_metric: bool = False
    """Whether its key always does, so that leaderboard.csv has it in every metric."""


def _of_matrix(formula: Callable[[Floats], Floats]) -> ByMetric:
    return lambda scores, entry, metric: formula(scores.matrices(entry, metric))


def _final(scores: Scores, entry: PooledEntry, metric: str) -> Floats:
    return over_tasks(scores.final(entry, metric))


def _lost(scores: Scores, entry: PooledEntry, metric: str) -> continual.Forgetting:
    final, baseline = scores.final(entry, metric), scores.baseline(entry, metric)
    way = scores.metric(metric).higher_is_better
    return continual.forgetting(scores.matrices(entry, metric), final, baseline, way)


def _forgetting(scores: Scores, entry: PooledEntry, metric: str) -> Floats:
    return _lost(scores, entry, metric).mean


def _forgetting_by_task(scores: Scores, entry: PooledEntry, metric: str) -> Floats:
    by_task = _lost(scores, entry, metric).by_task
    return np.insert(by_task, by_task.shape[-1], np.nan, axis=-1)  # the last task has none


def _forward_transfer(scores: Scores, entry: PooledEntry, metric: str) -> Floats:
    stages = scores.stages(entry, metric)
    return continual.forward_transfer(stages[:, 1:], stages[:, 0])


def _whole(scores: Scores, entry: PooledEntry, metric: str) -> Floats:
    found = [None if entry is scores.floor else run.record.whole.get(metric) for run in entry.runs]
    return np.array(found, float)


def _before(scores: Scores, entry: PooledEntry, metric: str) -> Floats:
    return over_tasks(scores.stages(entry, metric)[:, 0])


def _gain(scores: Scores, entry: PooledEntry, metric: str) -> Floats:
    return continual.final_score(scores.matrices(entry, metric)) - _before(scores, entry, metric)


_UNLESS_LOWER = "Higher is better, unless the metric itself is better when lower."
FINAL = Measure("final_score", "", _final, by_task=Scores.final)
MEASURES = [
    Measure(
        "forgetting",
        "forgetting %",
        _forgetting,
        f"{continual.FORGETTING_FORMULA}, with both sums over all tasks but the last. A model that "
        "learns nothing forgets nothing, so read it beside the learning score.",
        "This is the share of the tasks' scores, summed over all but the last, that is lost "
        "between learning them and the end. Lower is better, and a negative number is a gain.",
        by_task=_forgetting_by_task,
        is_percent_lost=True,
    ),
    Measure(
        "learning_score",
        "learning score",
        _of_matrix(continual.learning_score),
        "BLEU-4 on each task when it was just learned, as a mean over the tasks.",
    ),
    Measure(
        "backward_transfer",
        "backward transfer",
        _of_matrix(continual.backward_transfer),
        about="This is a task's final score minus its score when just learned, as a mean over all "
        f"tasks but the last. {_UNLESS_LOWER}",
    ),
    Measure(
        "mean_over_stages",
        "mean over stages",
        _of_matrix(continual.mean_over_stages),
        about="After each task, the scores on the tasks so far are averaged, and this is the mean "
        f"of those averages. {_UNLESS_LOWER}",
    ),
    Measure("zero_shot", "next-task score", _of_matrix(continual.zero_shot_score)),
    Measure(
        "before",
        "before any task",
        _before,
        "BLEU-4 of the same model before it learned any of the tasks.",
        is_optional=True,
    ),
    Measure(
        "gain", "gain", _gain, "The final BLEU-4 minus that before any task.", is_optional=True
    ),
    Measure(
        "forward_transfer",
        "forward transfer",
        _forward_transfer,
        about="This is a task's score just before it is learned minus its score before any "
        f"training, as a mean over all tasks but the first. {_UNLESS_LOWER}",
        is_optional=True,
    ),
    Measure(
        "whole",
        "whole-corpus score",
        _whole,
        about="This is the final score over the images of all tasks as one corpus, which is how "
        "other papers report it. The tracks have the mean over the tasks instead.",
        is_optional=True,
        names_its_metric=True,
    ),
]


def measured(scores: Scores, measure: Measure, metric: str) -> Column:
    """Give a measure's column in one metric. A key that names no metric is in BLEU-4."""
    described = scores.metric(metric)
    if measure is FINAL:
        key, heading, meaning = metric, described.name, metric_meaning(metric, described)
    elif metric == "bleu4" and not measure.names_its_metric:
        key, heading, meaning = measure.key, measure.heading, measure.meaning
    else:
        key, heading, meaning = f"{metric}_{measure.key}", f"{described.name} {measure.heading}", ""
    return Column(
        key,
        heading,
        partial(measure.formula, metric=metric),  # type: ignore[call-arg]
        digits=1 if measure.is_percent_lost else SCORE_DIGITS,
        higher_is_better=described.higher_is_better and not measure.is_percent_lost,
        meaning=meaning,
        by_task=measure.by_task and partial(measure.by_task, metric=metric),  # type: ignore[call-arg]
        is_optional=measure.is_optional,
    )


def _cost(
    key: str, heading: str, figure: Callable[[Declaration], float | None], unit: float = 1
) -> Column:
    def read(_: Scores, entry: PooledEntry) -> Floats:
        declared = (entry.declaration and run.record.declaration for run in entry.runs)
        return np.asarray(np.array([each and figure(each) for each in declared], float) / unit)

    return Column(key, heading, read, digits=0 if unit == 1 else 1)


def _fact(key: str, read: Callable[[PooledEntry], object], **rest: Any) -> Column:
    """The floor is no entry, so it has none of these."""
    rest.setdefault("heading", key.replace("_", " "))
    return Column(key, read=lambda scores, e: None if e is scores.floor else read(e), **rest)


def _declared(key: str) -> Column:
    return _fact(key, lambda entry: getattr(entry.declaration, key, None))


def _rank_text(_: Scores, entry: PooledEntry) -> str:
    marks = {LIKE_ABOVE: entry.is_like_above, LITTLE_IMAGE_USE: entry.has_little_image_use}
    return " ".join([str(entry.rank or ""), *filter(marks.get, marks)]).strip()


def _seeds_text(scores: Scores, entry: PooledEntry) -> str:
    if entry is scores.floor:
        return ""
    identical = f" (+{entry.identical_seeds} identical)" if entry.identical_seeds else ""
    return f"{entry.seeds}{identical}"


def _source(entry: PooledEntry) -> str:
    is_given = any(run.record.source == "captions" for run in entry.runs)
    return "from captions" if is_given else "from checkpoints"


def _signature(scores: Scores, entry: PooledEntry) -> str:
    """Give every field of its runs' signatures, with each value that any of them has."""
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
    _fact("rank", lambda entry: entry.rank, describe=_rank_text),
    _fact(
        "seeds",
        lambda entry: entry.seeds,
        meaning="How many runs, with different seeds, are averaged.",
        describe=_seeds_text,
    ),
    _fact("identical_seeds", lambda entry: entry.identical_seeds),
    _fact("covers", lambda entry: entry.covers),
    _fact("like_above", lambda entry: entry.is_like_above),
    _fact("little_image_use", lambda entry: entry.has_little_image_use),
    _fact("unchanged", lambda entry: all(run.is_unchanged for run in entry.runs)),
    _fact("repeated_images", repeated_images),
    _fact("track_reason", lambda entry: entry.placing.reason, heading="not ranked because"),
    _fact(
        "source",
        _source,
        heading="scored",
        meaning="Whether cicbench made the captions from the entry's checkpoints, or was given "
        "them.",
    ),
    *(_declared(key) for key in ("role", *DECLARED) if not key.startswith("parameters")),
    _cost("training_minutes", "training (min)", lambda d: (d.costs or Costs()).seconds, 60),
    _cost("parameters", "parameters", lambda d: d.parameters),
    _cost("parameters_per_task", "added parameters per task", lambda d: d.parameters_per_task),
    _cost("memory", "images kept per task", lambda d: 0 if d.old_data is False else d.memory),
    _cost("memory_total", "images kept in all", lambda d: d.memory_total),
    _cost("memory_mb", "memory kept (MB)", lambda d: (d.costs or Costs()).learner_bytes, 1e6),
]


def all_columns(scores: Scores) -> dict[str, Column]:
    """Give the registry: every column that these scores can have, by its key."""
    found = {column.key: column for column in _OF_ANY_BENCHMARK}
    for metric in scores.metric_keys:
        for measure in MEASURES:
            column = measured(scores, measure, metric)
            found[f"{metric}_{measure.key}"] = found[column.key] = column
    return found | {key: measured(scores, FINAL, key) for key in scores.metric_keys}


def find_columns(keys: Iterable[str], scores: Scores, place: str) -> list[Column]:
    """Give the figures that a user names. `KEY@TASK` is one task's, and `KEY@tasks` each task's."""
    known = {key: each for key, each in all_columns(scores).items() if each.digits is not None}
    tasks, found = scores.tasks, list[Column]()
    for given in keys:
        key, at, task = given.partition("@")
        if key in tasks and key not in known and not at:
            key, at, task = "bleu4", "@", key
        if key not in known:
            raise _unknown_column(key, [*known, *tasks], scores, place)
        if named := [each for each in scores.metric_keys if f"{key}_".startswith(f"{each}_")]:
            scores.find_metric(max(named, key=len), place)
        if at and not known[key].is_testable:
            raise CicbenchError(
                f"{place}: {key} has no figure for a single task. Only a metric and its "
                "forgetting have."
            )
        if at and task not in (*tasks, EVERY_TASK):
            raise unknown("task", task, [*tasks, EVERY_TASK], place)
        # The last task has had no time to be forgotten.
        last = [] if key in scores.metrics else [order[-1] for order in scores.orders]
        possible = [each for each in tasks if each not in last]
        if at and (task in last or not possible):
            where = " in one of the orders" * (len(last) > 1)
            raise CicbenchError(
                f"{place}: {task if task in last else 'each task'} is the last task{where}, so it "
                "has no forgetting."
            )
        found += map(known[key].on, [task] if task in tasks else possible) if at else [known[key]]
    return list({column.key: column for column in found}.values())


def _unknown_column(key: str, known: list[str], scores: Scores, place: str) -> CicbenchError:
    prefixes = tuple(f"{metric}_" for metric in scores.metric_keys)
    hint = nearest(key, known)
    if not hint.startswith("Did"):
        hint = nearest(key, [each for each in known if not each.startswith(prefixes)])
    return CicbenchError(f"{place}: there is no score or column '{key}'. {hint}")


def spread_columns(scores: Scores, column: Column, of: str) -> list[Column]:
    """Give a figure's standard deviation and its interval, as columns to read."""

    def deviation(scores: Scores, entry: PooledEntry) -> str:
        is_single = len(entry.runs) == 1 and entry is not scores.floor
        return figure_text(column.estimate(scores, entry).sd, absent="single run" * is_single)

    def interval(scores: Scores, entry: PooledEntry) -> str:
        text = interval_text(*column.estimate(scores, entry)[2:], 3)
        is_single = text and len(entry.runs) == 1 and entry is not scores.floor
        return f"{text} ({entry.covers})" if is_single else text

    spread = f"The standard deviation over {scores.varied}."
    resampling = (
        f"It allows for the luck of the images, by resampling them, and for that of the "
        f"{scores.varied}, by Student's t. With a single run, it covers the images only."
    )
    return [
        Column(f"{column.key}_sd", f"sd{of}", deviation, higher_is_better=False, meaning=spread),
        Column(f"{column.key}_low", f"95% interval{of}", interval, meaning=resampling),
    ]


def text_table(
    title: str,
    scores: Scores,
    entries: Iterable[PooledEntry],
    columns: Sequence[Column],
    about: str = "",
) -> Table:
    """Give a table to read, with a row for each entry."""
    header = [Heading(c.heading, c.higher_is_better, key=c.key, meaning=c.meaning) for c in columns]
    rows = [[column.text(scores, entry) for column in columns] for entry in entries]
    return Table(title, header, rows, about=about)


def values_of(scores: Scores, entry: PooledEntry, columns: Iterable[Column]) -> dict[str, object]:
    """Give an entry's line of a CSV. A figure also has its `_sd`, `_low` and `_high`."""
    line: dict[str, object] = {}
    for column in columns:
        if column.digits is not None:
            parts = (f"{column.key}{ending}" for ending in ("", "_sd", "_low", "_high"))
            line |= zip(parts, np.array(column.estimate(scores, entry), float), strict=True)
        if not column.digits:
            line[column.key] = column.value(scores, entry)
    return line
