"""Each entry against a baseline: the difference, its interval and a p-value."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from cicbench.errors import CicbenchError, counted
from cicbench.metrics.pooling import defined
from cicbench.metrics.significance import Difference, holm
from cicbench.notices import notice
from cicbench.statistics.columns import Column, all_columns, find_columns
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.finding import Names, Results, listed, open_results
from cicbench.statistics.notes import data_notes, second_seed_notes
from cicbench.statistics.reading import read_scores
from cicbench.statistics.scores import Scores
from cicbench.statistics.settings import settings_notes
from cicbench.ui.tables import Table, figure_text, interval_text

IMAGES_ONLY = "images only"


def compare(
    results: Results,
    baseline: str,
    metrics: Names = "bleu4",
    *,
    entries: Names = (),
    images_only: bool = False,
    allow_changed_code: bool = False,
) -> pd.DataFrame:
    """Test each entry against the baseline, in metrics such as `cider` or `cider_forgetting`.

    The frame has a row for each `name` and `metric`. `difference` is the entry's mean minus the
    baseline's, and `low` to `high` is its 95% interval. `p` is corrected for all the rows by Holm's
    method, and `p_uncorrected` is not. `covers` names the sources of variance in the test.

    Where a trained entry has one run, there is a `difference` but no test. `images_only` tests the
    captions over the images alone, which shows that two runs differ and not that two methods do.
    `allow_changed_code` aggregates seeds that differ only in the user's code.
    """
    return Comparison.of_results(**locals()).frame()


class _Test(NamedTuple):
    entry: PooledEntry
    column: Column
    found: Difference
    corrected_p: float


class Comparison:
    """The tests of every other entry against a baseline, corrected together."""

    def __init__(self, scores: Scores, baseline: str, columns: Sequence[Column], images_only: bool):
        self._scores, self._columns, self.is_images_only = scores, columns, images_only
        self.baseline = scores.entry(baseline, "--baseline")
        self._others = [entry for entry in scores.entries if entry is not self.baseline]
        if not self._others:
            raise CicbenchError(f"There is nothing to compare with {baseline}. Give more results.")
        pairs = [(entry, column) for column in columns for entry in self._others]
        found = [self._difference(entry, column) for entry, column in pairs]
        corrected = holm([each.p for each in found])
        self._tests = {
            (entry.name, column.key): _Test(entry, column, each, p)
            for (entry, column), each, p in zip(pairs, found, corrected, strict=True)
        }

    @classmethod
    def of_results(
        cls,
        results: Results,
        baseline: str,
        metrics: Names,
        entries: Names,
        images_only: bool,
        allow_changed_code: bool,
    ) -> "Comparison":
        names, keys = with_baseline(listed(entries), baseline), listed(metrics) or ["bleu4"]
        found = open_results(results, names)
        scores = read_scores(found, names, columns=keys, allow_changed_code=allow_changed_code)
        columns = find_columns(keys, scores, "--metric")
        if untestable := [column.key for column in columns if not column.is_testable]:
            raise CicbenchError(
                f"--metric: {untestable[0]} cannot be tested. Choose a metric or a continual "
                "score, such as cider, cider_forgetting or cider_mean_over_stages."
            )
        comparison = cls(scores, baseline, columns, images_only)
        for text in (*comparison.caveats(), *data_notes(scores), *settings_notes(scores)):
            notice(text)
        return comparison

    def p(self, entry: PooledEntry, column: Column) -> float | None:
        """Return the corrected p-value, if there is such a test."""
        test = self._tests.get((entry.name, column.key))
        return defined(test.corrected_p) if test else None

    @property
    def count(self) -> int:
        """The number of tests that were made."""
        return sum(defined(test.found.p) is not None for test in self._tests.values())

    def correction(self) -> str:
        return f"corrected for {counted(self.count, 'comparison')} by Holm's method"

    def caveats(self) -> list[str]:
        """Say what the tests leave out, and which could not be made."""
        label = self._scores.label
        if self.is_images_only:
            texts = [
                "The tests cover the images only, and not variance between seeds. They show "
                "whether these runs' captions differ, and not whether the methods do."
            ]
        else:
            texts = second_seed_notes(self._scores, self._scores.entries)
        for column in self._columns:
            tests = [test for test in self._of(column) if not self._needs_second_seed(test.entry)]
            tests = [test for test in tests if defined(test.found.difference) is not None]
            if untested := [label(test.entry) for test in tests if defined(test.found.p) is None]:
                texts.append(
                    f"There is no test of {self._name(column)} for {', '.join(untested)}, since "
                    "it is undefined in too many resamples of the images."
                )
            if not all(self._is_paired(test.entry, column) for test in tests):
                texts.append(
                    f"The test of {self._name(column)} is conservative where a result lacks the "
                    "per-image statistics of some stages, as a compact one does."
                )
        return texts

    def frame(self) -> pd.DataFrame:
        header = ["name", "metric", "difference", "low", "high", "p", "p_uncorrected"]
        rows = [
            [
                *(entry.name, column.key, *found[:3], corrected_p, found.p),
                *(self.baseline.name, entry.seeds, self._covers(entry)),
            ]
            for entry, column, found, corrected_p in self._tests.values()
        ]
        table = Table("", [*header, "baseline", "seeds", "covers"], rows)
        return table.frame().assign(**self._scores.qualifiers)

    def tables(self) -> list[Table]:
        return list(map(self._table, self._columns))

    def _table(self, column: Column) -> Table:
        scores, digits, rows = self._scores, column.digits or 0, []
        seeds = all_columns(scores)["seeds"]
        for entry, _, found, corrected_p in self._of(column):
            difference, low, high, p = map(defined, found)
            rows.append(
                [
                    *(scores.label(entry), seeds.text(scores, entry), column.text(scores, entry)),
                    *(figure_text(difference, digits), interval_text(low, high, digits)),
                    *(_p_text(defined(corrected_p)), _p_text(p), self._covers(entry)),
                ]
            )
        runs = counted(self.baseline.seeds, "seed")
        runs += f" in each of {len(scores.orders)} task orders" * (len(scores.orders) > 1)
        title = (
            f"{scores.qualified(self._name(column))} difference from "
            f"{scores.label(self.baseline)}, which has {column.text(scores, self.baseline)} over "
            f"{runs} ({'higher' if column.higher_is_better else 'lower'} is better)"
        )
        header = ["name", "seeds", "mean", "difference", "95% interval", "p", "uncorrected"]
        return Table(title, [*header, "covers"], rows)

    def _of(self, column: Column) -> list[_Test]:
        return [self._tests[entry.name, column.key] for entry in self._others]

    def _covers(self, entry: PooledEntry) -> str:
        if self.is_images_only:
            return IMAGES_ONLY
        if self._needs_second_seed(entry):
            return "no test: needs a second seed"
        repeated = (each.covers for each in (entry, self.baseline) if len(each.runs) > 1)
        return next(repeated, "images (no randomness)")

    def _needs_second_seed(self, entry: PooledEntry) -> bool:
        is_single = entry.needs_second_seed or self.baseline.needs_second_seed
        return is_single and not self.is_images_only

    def _is_paired(self, entry: PooledEntry, column: Column) -> bool:
        return column.is_exact(entry) and column.is_exact(self.baseline)

    def _difference(self, entry: PooledEntry, column: Column) -> Difference:
        how = {"images_only": self.is_images_only, "is_paired": self._is_paired(entry, column)}
        return self._scores.difference(column.read, entry, self.baseline, **how)

    def _name(self, column: Column) -> str:
        return column.heading + (f" on {self._scores.labels(column.task)}" if column.task else "")


def with_baseline(entries: list[str], baseline: str | None) -> list[str]:
    """A choice of entries need not name the baseline again."""
    return [baseline, *entries] if entries and baseline and baseline not in entries else entries


def _p_text(p: float | None) -> str:
    return "<0.001" if p is not None and p < 0.001 else figure_text(p, 3, "")
