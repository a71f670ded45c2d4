"""The entries that a table or a figure shows, and what it calls them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from cicbench.errors import CicbenchError, first_clash, unknown
from cicbench.reporting.board import Results, opened, read_seeds
from cicbench.reporting.metric_set import MetricSet
from cicbench.reporting.rows import Row, pooled_rows
from cicbench.scoring.declaration import marked
from cicbench.scoring.result import Record, Result

Names = str | Iterable[str]
"""Several names, or one string of them with commas between."""


@dataclass(frozen=True)
class Selection:
    rows: list[Row]
    common: Record
    """One of the results, for what all share: the benchmark, the split and the tasks."""
    metrics: MetricSet
    labels: Mapping[str, str] = field(default_factory=dict)
    """The user's own text for an entry, a task or a column."""

    def text(self, name: str) -> str:
        return self.labels.get(name, name)

    def label(self, row: Row) -> str:
        return marked(self.text(row.first.name), row.first.saw_images)

    def row(self, name: str, place: str) -> Row:
        rows = {row.first.name: row for row in self.rows}
        if name not in rows:
            raise unknown("entry", name, rows, place)
        return rows[name]

    def check_tasks(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.common.tasks:
                raise unknown("task", name, self.common.tasks, "--tasks")

    def check_labels(self, columns: Iterable[str] = ()) -> None:
        """Refuse a label that would rename nothing, or that would make two rows look the same."""
        known = {*(row.first.name for row in self.rows), *self.common.tasks, *columns}
        for name in self.labels:
            if name not in known:
                raise unknown("entry, task or column", name, known, "--label")
        if clash := first_clash((self.label(row), row.first.name) for row in self.rows):
            label, one, other = clash
            raise CicbenchError(
                f"--label: {one} and {other} would both be shown as '{label}'. Change one."
            )


def select(
    results: Results, entries: Sequence[str] = (), labels: Mapping[str, str] | None = None
) -> Selection:
    """Pool the results into rows, in the order of `entries`, or else as they were given."""
    return selection_of(opened(results, entries), entries, labels)


def selection_of(
    results: Iterable[tuple[str, Result]], entries: Sequence[str], labels: Mapping[str, str] | None
) -> Selection:
    seeds, metrics = read_seeds(results)
    floors = [Row([seed]) for seed in seeds if seed.record.source == "floor"]
    rows = {row.first.name: row for row in pooled_rows(seeds) + floors[:1]}
    return Selection([rows[n] for n in entries or rows], seeds[0].record, metrics, labels or {})


def listed(names: Names) -> list[str]:
    given = [name.strip() for name in names.split(",")] if isinstance(names, str) else names
    return list(dict.fromkeys(filter(None, given)))


def check_width(width: float) -> None:
    if not 2 <= width <= 20:
        raise CicbenchError(f"--width is in inches, from 2 to 20, and cannot be {width:g}.")
