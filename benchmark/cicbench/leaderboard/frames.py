"""A board's rows as the tables that it publishes."""

from typing import Any

import pandas as pd

from cicbench.display import Table, figure_text
from cicbench.evaluation.result import FLOOR_NAME, Result
from cicbench.leaderboard.rows import Row
from cicbench.metrics.pooling import METRICS, defined

_FINAL_SCORES = ("bleu4", "cider", "meteor", "rouge_l", "bleu1", "bleu2", "bleu3")


def overview(rows: list[Row], floor_of: Result) -> pd.DataFrame:
    """leaderboard.csv. Metrics are final scores; the continual scores are in BLEU-4."""
    records = [_overview(row) for row in rows]
    floor = {metric: floor_of.floor.mean[metric] for metric in _FINAL_SCORES}
    records.append(
        {"track": "unranked", "name": FLOOR_NAME, **floor, "signature": _blind(floor_of)}
    )
    columns = ["track", "rank", "name", "seeds", "bleu4", "bleu4_sd", *_FINAL_SCORES[1:]]
    columns += ["forgetting", "learning_score", "backward_transfer", "zero_shot", "role", "source"]
    frame = pd.DataFrame(records, columns=[*columns, "encoder", "images", "signature"])
    return frame.astype({"rank": "Int64", "seeds": "Int64"})


def _overview(row: Row) -> dict[str, Any]:
    declared, finals = row.first.declaration, row.over_seeds(lambda r: r.summary.final["bleu4"])
    sources = {result.source for result in row.results}
    return {
        "track": row.track,
        "rank": row.rank,
        "name": row.first.name,
        "seeds": len(row.results),
        **{metric: row.final(metric) for metric in _FINAL_SCORES},
        "bleu4_sd": defined(finals.std(ddof=1)) if len(finals) > 1 else None,
        "forgetting": row.mean(lambda result: result.summary.forgetting),
        "learning_score": row.mean(lambda result: result.summary.learning["bleu4"]),
        "backward_transfer": row.mean(lambda result: result.summary.backward_transfer["bleu4"]),
        "zero_shot": row.mean(lambda result: result.summary.zero_shot["bleu4"]),
        "source": "from captions" if "captions" in sources else "from checkpoints",
        **{key: getattr(declared, key, None) for key in ("role", "encoder", "images")},
        "signature": row.first.signature,
    }


def per_task(rows: list[Row], floor_of: Result) -> pd.DataFrame:
    """per_task.csv: every R[i][j], with a task's forgetting beside its final scores."""
    tasks, records = floor_of.tasks, []
    for row in rows:
        matrices = {metric: row.matrix(metric) for metric in METRICS}
        forgetting = row.over_seeds(lambda r: [*r.summary.forgetting_by_task, None]).mean(axis=0)
        records += [
            {
                **{"name": row.first.name, "stage": stage, "task": task},
                **{metric: defined(matrix[i, j]) for metric, matrix in matrices.items()},
                "forgetting": defined(forgetting[j]) if stage == tasks[-1] else None,
                "signature": row.first.signature,
            }
            for i, stage in enumerate(tasks)
            for j, task in enumerate(tasks)
            if defined(matrices["bleu4"][i, j]) is not None
        ]
    for j, task in enumerate(tasks):
        scores = {metric: floor_of.floor.scores[metric][j] for metric in METRICS}
        records.append({"name": FLOOR_NAME, "task": task, **scores, "signature": _blind(floor_of)})
    return pd.DataFrame(
        records, columns=["name", "stage", "task", *METRICS, "forgetting", "signature"]
    )


def _blind(result: Result) -> str:
    return result.signature.partition("|decoding:")[0] + "|decoding:none"


def printed(board: pd.DataFrame, rank_by: str = "bleu4") -> list[Table]:
    """One table for each track."""
    metrics = [rank_by, "bleu4", "cider", *(["meteor"] if board["meteor"].notna().any() else [])]
    columns = {metric: METRICS[metric] for metric in metrics}
    columns |= {"forgetting": "forgetting %", "learning_score": "learning score"}

    def cell(record: dict[Any, Any], key: str) -> object:
        value = None if pd.isna(record[key]) else record[key]
        if key not in columns:
            return "" if value is None else value
        unscored = key == "meteor" or record["name"] == FLOOR_NAME
        return figure_text(value, 1 if key == "forgetting" else 4, "" if unscored else "undefined")

    keys = ["rank", "name", "seeds", *columns]
    return [
        Table(
            f"Track: {track}",
            [columns.get(key, key) for key in keys],
            [[cell(record, key) for key in keys] for record in group.to_dict("records")],
        )
        for track, group in board.groupby("track", sort=False)
    ]
