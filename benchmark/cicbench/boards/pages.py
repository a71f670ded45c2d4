"""A board's README.md and index.html: their tables, curves and sample captions."""

from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from cicbench.boards import notes, paper
from cicbench.boards.notes import TEXTS
from cicbench.metrics.continual import means_so_far
from cicbench.metrics.ngrams import Floats
from cicbench.metrics.pooling import defined
from cicbench.metrics.registry import ALWAYS_EVALUATED, featured
from cicbench.report.citation import citation_of, repository_url
from cicbench.report.plotter import COLOURS, Plot
from cicbench.scoring.stages import stage_stem
from cicbench.splits.recipe import built_in_recipes
from cicbench.statistics.columns import MEASURES
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.scores import Scores
from cicbench.ui.plots import MOST_NAMED_TASKS
from cicbench.ui.tables import Heading, Table, interval_text
from cicbench.ui.templating import packed, write_page

_PICKED_AT_FIRST = 6


def write_pages(
    scores: Scores, folder: Path, plots: dict[str, Plot], samples: list[Any], **values: Any
) -> None:
    """Write both pages, given also the board's `summary`, `note` and `closed`.

    The folder must already hold the CSVs, the LaTeX and the plots.
    """
    downloads = [name for name in TEXTS["downloads"] if (folder / name).exists()]
    values |= {
        "title": f"{scores.title} {scores.qualified('leaderboard')}",
        "scores": scores,
        # A closed board's first paragraph is its description, which is at the top.
        "note": notes.paragraphs(values["note"])[values["closed"] :],
        "notes": notes,
        "tracks": [(track, track_table(track)) for track in scores.tracks()],
        "details": _continual_tables(scores) + paper.text_tables(scores),
        "downloads": downloads,
        "citation": citation_of(scores),
        "repository": repository_url(),
        "is_built_in": scores.common.benchmark in built_in_recipes(),
        "first_stage": stage_stem(scores.tasks[0]),
        "optional": [key for key in scores.metrics if key not in ALWAYS_EVALUATED],
    }
    write_page(folder / "README.md", "board.md", **values, plots=plots)
    # The page draws these two itself.
    plots = {name: plot for name, plot in plots.items() if name not in ("summary", "stages")}
    names = [*downloads, *(f"{name}.svg" for name in plots)]
    files = {name: packed((folder / name).read_bytes()) for name in names}
    data = _curves(scores) | {"samples": samples}
    write_page(folder / "index.html", "board.html", **values, plots=plots, files=files, data=data)


def shown_metrics(scores: Scores) -> list[str]:
    """List the metrics that a board has tables and curves of."""
    keys = dict.fromkeys([*featured(scores.metrics), scores.ranked_by])
    return [key for key in keys if key in scores.metrics]


def track_table(track: Scores, brief: bool = False) -> Table:
    """Build the table of one track, with the floor last. A `brief` one fits a terminal."""
    known, entries, rows = track.columns, track.entries, [*track.entries, track.floor]
    main = [column.key for column in notes.main_columns(track)]

    def present(*keys: str) -> list[str]:
        return [key for key in keys if any(known[key].text(entry) != "" for entry in entries)]

    def text(key: str, entry: PooledEntry) -> object:
        interval = key in main and not brief and interval_text(*known[key].interval(entry), 3)
        return f"{known[key].text(entry)} ({interval})" if interval else known[key].text(entry)

    facts: dict[str, Callable[[PooledEntry], str]] = {}
    if any(entry.rank for entry in entries):
        facts["rank"] = notes.rank_text
    facts |= {"name": track.label, "seeds": lambda entry: entry.seeds_text}
    if brief and "rank" not in facts and any(entry.placing.reason for entry in entries):
        facts["not ranked because"] = lambda entry: entry.placing.reason
    keys = [*main, "forgetting", "learning_score", *featured(track.metrics)]
    if any(run.record.shows_before for entry in entries for run in entry.runs):
        keys += present("before", "gain")
    keys = list(dict.fromkeys(keys + present("memory_mb", "trials")))
    header = [Heading(known[key].heading, known[key].higher_is_better, key=key) for key in keys]
    cells = [[*(fact(e) for fact in facts.values()), *(text(key, e) for key in keys)] for e in rows]
    return Table(f"Track: {rows[0].track}", [*facts, *header], cells)


def _continual_tables(scores: Scores) -> list[Table]:
    """Build a table for each continual score, with a column for each metric."""
    known, tables = scores.columns, []
    for measure in (each for each in MEASURES if each in TEXTS["measures"]):
        columns = [known[f"{key}_{measure}"] for key in shown_metrics(scores)]
        header = [
            Heading(known[c.metric].heading, c.higher_is_better, key=c.metric) for c in columns
        ]
        rows = [[scores.label(e), *(column.text(e) for column in columns)] for e in scores.entries]
        title, about = f"{MEASURES[measure]} in each metric", TEXTS["measures"][measure]
        tables.append(
            Table(title.capitalize(), ["name", *header], [r for r in rows if r[1]], about)
        )
    return [table for table in tables if table.rows and len(scores.tasks) > 1]


def _curves(scores: Scores) -> dict[str, Any]:
    """Collect what the page draws, for JSON. Each metric's entries are in the board's order."""
    metrics = []
    keys = sorted(shown_metrics(scores), key=lambda key: key != scores.ranked_by)
    for key, (number, order) in product(keys, enumerate(scores.orders, start=1)):
        part, name = scores.in_order(order), scores.qualified(scores.metrics[key].name)
        floor = part.floor.matrices(key)[0, -1]
        metrics.append(
            {
                "name": name + f" in order {number}" * (len(scores.orders) > 1),
                "tasks": order,
                "better": "Higher" if scores.metrics[key].higher_is_better else "Lower",
                "entries": [_curve(e.matrices(key).mean(axis=0)) for e in part.entries],
                "floor": _curve(np.tile(floor, (len(floor), 1))),
            }
        )
    entries = [{"id": entry.name, "name": scores.label(entry)} for entry in scores.entries]
    picked = [entry.name for entry in scores.leading(_PICKED_AT_FIRST)]
    return {"entries": entries, "picked": picked, "colours": COLOURS, "metrics": metrics}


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
