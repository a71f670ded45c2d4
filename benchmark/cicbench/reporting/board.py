"""Results to one board: checked, pooled and ranked."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from cicbench.errors import CicbenchError, unknown
from cicbench.io.files import StrPath
from cicbench.reporting.citation import Citation, citation_of, status_of
from cicbench.reporting.metric_set import MetricSet
from cicbench.reporting.rows import Row, ranked_rows
from cicbench.reporting.run_scores import RunScores, run_scores_of
from cicbench.scoring.result import (
    RECORD_FILE,
    Record,
    Result,
    check_comparable,
    check_whole,
    load_result,
    read_record,
    resamples_of,
)
from cicbench.scoring.verification import Verifier

Results = Iterable[Result | StrPath] | Result | StrPath


@dataclass(frozen=True)
class Board:
    rows: list[Row]
    common: Record
    """One of the results, for what all share: the benchmark, the split and the floor's captions."""
    metrics: MetricSet
    rank_by: str
    unverified: dict[str, str] | None
    """By key, what was lacking to verify a metric. None if the board was not verified at all."""

    @property
    def status(self) -> str:
        return status_of(self.common)

    @property
    def citation(self) -> Citation:
        records = [seed.record for row in self.rows for seed in row.seeds]
        return citation_of(records or [self.common])


def make_board(results: Results, rank_by: str = "bleu4", verifier: Verifier | None = None) -> Board:
    with verifier or nullcontext():
        seeds, metrics = read_seeds(opened(results), verifier)
    rank_by = metrics.find(rank_by, "--rank-by")
    rows = ranked_rows(seeds, rank_by, metrics[rank_by].higher_is_better)
    return Board(rows, seeds[0].record, metrics, rank_by, verifier.unchecked if verifier else None)


def read_seeds(
    results: Iterable[tuple[str, Result]], verifier: Verifier | None = None
) -> tuple[list[RunScores], MetricSet]:
    """Take what is needed from each result, and refuse any that cannot stand beside the first."""
    seeds: list[RunScores] = []
    metrics = MetricSet()
    for origin, result in results:
        check_whole(result, origin)
        if seeds:
            check_comparable(seeds[0].record, seeds[0].origin, result, origin)
        resamples = resamples_of(result, origin)
        seeds.append(run_scores_of(result, origin, resamples))
        metrics.add(seeds[-1].record, origin, {k: r.floor for k, r in resamples.items()})
        if verifier:
            verifier.verify(result, origin)
    if not seeds:
        raise CicbenchError("Give at least one result.")
    return seeds, metrics


def opened(results: Results, entries: Collection[str] = ()) -> Iterator[tuple[str, Result]]:
    """Give each result with what to call it in a message. `entries` keeps those names only."""
    given = [results] if isinstance(results, Result | str | os.PathLike) else results
    found: list[tuple[str, Result | StrPath]] = []
    for number, each in enumerate(given, start=1):
        if isinstance(each, Result):
            found.append((f"result {number}", each))
        else:
            found += [(str(folder), folder) for folder in _result_folders(each)]
    if entries:
        names = [(r if isinstance(r, Result) else read_record(Path(r))).name for _, r in found]
        if absent := [name for name in entries if name not in names]:
            raise unknown("entry", absent[0], set(names))
        found = [each for each, name in zip(found, names, strict=True) if name in entries]
    for origin, each in found:
        yield origin, each if isinstance(each, Result) else load_result(each)


def _result_folders(given: StrPath) -> Sequence[StrPath]:
    """A folder of results stands for all of them, but for any that is still being written."""
    inner = [path.parent for path in sorted(Path(given).glob(f"[!.]*/{RECORD_FILE}"))]
    finished = [folder for folder in inner if folder.suffix != ".partial"]
    return [given] if (Path(given) / RECORD_FILE).exists() or not finished else finished
