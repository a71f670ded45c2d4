"""A board as the CSV files that it publishes."""

from typing import Any

import pandas as pd

from cicbench.evaluation.result import FLOOR_NAME, Record
from cicbench.leaderboard.board import Board
from cicbench.leaderboard.rows import Row
from cicbench.metrics.bootstrap import Interval, interval
from cicbench.metrics.continual import over_tasks
from cicbench.metrics.pooling import METRICS, defined
from cicbench.splits.recipe import BEFORE_NAME

DECLARED = (
    *("encoder", "images", "pretraining", "pretraining_saw_images", "from_scratch", "decoding"),
    *("task_identity", "old_data", "parameters", "parameters_per_task", "code"),
)
_POOLED = ("bleu4", "cider", "meteor", "rouge_l", "bleu1", "bleu2", "bleu3", "forgetting")
_COLUMNS = (
    *("track", "rank", "name", "seeds", "like_above", "unchanged", *_POOLED),
    *("learning_score", "backward_transfer", "zero_shot", "before", "gain"),
    *(f"{key}_{part}" for key in _POOLED for part in ("sd", "low", "high")),
    *("role", "source", "track_reason", *DECLARED, "signature"),
)
_WHOLE_NUMBERS = ("rank", "seeds", "parameters", "parameters_per_task")


def overview(board: Board) -> pd.DataFrame:
    """leaderboard.csv. Metrics are final scores; the continual scores are in BLEU-4."""
    floor = {"track": "unranked", "name": FLOOR_NAME, "signature": _blind(board.common)}
    scores: dict[str, float | None] = dict(board.common.floor.mean)
    for metric in METRICS:
        scores |= bounds(metric, interval(over_tasks(board.floor_resampled[metric][1:])))
    frame = pd.DataFrame([*map(_overview, board.rows), floor | scores], columns=_COLUMNS)
    return frame.astype(dict.fromkeys(_WHOLE_NUMBERS, "Int64"))


def bounds(key: str, found: Interval) -> dict[str, float | None]:
    return dict(zip((f"{key}_low", f"{key}_high"), found or (None, None), strict=True))


def _overview(row: Row) -> dict[str, Any]:
    sources = {seed.record.source for seed in row.seeds}
    record = {
        "track": row.track,
        "rank": row.rank,
        "name": row.first.label,
        "seeds": len(row.seeds),
        "like_above": row.is_like_above,
        "unchanged": all(seed.is_unchanged for seed in row.seeds),
        "learning_score": row.mean(lambda each: each.summary.learning["bleu4"]),
        "backward_transfer": row.mean(lambda each: each.summary.backward_transfer["bleu4"]),
        "zero_shot": row.mean(lambda each: each.summary.zero_shot["bleu4"]),
        "before": row.mean(lambda each: each.before.mean["bleu4"] if each.before else None),
        "gain": row.mean(lambda each: each.gain("bleu4")),
        "source": "from captions" if "captions" in sources else "from checkpoints",
        "track_reason": row.first.track_reason,
        **{key: getattr(row.first.declaration, key, None) for key in ("role", *DECLARED)},
        "signature": row.first.signature,
    }
    for key in _POOLED:
        record[key] = row.final(key)
        if record[key] is not None:
            record[f"{key}_sd"] = row.finals(key).std(ddof=1) if len(row.seeds) > 1 else None
            record |= bounds(key, row.interval(key))
    return record


def per_task(board: Board) -> pd.DataFrame:
    """per_task.csv: every R[i][j], with a task's forgetting beside its final scores."""
    tasks, floor, records = board.common.tasks, board.common.floor, []
    for row in board.rows:
        matrices = {metric: row.matrix(metric) for metric in METRICS}
        stages = {
            stage: {metric: matrix[i] for metric, matrix in matrices.items()}
            for i, stage in enumerate(tasks)
        }
        stages[tasks[-1]]["forgetting"] = row.by_task("forgetting")
        if (before := row.before()) is not None:
            stages = {BEFORE_NAME: before} | stages
        records += [
            {"name": row.first.label, "stage": stage, "task": task}
            | {key: defined(scores[j]) for key, scores in columns.items()}
            | {"signature": row.first.signature}
            for stage, columns in stages.items()
            for j, task in enumerate(tasks)
            if defined(columns["bleu4"][j]) is not None
        ]
    records += [
        {"name": FLOOR_NAME, "task": task, "signature": _blind(board.common)}
        | {metric: floor.scores[metric][j] for metric in METRICS}
        for j, task in enumerate(tasks)
    ]
    columns = ["name", "stage", "task", *METRICS, "forgetting", "signature"]
    return pd.DataFrame(records, columns=columns)


def _blind(result: Record) -> str:
    return result.signature.partition("|decoding:")[0] + "|decoding:none"
