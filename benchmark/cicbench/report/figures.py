"""Plots as files: all of a board's, or one for a paper."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
from matplotlib.figure import Figure

from cicbench.errors import CicbenchError, unknown
from cicbench.files import StrPath
from cicbench.notices import notice
from cicbench.report.plotter import KINDS, EmptyPlotError, Plot, Plotter
from cicbench.scoring.result import Result
from cicbench.statistics.finding import Names, Results, listed, open_results
from cicbench.statistics.notes import data_notes
from cicbench.statistics.reading import read_scores
from cicbench.statistics.scores import Scores
from cicbench.statistics.settings import check_setting, find_setting
from cicbench.storage.outputs import output_file
from cicbench.ui import plots

_MOST_CURVES = 8
"""More entries than this hide one another in a plot by stage."""
_MOST_SHOWN = {"forgetting": 24, "units": 24, "storage": None}


def draw_board_plots(scores: Scores, folder: Path) -> dict[str, Plot]:
    """Write each plot for which the board has data, and return them by name."""
    entries, drawn = list(dict.fromkeys(scores.leading(_MOST_CURVES) + scores.entries)), {}
    for kind in KINDS:
        shown = entries[: _MOST_SHOWN.get(kind, _MOST_CURVES)]
        remark = f" ({len(shown)} of {len(entries)} entries)" * (shown != entries)
        with suppress(EmptyPlotError):
            plot = Plotter(replace(scores, entries=shown), scores.ranked_by).draw(kind, remark)
            plots.fix_layout(plot.figure)
            for ending in ("png", "svg"):
                plots.save(plot.figure, folder / f"{kind}.{ending}", plot.title)
            drawn[kind] = plot
    return drawn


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
    with output_file(out, plots.FORMATS, force) as path:
        found, tasks = open_results(results, entries), listed(tasks)
        found = _split_by(over, found) if over else found
        scores = read_scores(found, labels, allow_changed_code=allow_changed_code)
        scores.check_tasks(tasks)
        scores.check_metric(metric, "--metric")
        plot = Plotter(scores, metric, width, tasks, over or "", allow_changed_code).draw(kind)
        scores.labels.check_spelling()
        if path:
            plots.save(plot.figure, path, plot.title)
            notice(" ".join([f"For the caption: {plot.title}.", *data_notes(scores)]))
    return plot.figure


def _split_by(setting: str, found: Iterable[tuple[str, Result]]) -> Iterator[tuple[str, Result]]:
    """Add a setting's value to each result's name, so that two values are two entries."""
    declarations = []
    for origin, result in found:
        declarations.append(result.declaration)
        values = list(find_setting(result.declaration, setting).values())
        name = f"{result.name} with {setting} = {values[0]}" if values else result.name
        yield origin, msgspec.structs.replace(result, name=name)
    check_setting(setting, declarations, "--over")
