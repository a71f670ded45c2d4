"""Plots as files: all of a board's, or one for a paper."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator

from cicbench.errors import CicbenchError, unknown
from cicbench.files import StrPath
from cicbench.notices import notice
from cicbench.report.plotter import KINDS, NothingToDrawError, Plot, Plotter
from cicbench.report.setting_plot import SettingPlotter, apart_by_setting
from cicbench.statistics.finding import Names, Results, listed, open_results
from cicbench.statistics.notes import data_notes
from cicbench.statistics.reading import read_scores
from cicbench.statistics.scores import Scores
from cicbench.storage.outputs import output_file
from cicbench.ui import plots

_MOST_CURVES = 8
"""More entries than this hide one another in a plot by stage."""
_MOST_SHOWN = {"forgetting": 24, "units": 24, "storage": None}


def draw_board_plots(scores: Scores, folder: Path) -> dict[str, Plot]:
    """Write each plot that the board has something for, and return them by name."""
    entries, drawn = list(dict.fromkeys(scores.leading(_MOST_CURVES) + scores.entries)), {}
    for kind in KINDS:
        shown = entries[: _MOST_SHOWN.get(kind, _MOST_CURVES)]
        remark = f" ({len(shown)} of {len(entries)} entries)" * (shown != entries)
        with suppress(NothingToDrawError):
            plot = Plotter(replace(scores, entries=shown), scores.ranked_by).draw(kind, remark)
            _lay_out(plot.figure)
            for ending in ("png", "svg"):
                plots.save(plot.figure, folder / f"{kind}.{ending}", plot.title)
            drawn[kind] = plot
    return drawn


def _lay_out(figure: Figure) -> None:
    """Text takes most of the time: have few ticks, and measure them as the PNG will."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if isinstance(locator := axis.get_major_locator(), AutoLocator):
            locator.set_params(nbins=5)
    FigureCanvasAgg(figure).figure.set_dpi(110)
    plots.fix_layout(figure)


def report_plot(
    kind: str,
    results: Results,
    out: StrPath | None = None,
    *,
    metric: str = "bleu4",
    over: str | None = None,
    entries: Names = (),
    tasks: Names = (),
    labels: Mapping[str, str] | None = None,
    width: float = 3.25,
    allow_changed_code: bool = False,
    force: bool = False,
) -> Figure:
    """Draw one of a board's plots for a paper, and write it to `out`: a .pdf, .svg or .png file.

    `kind` is summary, stages, forgetting, matrices, epochs, units or storage. It may also be
    setting, for the final score against the setting `over`. `tasks` picks the panels of stages and
    epochs. `labels` renames entries, tasks and the metric. `width` is in inches.
    `allow_changed_code` aggregates seeds that differ only in the user's code.
    """
    if kind not in (*KINDS, "setting"):
        raise unknown("plot", kind, [*KINDS, "setting"])
    if (kind == "setting") != bool(over):
        raise CicbenchError("The setting plot, and no other, needs a setting, as in --over memory.")
    names, tasks = listed(entries), listed(tasks)
    with output_file(out, plots.FORMATS, force) as path:
        found = open_results(results, names)
        if over:
            found, names = apart_by_setting(found, over), []
        scores = read_scores(found, names, labels, allow_changed_code=allow_changed_code)
        scores.check_tasks(tasks)
        metric = scores.find_metric(metric, "--metric")
        plotter = SettingPlotter(scores, metric, width, tasks, over or "", allow_changed_code)
        plot = plotter.draw(kind)
        scores.labels.check_spelling()
        if path:
            plots.save(plot.figure, path, plot.title)
            notice(" ".join([f"For the caption: {plot.title}.", *data_notes(scores)]))
    return plot.figure
