"""The paper's tables, and a board's differences from them."""

from importlib import resources
from typing import Any

import pandas as pd

from cicbench.io.formats import read_toml
from cicbench.io.tables import lines_of
from cicbench.metrics.bootstrap import interval
from cicbench.metrics.pooling import defined
from cicbench.reporting.board import Board
from cicbench.reporting.frames import bounds
from cicbench.ui.tables import Table, figure_text, interval_text

_S_MAX = {"coco-paper": 400, "flickr30k-paper": 2000}


def reported(benchmark: str) -> dict[str, dict[str, dict[str, float]]]:
    """The paper's figures by learner, task and metric. Empty for a benchmark that it lacks."""
    tables: dict[str, Any] = read_toml(resources.files(__package__) / "paper.toml")
    return dict(tables.get(benchmark, {}))


def differences(board: Board) -> pd.DataFrame:
    """paper.csv: each reference learner's difference from the paper's figures."""
    common, paper, records = board.common, reported(board.common.benchmark), []
    for row in board.rows:
        declared = row.first.declaration
        by_task = paper.get(str(declared.settings.get("learner")), {}) if declared else {}
        if (row.placing.track, common.split, common.tasks) != ("reference", "test", [*by_task]):
            continue
        if not declared or _is_ablation(declared.settings, common.benchmark):
            continue
        for index, (task, figures) in enumerate(by_task.items()):
            for key, theirs in figures.items():
                ours = defined(row.by_task(key)[index])
                if ours is not None:
                    spread = interval(row.resampled(key)[:, index] - theirs)
                    records.append(
                        {"name": row.first.label, "task": task, "metric": key, "ours": ours}
                        | {"paper": theirs, "difference": ours - theirs}
                        | bounds("difference", spread)
                        | {"track": row.track, "status": board.status}
                    )
    return pd.DataFrame(records)


def _is_ablation(settings: dict[str, Any], benchmark: str) -> bool:
    """The paper's tables are of its LSTM, and of RATT with all its parts."""
    whole = {"gate_inputs": True, "protect_classifier": True, "s_max": _S_MAX[benchmark]}
    ratt = settings["ratt"] if isinstance(settings.get("ratt"), dict) else {}
    is_whole = all(ratt.get(key, value) == value for key, value in whole.items())
    return settings.get("decoder", "lstm") != "lstm" or not is_whole


def differences_table(board: Board, frame: pd.DataFrame) -> list[Table]:
    rows = []
    for line in lines_of(frame):
        is_score = line["metric"] != "forgetting"
        metric, digits = (
            (board.metrics[line["metric"]].name, 4) if is_score else ("forgetting %", 1)
        )
        rows.append(
            [
                *(line["name"], line["task"], metric),
                *(figure_text(line[key], digits) for key in ("ours", "paper", "difference")),
                interval_text(line["difference_low"], line["difference_high"], digits),
            ]
        )
    header = ["name", "task", "metric", "ours", "the paper's", "difference", "our 95% interval"]
    title = "Differences from the figures reported by Del Chiaro et al. (2020)"
    return [Table(title, header, rows)] if rows else []
