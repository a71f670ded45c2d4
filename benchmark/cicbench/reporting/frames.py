"""A board as the CSV files that it publishes."""

from typing import Any

import pandas as pd

from cicbench.metrics.bootstrap import Interval, interval
from cicbench.metrics.continual import over_tasks
from cicbench.metrics.pooling import defined
from cicbench.metrics.registry import featured
from cicbench.reporting.board import Board
from cicbench.reporting.columns import CONTINUAL
from cicbench.reporting.rows import Row
from cicbench.reporting.run_scores import forgetting_key
from cicbench.scoring.result import FLOOR_NAME
from cicbench.scoring.signature import metric_fields
from cicbench.splits.recipe import BEFORE_NAME

DECLARED = (
    *("encoder", "images", "pretraining", "pretraining_saw_images", "from_scratch", "decoding"),
    *("task_identity", "old_data", "parameters", "parameters_per_task", "code"),
)
_WHOLE_NUMBERS = ("rank", "seeds", "parameters", "parameters_per_task")


def overview(board: Board) -> pd.DataFrame:
    """leaderboard.csv. Metrics are final scores; the continual scores are in BLEU-4."""
    pooled = [*dict.fromkeys([*featured(()), *board.metrics.keys]), "forgetting"]
    columns = [
        *("track", "rank", "name", "seeds", "like_above", "little_image_use", "unchanged"),
        *(*pooled, *CONTINUAL, "before", "gain"),
        *(f"{key}_{part}" for key in pooled for part in ("sd", "low", "high")),
        *("role", "source", "track_reason", *DECLARED, "signature"),
    ]
    floor: dict[str, Any] = {"track": "unranked", "name": FLOOR_NAME, "signature": _blind(board)}
    for key in board.metrics.scored:
        floor[key] = board.metrics.floor(key)
        floor |= bounds(key, interval(over_tasks(board.metrics.floor_resampled(key)[1:])))
    frame = pd.DataFrame([*(_overview(row, pooled) for row in board.rows), floor], columns=columns)
    return frame.astype(dict.fromkeys(_WHOLE_NUMBERS, "Int64"))


def bounds(key: str, found: Interval) -> dict[str, float | None]:
    return dict(zip((f"{key}_low", f"{key}_high"), found or (None, None), strict=True))


def _overview(row: Row, pooled: list[str]) -> dict[str, Any]:
    sources = {seed.record.source for seed in row.seeds}
    record = {
        "track": row.track,
        "rank": row.rank,
        "name": row.first.label,
        "seeds": len(row.seeds),
        "like_above": row.is_like_above,
        "little_image_use": row.has_little_image_use,
        "unchanged": all(seed.is_unchanged for seed in row.seeds),
        **_continual(row, "bleu4"),
        "before": row.mean(lambda each: each.before.mean["bleu4"] if each.before else None),
        "gain": row.mean(lambda each: each.gain("bleu4")),
        "source": "from captions" if "captions" in sources else "from checkpoints",
        "track_reason": row.placing.reason,
        **{key: getattr(row.first.declaration, key, None) for key in ("role", *DECLARED)},
        "signature": row.first.signature,
    }
    for key in pooled:
        record |= _with_spread(row, key, key)
    return record


def _continual(row: Row, metric: str) -> dict[str, float | None]:
    def mean(field: str) -> float | None:
        return row.mean(lambda each: getattr(each.summary, field).get(metric))

    return {column: mean(field) for column, (field, _) in CONTINUAL.items()}


def _with_spread(row: Row, key: str, column: str) -> dict[str, float | None]:
    if (figure := row.final(key)) is None:
        return {column: None}
    spread = float(row.finals(key).std(ddof=1)) if len(row.seeds) > 1 else None
    return {column: figure, f"{column}_sd": spread} | bounds(column, row.interval(key))


def per_metric(board: Board) -> pd.DataFrame:
    """per_metric.csv: each entry's continual scores in each metric that any entry has."""
    records = [
        {"name": row.first.label, "metric": key, "final_score": row.final(key)}
        | _continual(row, key)
        | _with_spread(row, forgetting_key(key), "forgetting")
        | {"signature": row.first.signature}
        for row in board.rows
        for key in board.metrics.scored
    ]
    forgetting = [f"forgetting{part}" for part in ("", "_sd", "_low", "_high")]
    columns = ["name", "metric", "final_score", *CONTINUAL, *forgetting, "signature"]
    return pd.DataFrame(records, columns=columns)


def per_task(board: Board) -> pd.DataFrame:
    """per_task.csv: every R[i][j], with a task's forgetting beside its final scores."""
    tasks, keys, records = board.common.tasks, board.metrics.keys, []
    for row in board.rows:
        matrices = {key: row.matrix(key) for key in keys}
        stages = {BEFORE_NAME: {key: row.before(key) for key in keys}} | {
            stage: {key: matrix[i] for key, matrix in matrices.items()}
            for i, stage in enumerate(tasks)
        }
        stages[tasks[-1]]["forgetting"] = row.by_task("forgetting")
        records += [
            {"name": row.first.label, "stage": stage, "task": task}
            | {key: defined(scores[j]) for key, scores in columns.items()}
            | {"signature": row.first.signature}
            for stage, columns in stages.items()
            for j, task in enumerate(tasks)
            if defined(columns["bleu4"][j]) is not None
        ]
    records += [
        {"name": FLOOR_NAME, "task": task, "signature": _blind(board)}
        | {key: board.metrics.floor_by_task(key, j) for key in keys}
        for j, task in enumerate(tasks)
    ]
    columns = ["name", "stage", "task", *keys, "forgetting", "signature"]
    return pd.DataFrame(records, columns=columns)


def _blind(board: Board) -> str:
    benchmark = board.common.signature.partition("|decoding:")[0]
    return f"{benchmark}|decoding:none{metric_fields(board.metrics.scored)}"
