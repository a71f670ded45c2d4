"""Results and histories as tables to print."""

import numpy as np

from cicbench.metrics.bootstrap import Interval
from cicbench.metrics.continual import forward_transfer, means_so_far
from cicbench.metrics.pooling import defined
from cicbench.metrics.registry import featured
from cicbench.scoring.result import FLOOR_NAME, Result, split_name
from cicbench.storage.history import History
from cicbench.ui.tables import Table, figure_text

_WORDS_SHOWN = 10
_MOST_TASKS_ACROSS = 6


def training_table(history: History) -> Table:
    kept = [epoch for epoch in history.epochs if epoch.kept]
    rows: list[list[object]] = [
        [each.task, each.epoch, figure_text(each.val_loss, 3), figure_text(each.val_bleu4)]
        for each in kept
    ]
    if history.least_loss is None:
        header = ["task", "epoch", "validation loss", "validation BLEU-4"]
        return Table("The epochs that were kept", header, rows)
    header = ["task", "epoch", "loss", "BLEU-4", "lowest possible loss"]
    rows[0].append(figure_text(history.least_loss, 3))
    return Table("Sanity check, on the training images themselves", header, rows)


def result_tables(result: Result) -> list[Table]:
    is_short = len(result.tasks) <= _MOST_TASKS_ACROSS
    tables = [(_matrix if is_short else _by_task)(result, key) for key in featured(result.metrics)]
    tables += [
        _summary(result),
        _intervals(result),
        *([_forgotten(result)] if result.forgotten else []),
    ]
    falls = [
        [task, fall.image_id, fall.before, fall.after]
        for task, forgotten in result.forgotten.items()
        for fall in forgotten.images[: 2 if is_short else 1]
    ]
    header = ["task", "image", "just learned", "at the end"]
    return tables + ([Table("Captions whose CIDEr fell most", header, falls)] if falls else [])


def _title(result: Result, metric: str) -> str:
    name, split = result.metrics[metric].name, split_name(result.split)
    return f"{result.label}: {name} on each task's {split} images"


def _matrix(result: Result, metric: str) -> Table:
    before = result.before
    rows = [["before any task", *map(figure_text, before.scores[metric])]] if before else []
    for stage, name in enumerate(result.tasks):
        was_given = [score is not None for score in result.scores["bleu4"][stage]]
        scores = zip(result.scores[metric][stage], was_given, strict=True)
        cells = [figure_text(score) if given else "" for score, given in scores]
        rows += [[f"after {name}", *cells]] if any(was_given) else []
    rows.append([FLOOR_NAME, *map(figure_text, result.floor.scores[metric])])
    title = _title(result, metric)
    return Table(title, ["", *result.tasks], rows)


def _by_task(result: Result, metric: str) -> Table:
    """The matrix of a long sequence is too wide for a terminal, so this gives a task a line."""
    matrix = np.array(result.scores[metric], float)
    columns = {"before any task": result.before.scores[metric]} if result.before else {}
    so_far = means_so_far(matrix)
    for name, scores in {"just learned": matrix.diagonal(), "at the end": matrix[-1]}.items():
        columns[name] = list(map(defined, scores))
    columns |= {FLOOR_NAME: result.floor.scores[metric], "mean so far": list(map(defined, so_far))}
    lines = zip(result.tasks, *columns.values(), strict=True)
    title = _title(result, metric)
    return Table(title, ["task", *columns], [[task, *map(figure_text, s)] for task, *s in lines])


def _summary(result: Result) -> Table:
    summary = result.summary
    lines = {
        "final score": summary.final,
        "learning score": summary.learning,
        "mean over stages": summary.mean_over_stages,
        "backward transfer": summary.backward_transfer,
        "next-task score": summary.zero_shot,
        FLOOR_NAME: result.floor.mean,
    }
    if result.before:
        lines["before any task"] = result.before.mean
        lines["gain over that"] = {metric: result.gain(metric) for metric in result.metrics}
        lines["forward transfer"] = {
            key: defined(forward_transfer(np.array(matrix, float), np.array(before, float)))
            for key, matrix in result.scores.items()
            for before in [result.before.scores[key]]
        }
    if result.whole:
        lines["final, as one corpus"] = result.whole
    rows = [
        [name, *(figure_text(scores.get(key)) for key in result.metrics)]
        for name, scores in lines.items()
    ]
    header = ["", *(metric.name for metric in result.metrics.values())]
    return Table(f"Means over the tasks, on the {split_name(result.split)} images", header, rows)


def _intervals(result: Result) -> Table:
    summary = result.summary

    def row(name: str, value: float | None, interval: Interval, digits: int) -> list[str]:
        bounds = interval or (None, None)
        return [name, *(figure_text(number, digits) for number in (value, *bounds))]

    names = {key: result.metrics[key].name for key in featured(result.metrics)}
    rows = [row(f"final {names[k]}", summary.final[k], summary.intervals[k], 4) for k in names]
    for key, name in names.items():
        title = "forgetting %" if key == "bleu4" else f"forgetting % in {name}"
        rows += [
            row(title, summary.forgetting_by_metric[key], summary.forgetting_intervals[key], 1)
        ]
    title = f"95% intervals over images. Forgetting is {summary.forgetting_formula}"
    return Table(title, ["", "score", "low", "high"], rows)


def _forgotten(result: Result) -> Table:
    by_task = dict(zip(result.tasks, result.summary.forgetting_by_task, strict=False))
    rows = [
        [
            task,
            figure_text(by_task[task], 1),
            len(lost.words),
            ", ".join([*lost.words][:_WORDS_SHOWN]),
        ]
        for task, lost in result.forgotten.items()
    ]
    headings = ["task", "forgetting %", "words lost", "the most common of them"]
    return Table("What was forgotten", headings, rows)
