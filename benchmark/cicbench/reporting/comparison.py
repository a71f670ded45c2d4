"""Each entry against a baseline: the difference, its interval and a p-value."""

from collections.abc import Sequence

import pandas as pd

from cicbench.errors import CicbenchError, counted
from cicbench.io.tables import lines_of
from cicbench.metrics.significance import LEVEL, difference, holm
from cicbench.notices import notice
from cicbench.reporting.board import Results
from cicbench.reporting.columns import Column, find_columns
from cicbench.reporting.rows import Row
from cicbench.reporting.selection import Names, Selection, listed, select
from cicbench.ui.tables import Table, figure_text, interval_text

_COVERS = ("images only", "images, and one side's seeds", "images and seeds")
"""By how many of the two entries have several seeds."""


def compare(
    results: Results, baseline: str, metrics: Names = "bleu4", *, entries: Names = ()
) -> pd.DataFrame:
    """Test each entry against the baseline, in metrics such as `cider` or `cider_forgetting`.

    The frame has a row for each `name` and `metric`. `difference` is the entry's mean minus the
    baseline's, and `low` to `high` is its 95% interval. `p` is corrected for all the rows by Holm's
    method, and `p_uncorrected` is not. `covers` says whose luck the test allows for.
    """
    return Comparison.of_results(results, baseline, metrics, entries).frame


class Comparison:
    def __init__(self, selection: Selection, baseline: str, columns: Sequence[Column]):
        self._selection, self._columns = selection, {column.key: column for column in columns}
        self.baseline = selection.row(baseline, "--baseline")
        self._others = [row for row in selection.rows if row is not self.baseline]
        if not self._others:
            raise CicbenchError(f"There is nothing to compare with {baseline}. Give more results.")
        records = [
            {"name": row.first.name, "metric": column.key}
            | difference(column.samples(row), column.samples(self.baseline))._asdict()
            | {"baseline": baseline, "seeds": len(row.seeds), "covers": self._covers(row)}
            for column in columns
            for row in self._others
        ]
        self.frame = pd.DataFrame(records)
        self.frame.insert(6, "p_uncorrected", self.frame["p"])
        self.frame["p"] = holm(self.frame["p"])

    @classmethod
    def of_results(
        cls, results: Results, baseline: str, metrics: Names, entries: Names
    ) -> "Comparison":
        selection = select(results, with_baseline(listed(entries), baseline))
        keys = listed(metrics) or ["bleu4"]
        columns = find_columns(keys, selection.metrics, selection.common.tasks, "--metric")
        if untestable := [column.key for column in columns if not column.is_testable]:
            raise CicbenchError(
                f"--metric: {untestable[0]} cannot be tested. Choose a metric or its forgetting, "
                "such as cider or cider_forgetting."
            )
        comparison = cls(selection, baseline, columns)
        for text in comparison.caveats():
            notice(text)
        return comparison

    def _covers(self, row: Row) -> str:
        return _COVERS[(len(row.seeds) > 1) + (len(self.baseline.seeds) > 1)]

    def differs(self, row: Row, column: Column) -> bool:
        frame = self.frame
        found = frame["p"][(frame["name"] == row.first.name) & (frame["metric"] == column.key)]
        return bool((found < LEVEL).any())

    def correction(self) -> str:
        count = self.frame["p"].count()
        return f"corrected for {counted(count, 'comparison')} by Holm's method"

    def caveats(self) -> list[str]:
        """Say where a test cannot cover the luck of training, or could not be made."""
        label, texts = self._selection.label, []
        if single := [label(row) for row in self._others if self._covers(row) == _COVERS[0]]:
            texts.append(
                f"With one seed on each side, the test of {', '.join(single)} covers the images "
                "only, and not the luck of training."
            )
        if mixed := [row for row in self._others if self._covers(row) == _COVERS[1]]:
            lone = mixed if len(self.baseline.seeds) > 1 else [self.baseline]
            texts.append(
                f"With only one seed of {', '.join(map(label, lone))}, the test assumes the same "
                "spread between seeds as on the other side."
            )
        untested = self.frame[self.frame["p"].isna() & self.frame["difference"].notna()]
        for key, names in untested.groupby("metric", sort=False)["name"]:
            texts.append(
                f"There is no test of {self._name(str(key))} for "
                f"{', '.join(map(self._selection.text, names))}, since it is undefined in too "
                "many resamples of the images."
            )
        return texts

    def _name(self, key: str) -> str:
        column = self._columns[key]
        return column.heading + (f" on {self._selection.text(column.task)}" if column.task else "")

    def tables(self) -> list[Table]:
        tables = []
        for key, lines in self.frame.groupby("metric", sort=False):
            column = self._columns[str(key)]
            digits = 4 if column.digits > 1 else 1
            rows = [
                [
                    *(self._selection.label(row), line["seeds"]),
                    *(figure_text(each, digits) for each in (column.mean(row), line["difference"])),
                    interval_text(line["low"], line["high"], digits),
                    *(_p_text(line[part]) for part in ("p", "p_uncorrected")),
                    line["covers"],
                ]
                for row, line in zip(self._others, lines_of(lines), strict=True)
            ]
            title = (
                f"{self._name(column.key)} difference from {self._selection.label(self.baseline)}, "
                f"which has {figure_text(column.mean(self.baseline), digits)} over "
                f"{counted(len(self.baseline.seeds), 'seed')} "
                f"({'higher' if column.higher_is_better else 'lower'} is better)"
            )
            header = ["name", "seeds", "mean", "difference", "95% interval", "p", "uncorrected"]
            tables.append(Table(title, [*header, "covers"], rows))
        return tables


def with_baseline(entries: list[str], baseline: str | None) -> list[str]:
    """A choice of entries need not name the baseline again."""
    return [baseline, *entries] if entries and baseline and baseline not in entries else entries


def _p_text(p: float | None) -> str:
    return "<0.001" if p is not None and p < 0.001 else figure_text(p, 3)
