"""The plots of a board and of a paper. An entry has one colour and marker in all of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from cicbench.errors import some
from cicbench.metrics.continual import means_so_far
from cicbench.metrics.ngrams import Floats
from cicbench.scoring.declaration import marked
from cicbench.scoring.result import FLOOR_NAME
from cicbench.statistics.columns import all_columns
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.scores import Scores
from cicbench.ui import plots

KINDS = ("summary", "stages", "forgetting", "matrices", "epochs", "units", "storage")
_BY_STAGE = ("summary", "stages", "matrices", "epochs", "units")
Canvas = Figure | SubFigure
_FEW_TASKS = 5
_LONGEST_NAME = 32
_MARGIN = 0.65  # for the numbers and the name of the y axis
_DASHES: Any = {"reference": "-", "memory": (0, (6, 1)), "open": "--", "unranked": "-."}
FLOOR_STYLE: Any = {"color": "0.45", "linestyle": ":"}


class Plot(NamedTuple):
    title: str
    figure: Figure


class NothingToDrawError(Exception):
    """The message says what the plot needs."""


class Plotter:
    """Has a method for each of `KINDS`.

    With a `width` in inches, the plots are for a paper: they have small type and no title. Sizes
    here are in inches for the screen, and a paper's plot is the same layout made smaller.
    """

    _surface: Canvas

    def __init__(
        self,
        scores: Scores,
        metric: str,
        width: float | None = None,
        tasks: Sequence[str] = (),
        remark: str = "",
    ):
        self._scores, self._metric, self._remark = scores, metric, remark
        self._columns = all_columns(scores)
        self._choices, self._bands = (width, tasks), f", with bands of ± sd over {scores.varied}"
        self._entries = [entry for entry in scores.entries if not entry.is_floor]
        self._with_panels = [scores.tasks.index(task) for task in tasks or scores.tasks]
        self._is_short = len(scores.tasks) <= _FEW_TASKS
        self._is_for_paper = width is not None
        self._scale = plots.PAPER_SCALE if self._is_for_paper else 1
        self._width = 8 if width is None else width / self._scale

    def draw(self, kind: str) -> Plot:
        """A plot by stage is drawn once for each task order, one under the other."""
        scores = self._scores
        orders = scores.orders if kind in _BY_STAGE else scores.orders[:1]
        with plots.styled(1, 1, None if self._is_for_paper else "") as figure:
            if len(orders) == 1:
                self._surface = figure
                getattr(self, f"_{kind}")()
                title, (width, height) = self._title, self._size
            else:
                height = 0
                surfaces = figure.subfigures(len(orders), squeeze=False).flat
                for order, surface in zip(orders, surfaces, strict=True):
                    part = Plotter(scores.in_order(order), self._metric, *self._choices)
                    part._surface = surface
                    getattr(part, f"_{kind}")()
                    title, width = f"{part._title}, in each of {len(orders)} orders", part._size[0]
                    named = some(map(scores.labels, order), _FEW_TASKS)
                    surface.suptitle(f"order: {named}", size="medium", weight="bold")
                    height += part._size[1] + 0.3
            title = f"{scores.title}: {title}{self._remark}"
            height += 0 if self._is_for_paper else 0.4
            figure.set_size_inches(width * self._scale, height * self._scale)
            if not self._is_for_paper:
                plots.set_title(figure, title)
        return Plot(title, figure)

    @property
    def _metric_name(self) -> str:
        return self._scores.qualified(self._plain_name)

    @property
    def _plain_name(self) -> str:
        return self._scores.labels(self._metric, self._scores.metrics[self._metric].name)

    @property
    def _tasks(self) -> list[str]:
        return list(map(self._scores.labels, self._scores.tasks))

    def _matrix(self, entry: PooledEntry) -> Floats:
        return np.asarray(self._scores.matrices(entry, self._metric).mean(axis=0))

    def _summary(self) -> None:
        tasks, metric = self._tasks, self._metric
        if len(tasks) == 1:
            raise NothingToDrawError("it needs several tasks")
        stages = np.arange(len(tasks)) + 1
        title = f"{self._scores.split} {self._plain_name}, as a mean over the tasks so far"
        has_bands = self._is_for_paper and any(len(entry.runs) > 1 for entry in self._entries)
        title += self._bands * has_bands
        names = [*map(self._name, self._entries), self._scores.labels(FLOOR_NAME)]
        canvas = self._canvas(title, self._width, self._height(), names)
        axes = canvas.subplots()
        for entry in self._entries:
            so_far = means_so_far(self._scores.matrices(entry, metric))
            mean, style = so_far.mean(axis=0), self._style(entry, 6 if self._is_short else 4)
            axes.plot(stages, mean, markevery=1 + len(tasks) // 25, **style)
            if has_bands and len(so_far) > 1:
                sd = so_far.std(axis=0, ddof=1)
                axes.fill_between(stages, mean - sd, mean + sd, fc=style["color"], alpha=0.15)
        floors = [self._floor(task) for task in range(len(tasks))]
        axes.plot(stages, np.cumsum(floors) / stages, **FLOOR_STYLE)
        plots.mark_tasks(axes.xaxis, tasks, self._width - _MARGIN)
        axes.set(xlabel="after learning task", ylabel=f"mean {self._metric_name} so far")
        axes.set_ylim(min(0, axes.get_ylim()[0]), None)
        self._legend(canvas, axes.lines, names)

    def _stages(self) -> None:
        """A line starts at the stage in which its task is learned."""
        title = f"{self._scores.split} {self._plain_name} on each task"
        names = [*map(self._name, self._entries), self._scores.labels(FLOOR_NAME)]
        matrices, count = [self._matrix(entry) for entry in self._entries], len(self._tasks)
        with self._by_task(title, names, "after learning task", self._metric_name) as panels:
            for task, axes in panels.items():
                for entry, matrix in zip(self._entries, matrices, strict=True):
                    # With many tasks, a marker at each would hide the lines.
                    style = self._style(entry, 5 if self._is_short else 3)
                    every = 1 + count // 8
                    axes.plot(
                        range(task + 1, count + 1), matrix[task:, task], markevery=every, **style
                    )
                axes.axhline(self._floor(task), **FLOOR_STYLE)
                axes.set_xlim(0.5, count + 0.5)

    def _epochs(self) -> None:
        tasks = self._scores.tasks
        curves = [(e, found) for e in self._entries if (found := _validation_curves(e, tasks))]
        if not curves:
            raise NothingToDrawError("it needs the history of a run with task identity")
        score = f"validation {self._scores.labels('bleu4', 'BLEU-4')}"  # all that training records
        title = f"{score} on each task, epoch by epoch"
        names = [self._name(entry) for entry, _ in curves]
        with self._by_task(title, names, "while learning task", score, -0.5) as panels:
            for task, axes in panels.items():
                for entry, found in curves:
                    curve = found[tasks[task]]
                    style = self._style(entry, 2.5 if self._is_short else 1.5)
                    axes.plot([*curve], [*curve.values()], **style)
                axes.axvspan(task, task + 1, color="0.94", zorder=0)
                axes.set_xlim(0, len(tasks) + 0.05)

    def _matrices(self) -> None:
        entries, tasks = self._entries, self._tasks
        if not entries:
            raise NothingToDrawError("it needs an entry")
        matrices = [self._matrix(entry) for entry in entries]
        top = max(np.nan_to_num(matrices).max(), 0) or 1
        names = plots.LETTER_WIDTH * max(map(len, tasks))
        # A short sequence has its scores written in the cells, and a long one a colour bar.
        least, margin = (0.5 * len(tasks), names + 0.3) if self._is_short else (1.4, 1.2)
        width = self._width if self._is_for_paper else max(6, min(12, 3 * len(entries)))
        side = max(least, 0 if self._is_for_paper else 2.2 if self._is_short else 3)
        columns = _columns(len(entries), width - margin, side + 0.15)
        side = min((width - margin) / columns - 0.15, max(3, least))
        is_named = side >= 0.15 * len(tasks) and (side + 0.15) * columns + names < width - 0.8
        below = 0.4 + names / 2 if self._is_short else 0.3
        height = 0.2 + (side + 0.3 + below) * -(-len(entries) // columns)
        title = f"{self._metric_name} on each task (across) after learning each (down)"
        canvas = self._canvas(title, width, height)
        panels = plots.panels(canvas, len(entries), columns, True, not self._is_short)
        for axes, matrix, entry in zip(panels, matrices, entries, strict=True):
            form, room = (".3f", np.inf) if self._is_short else (None, np.inf if is_named else 0)
            image = plots.heat_map(axes, matrix, tasks, top, form, room)
            axes.set_title(self._name(entry).replace(" (saw", "\n(saw"))
        canvas.supxlabel(f"{self._metric_name} on task", size="medium")
        canvas.supylabel("after learning task", size="medium")
        if not self._is_short:
            canvas.colorbar(image, ax=panels, shrink=0.6, aspect=30)

    def _forgetting(self) -> None:
        scores, metric, columns = self._scores, self._metric, self._columns
        forgetting = columns[f"{metric}_forgetting"]
        entries = [each for each in self._entries if forgetting.value(scores, each) is not None]
        if not entries:
            raise NothingToDrawError(f"no entry's forgetting in {self._metric_name} is defined")
        title = f"forgetting in {self._metric_name}, with its 95% interval, against learning score"
        if any(len(entry.runs) == 1 for entry in entries):
            title += " (a single run's interval covers the images only)"
        names = [*map(self._name, entries), self._scores.labels(FLOOR_NAME)]
        canvas = self._canvas(title, self._width, self._height(), names)
        axes, marks = canvas.subplots(), []
        for entry in entries:
            learned = columns[f"{metric}_learning_score"].value(scores, entry)
            lost, _, low, high = forgetting.estimate(scores, entry)
            style: Any = self._style(entry, 8) | {"linestyle": ""}
            marks += axes.plot(np.array([learned], float), np.array([lost], float), **style)
            if low is not None and high is not None:
                axes.vlines(learned, low, high, color=style["color"], linewidth=self._scale)
        marks.append(axes.axvline(self._matrix(scores.floor)[-1].mean(), **FLOOR_STYLE))
        better = "right" if scores.metrics[metric].higher_is_better else "left"
        axes.set_xlabel(f"learning score in {self._metric_name} ({better} is better)")
        axes.set_ylabel("forgetting % (lower is better)")
        self._legend(canvas, marks, names)

    def _storage(self) -> None:
        scores, score, memory = (
            self._scores,
            self._columns[self._metric],
            self._columns["memory_mb"],
        )
        sizes = {e: size for e in self._entries if (size := memory.value(scores, e)) is not None}
        if not sizes:
            raise NothingToDrawError("no entry records the memory that its learner held")
        title = f"final {self._metric_name} against the memory that the learner held"
        title += f", with ± sd over {scores.varied}" * any(len(e.runs) > 1 for e in sizes)
        if absent := [self._name(entry) for entry in self._entries if entry not in sizes]:
            title += f" (not recorded for {some(absent, 3)})"
        names = [*map(self._name, sizes), scores.labels(FLOOR_NAME)]
        canvas = self._canvas(title, self._width, self._height(), names)
        axes, marks = canvas.subplots(), []
        for entry, size in sizes.items():
            mean, sd = np.array(score.estimate(scores, entry)[:2], float)
            style: Any = self._style(entry, 8) | {"linestyle": "", "fillstyle": "none"}
            marks += axes.plot([size], [mean], **style)
            axes.vlines(size, mean - sd, mean + sd, color=style["color"], linewidth=self._scale)
        marks.append(axes.axhline(score.value(scores, scores.floor), **FLOOR_STYLE))
        # The axis is logarithmic, but linear from 0 to the first power of ten.
        powers = np.log10([size for size in sizes.values() if size] or [1])
        ticks = 10.0 ** np.arange(np.floor(powers.min()), np.ceil(powers.max()) + 1)
        axes.set_xscale("symlog", linthresh=ticks[0], linscale=0.7)
        axes.set_xticks([0, *ticks], [f"{tick:g}" for tick in (0, *ticks)])
        axes.set_xlim(-ticks[0] / 3, ticks[-1] * 1.3)
        axes.set_xlabel(scores.labels(memory.key, memory.heading))
        axes.set_ylabel(f"final {self._metric_name}")
        self._legend(canvas, marks, names)

    def _units(self) -> None:
        layers = [(e, *layer) for e in self._entries for layer in _unit_shares(e).items()]
        if not layers:
            raise NothingToDrawError("it needs the history of a run that reserves units for tasks")
        if len(self._scores.tasks) > plots.MOST_NAMED_TASKS:
            raise NothingToDrawError(f"it shows at most {plots.MOST_NAMED_TASKS} tasks")
        columns = _columns(len(layers), self._width, 3.5)
        height = (0.8 + 0.2 * len(self._tasks)) * -(-len(layers) // columns)
        title = "the share of each layer's units that each task uses"
        names = ["new", "shared with earlier tasks", "earlier tasks' only"]
        canvas = self._canvas(title, self._width, height, names)
        panels = plots.panels(canvas, len(layers), columns)
        for axes, (entry, layer, shares) in zip(panels, layers, strict=True):
            tasks = list(map(self._scores.labels, shares))
            new, used = np.array([np.mean(seeds, axis=0) for seeds in shares.values()]).T
            taken, places = np.cumsum(new), np.arange(len(tasks))
            axes.barh(places, new, left=taken - new, color=plots.colour(1), tick_label=tasks)
            axes.barh(places, used - new, left=taken - used, color=plots.colour(0))
            axes.barh(places, taken - used, color="0.85")
            axes.invert_yaxis()
            axes.set(title=f"{self._name(entry)}: {layer} units", xlim=(0, 100), xlabel="%")
        self._legend(canvas, panels[0].containers, names)

    @contextmanager
    def _by_task(
        self, title: str, names: list[str], across: str, up: str, shift: float = 0
    ) -> Iterator[dict[int, Axes]]:
        """Yield a panel for each task, and finish their axes once the block has drawn the lines."""
        tasks, shown = self._tasks, self._with_panels
        if len(shown) > plots.MOST_NAMED_TASKS:
            raise NothingToDrawError(
                f"it shows {plots.MOST_NAMED_TASKS} tasks at most: give --tasks"
            )
        # A long sequence's axes give tasks by number, so a panel's title gives both.
        headings = [tasks[t] if self._is_short else f"{t + 1}. {tasks[t]}" for t in shown]
        least = max(1.25, 0.9 * plots.LETTER_WIDTH * max(map(len, headings)))
        width = self._width
        if not self._is_for_paper:
            least = max(least, 3.2 if self._is_short else 2.2)
            width = max(width, min(12, 1 + least * len(shown)))
        columns = _columns(len(shown), width - _MARGIN, least)
        each = (width - _MARGIN) / columns
        panel = min(3, 0.8 * each + 1.1) if self._is_short else min(2.4, 0.55 * each + 0.45)
        canvas = self._canvas(title, width, 0.3 + panel * -(-len(shown) // columns), names)
        panels = plots.panels(canvas, len(shown), columns, True, not self._is_short)
        yield dict(zip(shown, panels, strict=True))
        for axes, heading in zip(panels, headings, strict=True):
            axes.set_title(heading)
            plots.mark_tasks(axes.xaxis, tasks, each - 0.15 if self._is_short else 0, shift)
        last_row = panels[(len(panels) - 1) // columns * columns :]
        last_row[len(last_row) // 2].set_xlabel(across)
        panels[0].set_ylim(min(0, panels[0].get_ylim()[0]), None)
        canvas.supylabel(up, size="medium")
        self._legend(canvas, panels[0].lines, names)

    def _canvas(
        self, title: str, width: float, height: float, legend: Sequence[str] = ()
    ) -> Canvas:
        """Note a plot's title and its size without the legend, and return what to draw on."""
        if legend:
            height += 0.15 + 0.21 * -(-len(legend) // _legend_columns(legend, width))
        self._title, self._size = title, (width, height)
        return self._surface

    def _height(self) -> float:
        return min(4.2, 0.35 * self._width + 1.3)

    def _legend(self, canvas: Canvas, marks: Sequence[Any], names: list[str]) -> None:
        columns = _legend_columns(names, self._size[0])
        spacing: Any = {"handlelength": 2.6, "handletextpad": 0.5, "columnspacing": 1.2}
        canvas.legend(list(marks), names, loc="outside lower center", ncols=columns, **spacing)

    def _floor(self, task: int) -> float:
        return float(self._matrix(self._scores.floor)[-1, task])

    def _style(
        self, entry: PooledEntry, marker_size: float, index: int | None = None
    ) -> dict[str, Any]:
        line = {"linestyle": _DASHES[entry.placing.track], "markersize": marker_size * self._scale}
        return plots.series_style(self._entries.index(entry) if index is None else index) | line

    def _name(self, entry: PooledEntry) -> str:
        name, half = self._scores.labels(entry.name), _LONGEST_NAME // 2
        name = name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"
        return marked(name, entry.saw_images)


def _validation_curves(entry: PooledEntry, tasks: list[str]) -> dict[str, dict[float, float]]:
    """Each task's mean over the seeds, by place in the training, where a task is 1 long."""
    if entry.declaration and entry.declaration.is_scored_unlike_trained:
        return {}  # it was validated with the task told
    scores = defaultdict(list)
    for run in entry.runs:
        records = run.history.epochs if run.history else []
        epochs = [each for each in records if each.task in tasks and not each.after_end_task]
        last = {epoch.task: max(1, epoch.epoch) for epoch in epochs}
        for epoch in epochs:
            place = tasks.index(epoch.task) + epoch.epoch / last[epoch.task]
            for task, score in epoch.val_bleu4_by_task.items():
                scores[task, place].append(score)
    curves: dict[str, dict[float, float]] = defaultdict(dict)
    for (task, place), found in sorted(scores.items()):
        if len(found) == len(entry.runs):
            curves[task][place] = float(np.mean(found))
    return curves


def _unit_shares(entry: PooledEntry) -> dict[str, dict[str, list[tuple[float, float]]]]:
    """By layer and task, each seed's per cent of units that are new, and that are used."""
    shares: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for run in entry.runs:
        for units in run.history.units if run.history else []:
            per_cent = 100 / max(1, units.total)
            shares[units.layer][units.task].append((units.new * per_cent, units.used * per_cent))
    return shares


def _columns(count: int, room: float, least: float) -> int:
    """Find the fewest columns that need no more rows than the most that fit."""
    rows = -(-count // max(1, int(room / least)))
    return -(-count // rows)


def _legend_columns(names: Sequence[str], width: float) -> int:
    lengths = np.array([plots.text_width(name, 10) + 0.6 for name in names])
    return max(
        count
        for count in range(1, len(names) + 1)
        if count == 1 or sum(map(np.max, np.array_split(lengths, count))) <= width
    )
