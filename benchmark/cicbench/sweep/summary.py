"""A sweep's tables: across its task orders, and of its tuning."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from cicbench.io.tables import lines_of
from cicbench.metrics.registry import COCO_KEYS, featured
from cicbench.reporting.board import Board
from cicbench.reporting.frames import bounds
from cicbench.reporting.rows import Row
from cicbench.sweep.order import Order
from cicbench.ui.tables import Table, figure_text, interval_text

MEAN = "mean"


def summary(boards: Mapping[str, Board], orders: int, baseline: str) -> pd.DataFrame:
    """summary.csv: each entry in each order and, where it is in all of several, its mean.

    Orders share images and seeds, so they are no independent evidence: the bounds of a mean are
    the means of their bounds.
    """
    scored = {key for board in boards.values() for key in board.metrics.scored}
    compared = [*featured(scored.union(COCO_KEYS)), "forgetting"]
    figures = [*compared, "learning_score", "floor_bleu4"]
    figures += [f"{key}_difference{end}" for key in compared for end in ("", "_low", "_high")]
    records = []
    for order, board in boards.items():
        base = next((row for row in board.rows if row.first.name == baseline), None)
        shared: dict[str, Any] = {
            "order": order,
            "tasks": " ".join(board.common.tasks),
            "baseline": baseline,
        }
        shared["floor_bleu4"] = board.common.floor.mean["bleu4"]
        records += [shared | _figures(row, base, compared) for row in board.rows]
    columns = ["order", "tasks", "name", "track", "seeds", "baseline", *figures]
    frame = pd.DataFrame(records, columns=columns).astype(dict.fromkeys(figures, float))
    for name, rows in frame.groupby("name", sort=False):
        if len(rows) == orders > 1:
            labels = {"order": MEAN, "name": name, "track": rows["track"].iloc[0]}
            labels |= {"seeds": rows["seeds"].min(), "baseline": baseline}
            frame.loc[len(frame)] = labels | rows[figures].mean(skipna=False).to_dict()
    return frame


def _figures(row: Row, base: Row | None, compared: list[str]) -> dict[str, Any]:
    record: dict[str, Any] = {"name": row.first.label, "track": row.track, "seeds": len(row.seeds)}
    record |= {key: row.final(key) for key in compared}
    record["learning_score"] = row.mean(lambda each: each.summary.learning["bleu4"])
    if base is None or base is row:
        return record
    for key in compared:
        ours, theirs = row.final(key), base.final(key)
        if ours is not None and theirs is not None:
            record[f"{key}_difference"] = ours - theirs
            record |= bounds(f"{key}_difference", row.difference_interval(key, base))
    return record


def tuning(orders: Sequence[Order]) -> pd.DataFrame:
    """tuning.csv: every setting that was tried, with its score on validation."""
    return pd.DataFrame(
        {
            "order": order.folder.name,
            "name": entry.name,
            "setting": str(candidate),
            "val_bleu4": order.validation_score(entry, candidate, "bleu4"),
            f"val_{order.metrics.tuned.key}": order.validation_score(entry, candidate),
            "picked": candidate is order.pick(entry),
        }
        for order in orders
        for entry in order.entries
        if entry.is_tuned
        for candidate in entry.candidates
    )


def summary_table(frame: pd.DataFrame) -> Table:
    lines = lines_of(frame)
    header = [
        "order",
        "name",
        "seeds",
        "BLEU-4",
        "image use",
        "floor",
        "CIDEr",
        "forgetting %",
        "learning score",
    ]
    header += [f"BLEU-4 difference from {lines[0]['baseline']}", "95% interval"] * bool(
        lines[0]["baseline"]
    )
    rows = [
        [
            *(line[key] for key in ("order", "name", "seeds")),
            *(figure_text(line[key]) for key in ("bleu4", "image_use", "floor_bleu4", "cider")),
            figure_text(line["forgetting"], 1),
            figure_text(line["learning_score"]),
            figure_text(line["bleu4_difference"], absent=""),
            interval_text(line["bleu4_difference_low"], line["bleu4_difference_high"]),
        ][: len(header)]
        for line in lines
    ]
    return Table("Final scores on test", header, rows)
