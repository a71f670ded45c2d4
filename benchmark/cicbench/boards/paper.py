"""The paper's tables, and a board's differences from them."""

from importlib import resources
from typing import Any, NamedTuple

from cicbench.statistics.columns import Column, all_columns
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.notes import status_of
from cicbench.statistics.scores import Scores
from cicbench.storage.formats import read_toml
from cicbench.ui.tables import Table, figure_text, interval_text

_S_MAX = {"coco-paper": 400, "flickr30k-paper": 2000}


class Gap(NamedTuple):
    """One of an entry's figures on one task, against the paper's."""

    entry: PooledEntry
    task: str
    column: Column
    ours: float
    paper: float
    difference: float
    low: float | None
    high: float | None


def reported(benchmark: str) -> dict[str, dict[str, dict[str, float]]]:
    """The paper's figures by learner, task and metric. Empty for a benchmark that it lacks."""
    tables: dict[str, Any] = read_toml(resources.files(__package__) / "paper.toml")
    return dict(tables.get(benchmark, {}))


def differences(scores: Scores) -> list[Gap]:
    """Give each reference learner's differences from the paper's figures."""
    common, known, gaps = scores.common, all_columns(scores), []
    paper = reported(common.benchmark) if len(scores.orders) == 1 else {}
    for entry in scores.entries:
        settings = entry.declaration.settings if entry.declaration else {}
        by_task = paper.get(str(settings.get("learner")), {})
        if (entry.placing.track, common.split, common.tasks) != ("reference", "test", [*by_task]):
            continue
        if _is_ablation(settings, common.benchmark):
            continue
        for task, figures in by_task.items():
            for key, theirs in figures.items():
                ours, _, *bounds = known[key].on(task).estimate(scores, entry)
                if ours is not None:
                    low, high = (None if bound is None else bound - theirs for bound in bounds)
                    gaps.append(
                        Gap(entry, task, known[key], ours, theirs, ours - theirs, low, high)
                    )
    return gaps


def _is_ablation(settings: dict[str, Any], benchmark: str) -> bool:
    """The paper's tables are of its LSTM, and of RATT with all its parts."""
    whole = {"gate_inputs": True, "protect_classifier": True, "s_max": _S_MAX[benchmark]}
    ratt = settings["ratt"] if isinstance(settings.get("ratt"), dict) else {}
    is_whole = all(ratt.get(key, value) == value for key, value in whole.items())
    return settings.get("decoder", "lstm") != "lstm" or not is_whole


def values_table(scores: Scores, gaps: list[Gap]) -> Table:
    """paper.csv"""
    header = ["name", "task", "metric", "ours", "paper", "difference"]
    header += ["difference_low", "difference_high", "track", "status"]
    rows = [
        [scores.label(entry), task, column.key, *figures, entry.track, status_of(scores.common)]
        for entry, task, column, *figures in gaps
    ]
    return Table("", header, rows)


def text_tables(scores: Scores) -> list[Table]:
    """Give the differences as a table to read, if there are any."""
    rows = [
        [
            *(scores.label(gap.entry), gap.task, gap.column.heading),
            *(figure_text(each, digits) for each in (gap.ours, gap.paper, gap.difference)),
            interval_text(gap.low, gap.high, digits) + " (images only)" * (gap.entry.seeds == 1),
        ]
        for gap in differences(scores)
        for digits in [gap.column.digits or 0]
    ]
    header = ["name", "task", "metric", "ours", "the paper's", "difference", "our 95% interval"]
    title = "Differences from the figures reported by Del Chiaro et al. (2020)"
    about = "Each difference is this board's figure minus the paper's, after the last task."
    return [Table(title, header, rows, about)] if rows else []
