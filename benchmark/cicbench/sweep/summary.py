"""A sweep's tables: across its task orders, and of its tuning."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cicbench.boards.board import publish_board
from cicbench.metrics.registry import COCO_KEYS, featured
from cicbench.notices import notice
from cicbench.statistics.finding import open_results
from cicbench.statistics.reading import read_scores
from cicbench.statistics.scores import Scores
from cicbench.storage.tables import lines_of, write_csv
from cicbench.sweep.order import Order
from cicbench.ui.tables import Table, number_text

MEAN = "mean"


def summarise(orders: Sequence[Order], folder: Path) -> pd.DataFrame:
    """Write each order's board and the sweep's tables, and return summary.csv.

    A sweep keeps a run of changed code only if the user has allowed it. Its board says so.
    """
    boards = {}
    for order in orders:
        tested = [trial for trial in order.trials() if trial.split == "test"]
        if finished := list(map(order.result, filter(order.has_result, tested))):
            boards[order.folder.name] = publish_board(
                finished, order.folder / "board", allow_changed_code=True, force=True
            )
    table = summary(boards, len(orders), orders[0].plan.baseline)
    for name, frame in (("summary", table), ("tuning", tuning(orders))):
        path = folder / f"{name}.csv"
        path.unlink(missing_ok=True) if frame.empty else write_csv(frame, path)
    return table


def summary(boards: Mapping[str, Scores], orders: int, baseline: str) -> pd.DataFrame:
    """summary.csv: each entry in each order and, where it is in all of several, its mean.

    The orders of a sweep that an earlier release began may have other images, and then no mean.
    """
    scored = {key for board in boards.values() for key in board.metrics}
    compared = [*featured(scored.union(COCO_KEYS)), "forgetting"]
    numbers = [*compared, "learning_score", "floor_bleu4"]
    numbers += [f"{key}_difference{end}" for key in compared for end in ("", "_low", "_high")]
    records = [
        line | {"order": order, "tasks": " ".join(scores.tasks)}
        for order, scores in boards.items()
        for line in _lines(scores, compared, baseline)
    ]
    counts = Counter(entry.name for scores in boards.values() for entry in scores.entries)
    in_all = [name for name, count in counts.items() if count == orders > 1]
    if len({scores.common.membership for scores in boards.values()}) > 1:
        notice("The orders' tasks have different images, so there is no mean over the orders.")
    elif in_all:
        entries = [entry for scores in boards.values() for entry in scores.entries]
        found = open_results([run.origin for entry in entries for run in entry.runs], in_all)
        pooled = read_scores(found, allow_changed_code=True)
        records += [line | {"order": MEAN} for line in _lines(pooled, compared, baseline)]
    columns = ["order", "tasks", "name", "track", "seeds", "baseline", *numbers]
    return pd.DataFrame(records, columns=columns).astype(dict.fromkeys(numbers, float))


def _lines(scores: Scores, compared: list[str], baseline: str) -> Iterator[dict[str, Any]]:
    known = scores.columns
    compared = [key for key in compared if key in known]
    base = next((entry for entry in scores.entries if entry.name == baseline), None)
    shared = {"baseline": baseline, "floor_bleu4": known["bleu4"].value(scores.floor)}
    for entry in scores.entries:
        line = shared | {"name": scores.label(entry), "track": entry.track, "seeds": entry.seeds}
        line |= {key: known[key].value(entry) for key in ("learning_score", *compared)}
        if base and base is not entry:
            for key in compared:
                names = (f"{key}_difference{end}" for end in ("", "_low", "_high"))
                line |= zip(names, known[key].difference(entry, base), strict=False)
        yield line


def tuning(orders: Sequence[Order]) -> pd.DataFrame:
    """tuning.csv: every setting that was tried, with its score on validation."""
    return pd.DataFrame(
        {
            "order": order.folder.name,
            "name": entry.name,
            "setting": str(candidate),
            **{
                f"val_{key}": order.validation_score(entry, candidate, key)
                for key in ("bleu4", order.metrics["val"][0].key)
            },
            "picked": candidate is order.pick(entry),
        }
        for order in orders
        for entry in order.entries
        if entry.is_tuned and order.tuner(entry) is order
        for candidate in order.candidates(entry)
    )


def summary_table(frame: pd.DataFrame) -> Table:
    """Format the main columns of summary.csv, under the names that they have there."""
    keys = ["bleu4", "image_use", "floor_bleu4", "cider", "forgetting", "learning_score"]
    keys += ["bleu4_difference", "bleu4_difference_low", "bleu4_difference_high"]
    keys, names = [key for key in keys if frame[key].notna().any()], ["order", "name", "seeds"]
    rows = [
        [*map(line.get, names), *(number_text(line[key], absent="") for key in keys)]
        for line in lines_of(frame)
    ]
    base = frame["baseline"].iloc[0]
    title = "Final scores on test" + f", with 95% intervals of differences from {base}" * bool(base)
    if (frame["bleu4_difference"].notna() & frame["bleu4_difference_low"].isna()).any():
        title += ". Where an interval is missing, a second seed is needed"
    return Table(title, [*names, *(key.removeprefix("bleu4_") for key in keys)], rows)
