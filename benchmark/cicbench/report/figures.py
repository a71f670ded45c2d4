"""Plots as files: all of a board's, or one for a paper."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure

from cicbench.errors import CicbenchError, unknown
from cicbench.files import StrPath
from cicbench.notices import notice
from cicbench.report.latex import check_width
from cicbench.report.plotter import KINDS, NothingToDrawError, Plotter
from cicbench.report.setting_plot import SettingPlotter, apart_by_setting
from cicbench.statistics.finding import Names, Results, listed, open_results
from cicbench.statistics.scores import Scores, scores_of
from cicbench.storage.outputs import output_file
from cicbench.ui import plots

MOST_SHOWN = 12


def draw_board_plots(scores: Scores, folder: Path) -> dict[str, str]:
    """Write each plot that the board has something for, and give their titles by name."""
    count, titles = len(scores.entries), {}
    remark = f" (the first {MOST_SHOWN} of {count} entries)" * (count > MOST_SHOWN)
    shown = replace(scores, entries=scores.entries[:MOST_SHOWN])
    plotter = Plotter(shown, scores.ranked_by, remark=remark)
    for kind in KINDS:
        with suppress(NothingToDrawError):
            plot = plotter.draw(kind)
            titles[kind] = plot.title
            for ending in ("png", "svg"):
                plots.save(plot.figure, folder / f"{kind}.{ending}", plot.title)
    return titles


def report_plot(
    kind: str,
    results: Results,
    out: StrPath | None = None,
    *,
    metric: str | None = None,
    over: str | None = None,
    entries: Names = (),
    tasks: Names = (),
    labels: Mapping[str, str] | None = None,
    width: float = 3.25,
    force: bool = False,
) -> Figure:
    """Draw one of a board's plots for a paper, and write it to `out`: a .pdf, .svg or .png file.

    `kind` is summary, stages, forgetting, matrices, epochs or units. It may also be setting, for
    the final score against the setting `over`. `metric` is BLEU-4 by default. `tasks` picks the
    panels of stages and epochs. `labels` renames entries, tasks and the metric. `width` is in
    inches.
    """
    _check_options(kind, metric, over, tasks := listed(tasks))
    check_width(width)
    with output_file(out, plots.FORMATS, force) as path:
        found = open_results(results, listed(entries))
        if over:
            scores = scores_of(apart_by_setting(found, over), labels=labels)
        else:
            scores = scores_of(found, listed(entries), labels)
        scores.check_tasks(tasks)
        metric = scores.find_metric(metric or "bleu4", "--metric")
        if over:
            plotter: Plotter = SettingPlotter(scores, metric, width, over)
        else:
            plotter = Plotter(scores, metric, width, tasks)
        try:
            plot = plotter.draw(kind)
        except NothingToDrawError as reason:
            raise CicbenchError(f"The {kind} plot cannot be drawn, since {reason}.") from None
        scores.labels.check_used()
        if lacking := plotter.lacking(kind):
            notice(
                f"The plot lacks {', '.join(lacking)}, whose figures are undefined or not recorded."
            )
        if path:
            plots.save(plot.figure, path, plot.title)
            notice(f"For the caption: {plot.title}.")
    return plot.figure


def _check_options(kind: str, metric: str | None, over: str | None, tasks: list[str]) -> None:
    if kind not in (*KINDS, "setting"):
        raise unknown("plot", kind, [*KINDS, "setting"])
    if kind == "setting" and not over:
        raise CicbenchError("The setting plot needs a setting, such as --over memory.")
    if kind != "setting" and over:
        raise CicbenchError("Only the setting plot is drawn over a setting. Leave out --over.")
    if (kind == "units" and metric) or (kind == "epochs" and metric not in (None, "bleu4")):
        raise CicbenchError(
            f"The {kind} plot shows what training recorded, which is not {metric}. Leave out "
            "--metric, or choose the stages plot."
        )
    if tasks and kind not in ("stages", "epochs"):
        raise CicbenchError(f"The {kind} plot shows every task. Leave out --tasks.")
