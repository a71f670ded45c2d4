"""Plots as files: all of a board's, or one for a paper."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure

from cicbench.errors import CicbenchError, unknown
from cicbench.files import StrPath
from cicbench.notices import notice
from cicbench.report.plotter import KINDS, NothingToDrawError, Plotter
from cicbench.report.setting_plot import SettingPlotter, apart_by_setting
from cicbench.statistics.finding import Names, Results, listed, open_results
from cicbench.statistics.notes import data_notes
from cicbench.statistics.reading import read_scores
from cicbench.statistics.scores import Scores
from cicbench.storage.outputs import output_file
from cicbench.ui import plots

MOST_SHOWN = 12


def draw_board_plots(scores: Scores, folder: Path) -> dict[str, str]:
    """Write each plot that the board has something for, and return their titles by name."""
    count, titles = len(scores.entries), {}
    remark = f" (the first {MOST_SHOWN} of {count} entries)" * (count > MOST_SHOWN)
    shown = replace(scores, entries=scores.entries[:MOST_SHOWN])
    first, whole = (
        Plotter(shown, scores.ranked_by, remark=remark),
        Plotter(scores, scores.ranked_by),
    )
    for kind in KINDS:
        with suppress(NothingToDrawError):
            plot = (whole if kind == "storage" else first).draw(kind)  # an entry is one point there
            titles[kind] = plot.title
            plots.fix_layout(plot.figure)
            for ending in ("png", "svg"):
                plots.save(plot.figure, folder / f"{kind}.{ending}", plot.title)
    return titles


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
        if over:
            plotter: Plotter = SettingPlotter(scores, metric, width, over, allow_changed_code)
        else:
            plotter = Plotter(scores, metric, width, tasks)
        try:
            plot = plotter.draw(kind)
        except NothingToDrawError as reason:
            raise CicbenchError(f"The {kind} plot cannot be drawn, since {reason}.") from None
        scores.labels.check_spelling()
        if path:
            plots.save(plot.figure, path, plot.title)
            notice(" ".join([f"For the caption: {plot.title}.", *data_notes(scores)]))
    return plot.figure
