"""A board's CSVs as tables to read, the same in a terminal and on a page."""

from collections.abc import Callable

import pandas as pd

from cicbench.evaluation.result import FLOOR_NAME
from cicbench.io.tables import Line, lines_of
from cicbench.leaderboard.board import Board
from cicbench.leaderboard.frames import DECLARED
from cicbench.metrics.registry import featured
from cicbench.ui.tables import Table, figure_text, interval_text

LIKE_ABOVE = "≈"
LITTLE_IMAGE_USE = "†"
Columns = list[tuple[str, Callable[[Line], object]]]
"""Each column's heading and cells. A user's metric may have the same heading as another column."""


def track_tables(board: Board, overview: pd.DataFrame, brief: bool = False) -> list[Table]:
    """One table for each track, each with the floor. `brief` ones fit a terminal."""
    *entries, floor = lines_of(overview)
    tracks: dict[str, list[Line]] = {} if entries else {"unranked": []}
    for line in entries:
        tracks.setdefault(line["track"], []).append(line)
    tables = []
    for track, lines in tracks.items():
        columns = _columns(board, [*lines, floor], brief)
        cells = [[cell(line) for _, cell in columns] for line in (*lines, floor)]
        tables.append(Table(f"Track: {track}", [heading for heading, _ in columns], cells))
    return tables


def continual_tables(board: Board, per_metric: pd.DataFrame) -> list[Table]:
    """One table for each continual score, with a column for each metric."""
    keys = [key for key in _shown(board) if key in board.metrics.scored]
    lines = {(line["name"], line["metric"]): line for line in lines_of(per_metric)}
    header = ["name", *(board.metrics[key].name for key in keys)]
    names = [row.first.label for row in board.rows]

    def table(title: str, column: str, digits: int) -> Table:
        rows = [[n, *(figure_text(lines[n, key][column], digits) for key in keys)] for n in names]
        return Table(f"{title} in each metric", header, rows)

    tables = [
        table("Forgetting %", "forgetting", 1),
        table("Backward transfer", "backward_transfer", 4),
        table("Mean over stages", "mean_over_stages", 4),
    ]
    return tables if names and len(board.common.tasks) > 1 else []


def declared_table(overview: pd.DataFrame) -> list[Table]:
    """The reference track's rules say what its entries are. The others must say it themselves."""
    lines = [line for line in lines_of(overview) if line["track_reason"]]
    keys = [key for key in DECLARED if any(line[key] not in (None, "") for line in lines)]
    rows = [[line["name"], *(_declared(line[key]) for key in keys)] for line in lines]
    header = ["name", *(key.replace("_", " ") for key in keys)]
    return [Table("What entries outside the reference track declared", header, rows)] * bool(keys)


def _shown(board: Board) -> list[str]:
    return list(dict.fromkeys([*featured(board.metrics.scored), board.rank_by]))


def _columns(board: Board, lines: list[Line], brief: bool) -> Columns:
    def has(key: str) -> bool:
        return any(line[key] is not None for line in lines)

    def spread(line: Line) -> str:
        is_single = line["seeds"] == 1
        return figure_text(line[f"{rank_by}_sd"], absent="single run" if is_single else "")

    def interval(line: Line) -> str:
        return interval_text(line[f"{rank_by}_low"], line[f"{rank_by}_high"], 3)

    def forgetting(line: Line) -> str:
        return _figure("forgetting", 1)(line) + (" (never changes)" if line["unchanged"] else "")

    def scores(keys: list[str]) -> Columns:
        return [(board.metrics[key].name, _figure(key)) for key in keys]

    rank_by = board.rank_by
    leading = ["bleu4", "image_use"] if rank_by == "bleu4" else [rank_by]
    columns: Columns = [("rank", _rank)] if has("rank") else []
    columns += [("name", lambda line: line["name"]), ("seeds", lambda line: line["seeds"] or "")]
    if not has("rank") and has("track_reason"):
        columns += [("not ranked because", lambda line: line["track_reason"] or "")]
    columns += scores(leading)
    if not brief:
        of = f" of {board.metrics[rank_by].name}" if leading[1:] else ""
        columns += [(f"sd{of}", spread), (f"95% interval{of}", interval)]
    columns += scores([key for key in _shown(board) if key not in leading])
    columns += [("forgetting %", forgetting), ("learning score", _figure("learning_score"))]
    if has("gain"):
        columns += [("before any task", _figure("before")), ("gain", _figure("gain"))]
    if not brief:
        columns += [("scored", lambda line: line["source"] or "")]
    return columns


def _rank(line: Line) -> str:
    marks = {LIKE_ABOVE: line["like_above"], LITTLE_IMAGE_USE: line["little_image_use"]}
    return " ".join([str(line["rank"] or ""), *filter(marks.get, marks)]).strip()


def _figure(key: str, digits: int = 4) -> Callable[[Line], str]:
    def cell(line: Line) -> str:
        is_optional = key in ("before", "gain") or line["name"] == FLOOR_NAME
        return figure_text(line[key], digits, "" if is_optional else "undefined")

    return cell


def _declared(value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else value
