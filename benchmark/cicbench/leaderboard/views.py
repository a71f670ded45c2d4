"""leaderboard.csv as tables to read, the same in a terminal and on a page."""

from collections.abc import Callable

import pandas as pd

from cicbench.evaluation.result import FLOOR_NAME
from cicbench.io.tables import Line, lines_of
from cicbench.leaderboard.frames import DECLARED
from cicbench.metrics.pooling import METRICS
from cicbench.ui.tables import Table, figure_text, interval_text

LIKE_ABOVE = "≈"
Columns = dict[str, Callable[[Line], object]]


def track_tables(overview: pd.DataFrame, rank_by: str, brief: bool = False) -> list[Table]:
    """One table for each track, each with the floor. `brief` ones fit a terminal."""
    *entries, floor = lines_of(overview)
    tracks: dict[str, list[Line]] = {} if entries else {"unranked": []}
    for line in entries:
        tracks.setdefault(line["track"], []).append(line)
    tables = []
    for track, lines in tracks.items():
        columns = _columns([*lines, floor], rank_by, brief)
        cells = [[cell(line) for cell in columns.values()] for line in (*lines, floor)]
        tables.append(Table(f"Track: {track}", list(columns), cells))
    return tables


def declared_table(overview: pd.DataFrame) -> list[Table]:
    """The reference track's rules say what its entries are. The others must say it themselves."""
    lines = [line for line in lines_of(overview) if line["track_reason"]]
    keys = [key for key in DECLARED if any(line[key] not in (None, "") for line in lines)]
    rows = [[line["name"], *(_declared(line[key]) for key in keys)] for line in lines]
    header = ["name", *(key.replace("_", " ") for key in keys)]
    return [Table("What entries outside the reference track declared", header, rows)] * bool(keys)


def _columns(lines: list[Line], rank_by: str, brief: bool) -> Columns:
    def has(key: str) -> bool:
        return any(line[key] is not None for line in lines)

    columns: Columns = {"rank": _rank} if has("rank") else {}
    columns |= {"name": lambda line: line["name"], "seeds": lambda line: line["seeds"] or ""}
    columns[METRICS[rank_by]] = _figure(rank_by)
    if not brief:
        columns["sd"] = lambda line: figure_text(
            line[f"{rank_by}_sd"], absent="single run" if line["seeds"] == 1 else ""
        )
        columns["95% interval"] = lambda line: interval_text(
            line[f"{rank_by}_low"], line[f"{rank_by}_high"], 3
        )
    metrics = ["bleu4", "cider", *(["meteor"] if has("meteor") else [])]
    columns |= {METRICS[metric]: _figure(metric) for metric in metrics}
    columns["forgetting %"] = lambda line: (
        _figure("forgetting", 1)(line) + (" (never changes)" if line["unchanged"] else "")
    )
    columns["learning score"] = _figure("learning_score")
    if not brief:
        columns["backward transfer"] = _figure("backward_transfer")
    if has("gain"):
        columns |= {"before any task": _figure("before"), "gain": _figure("gain")}
    if not brief:
        columns["scored"] = lambda line: line["source"] or ""
    if not has("rank") and has("track_reason"):
        columns["not ranked because"] = lambda line: line["track_reason"] or ""
    return columns


def _rank(line: Line) -> str:
    return f"{line['rank'] or ''} {LIKE_ABOVE if line['like_above'] else ''}".strip()


def _figure(key: str, digits: int = 4) -> Callable[[Line], str]:
    def cell(line: Line) -> str:
        is_optional = key in ("meteor", "before", "gain") or line["name"] == FLOOR_NAME
        return figure_text(line[key], digits, "" if is_optional else "undefined")

    return cell


def _declared(value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else value
