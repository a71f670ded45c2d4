"""The plots of a board and of a paper. An entry has one colour and marker in all of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from cicbench.errors import CicbenchError, some
from cicbench.metrics.continual import means_so_far
from cicbench.metrics.ngrams import Floats
from cicbench.scoring.declaration import MEASURED_KEYS, marked
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.scores import Scores
from cicbench.statistics.settings import find_setting, setting_text
from cicbench.storage.history import History
from cicbench.storage.run_spec import CODE_KEYS
from cicbench.ui import plots

KINDS = ("summary", "stages", "forgetting", "matrices", "epochs", "units", "storage")
COLOURS = (*map(plots.colour, range(7)), "#882255", "#999933", "#332288", "#8C510A", "#9B6DFF")
Canvas = Figure | SubFigure
_BY_STAGE = ("summary", "stages", "matrices", "epochs", "units")
_MARKERS = "osD^vPX*"
_FEW_TASKS = 5
_LONGEST_NAME = 36
_LEAST_RANGE_FOR_LOGARITHMS = 50
_MARGIN = 0.65  # for the numbers and the name of the y axis
_DASHES: Any = {"reference": "-", "memory": (0, (6, 1)), "open": "--", "unranked": "-."}
_LEGEND: Any = {"handlelength": 2.6, "handletextpad": 0.5, "columnspacing": 1.2}


class Plot(NamedTuple):
    title: str
    figure: Figure


class EmptyPlotError(CicbenchError):
    """A board leaves such a plot out."""


@dataclass
class Plotter:
    """Has a method for each of `KINDS`, which draws on a canvas and returns the plot's title.

    With a `width` in inches, the plots are for a paper: they have small type and no title. Sizes
    here are in inches for the screen, and a paper's plot is the same layout made smaller.
    """

    scores: Scores
    metric: str
    width: float | None = None
    tasks: Sequence[str] = ()
    """Those that get a panel. By default all do."""
    setting: str = ""
    """The x axis of the kind `setting`, which no board has."""
    allow_changed_code: bool = False

    def __post_init__(self) -> None:
        scores = self.scores
        self._columns, self._tasks = scores.columns, list(map(scores.labels, scores.tasks))
        self._entries = [entry for entry in scores.entries if not entry.is_floor]
        self._plain_name = scores.labels(self.metric, scores.metrics[self.metric].name)
        self._metric_name = scores.qualified(self._plain_name)
        self._bands = f", with bands of ± sd over {scores.varied}"
        self._floors = self._matrix(scores.floor)[-1]
        self._floor_style: Any = {"color": "0.45", "ls": ":", "label": scores.label(scores.floor)}
        self._is_short = len(scores.tasks) <= _FEW_TASKS
        self._scale = plots.PAPER_SCALE if self.width else 1
        self._width = self.width / self._scale if self.width else 8
        self._height = min(4.2, 0.35 * self._width + 1.3)

    def draw(self, kind: str, remark: str = "") -> Plot:
        """A plot by stage is drawn once for each task order, one under the other."""
        scores = self.scores
        parts = list(map(scores.in_order, scores.orders)) if kind in _BY_STAGE else [scores]
        with plots.styled(1, 1, for_paper=bool(self.width)) as figure:
            height = 0 if self.width else 0.4
            canvases = figure.subfigures(len(parts), squeeze=False).flat if parts[1:] else [figure]
            for part, canvas in zip(parts, canvases, strict=True):
                plotter = replace(self, scores=part)
                title = getattr(plotter, f"_{kind}")(canvas)
                height += plotter._height + _add_legend(canvas, plotter._width)
                if parts[1:]:
                    named = some(plotter._tasks, _FEW_TASKS)
                    canvas.suptitle(f"order: {named}", size="medium", weight="bold")
                    title, height = f"{title}, in each of {len(parts)} orders", height + 0.3
            title = f"{scores.title}: {title}{remark}"
            figure.set_size_inches(plotter._width * self._scale, height * self._scale)
            if not self.width:
                plots.set_title(figure, title)
        return Plot(title, figure)

    def _matrix(self, entry: PooledEntry) -> Floats:
        return np.asarray(entry.matrices(self.metric).mean(axis=0))

    def _summary(self, canvas: Canvas) -> str:
        if len(self._tasks) == 1:
            raise EmptyPlotError("The summary plot needs several tasks.")
        axes, stages = canvas.subplots(), np.arange(len(self._tasks)) + 1
        for entry in self._entries:
            so_far = means_so_far(entry.matrices(self.metric))
            mean, style = so_far.mean(axis=0), self._style(entry, 6 if self._is_short else 4)
            axes.plot(stages, mean, markevery=1 + len(stages) // 25, **style)
            if self.width and len(so_far) > 1:
                sd = so_far.std(axis=0, ddof=1)
                axes.fill_between(stages, mean - sd, mean + sd, fc=style["color"], alpha=0.15)
        axes.plot(stages, np.cumsum(self._floors) / stages, **self._floor_style)
        plots.mark_tasks(axes.xaxis, self._tasks, self._width - _MARGIN)
        axes.set(xlabel="after learning task", ylabel=f"mean {self._metric_name} so far")
        axes.set_ylim(min(0, axes.get_ylim()[0]), None)
        title = f"{self.scores.split} {self._plain_name}, as a mean over the tasks so far"
        return title + self._bands * bool(axes.collections)

    def _stages(self, canvas: Canvas) -> str:
        """A line starts at the stage in which its task is learned."""
        matrices, count = {entry: self._matrix(entry) for entry in self._entries}, len(self._tasks)
        for task, axes in self._by_task(canvas, "after learning task", self._metric_name):
            for entry, matrix in matrices.items():
                # With many tasks, a marker at each would hide the lines.
                style = self._style(entry, 5 if self._is_short else 3, markevery=1 + count // 8)
                axes.plot(range(task + 1, count + 1), matrix[task:, task], **style)
            axes.axhline(self._floors[task], **self._floor_style)
            axes.set_xlim(0.5, count + 0.5)
        return f"{self.scores.split} {self._plain_name} on each task"

    def _epochs(self, canvas: Canvas) -> str:
        curves = {entry: found for entry in self._entries if (found := _validation_curves(entry))}
        if not curves:
            raise EmptyPlotError("The epochs plot needs the history of a run with task identity.")
        score = f"validation {self.scores.labels('bleu4', 'BLEU-4')}"  # all that training records
        for task, axes in self._by_task(canvas, "while learning task", score, -0.5):
            for entry, found in curves.items():
                curve = found[self.scores.tasks[task]]
                style = self._style(entry, 2.5, markevery=1 if self._is_short else 4)
                axes.plot([*curve], [*curve.values()], **style)
            axes.axvspan(task, task + 1, color="0.94", zorder=0)
            axes.set_xlim(0, len(self._tasks) + 0.05)
        return f"{score} on each task, epoch by epoch"

    def _matrices(self, canvas: Canvas) -> str:
        entries, tasks = self._entries, self._tasks
        if not entries:
            raise EmptyPlotError("The matrices plot needs an entry.")
        matrices = [self._matrix(entry) for entry in entries]
        top = max(np.nan_to_num(matrices).max(), 0) or 1
        names = plots.LETTER_WIDTH * max(map(len, tasks))
        # A short sequence has its scores written in the cells, and a long one a colour bar.
        least, margin = (0.5 * len(tasks), names + 0.3) if self._is_short else (1.4, 1.2)
        self._width = width = self._width if self.width else max(6, min(12, 3 * len(entries)))
        if not self.width:
            least, margin = max(least, 2.2), max(margin, names + 0.9 * (not self._is_short))
        columns = _columns(len(entries), width - margin, least + 0.15)
        side = min((width - margin) / columns - 0.15, max(3, least))
        is_named = side >= 0.15 * len(tasks) and (side + 0.15) * columns + names < width - 0.8
        below = 0.4 + names / 2 if self._is_short else 0.1
        self._height = 0.2 + (side + 0.45 + below) * -(-len(entries) // columns)
        panels = plots.panels(canvas, len(entries), columns, True, not self._is_short)
        for axes, matrix, entry in zip(panels, matrices, entries, strict=True):
            form, room = (".3f", np.inf) if self._is_short else (None, np.inf if is_named else 0)
            image = plots.heat_map(axes, matrix, tasks, top, form, room)
            axes.set(title=self._name(entry).replace(" (", "\n(", 1), frame_on=False)
        canvas.supxlabel(f"{self._metric_name} on task", size="medium")
        canvas.supylabel("after learning task", size="medium")
        if not self._is_short:
            canvas.colorbar(image, ax=panels, shrink=0.6, aspect=30)
        return f"{self._metric_name} on each task (across) after learning each (down)"

    def _forgetting(self, canvas: Canvas) -> str:
        scores, name, axes = self.scores, self._metric_name, canvas.subplots()
        forgetting = self._columns[f"{self.metric}_forgetting"]
        entries = [each for each in self._entries if forgetting.value(each) is not None]
        if not entries:
            raise EmptyPlotError(f"The forgetting plot needs an entry with forgetting in {name}.")
        for entry in entries:
            learned = self._columns[f"{self.metric}_learning_score"].value(entry)
            self._point(axes, entry, learned, forgetting.value(entry), *forgetting.interval(entry))
        axes.axvline(self._floors.mean(), **self._floor_style)
        better = "right" if scores.metrics[self.metric].higher_is_better else "left"
        axes.set_xlabel(f"learning score in {name} ({better} is better)")
        axes.set_ylabel("forgetting % (lower is better)")
        title = f"forgetting in {name}, with its 95% interval, against learning score"
        has_single_run = any(len(entry.runs) == 1 for entry in entries)
        return title + " (a single run's interval covers the images only)" * has_single_run

    def _storage(self, canvas: Canvas) -> str:
        scores, axes = self.scores, canvas.subplots()
        memory, final = self._columns["memory_mb"], self._columns[self.metric]
        sizes = {e: size for e in self._entries if (size := memory.value(e)) is not None}
        if not sizes:
            raise EmptyPlotError("The storage plot needs an entry that records memory_mb.")
        for entry, size in sizes.items():
            mean, sd = np.array([final.value(entry), final.sd(entry)], float)
            self._point(axes, entry, size, mean, mean - sd, mean + sd, fillstyle="none")
        axes.axhline(self._floors.mean(), **self._floor_style)
        # The axis is logarithmic, but linear from 0 to the first power of ten.
        powers = np.log10([size for size in sizes.values() if size] or [1])
        ticks = 10.0 ** np.arange(np.floor(powers.min()), np.ceil(powers.max()) + 1)
        axes.set_xscale("symlog", linthresh=ticks[0], linscale=0.7)
        axes.set_xticks([0, *ticks], [f"{tick:g}" for tick in (0, *ticks)])
        axes.set_xlim(-ticks[0] / 3, ticks[-1] * 1.3)
        axes.set_xlabel(scores.labels(memory.key, memory.heading))
        axes.set_ylabel(f"final {self._metric_name}")
        title = f"final {self._metric_name} against the memory that the learner held"
        title += f", with ± sd over {scores.varied}" * any(len(e.runs) > 1 for e in sizes)
        absent = [self._name(entry) for entry in self._entries if entry not in sizes]
        return title + f" (not recorded for {some(absent, 3)})" * bool(absent)

    def _units(self, canvas: Canvas) -> str:
        layers = [(e, *layer) for e in self._entries for layer in _unit_shares(e).items()]
        if not layers:
            raise EmptyPlotError("The units plot needs a run that reserves units, as RATT does.")
        if len(self._tasks) > plots.MOST_NAMED_TASKS:
            raise EmptyPlotError(f"The units plot shows at most {plots.MOST_NAMED_TASKS} tasks.")
        columns = _columns(len(layers), self._width, 3.5)
        self._height = (0.8 + 0.2 * len(self._tasks)) * -(-len(layers) // columns)
        panels = plots.panels(canvas, len(layers), columns, sharey=True)
        for axes, (entry, layer, shares) in zip(panels, layers, strict=True):
            new, used = np.array([np.mean(seeds, axis=0) for seeds in shares.values()]).T
            taken, places = np.cumsum(new), np.arange(len(new)) + 1
            axes.barh(places, new, left=taken - new, color=COLOURS[1], label="new")
            shared = "shared with earlier tasks"
            axes.barh(places, used - new, left=taken - used, color=COLOURS[0], label=shared)
            axes.barh(places, taken - used, color="0.85", label="earlier tasks' only")
            plots.mark_tasks(axes.yaxis, list(map(self.scores.labels, shares)))
            axes.yaxis.set_inverted(True)
            axes.set(title=f"{self._name(entry)}: {layer} units", xlim=(0, 100), xlabel="%")
        return "the share of each layer's units that each task uses"

    def _setting(self, canvas: Canvas) -> str:
        """Draw a line for each method. An entry that lacks the setting is a level line."""
        scores, column, axes = self.scores, self._columns[self.metric], canvas.subplots()
        found = {entry: find_setting(entry.declaration, self.setting) for entry in self._entries}
        values = {entry: next(iter(own.values())) for entry, own in found.items() if own}
        if all(type(value) in (int, float) for value in values.values()):
            places = {value: value for value in sorted(values.values())}
        else:
            places = {v: place for place, v in enumerate(sorted({*values.values()}, key=str))}
        for number, own in enumerate(self._methods(found)):
            own.sort(key=lambda entry: places.get(values.get(entry), 0))
            mean, sd = np.array([(column.value(entry), column.sd(entry)) for entry in own], float).T
            low, high = mean - np.nan_to_num(sd), mean + np.nan_to_num(sd)
            style = self._style(own[0], 6, number, label=self._line_name(own))
            if own[0] in values:
                across = [places[values[entry]] for entry in own]
                axes.plot(across, mean, **style)
                axes.fill_between(across, low, high, fc=style["color"], alpha=0.15)
                if len(own) == 1:  # a band of one point has no width
                    axes.vlines(across, low, high, color=style["color"], alpha=0.4)
            else:
                axes.axhline(mean[0], **style).set_marker("")
                axes.axhspan(low[0], high[0], fc=style["color"], alpha=0.15)
        axes.axhline(self._floors.mean(), **self._floor_style)
        ticks = list(places.values())
        if 0 < _LEAST_RANGE_FOR_LOGARITHMS * ticks[0] <= ticks[-1]:
            axes.set_xscale("log", subs=[])
        axes.set_xticks(ticks, list(map(setting_text, places)))
        axes.set(xlabel=scores.labels(self.setting), ylabel=f"final {self._metric_name}")
        axes.set_ylim(min(0, axes.get_ylim()[0]), None)
        title = f"final {self._metric_name} against {self.setting}"
        return title + self._bands * any(len(entry.runs) > 1 for entry in self._entries)

    def _methods(self, settings: dict[PooledEntry, dict[str, object]]) -> list[list[PooledEntry]]:
        """Join the entries that differ only in the setting, and in what follows from it."""
        free = ["name", "fingerprint", "features_digest", *MEASURED_KEYS]
        free += [name for own in settings.values() for name in own]
        free += ["settings.first_task_epochs"] * (self.setting == "epochs")
        free += CODE_KEYS * self.allow_changed_code

        def is_one_method(one: PooledEntry, other: PooledEntry) -> bool:
            ours, theirs = ({*settings[each].values()} for each in (one, other))
            if not (ours and theirs and one.declaration and other.declaration) or ours == theirs:
                return False
            return not one.declaration.differences(other.declaration, free)

        methods: list[list[PooledEntry]] = []
        for entry in settings:
            if own := next((m for m in methods if all(is_one_method(entry, e) for e in m)), None):
                own.append(entry)
            else:
                methods.append([entry])
        return methods

    def _line_name(self, entries: list[PooledEntry]) -> str:
        """List its entries' names. Entries with the same label are listed once."""
        names = (each.declaration.name if each.declaration else each.name for each in entries)
        labels = dict.fromkeys(map(self.scores.labels, names))
        return marked(", ".join(labels), entries[0].declaration)

    def _by_task(
        self, canvas: Canvas, across: str, up: str, shift: float = 0
    ) -> Iterator[tuple[int, Axes]]:
        """Yield each task's number and panel, and finish the axes once the lines are drawn."""
        tasks, shown = self._tasks, [*map(self.scores.tasks.index, self.tasks or self.scores.tasks)]
        if len(shown) > (most := plots.MOST_NAMED_TASKS):
            raise EmptyPlotError(f"This plot shows at most {most} tasks. Give --tasks.")
        # A long sequence's axes give tasks by number, so a panel's title gives both.
        headings = [tasks[t] if self._is_short else f"{t + 1}. {tasks[t]}" for t in shown]
        least = max(1.25, 0.9 * plots.LETTER_WIDTH * max(map(len, headings)))
        if not self.width:
            least = max(least, 3.2 if self._is_short else 2.2)
            self._width = max(self._width, min(12, 1 + least * len(shown)))
        columns = _columns(len(shown), self._width - _MARGIN, least)
        each = (self._width - _MARGIN) / columns
        panel = min(3, 0.8 * each + 1.1) if self._is_short else min(2.4, 0.55 * each + 0.45)
        self._height = 0.3 + panel * -(-len(shown) // columns)
        panels = plots.panels(canvas, len(shown), columns, True, not self._is_short)
        for task, axes, heading in zip(shown, panels, headings, strict=True):
            yield task, axes
            axes.set_title(heading)
            plots.mark_tasks(axes.xaxis, tasks, each - 0.15 if self._is_short else 0, shift)
        last_row = panels[(len(panels) - 1) // columns * columns :]
        last_row[len(last_row) // 2].set_xlabel(across)
        panels[0].set_ylim(min(0, panels[0].get_ylim()[0]), None)
        canvas.supylabel(up, size="medium")

    def _point(self, axes: Axes, entry: PooledEntry, *place: float | None, **style: Any) -> None:
        """Draw an entry with an error bar, given x, y and the two ends of the bar."""
        x, y, low, high = np.array(place, float)
        (point,) = axes.plot([x], [y], **self._style(entry, 8, linestyle="", **style))
        axes.vlines(x, low, high, color=point.get_color(), linewidth=self._scale)

    def _style(
        self, entry: PooledEntry, marker_size: float, index: int | None = None, **more: Any
    ) -> dict[str, Any]:
        index = self._entries.index(entry) if index is None else index
        style = {"color": COLOURS[index % len(COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}
        style |= {"linestyle": _DASHES[entry.placing.track], "label": self._name(entry)}
        return style | {"markersize": marker_size * self._scale} | more

    def _name(self, entry: PooledEntry) -> str:
        name, half = self.scores.labels(entry.name), _LONGEST_NAME // 2
        name = name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"
        return marked(name, entry.declaration)


def _histories(entry: PooledEntry) -> list[History]:
    """An entry that was trained with the task and is scored without it has none of its own."""
    is_borrowed = entry.declaration and entry.declaration.is_scored_unlike_trained
    return [run.history for run in entry.runs if run.history and not is_borrowed]


def _validation_curves(entry: PooledEntry) -> dict[str, dict[float, float]]:
    """Each task's mean over the seeds, by place in the training, where a task is 1 long."""
    scores, tasks = defaultdict(list), entry.runs[0].order
    for history in _histories(entry):
        epochs = [each for each in history.epochs if each.task in tasks and not each.after_end_task]
        last = {epoch.task: max(1, epoch.epoch) for epoch in epochs}
        for epoch in epochs:
            place = tasks.index(epoch.task) + epoch.epoch / last[epoch.task]
            for task, score in epoch.val_bleu4_by_task.items():
                scores[task, place].append(score)
    curves: dict[str, dict[float, float]] = defaultdict(dict)
    for (task, place), found in sorted(scores.items()):
        if len(found) == len(entry.runs):
            curves[task][place] = sum(found) / len(found)
    return curves


def _unit_shares(entry: PooledEntry) -> dict[str, dict[str, list[tuple[float, float]]]]:
    """By layer and task, each seed's per cent of units that are new, and that are used."""
    shares: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for units in (units for history in _histories(entry) for units in history.units):
        per_cent = 100 / max(1, units.total)
        shares[units.layer][units.task].append((units.new * per_cent, units.used * per_cent))
    return shares


def _columns(count: int, room: float, least: float) -> int:
    """Find the fewest columns that need no more rows than the most that fit."""
    rows = -(-count // max(1, int(room / least)))
    return -(-count // rows)


def _add_legend(canvas: Canvas, width: float) -> float:
    """Name the first panel's lines or bars in as many columns as fit, and return the height."""
    marks: list[Any] = [*canvas.axes[0].lines, *canvas.axes[0].containers]
    if not marks:
        return 0
    names = [str(mark.get_label()) for mark in marks]
    lengths = np.array([plots.text_width(name, 10) + 0.6 for name in names])
    counts = range(1, len(names) + 1)
    columns = max(n for n in counts if n == 1 or sum(map(max, np.array_split(lengths, n))) <= width)
    canvas.legend(marks, names, loc="outside lower center", ncols=columns, **_LEGEND)
    return 0.15 + 0.21 * -(-len(names) // columns)
