"""A score against a setting, such as the size of the memory, with a line for each method."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
from matplotlib.ticker import NullLocator

from cicbench.errors import unknown
from cicbench.report.plotter import FLOOR_STYLE, Plotter
from cicbench.scoring.declaration import MEASURED_KEYS, marked
from cicbench.scoring.result import FLOOR_NAME, Result
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.scores import Scores
from cicbench.statistics.settings import declared_settings, find_setting
from cicbench.storage.run_spec import CODE_KEYS

_LEAST_RANGE_FOR_LOGARITHMS = 50


def apart_by_setting(
    results: Iterable[tuple[str, Result]], key: str
) -> Iterator[tuple[str, Result]]:
    """Rename results by their value of the setting, so that two values are two entries."""
    known, is_found = set[str](), False
    for origin, result in results:
        known.update(name.rpartition(".")[2] for name in declared_settings(result.declaration))
        values = list(find_setting(result.declaration, key, "--over").values())
        name = f"{result.name} with {key} = {values[0]}" if values else result.name
        is_found |= bool(values)
        yield origin, msgspec.structs.replace(result, name=name)
    if not is_found:
        raise unknown("setting", key, known or ["none"], "--over")


class SettingPlotter(Plotter):
    """An entry that lacks the setting is drawn as a level line."""

    def __init__(
        self, scores: Scores, metric: str, width: float, key: str, allow_changed_code: bool
    ):
        super().__init__(scores, metric, width)
        self._key = key
        settings = {each: find_setting(each.declaration, key, "--over") for each in self._entries}
        self._values = {entry: next(iter(own.values())) for entry, own in settings.items() if own}
        self._free = ["name", "fingerprint", "features_digest", *MEASURED_KEYS]
        self._free += [name for own in settings.values() for name in own]
        self._free += ["settings.first_task_epochs"] * (key == "epochs")
        self._free += CODE_KEYS * allow_changed_code

    def _setting(self) -> None:
        scores, column, methods = self._scores, self._columns[self._metric], self._methods()
        places = self._places()
        title = f"final {self._metric_name} against {self._key}"
        title += self._bands * any(len(entry.runs) > 1 for entry in self._entries)
        names = [*map(self._line_name, methods), scores.labels(FLOOR_NAME)]
        canvas = self._canvas(title, self._width, self._height(), names)
        axes, marks = canvas.subplots(), []
        for number, own in enumerate(methods):
            found = [column.estimate(scores, entry)[:2] for entry in own]
            mean, sd = np.array(found, float).T
            style, sd = self._style(own[0], 6, number), np.nan_to_num(sd)
            if own[0] in self._values:
                across = [places[self._values[entry]] for entry in own]
                marks += axes.plot(across, mean, **style)
                axes.fill_between(across, mean - sd, mean + sd, fc=style["color"], alpha=0.15)
                if len(own) == 1:  # a band of one point has no width
                    axes.vlines(across, mean - sd, mean + sd, color=style["color"], alpha=0.4)
            else:
                style["marker"] = ""
                marks.append(axes.axhline(mean[0], **style))
                axes.axhspan(mean[0] - sd[0], mean[0] + sd[0], fc=style["color"], alpha=0.15)
        marks.append(axes.axhline(column.value(scores, scores.floor), **FLOOR_STYLE))
        ticks = list(places.values())
        if 0 < _LEAST_RANGE_FOR_LOGARITHMS * ticks[0] <= ticks[-1]:
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xticks(ticks, [f"{v:g}" if isinstance(v, float) else str(v) for v in places])
        axes.set(xlabel=scores.labels(self._key), ylabel=f"final {self._metric_name}")
        axes.set_ylim(min(0, axes.get_ylim()[0]), None)
        self._legend(canvas, marks, names)

    def _places(self) -> dict[Any, float]:
        """Find each value's place along the axis. Values that are no numbers are spaced evenly."""
        values = set(self._values.values())
        if all(type(value) in (int, float) for value in values):
            return {value: value for value in sorted(values)}
        return {value: place for place, value in enumerate(sorted(values, key=str))}

    def _methods(self) -> list[list[PooledEntry]]:
        """Join the entries that differ only in the setting, and in what follows from it."""
        methods: list[list[PooledEntry]] = []
        for entry in self._entries:
            for own in methods:
                if all(self._is_one_method(entry, other) for other in own):
                    own.append(entry)
                    own.sort(key=lambda each: self._places()[self._values[each]])
                    break
            else:
                methods.append([entry])
        return methods

    def _is_one_method(self, one: PooledEntry, other: PooledEntry) -> bool:
        values = {self._values.get(one), self._values.get(other)}
        if None in values or len(values) == 1 or not (one.declaration and other.declaration):
            return False
        return not one.declaration.differences(other.declaration, self._free)

    def _line_name(self, entries: list[PooledEntry]) -> str:
        """List its entries' names. Entries with the same label are listed once."""
        names = (each.declaration.name if each.declaration else each.name for each in entries)
        labels = dict.fromkeys(map(self._scores.labels, names))
        return marked(", ".join(labels), entries[0].saw_images)
