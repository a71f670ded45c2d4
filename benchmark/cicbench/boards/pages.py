"""A board's README.md and index.html: their tables, curves and sample captions."""

from dataclasses import replace
from itertools import groupby, product
from pathlib import Path
from typing import Any

import numpy as np

from cicbench.boards import notes, paper
from cicbench.boards.notes import TEXTS
from cicbench.metrics.continual import means_so_far
from cicbench.metrics.ngrams import Floats
from cicbench.metrics.pooling import defined
from cicbench.metrics.registry import ALWAYS_EVALUATED, featured
from cicbench.report.citation import citation_of
from cicbench.scoring.result import FLOOR_NAME
from cicbench.scoring.stages import stage_stem
from cicbench.splits.recipe import built_in_recipes
from cicbench.statistics.columns import MEASURES, Column, all_columns, measured
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.scores import Scores
from cicbench.ui.plots import MOST_NAMED_TASKS, colour
from cicbench.ui.tables import Heading, Table, figure_text, interval_text
from cicbench.ui.templating import packed, write_page

_RESOURCES = ("memory_mb", "trials")


def write_pages(scores: Scores, folder: Path, plots: dict[str, str], **values: Any) -> None:
    """Write both pages, given the titles of the `plots`, and the `samples`, `note` and `closed`.

    The folder must already hold the CSVs, the LaTeX and the plots.
    """
    downloads = [name for name in TEXTS["downloads"] if (folder / name).exists()]
    values |= {
        "title": f"{scores.title} {scores.qualified('leaderboard')}",
        "scores": scores,
        "notes": notes,
        "tracks": list(zip(by_track(scores), track_tables(scores), strict=True)),
        "details": _continual_tables(scores) + paper.text_tables(scores),
        "downloads": downloads,
        "citation": citation_of(scores),
        "is_built_in": scores.common.benchmark in built_in_recipes(),
        "first_stage": stage_stem(scores.tasks[0]),
        "optional": [m.code or k for k, m in scores.metrics.items() if k not in ALWAYS_EVALUATED],
    }
    write_page(folder / "README.md", "board.md", **values, plots=plots)
    # The page draws these two itself.
    plots = {name: text for name, text in plots.items() if name not in ("summary", "stages")}
    names = [*downloads, *(f"{name}.svg" for name in plots)]
    files = {name: packed((folder / name).read_bytes()) for name in names}
    data = _curves(scores) | {"samples": values["samples"], "floorName": FLOOR_NAME}
    write_page(folder / "index.html", "board.html", **values, plots=plots, files=files, data=data)


def shown_metrics(scores: Scores) -> list[str]:
    """List the metrics that a board has tables and curves of."""
    keys = dict.fromkeys([*featured(scores.metrics), scores.ranked_by])
    return [key for key in keys if key in scores.metrics]


def by_track(scores: Scores) -> list[list[PooledEntry]]:
    """Group the entries by track, each group with the floor as its last row."""
    tracks = groupby(scores.entries, lambda entry: entry.track)
    return [[*entries, scores.floor] for _, entries in tracks] or [[scores.floor]]


def track_tables(scores: Scores, brief: bool = False) -> list[Table]:
    """Build a table for each track. `brief` ones fit a terminal."""
    tables = []
    for rows in by_track(scores):
        title, about = f"Track: {rows[0].track}", TEXTS["tracks"][rows[0].placing.track]
        tables.append(_table(title, about, scores, rows, _track_columns(scores, rows[:-1], brief)))
    return tables


def _table(
    title: str, about: str, scores: Scores, entries: list[PooledEntry], columns: list[Column]
) -> Table:
    header = [Heading(each.heading, each.higher_is_better, key=each.key) for each in columns]
    return Table(title, header, [[c.text(scores, e) for c in columns] for e in entries], about)


def _track_columns(scores: Scores, entries: list[PooledEntry], brief: bool) -> list[Column]:
    known = all_columns(scores)
    ranked = known[scores.ranked_by]

    def present(*keys: str) -> list[Column]:
        columns = (known[key] for key in keys)
        return [c for c in columns if any(c.value(scores, each) is not None for each in entries)]

    def deviation(scores: Scores, entry: PooledEntry) -> str:
        is_single = len(entry.runs) == 1 and entry is not scores.floor
        return figure_text(ranked.estimate(scores, entry).sd, absent="single run" * is_single)

    def interval(scores: Scores, entry: PooledEntry) -> str:
        text = interval_text(*ranked.estimate(scores, entry)[2:], 3)
        is_single = text and len(entry.runs) == 1 and entry is not scores.floor
        return f"{text} ({entry.covers})" if is_single else text

    rank = present("rank")
    shows_before = any(run.record.shows_before for entry in entries for run in entry.runs)
    leading = ["bleu4", "image_use"] if ranked.key == "bleu4" else [ranked.key]
    others = [key for key in dict.fromkeys(featured(scores.metrics)) if key not in leading]
    of = f" of {ranked.heading}" * len(leading[1:])
    spread = [
        Column(f"{ranked.key}_sd", f"sd{of}", deviation, higher_is_better=False),
        Column(f"{ranked.key}_low", f"95% interval{of}", interval),
    ]
    return [
        *(*rank, known["name"], known["seeds"], *([] if rank else present("track_reason"))),
        *(known[key] for key in leading),
        *([] if brief else spread),
        *(known[key] for key in (*others, "forgetting", "learning_score")),
        *(present("before", "gain") if shows_before else []),
        *(present(*_RESOURCES) if brief else (known[key] for key in _RESOURCES)),
    ]


def _continual_tables(scores: Scores) -> list[Table]:
    """Build a table for each continual score, with a column for each metric."""
    known, tables = all_columns(scores), []
    for measure in (each for each in MEASURES if each.key in TEXTS["measures"]):
        columns = [
            replace(measured(scores, measure, key), key=key, heading=known[key].heading)
            for key in shown_metrics(scores)
        ]
        entries = [each for each in scores.entries if columns[0].text(scores, each)]
        title, about = f"{measure.heading} in each metric", TEXTS["measures"][measure.key]
        tables.append(_table(title.capitalize(), about, scores, entries, [known["name"], *columns]))
    return [table for table in tables if table.rows and len(scores.tasks) > 1]


def _curves(scores: Scores) -> dict[str, Any]:
    """Collect what the page draws, for JSON. Each metric's entries are in the board's order."""
    metrics = []
    keys = sorted(shown_metrics(scores), key=lambda key: key != scores.ranked_by)
    for key, (number, order) in product(keys, enumerate(scores.orders, start=1)):
        part, name = scores.in_order(order), scores.qualified(scores.metrics[key].name)
        floor = part.matrices(part.floor, key)[0, -1]
        metrics.append(
            {
                "name": name + f" in order {number}" * (len(scores.orders) > 1),
                "tasks": order,
                "better": "Higher" if scores.metrics[key].higher_is_better else "Lower",
                "entries": [_curve(part.matrices(e, key).mean(axis=0)) for e in part.entries],
                "floor": _curve(np.tile(floor, (len(floor), 1))),
            }
        )
    entries = [{"name": scores.label(e), "colour": colour(i)} for i, e in enumerate(scores.entries)]
    return {"entries": entries, "metrics": metrics}


def _curve(matrix: Floats) -> dict[str, Any]:
    """A task's curve starts where it is learned. A long sequence has none, to keep a page small."""
    drawn = range(len(matrix)) if len(matrix) <= MOST_NAMED_TASKS else ()
    return {
        "soFar": _rounded(means_so_far(matrix)),
        "learned": _rounded(np.diagonal(matrix)),
        "final": _rounded(matrix[-1]),
        "byTask": [_rounded(matrix[task:, task]) for task in drawn],
    }


def _rounded(scores: Floats) -> list[float | None]:
    return [defined(round(float(score), 4)) for score in scores]
