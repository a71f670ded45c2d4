"""A board's plots. An entry has one colour and marker in all of them."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cicbench.evaluation.declaration import marked
from cicbench.evaluation.result import FLOOR_NAME
from cicbench.leaderboard.board import Board
from cicbench.leaderboard.rows import Row
from cicbench.ui import plots

MOST_SHOWN = 12
_COLUMNS = 3
_LONGEST_NAME = 32
_DASHES: Any = {"reference": "-", "memory": (0, (6, 1)), "open": "--", "unranked": "-."}
_FLOOR: Any = {"color": "0.45", "linestyle": ":"}


class Figures:
    """Draws each plot that the board has something for. `drawn` has their titles, by name."""

    def __init__(self, board: Board, folder: Path):
        self._board, self._folder, self._tasks = board, folder, board.common.tasks
        self._shown = list(enumerate(board.rows[:MOST_SHOWN]))
        self._metric_name = board.metrics[board.rank_by].name
        self.drawn: dict[str, str] = {}
        for draw in (self._stages, self._trade_off, self._matrices, self._epochs, self._units):
            draw()

    def _stages(self) -> None:
        """A line starts at the stage in which its task is learned."""
        tasks, metric, common = self._tasks, self._board.rank_by, self._board.common
        title = f"{common.split} {self._metric_name} on each task"
        with self._by_task("stages", title) as drawing:
            panels = plots.panels(drawing, len(tasks), _COLUMNS, sharey=True)
            for task, axes in enumerate(panels):
                for index, row in self._shown:
                    scores = row.matrix(metric)[task:, task]
                    axes.plot(range(task, len(tasks)), scores, **_style(index, row))
                axes.axhline(_or_nan(self._board.metrics.floor_by_task(metric, task)), **_FLOOR)
                axes.set(title=tasks[task], xlabel="after learning", xlim=(-0.3, len(tasks) - 0.7))
                axes.set_xticks(range(len(tasks)), tasks, rotation=20 if len(tasks) > 3 else 0)
            panels[0].set(ylim=(min(0, panels[0].get_ylim()[0]), None), ylabel=self._metric_name)
            _legend(drawing, panels[0].lines, [*(_name(r) for _, r in self._shown), FLOOR_NAME])

    def _epochs(self) -> None:
        tasks = self._tasks
        curves = [(i, row, found) for i, row in self._shown if (found := _curves(row, tasks))]
        if not curves:
            return
        with self._by_task("epochs", "validation BLEU-4 on each task, epoch by epoch") as drawing:
            panels = plots.panels(drawing, len(tasks), _COLUMNS, sharey=True)
            for task, axes in zip(tasks, panels, strict=True):
                for index, row, found in curves:
                    axes.plot([*found[task]], [*found[task].values()], ms=3, **_style(index, row))
                axes.axvspan(tasks.index(task), tasks.index(task) + 1, color="0.94", zorder=0)
                axes.set(title=task, xlabel="while learning", xlim=(0, len(tasks) + 0.05))
                middles = np.arange(len(tasks)) + 0.5
                axes.set_xticks(middles, tasks, rotation=20 if len(tasks) > 3 else 0)
            panels[0].set(ylim=(0, None), ylabel="BLEU-4")
            _legend(drawing, panels[0].lines, [_name(row) for _, row, _ in curves])

    def _matrices(self) -> None:
        metric, count = self._board.rank_by, len(self._shown)
        if not count:
            return
        matrices = [row.matrix(metric) for _, row in self._shown]
        top = max(np.nan_to_num(matrices).max(), 0) or 1
        side, columns = 1.3 + 0.55 * len(self._tasks), 4 if len(self._tasks) < 4 else 3
        title = f"{self._metric_name} on each task (across) after learning each (down)"
        size = max(6, side * min(count, columns)), 0.6 + side * -(-count // columns)
        with self._figure("matrices", title, *size) as drawing:
            panels = plots.panels(drawing, count, columns)
            for axes, matrix, (_, row) in zip(panels, matrices, self._shown, strict=True):
                plots.heat_map(axes, matrix, self._tasks, top, ".3f")
                axes.set_title(_name(row).replace(" (saw", "\n(saw"))

    def _trade_off(self) -> None:
        points = [(i, row) for i, row in self._shown if row.final("forgetting") is not None]
        if not points:
            return
        title = "forgetting, with its 95% interval, against learning score"
        with self._figure("forgetting", title, 8, 5.2) as drawing:
            axes, marks = drawing.subplots(), []
            for index, row in points:
                learned = row.mean(lambda each: each.summary.learning["bleu4"])
                style = plots.series_style(index)
                style |= {"linestyle": "", "markersize": 8}
                marks += axes.plot(_or_nan(learned), _or_nan(row.final("forgetting")), **style)
                if interval := row.interval("forgetting"):
                    axes.vlines(_or_nan(learned), *interval, color=style["color"], linewidth=1)
            marks.append(axes.axvline(_or_nan(self._board.common.floor.mean["bleu4"]), **_FLOOR))
            axes.set_xlabel("learning score in BLEU-4 (right is better)")
            axes.set_ylabel("forgetting % (lower is better)")
            _legend(drawing, marks, [*(_name(row) for _, row in points), FLOOR_NAME])

    def _units(self) -> None:
        layers = [(row, *layer) for _, row in self._shown for layer in _unit_shares(row).items()]
        if not layers:
            return
        size = 8, 1.2 + (0.9 + 0.3 * len(self._tasks)) * -(-len(layers) // 2)
        with self._figure(
            "units", "the share of each layer's units that each task uses", *size
        ) as d:
            panels = plots.panels(d, len(layers), 2)
            for axes, (row, layer, shares) in zip(panels, layers, strict=True):
                _draw_units(axes, shares)
                axes.set(title=f"{_name(row)}: {layer} units", xlim=(0, 100), xlabel="%")
            names = ["new", "shared with earlier tasks", "earlier tasks' only"]
            _legend(d, panels[0].containers, names)

    def _by_task(self, name: str, title: str) -> AbstractContextManager[Figure]:
        width = max(8, 1 + 3.2 * min(len(self._tasks), _COLUMNS))
        return self._figure(name, title, width, 1.5 + 3 * -(-len(self._tasks) // _COLUMNS))

    def _figure(self, name: str, title: str, *size: float) -> AbstractContextManager[Figure]:
        rows = len(self._board.rows)
        title += f" (the first {MOST_SHOWN} of {rows} entries)" if rows > MOST_SHOWN else ""
        self.drawn[name] = f"{self._board.common.benchmark}: {title}"
        return plots.figure(self._folder / f"{name}.png", self.drawn[name], size[0], size[1], True)


def _curves(row: Row, tasks: list[str]) -> dict[str, dict[float, float]]:
    """Each task's mean over the seeds, by place in the training, where a task is 1 long."""
    if row.first.declaration and row.first.declaration.task_identity is False:
        return {}  # training validates with the task told
    scores = defaultdict(list)
    for seed in row.seeds:
        epochs = [e for e in (seed.history.epochs if seed.history else []) if e.task in tasks]
        last = {epoch.task: max(1, epoch.epoch) for epoch in epochs}
        for epoch in epochs:
            place = tasks.index(epoch.task) + epoch.epoch / last[epoch.task]
            for task, score in epoch.val_bleu4_by_task.items():
                scores[task, place].append(score)
    curves: dict[str, dict[float, float]] = defaultdict(dict)
    for (task, place), found in sorted(scores.items()):
        if len(found) == len(row.seeds):
            curves[task][place] = float(np.mean(found))
    return curves


def _unit_shares(row: Row) -> dict[str, dict[str, list[tuple[float, float]]]]:
    """By layer and task, each seed's per cent of units that are new, and that are used."""
    shares: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for seed in row.seeds:
        for units in seed.history.units if seed.history else []:
            per_cent = 100 / max(1, units.total)
            shares[units.layer][units.task].append((units.new * per_cent, units.used * per_cent))
    return shares


def _draw_units(axes: Axes, shares: dict[str, list[tuple[float, float]]]) -> None:
    new, used = np.array([np.mean(seeds, axis=0) for seeds in shares.values()]).T
    taken = np.cumsum(new)
    axes.barh([*shares], new, left=taken - new, color=plots.colour(1))
    axes.barh([*shares], used - new, left=taken - used, color=plots.colour(0))
    axes.barh([*shares], taken - used, color="0.85")
    axes.invert_yaxis()


def _style(index: int, row: Row) -> dict[str, Any]:
    return plots.series_style(index) | {"linestyle": _DASHES[row.placing.track]}


def _name(row: Row) -> str:
    name, half = row.first.name, _LONGEST_NAME // 2
    name = name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"
    return marked(name, row.first.saw_images)


def _legend(drawing: Figure, marks: Sequence[Any], names: list[str]) -> None:
    columns = max(1, int(drawing.get_figwidth() / (0.7 + 0.08 * max(map(len, names)))))
    drawing.legend(list(marks), names, loc="outside lower center", ncols=columns, handlelength=3)


def _or_nan(value: float | None) -> float:
    return np.nan if value is None else value
