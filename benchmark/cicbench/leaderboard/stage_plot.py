"""Each task's score across the stages."""

from pathlib import Path

import numpy as np

from cicbench import plots
from cicbench.evaluation.result import FLOOR_NAME, Result
from cicbench.leaderboard.rows import Row
from cicbench.metrics.pooling import METRICS

_COLUMNS = 3
_MOST_LINES = 12


def plot_stages(rows: list[Row], floor_of: Result, metric: str, path: Path) -> None:
    """A line starts at the stage in which its task is learned."""
    tasks, shown = floor_of.tasks, rows[:_MOST_LINES]
    title = f"{floor_of.benchmark}: {floor_of.split} {METRICS[metric]} on each task"
    title += f" (the first {len(shown)} of {len(rows)} entries)" if len(shown) < len(rows) else ""
    width = max(7, 1 + 3.2 * min(len(tasks), _COLUMNS))
    with plots.figure(path, title, width, 1.2 + 3 * -(-len(tasks) // _COLUMNS)) as drawing:
        panels = plots.panels(drawing, len(tasks), _COLUMNS, sharey=True)
        for task, axes in enumerate(panels):
            stages = range(task, len(tasks))
            lines = [
                axes.plot(stages, row.matrix(metric)[task:, task], **plots.series_style(index))[0]
                for index, row in enumerate(shown)
            ]
            floor = floor_of.floor.scores[metric][task]
            lines.append(
                axes.axhline(np.nan if floor is None else floor, color="0.5", linestyle=":")
            )
            axes.set(title=tasks[task], xlabel="after learning", xlim=(-0.3, len(tasks) - 0.7))
            axes.set_xticks(range(len(tasks)), tasks, rotation=20 if len(tasks) > 3 else 0)
        panels[0].set_ylim(bottom=0)
        panels[0].set_ylabel(METRICS[metric])
        names = [*(row.first.name for row in shown), FLOOR_NAME]
        drawing.legend(lines, names, loc="outside lower center", ncols=min(5, len(names)))
