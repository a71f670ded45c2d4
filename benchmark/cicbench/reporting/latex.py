"""table.tex: as in the paper, each task's scores after the last one, with an entry a column."""

from itertools import groupby

from cicbench.metrics.registry import featured
from cicbench.reporting.board import Board
from cicbench.reporting.columns import Column, all_scores, of_task
from cicbench.reporting.notes import LITTLE_IMAGE_USE_NOTE
from cicbench.reporting.report_table import cells_of
from cicbench.reporting.rows import Row
from cicbench.ui.latex import as_latex
from cicbench.ui.paper_tables import PLAIN_RULES, Cell, Heading, PaperTable
from cicbench.ui.tables import figure_text

_DIGITS = 4
_MOST_TASKS_IN_FULL = 5
_ROWS_A_PAGE = 35
_WIDTH = 6.75  # in inches, across both columns of a paper


def latex_tables(board: Board) -> str:
    """They use booktabs if it is loaded, and need no package. A large track takes several."""
    common = board.common
    lines = [
        f"% {as_latex(common.benchmark)}, {as_latex(common.split)} images, after the last task: "
        f"{board.status}.",
        f"% Fingerprint {as_latex(common.fingerprint)}. Forgetting is in BLEU-4.",
        PLAIN_RULES,
    ]
    tracks = [(track, list(rows)) for track, rows in groupby(board.rows, lambda row: row.track)]
    for track, rows in tracks or [("unranked", [])]:
        title = as_latex(f"{common.benchmark}, {common.split}. Track: {track}")
        for part in _table(board, rows).latex_in_parts(_WIDTH, _ROWS_A_PAGE):
            lines += [rf"\noindent {title}\par\nopagebreak\smallskip\noindent", part]
            lines.append(r"\par\medskip")
        if any(row.has_little_image_use for row in rows):
            lines.append(rf"\noindent {as_latex(LITTLE_IMAGE_USE_NOTE)}\par\medskip")
    return "\n".join(lines) + "\n"


def _table(board: Board, rows: list[Row]) -> PaperTable:
    groups, names, columns = zip(*_lines(board), strict=True)
    lines = [[*(Cell(str(len(row.seeds))) for row in rows), Cell()]]
    for column in columns:
        means = [cell._replace(sd="") for cell in cells_of(rows, column, None, _DIGITS)]
        lines.append([*means, _floor(board, column)])
    entries = [row.first.label + " †" * row.has_little_image_use for row in rows]
    headings = [Heading(name) for name in (*entries, "floor")]
    by_entry = list(zip(*lines, strict=True))
    return PaperTable(["seeds", *names], headings, by_entry, corner="", groups=["", *groups])


def _lines(board: Board) -> list[tuple[str, str, Column]]:
    """A long sequence has one line for each task, in the ranking's metric, so that it fits."""
    tasks, known = board.common.tasks, all_scores(board.metrics)
    keys = dict.fromkeys([*featured(board.metrics.scored), board.rank_by, "forgetting"])
    means = [("mean", known[key].heading, known[key]) for key in keys if key in known]
    if len(tasks) > _MOST_TASKS_IN_FULL:
        ranked = known[board.rank_by]
        return [(ranked.heading, task, of_task(ranked, tasks, task)) for task in tasks] + means
    return [
        (task, heading, of_task(column, tasks, task))
        for task in tasks
        for _, heading, column in means
        if (task, column.key) != (tasks[-1], "forgetting")
    ] + means


def _floor(board: Board, column: Column) -> Cell:
    metrics, key = board.metrics, column.key.partition("@")[0]
    if column.task is None:
        return Cell(figure_text(metrics.floor(key), _DIGITS, ""))
    task = board.common.tasks.index(column.task)
    return Cell(figure_text(metrics.floor_by_task(key, task), _DIGITS, ""))
