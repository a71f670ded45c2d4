"""Plots as files: all of a board's, or one for a paper."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from matplotlib.figure import Figure

from cicbench.errors import CicbenchError, unknown
from cicbench.io.files import StrPath
from cicbench.io.outputs import output_file
from cicbench.notices import notice
from cicbench.reporting.board import Board, Results
from cicbench.reporting.histories import unit_shares, validation_curves
from cicbench.reporting.plotter import KINDS, NothingToDrawError, Plotter
from cicbench.reporting.rows import Row
from cicbench.reporting.run_scores import forgetting_key
from cicbench.reporting.selection import Names, Selection, check_width, listed, select
from cicbench.scoring.result import FLOOR_NAME
from cicbench.ui import plots

MOST_SHOWN = 12


class Figures:
    """Draws each plot that the board has something for. `drawn` has their titles, by name."""

    def __init__(self, board: Board, folder: Path):
        rows = len(board.rows)
        remark = f" (the first {MOST_SHOWN} of {rows} entries)" * (rows > MOST_SHOWN)
        shown = Selection(board.rows[:MOST_SHOWN], board.common, board.metrics)
        plotter = Plotter(shown, board.rank_by, remark=remark)
        self.drawn: dict[str, str] = {}
        for kind in KINDS:
            with suppress(NothingToDrawError):
                self.drawn[kind], drawing = plotter.draw(kind)
                for ending in ("png", "svg"):
                    plots.save(drawing, folder / f"{kind}.{ending}", self.drawn[kind])


def report_plot(
    kind: str,
    results: Results,
    out: StrPath | None = None,
    *,
    metric: str = "bleu4",
    entries: Names = (),
    tasks: Names = (),
    labels: Mapping[str, str] | None = None,
    width: float = 3.25,
    force: bool = False,
) -> Figure:
    """Draw one of a board's plots for a paper, and write it to `out`: a .pdf, .svg or .png file.

    `kind` is summary, stages, forgetting, matrices, epochs or units. `tasks` picks the panels of
    stages and epochs. `labels` renames entries, tasks and the metric. `width` is in inches.
    """
    _check_options(kind, metric, tasks := listed(tasks))
    check_width(width)
    path = None if out is None else output_file(out, plots.FORMATS, force)
    selection = select(results, listed(entries), labels)
    metric = selection.metrics.find(metric, "--metric")
    selection.check_labels([metric, FLOOR_NAME])
    selection.check_tasks(tasks)
    try:
        plot = Plotter(selection, metric, width, tasks).draw(kind)
    except NothingToDrawError as reason:
        raise CicbenchError(f"The {kind} plot cannot be drawn, since {reason}.") from None
    if lacking := [row.first.name for row in selection.rows if not _is_shown(row, kind, metric)]:
        notice(f"The plot lacks {', '.join(lacking)}, whose figures are undefined or not recorded.")
    if path:
        plots.save(plot.figure, path, plot.title)
        notice(f"For the caption: {plot.title}.")
    return plot.figure


def _check_options(kind: str, metric: str, tasks: list[str]) -> None:
    if kind not in KINDS:
        raise unknown("plot", kind, KINDS)
    if kind in ("epochs", "units") and metric != "bleu4":
        raise CicbenchError(
            f"The {kind} plot shows what training recorded, which is not {metric}. Leave out "
            "--metric, or choose the stages plot."
        )
    if tasks and kind not in ("stages", "epochs"):
        raise CicbenchError(f"The {kind} plot shows every task. Leave out --tasks.")


def _is_shown(row: Row, kind: str, metric: str) -> bool:
    if kind == "epochs":
        return bool(validation_curves(row, row.first.tasks))
    if kind == "units":
        return bool(unit_shares(row))
    return row.final(forgetting_key(metric) if kind == "forgetting" else metric) is not None
