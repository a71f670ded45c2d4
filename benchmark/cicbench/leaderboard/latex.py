"""table.tex: as in the paper, each task's scores after the last one, with an entry a column."""

from collections.abc import Iterator
from itertools import groupby

from cicbench.leaderboard.board import Board
from cicbench.leaderboard.notes import LITTLE_IMAGE_USE_NOTE
from cicbench.leaderboard.rows import Row
from cicbench.leaderboard.views import LITTLE_IMAGE_USE
from cicbench.metrics.pooling import defined
from cicbench.metrics.registry import featured
from cicbench.ui.latex import as_latex, table_line
from cicbench.ui.tables import figure_text

_ENTRIES_ACROSS = 5
_MOST_TASKS_IN_FULL = 5
_ROWS_A_PAGE = 35


def latex_tables(board: Board) -> str:
    """They need no package. A track of many entries takes several."""
    common = board.common
    lines = [
        f"% {as_latex(common.benchmark)}, {as_latex(common.split)} images, after the last task: "
        f"{board.status}.",
        f"% Fingerprint {as_latex(common.fingerprint)}. Forgetting is in BLEU-4.",
    ]
    tracks = [(track, list(rows)) for track, rows in groupby(board.rows, lambda row: row.track)]
    for track, rows in tracks or [("unranked", [])]:
        for start in range(0, max(1, len(rows)), _ENTRIES_ACROSS):
            lines += _tables(board, track, rows[start : start + _ENTRIES_ACROSS])
    return "\n".join(lines) + "\n"


def _tables(board: Board, track: str, rows: list[Row]) -> Iterator[str]:
    """A long sequence has one line for each task, in the ranking's metric, so that it fits."""
    tasks, metrics = (
        board.common.tasks,
        [*dict.fromkeys([*featured(board.metrics.scored), board.rank_by])],
    )
    is_short = len(tasks) <= _MOST_TASKS_IN_FULL
    body: list[str] = []
    for index in range(len(tasks)):
        keys = [*metrics, *["forgetting"] * (index < len(tasks) - 1)]
        body += _lines(board, rows, index, keys if is_short else [board.rank_by])
        body[-1] += r" \hline" * (is_short or index == len(tasks) - 1)
    pages = [body[start : start + _ROWS_A_PAGE] for start in range(0, len(body), _ROWS_A_PAGE)]
    pages[-1] += [*_lines(board, rows, None, [*metrics, "forgetting"]), r"\hline"]
    for page in pages:
        yield from _table(board, track, rows, page)


def _lines(board: Board, rows: list[Row], task: int | None, keys: list[str]) -> Iterator[str]:
    """Give one task's lines or, with None, those of the mean over the tasks."""
    for key in keys:
        figures = [r.final(key) if task is None else defined(r.by_task(key)[task]) for r in rows]
        name, digits = "forgetting %", 1
        if key != "forgetting":
            metrics, name, digits = board.metrics, board.metrics[key].name, 4
            figures.append(metrics.floor(key) if task is None else metrics.floor_by_task(key, task))
        label = "mean" if task is None else board.common.tasks[task]
        heading = [as_latex(label) if key == keys[0] else "", as_latex(name)]
        yield table_line(heading + [_number(figure, digits) for figure in figures])


def _table(board: Board, track: str, rows: list[Row], body: list[str]) -> Iterator[str]:
    common = board.common
    title = as_latex(f"{common.benchmark}, {common.split}. Track: {track}")
    yield rf"\noindent\begin{{tabular}}{{ll{'r' * (len(rows) + 1)}}}"
    yield rf"\multicolumn{{{len(rows) + 3}}}{{l}}{{{title}}} \\ \hline"
    yield table_line(["", "", *map(_heading, rows), "floor"])
    yield table_line(["", "seeds", *(str(len(row.seeds)) for row in rows), ""]) + r" \hline"
    yield from body
    yield "\\end{tabular}\n"
    if any(row.has_little_image_use for row in rows):
        yield rf"\noindent {as_latex(LITTLE_IMAGE_USE_NOTE)}" + "\n"
    yield r"\medskip"


def _heading(row: Row) -> str:
    return as_latex(f"{row.first.label} {LITTLE_IMAGE_USE * row.has_little_image_use}")


def _number(figure: float | None, digits: int) -> str:
    return "--" if figure is None else f"${figure_text(figure, digits)}$"
