"""Results and histories as tables to print."""

import msgspec
import numpy as np

from cicbench.metrics.continual import means_so_far
from cicbench.metrics.pooling import defined
from cicbench.metrics.registry import featured
from cicbench.scoring.result import FLOOR_NAME, Result
from cicbench.statistics.columns import FINAL, MEASURES
from cicbench.statistics.reading import read_scores
from cicbench.statistics.scores import Scores
from cicbench.storage.history import History
from cicbench.ui.tables import Table, number_text

_WORDS_SHOWN = 10


def training_table(history: History) -> Table:
    kept = [epoch for epoch in history.epochs if epoch.kept]
    rows: list[list[object]] = [
        [each.task, each.epoch, number_text(each.val_loss, 3), number_text(each.val_bleu4)]
        for each in kept
    ]
    if history.least_loss is None:
        header = ["task", "epoch", "validation loss", "validation BLEU-4"]
        return Table("The epochs that were kept", header, rows)
    header = ["task", "epoch", "loss", "BLEU-4", "lowest possible loss"]
    rows[0].append(number_text(history.least_loss, 3))
    return Table("Sanity check, on the training images themselves", header, rows)


def result_tables(result: Result) -> list[Table]:
    whole = msgspec.structs.replace(result, limit=None)  # a quick look is printed too
    scores = read_scores([(result.name, whole)], columns=result.metrics, intervals=False)
    tables = [_by_task(scores, key, result.shows_before) for key in featured(result.metrics)]
    tables += [_means(scores, result.shows_before), _intervals(result), *_forgotten(result)]
    return [table for table in tables if table.rows]


def _by_task(scores: Scores, metric: str, shows_before: bool) -> Table:
    (entry,), tasks = scores.entries, scores.tasks
    (stages,), (given,) = entry.stages(metric), entry.stages("bleu4")
    last = np.flatnonzero(~np.isnan(given).all(axis=1))[-1]
    columns = {"before any task": stages[0]} if shows_before else {}
    columns["just learned"] = stages[1:].diagonal()
    if last:
        columns["at the end" if last == len(tasks) else f"after {tasks[last - 1]}"] = stages[last]
    columns[FLOOR_NAME] = scores.floor.stages(metric)[0, -1]
    columns["mean so far"] = means_so_far(stages[1:])
    lines = zip(tasks, *columns.values(), strict=True)
    rows = [[task, *(number_text(defined(each)) for each in line)] for task, *line in lines]
    name = scores.metrics[metric].name
    title = f"{scores.label(entry)}: {name} on each task's {scores.split} images"
    return Table(title, ["task", *columns], rows)


def _means(scores: Scores, shows_before: bool) -> Table:
    hidden = () if shows_before else ("before", "gain")
    lines = [(name, key, scores.entries[0]) for key, name in MEASURES.items() if key not in hidden]
    lines.insert(1, (FLOOR_NAME, FINAL, scores.floor))
    rows = [
        [name, *(scores.columns[f"{metric}_{key}"].text(entry) for metric in scores.metrics)]
        for name, key, entry in lines
    ]
    header = ["", *(metric.name for metric in scores.metrics.values())]
    title = f"Means over the tasks, on the {scores.split} images"
    return Table(title, header, [row for row in rows if any(row[1:])])


def _intervals(result: Result) -> Table:
    summary, rows = result.summary, []
    for key in featured(result.metrics):
        name = result.metrics[key].name
        final = summary.final[key], *(summary.intervals[key] or (None, None))
        lost = summary.forgetting_by_metric[key], *(summary.forgetting_intervals[key] or [None] * 2)
        heading = "forgetting %" + f" in {name}" * (key != "bleu4")
        rows.append([f"final {name}", *map(number_text, final)])
        rows.append([heading, *(number_text(each, 1) for each in lost)])
    title = f"95% intervals over images. Forgetting is {summary.forgetting_formula}"
    return Table(title, ["", "score", "low", "high"], rows)


def _forgotten(result: Result) -> list[Table]:
    words, falls = list[list[object]](), []
    for task, lost in result.forgotten.items():
        share = number_text(result.summary.forgetting_by_task[result.tasks.index(task)], 1)
        words.append([task, share, len(lost.words), ", ".join([*lost.words][:_WORDS_SHOWN])])
        falls += [[task, fall.image_id, fall.before, fall.after] for fall in lost.images[:1]]
    return [
        Table("What was forgotten", ["task", "forgetting %", "words lost", "most common"], words),
        Table("Captions whose CIDEr fell most", ["task", "image", "just learned", "final"], falls),
    ]
