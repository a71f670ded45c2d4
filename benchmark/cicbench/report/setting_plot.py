"""A score against a setting, such as the size of the memory, with a line for each method."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec
import numpy as np

from cicbench.errors import unknown
from cicbench.report.plotter import Canvas, Plotter
from cicbench.scoring.declaration import MEASURED_KEYS, marked
from cicbench.scoring.result import Result
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.settings import declared_settings, find_setting, setting_text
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


@dataclass
class SettingPlotter(Plotter):
    """Adds the kind `setting`. An entry that lacks the setting is drawn as a level line."""

    setting: str = ""
    allow_changed_code: bool = False

    def _setting(self, canvas: Canvas) -> str:
        scores, column, axes = self.scores, self._columns[self.metric], canvas.subplots()
        found = {e: find_setting(e.declaration, self.setting, "--over") for e in self._entries}
        values = {entry: next(iter(own.values())) for entry, own in found.items() if own}
        if all(type(value) in (int, float) for value in values.values()):
            places = {value: value for value in sorted(values.values())}
        else:
            places = {v: place for place, v in enumerate(sorted({*values.values()}, key=str))}
        for number, own in enumerate(self._methods(found)):
            own.sort(key=lambda entry: places.get(values.get(entry), 0))
            mean, sd = np.array([column.estimate(scores, entry)[:2] for entry in own], float).T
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
        return marked(", ".join(labels), entries[0].saw_images)
