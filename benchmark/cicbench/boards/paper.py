"""The paper's tables, and a board's differences from them."""

from importlib import resources
from typing import Any

import pandas as pd

from cicbench.statistics.scores import Scores
from cicbench.storage.formats import read_toml
from cicbench.storage.tables import lines_of
from cicbench.ui.tables import Table, interval_text, number_text

_S_MAX = {"coco-paper": 400, "flickr30k-paper": 2000}


def reported(benchmark: str) -> dict[str, dict[str, dict[str, float]]]:
    """The paper's scores by learner, task and metric. Empty for a benchmark that it lacks."""
    return dict(read_toml(resources.files(__package__) / "paper.toml").get(benchmark, {}))


def differences(scores: Scores) -> pd.DataFrame:
    """paper.csv. It has no rows for other data than the paper's, where they would mislead."""
    common, known, status, rows = scores.common, scores.columns, scores.status, []
    is_comparable = len(scores.orders) == 1 and not status.startswith("NOT")
    paper = reported(common.benchmark) if is_comparable else {}
    for entry in scores.entries:
        settings = entry.declaration.settings if entry.declaration else {}
        by_task = paper.get(str(settings.get("learner")), {})
        setup = entry.placing.track, common.split, common.tasks
        if setup != ("reference", "test", [*by_task]) or _is_ablation(settings, common.benchmark):
            continue
        for task, values in by_task.items():
            for key, theirs in values.items():
                if (ours := (column := known[key].on(task)).value(entry)) is None:
                    continue
                bounds = (None, None) if entry.needs_second_seed else column.interval(entry)
                gaps = [None if each is None else each - theirs for each in (ours, *bounds)]
                rows.append([scores.label(entry), task, key, ours, theirs, *gaps, entry.track])
    keys = ["name", "task", "metric", "ours", "paper", "difference"]
    keys += ["difference_low", "difference_high", "track"]
    return pd.DataFrame(rows, columns=keys).assign(status=status)


def _is_ablation(settings: dict[str, Any], benchmark: str) -> bool:
    """The paper's tables are of its LSTM, and of RATT with all its parts."""
    whole = {"gate_inputs": True, "protect_classifier": True, "s_max": _S_MAX[benchmark]}
    ratt = settings["ratt"] if isinstance(settings.get("ratt"), dict) else {}
    is_whole = all(ratt.get(key, value) == value for key, value in whole.items())
    return settings.get("decoder", "lstm") != "lstm" or not is_whole


def text_tables(scores: Scores) -> list[Table]:
    """Format the differences as a table to read, if there are any."""
    known, rows = scores.columns, []
    single = [scores.label(entry) for entry in scores.entries if entry.needs_second_seed]
    lines = (line.values() for line in lines_of(differences(scores)))
    for name, task, key, *values, low, high, _, _ in lines:
        heading, digits = known[key].heading, known[key].digits
        interval = "needs a second seed" if name in single else interval_text(low, high, digits)
        rows.append([name, task, heading, *(number_text(v, digits) for v in values), interval])
    header = ["name", "task", "metric", "ours", "the paper's", "difference", "our 95% interval"]
    title = "Differences from the scores reported by Del Chiaro et al. (2020)"
    about = "Each difference is this board's score minus the paper's, after the last task."
    return [Table(title, header, rows, about)] if rows else []
