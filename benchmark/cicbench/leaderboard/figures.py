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
_FEW_TASKS = 5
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
        self._is_short = len(self._tasks) <= _FEW_TASKS
        self._columns = 3 if self._is_short else 5
        by_task = (self._stages, self._epochs, self._units)
        for draw in (
            self._summary,
            self._stages,
            self._trade_off,
            self._matrices,
            self._epochs,
            self._units,
        ):
            if draw not in by_task or len(self._tasks) <= plots.MOST_NAMED_TASKS:
                draw()

    def _summary(self) -> None:
        tasks, metric, metrics = self._tasks, self._board.rank_by, self._board.metrics
        if len(tasks) == 1:
            return
        stages = np.arange(len(tasks)) + 1
        title = f"{self._board.common.split} {self._metric_name}, as a mean over the tasks so far"
        with self._figure("summary", title, 8, 5.4) as drawing:
            axes = drawing.subplots()
            for index, row in self._shown:
                so_far = np.tril(row.matrix(metric)).sum(axis=1) / stages
                axes.plot(stages, so_far, markevery=1 + len(tasks) // 25, **_style(index, row))
            floors = [_or_nan(metrics.floor_by_task(metric, task)) for task in range(len(tasks))]
            axes.plot(stages, np.cumsum(floors) / stages, **_FLOOR)
            plots.mark_tasks(axes.xaxis, tasks)
            axes.set(xlabel="after learning task", ylabel=self._metric_name)
            axes.set_ylim(min(0, axes.get_ylim()[0]), None)
            _legend(drawing, axes.lines, [*(_name(row) for _, row in self._shown), FLOOR_NAME])

    def _stages(self) -> None:
        """A line starts at the stage in which its task is learned."""
        tasks, metric, common = self._tasks, self._board.rank_by, self._board.common
        title = f"{common.split} {self._metric_name} on each task"
        with self._by_task("stages", title) as drawing:
            panels = plots.panels(drawing, len(tasks), self._columns, sharey=True)
            for task, axes in enumerate(panels):
                for index, row in self._shown:
                    scores = row.matrix(metric)[task:, task]
                    stages = np.arange(task, len(tasks)) + 1
                    axes.plot(stages, scores, ms=6 if self._is_short else 3, **_style(index, row))
                axes.axhline(_or_nan(self._board.metrics.floor_by_task(metric, task)), **_FLOOR)
                axes.set(title=self._heading(task), xlim=(0.7, len(tasks) + 0.3))
                axes.set_xlabel("after learning task")
                plots.mark_tasks(axes.xaxis, tasks, self._is_short)
            panels[0].set(ylim=(min(0, panels[0].get_ylim()[0]), None), ylabel=self._metric_name)
            _legend(drawing, panels[0].lines, [*(_name(r) for _, r in self._shown), FLOOR_NAME])

    def _epochs(self) -> None:
        tasks = self._tasks
        curves = [(i, row, found) for i, row in self._shown if (found := _curves(row, tasks))]
        if not curves:
            return
        with self._by_task("epochs", "validation BLEU-4 on each task, epoch by epoch") as drawing:
            panels = plots.panels(drawing, len(tasks), self._columns, sharey=True)
            for place, (task, axes) in enumerate(zip(tasks, panels, strict=True)):
                for index, row, found in curves:
                    style = _style(index, row)
                    style["ms"] = 3 if self._is_short else 1.5
                    axes.plot([*found[task]], [*found[task].values()], **style)
                axes.axvspan(place, place + 1, color="0.94", zorder=0)
                axes.set(title=self._heading(place), xlim=(0, len(tasks) + 0.05))
                axes.set_xlabel("while learning task")
                plots.mark_tasks(axes.xaxis, tasks, self._is_short, shift=-0.5)
            panels[0].set(ylim=(0, None), ylabel="BLEU-4")
            _legend(drawing, panels[0].lines, [_name(row) for _, row, _ in curves])

    def _matrices(self) -> None:
        metric, count = self._board.rank_by, len(self._shown)
        if not count:
            return
        matrices = [row.matrix(metric) for _, row in self._shown]
        top = max(np.nan_to_num(matrices).max(), 0) or 1
        side, columns = min(4.3, 1.3 + 0.55 * len(self._tasks)), 4 if len(self._tasks) < 4 else 3
        title = f"{self._metric_name} on each task (across) after learning each (down)"
        size = max(6, side * min(count, columns)), 0.6 + side * -(-count // columns)
        with self._figure("matrices", title, *size) as drawing:
            panels = plots.panels(drawing, count, columns, sharey=not self._is_short)
            for axes, matrix, (_, row) in zip(panels, matrices, self._shown, strict=True):
                form = ".3f" if self._is_short else None
                image = plots.heat_map(axes, matrix, self._tasks, top, form)
                axes.set_title(_name(row).replace(" (saw", "\n(saw"))
            if not self._is_short:
                drawing.colorbar(image, ax=panels, label=self._metric_name, shrink=0.6, aspect=30)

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

    def _heading(self, task: int) -> str:
        """A long sequence's axes give tasks by number, so a panel's title gives both."""
        return self._tasks[task] if self._is_short else f"{task + 1}. {self._tasks[task]}"

    def _by_task(self, name: str, title: str) -> AbstractContextManager[Figure]:
        across, down = (3.2, 3) if self._is_short else (2.3, 2.2)
        width = max(8, 1 + across * min(len(self._tasks), self._columns))
        return self._figure(name, title, width, 1.5 + down * -(-len(self._tasks) // self._columns))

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
