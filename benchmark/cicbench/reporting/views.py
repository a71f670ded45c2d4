"""A board's CSVs as tables to read, with what each column means."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Literal, NamedTuple

import pandas as pd

from cicbench.io.tables import Line, lines_of
from cicbench.metrics.continual import FORGETTING_FORMULA
from cicbench.metrics.registry import featured
from cicbench.reporting.board import Board
from cicbench.reporting.frames import DECLARED
from cicbench.reporting.glossary import TRACKS, metric_meaning
from cicbench.scoring.result import FLOOR_NAME
from cicbench.ui.tables import Table, figure_text, interval_text

LIKE_ABOVE = "≈"
LITTLE_IMAGE_USE = "†"
Better = Literal["higher", "lower", ""]
_PRETRAINING = ("pretraining", "pretraining_saw_images")


class Column(NamedTuple):
    key: str
    """What the code calls it. A user's metric may have the same heading as another column."""
    heading: str
    cell: Callable[[Line], object]
    meaning: str = ""
    better: Better = ""
    is_main: bool = False
    """Whether a narrow screen shows it."""

    @property
    def explanation(self) -> str:
        return f"{self.meaning} {self.better.title()} is better." if self.better else self.meaning


class View(NamedTuple):
    title: str
    about: str
    columns: Sequence[Column]
    lines: Sequence[Line]

    @property
    def table(self) -> Table:
        cells = [[column.cell(line) for column in self.columns] for line in self.lines]
        return Table(self.title, [column.heading for column in self.columns], cells)


_NAME = Column("name", "name", itemgetter("name"), is_main=True)


def track_views(board: Board, overview: pd.DataFrame, brief: bool = False) -> list[View]:
    """One table for each track, each with the floor. `brief` ones fit a terminal."""
    *entries, floor = lines_of(overview)
    tracks: dict[str, list[Line]] = {} if entries else {"unranked": []}
    for line in entries:
        tracks.setdefault(line["track"], []).append(line)
    about = {"unranked": TRACKS["unranked"]} | {
        r.track: TRACKS[r.placing.track] for r in board.rows
    }
    return [
        View(f"Track: {track}", about[track], _columns(board, lines, brief), [*lines, floor])
        for track, lines in tracks.items()
    ]


def continual_views(board: Board, per_metric: pd.DataFrame) -> list[View]:
    """One table for each continual score, with a column for each metric."""
    keys = shown_metrics(board)
    found = {(line["name"], line["metric"]): line for line in lines_of(per_metric)}
    names = [row.first.label for row in board.rows]

    def view(title: str, score: str, about: str) -> View:
        columns = [_score(board, key) for key in keys]
        if score == "forgetting":
            columns = [each._replace(cell=_figure(each.key, 1), better="lower") for each in columns]
        lines = [{"name": n} | {key: found[n, key][score] for key in keys} for n in names]
        return View(f"{title} in each metric", about, [_NAME, *columns], lines)

    views = [
        view(
            "Forgetting %",
            "forgetting",
            "This is the share of a task's score that is lost between learning it and the end, as "
            "a mean over all tasks but the last. Lower is better, and a negative number is a gain.",
        ),
        view(
            "Backward transfer",
            "backward_transfer",
            "This is a task's final score minus its score when just learned, as a mean over all "
            "tasks but the last. Higher is better, unless the metric itself is better when lower.",
        ),
        view(
            "Mean over stages",
            "mean_over_stages",
            "After each task, the scores on the tasks so far are averaged, and this is the mean of "
            "those averages. Higher is better, unless the metric itself is better when lower.",
        ),
    ]
    return views if names and len(board.common.tasks) > 1 else []


def declared_views(overview: pd.DataFrame) -> list[View]:
    """The reference track's rules say what its entries are. The others must say it themselves."""
    lines = [
        {"name": line["name"]} | {key: _declared(line, key) for key in DECLARED}
        for line in lines_of(overview)
        if line["track_reason"]
    ]
    keys = [key for key in DECLARED if any(line[key] != "" for line in lines)]
    columns = [Column(key, key.replace("_", " "), itemgetter(key)) for key in keys]
    about = (
        "These are the entrants' own statements. Pretraining is what a pretrained model's makers "
        "trained it on, and is unknown unless it was declared: it may have held this benchmark's "
        "images. Task identity says whether the model is told a test image's task, and old data "
        "whether it keeps any of earlier tasks."
    )
    title = "What entries outside the reference track declared"
    return [View(title, about, [_NAME, *columns], lines)] if keys else []


def paper_view(table: Table) -> View:
    about = "Each difference is this board's figure minus the paper's, after the last task."
    main = ("name", "task", "metric", "difference")
    columns = [
        Column(heading, heading, itemgetter(heading), is_main=heading in main)
        for heading in table.header
    ]
    lines = [dict(zip(table.header, row, strict=True)) for row in table.rows]
    return View(table.title, about, columns, lines)


def shown_metrics(board: Board) -> list[str]:
    """Give the metrics that the pages have tables and curves of."""
    return [key for key in _featured(board) if key in board.metrics.scored]


def _featured(board: Board) -> list[str]:
    return list(dict.fromkeys([*featured(board.metrics.scored), board.rank_by]))


def _columns(board: Board, lines: list[Line], brief: bool) -> list[Column]:
    def has(key: str) -> bool:
        return any(line[key] is not None for line in lines)

    leading = ["bleu4", "image_use"] if board.rank_by == "bleu4" else [board.rank_by]
    columns = [_rank(board)] if has("rank") else []
    columns += [_NAME, _SEEDS]
    if not has("rank") and has("track_reason"):
        columns.append(_REASON)
    columns += [_score(board, key) for key in leading]
    if not brief:
        columns += _spread(board, f" of {board.metrics[board.rank_by].name}" * len(leading[1:]))
    columns += [_score(board, key) for key in _featured(board) if key not in leading]
    columns += [_FORGETTING, _LEARNING]
    if has("gain"):
        columns += [_BEFORE, _GAIN]
    return columns if brief else [*columns, _SOURCE]


def _rank(board: Board) -> Column:
    def cell(line: Line) -> str:
        marks = {LIKE_ABOVE: line["like_above"], LITTLE_IMAGE_USE: line["little_image_use"]}
        return " ".join([str(line["rank"] or ""), *filter(marks.get, marks)]).strip()

    metric = board.metrics[board.rank_by].name
    meaning = (
        f"The place within the track, by {metric}. {LIKE_ABOVE} marks an entry that cannot be told "
        f"from the one above it: the 95% interval of their difference in {metric} includes 0. That "
        "test is cautious when there are few seeds, so their own intervals need not overlap."
    )
    return Column("rank", "rank", cell, meaning, is_main=True)


def _score(board: Board, key: str) -> Column:
    metric = board.metrics[key]
    better: Better = "higher" if metric.higher_is_better else "lower"
    is_main = key in list(dict.fromkeys([board.rank_by, *featured(())]))[:3]
    return Column(key, metric.name, _figure(key), metric_meaning(key, metric), better, is_main)


def _spread(board: Board, of: str) -> list[Column]:
    key = board.rank_by

    def deviation(line: Line) -> str:
        return figure_text(line[f"{key}_sd"], absent="single run" if line["seeds"] == 1 else "")

    def interval(line: Line) -> str:
        return interval_text(line[f"{key}_low"], line[f"{key}_high"], 3)

    resampling = (
        "The middle 95% of the scores when the seeds and the test images are resampled. With a "
        "single run, it leaves out the luck of training."
    )
    return [
        Column(f"{key}_sd", f"sd{of}", deviation, "The standard deviation over seeds.", "lower"),
        Column(f"{key}_low", f"95% interval{of}", interval, resampling),
    ]


def _figure(key: str, digits: int = 4) -> Callable[[Line], str]:
    def cell(line: Line) -> str:
        is_optional = key in ("before", "gain") or line["name"] == FLOOR_NAME
        return figure_text(line[key], digits, "" if is_optional else "undefined")

    return cell


def _or_blank(key: str) -> Callable[[Line], object]:
    return lambda line: line[key] or ""


def _forgetting(line: Line) -> str:
    return _figure("forgetting", 1)(line) + (" (never changes)" if line["unchanged"] else "")


def _declared(line: Line, key: str) -> object:
    value = line[key]
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value in (None, ""):
        return "unknown" if key in _PRETRAINING and not line["from_scratch"] else ""
    return value


_SEEDS = Column(
    "seeds", "seeds", _or_blank("seeds"), "How many runs, with different seeds, are averaged."
)
_REASON = Column("track_reason", "not ranked because", _or_blank("track_reason"))
_FORGETTING = Column(
    "forgetting",
    "forgetting %",
    _forgetting,
    f"{FORGETTING_FORMULA}, as a mean over all tasks but the last. A model that learns nothing "
    "forgets nothing, so read it beside the learning score.",
    "lower",
    is_main=True,
)
_LEARNING = Column(
    "learning_score",
    "learning score",
    _figure("learning_score"),
    "BLEU-4 on each task when it was just learned, as a mean over the tasks.",
    "higher",
)
_BEFORE = Column(
    "before",
    "before any task",
    _figure("before"),
    "BLEU-4 of the same model before it learned any of the tasks.",
    "higher",
)
_GAIN = Column(
    "gain", "gain", _figure("gain"), "The final BLEU-4 minus that before any task.", "higher"
)
_SOURCE = Column(
    "source",
    "scored",
    _or_blank("source"),
    "Whether cicbench made the captions from the entry's checkpoints, or was given them.",
)
