"""Each entry against a baseline: the difference, its interval and a p-value."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import pandas as pd

from cicbench.errors import CicbenchError, counted, unknown
from cicbench.metrics.pooling import defined
from cicbench.metrics.significance import holm
from cicbench.notices import notice
from cicbench.statistics.columns import Column
from cicbench.statistics.entries import PooledEntry
from cicbench.statistics.finding import Names, Results, listed, open_results
from cicbench.statistics.notes import data_notes
from cicbench.statistics.reading import read_scores
from cicbench.statistics.scores import Scores
from cicbench.statistics.settings import settings_notes
from cicbench.ui.tables import Table, interval_text, number_text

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
    return compared(**locals()).frame()


def compared(
    results: Results, baseline: str, metrics: Names, entries: Names, images_only: bool, **how: bool
) -> "Comparison":
    """Make the tests of `compare`, and print their caveats."""
    names, keys = with_baseline(entries, baseline), listed(metrics) or ["bleu4"]
    scores = read_scores(open_results(results, names), None, columns=keys, **how)
    columns = [*dict.fromkeys(c for key in keys for c in scores.find_columns(key, "--metric"))]
    if untestable := [column.key for column in columns if not column.is_testable]:
        raise CicbenchError(
            f"--metric: {untestable[0]} cannot be tested. Choose a metric or a continual score, "
            "such as cider, cider_forgetting or cider_mean_over_stages."
        )
    comparison = Comparison(scores, baseline, columns, images_only)
    for text in (*comparison.caveats(), *data_notes(scores), *settings_notes(scores)):
        notice(text)
    return comparison


class Comparison:
    """The tests of every other entry against a baseline, corrected together."""

    def __init__(self, scores: Scores, baseline: str, columns: Sequence[Column], images_only: bool):
        self._scores, self._columns, self.is_images_only = scores, columns, images_only
        others = {entry.name: entry for entry in scores.entries}
        if baseline not in others:
            raise unknown("entry", baseline, others, "--baseline")
        self.baseline, self._others = others.pop(baseline), list(others.values())
        if not others:
            raise CicbenchError(f"There is nothing to compare with {baseline}. Give more results.")
        pairs = product(columns, self._others)
        self._tests = {(c, e): c.difference(e, self.baseline, images_only) for c, e in pairs}
        corrected = zip(self._tests, holm([each.p for each in self._tests.values()]), strict=True)
        self.p = {pair: float(p) for pair, p in corrected if defined(p) is not None}
        """By column and entry, the corrected p-value of each test that could be made."""
        self.correction = f"corrected for {counted(len(self.p), 'comparison')} by Holm's method"

    def caveats(self) -> list[str]:
        """Say what the tests leave out, and which could not be made."""
        scores, texts = self._scores, []
        if self.is_images_only:
            texts.append(
                "The tests cover the images only, and not variance between seeds. They show "
                "whether these runs' captions differ, and not whether the methods do."
            )
        elif single := ", ".join(scores.label(e) for e in scores.entries if e.needs_second_seed):
            texts.append(f"A second seed is needed to test any difference from {single}.")
        for column in self._columns:
            due = [entry for entry in self._others if not self._needs_second_seed(entry)]
            due = [e for e in due if defined(self._tests[column, e].difference) is not None]
            if untested := [scores.label(entry) for entry in due if (column, entry) not in self.p]:
                texts.append(
                    f"There is no test of {self._name(column)} for {', '.join(untested)}, since "
                    "it is undefined in too many resamples of the images."
                )
            if not all(column.is_exact(entry, self.baseline) for entry in due):
                texts.append(
                    f"The test of {self._name(column)} is conservative where a result lacks the "
                    "per-image statistics of some stages, as a compact one does."
                )
        return texts

    def frame(self) -> pd.DataFrame:
        lines = (
            {"name": entry.name, "metric": column.key, **found._asdict()}
            | {"p": self.p.get((column, entry), math.nan), "p_uncorrected": found.p}
            | {"baseline": self.baseline.name, "seeds": entry.seeds, "covers": self._covers(entry)}
            for (column, entry), found in self._tests.items()
        )
        return pd.DataFrame(lines).assign(**self._scores.qualifiers)

    def tables(self) -> Iterator[Table]:
        scores, orders = self._scores, len(self._scores.orders)
        header = ["name", "seeds", "mean", "difference", "95% interval", "p", "uncorrected"]
        runs = counted(self.baseline.seeds, "seed")
        runs += f" in each of {orders} task orders" * (orders > 1)
        for column in self._columns:
            title = (
                f"{scores.qualified(self._name(column))} difference from "
                f"{scores.label(self.baseline)}, which has {column.text(self.baseline)} "
                f"over {runs} ({'higher' if column.higher_is_better else 'lower'} is better)"
            )
            yield Table(title, [*header, "covers"], [self._row(column, e) for e in self._others])

    def _row(self, column: Column, entry: PooledEntry) -> list[object]:
        scores, digits = self._scores, column.digits
        difference, low, high, p = map(defined, self._tests[column, entry])
        return [
            *(scores.label(entry), entry.seeds_text, column.text(entry)),
            *(number_text(difference, digits), interval_text(low, high, digits)),
            *(_p_text(self.p.get((column, entry))), _p_text(p), self._covers(entry)),
        ]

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

    def _name(self, column: Column) -> str:
        return column.heading + (f" on {self._scores.labels(column.task)}" if column.task else "")


def with_baseline(entries: Names, baseline: str | None) -> list[str]:
    """A choice of entries need not name the baseline again."""
    names = listed(entries)
    return [baseline, *names] if names and baseline and baseline not in names else names


def _p_text(p: float | None) -> str:
    return "<0.001" if p is not None and p < 0.001 else number_text(p, 3, "")
