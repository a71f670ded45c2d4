"""Results to one board: checked, pooled and ranked."""

import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass

from cicbench.errors import CicbenchError, unknown
from cicbench.evaluation.result import Record, Result, check_comparable, load_result, resamples_of
from cicbench.evaluation.verification import Verifier
from cicbench.io.files import StrPath
from cicbench.leaderboard.citation import Citation, citation_of
from cicbench.leaderboard.metric_set import MetricSet
from cicbench.leaderboard.rows import Row, ranked_rows
from cicbench.leaderboard.seed import Seed, seed_of
from cicbench.splits.recipe import Published, built_in_recipes, load_recipe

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
        """Whether the results are of the split that a built-in recipe of that name publishes."""
        name = self.common.benchmark
        published = load_recipe(name).published if name in built_in_recipes() else Published()
        return published.status(self.common.membership, self.common.fingerprint)

    @property
    def citation(self) -> Citation:
        records = [seed.record for row in self.rows for seed in row.seeds]
        return citation_of(records or [self.common], self.status)


def make_board(results: Results, rank_by: str = "bleu4", verifier: Verifier | None = None) -> Board:
    seeds: list[Seed] = []
    metrics = MetricSet()
    with verifier or nullcontext():
        for origin, result in _opened(results):
            if seeds:
                check_comparable(seeds[0].record, seeds[0].origin, result, origin)
            resamples = resamples_of(result, origin)
            seeds.append(seed_of(result, origin, resamples))
            metrics.add(seeds[-1].record, origin, {k: r.floor for k, r in resamples.items()})
            if verifier:
                verifier.verify(result, origin)
    if not seeds:
        raise CicbenchError("A leaderboard needs at least one result.")
    rank_by = _key_to_rank_by(rank_by, metrics)
    rows = ranked_rows(seeds, rank_by, metrics[rank_by].higher_is_better)
    return Board(rows, seeds[0].record, metrics, rank_by, verifier.unchecked if verifier else None)


def _key_to_rank_by(given: str, metrics: MetricSet) -> str:
    """A user's metric may also be given as the `module:Class` that it was scored with."""
    key = next((k for k, metric in metrics.scored.items() if given and metric.code == given), given)
    if key not in metrics.keys:
        raise unknown("metric", key, metrics.keys, "--rank-by")
    if key not in metrics.scored:
        raise CicbenchError(
            f"No result has {metrics[key].name} to rank by. Add it to each with `cicbench evaluate "
            f"BENCH RESULT --metric {key} --out NEW`."
        )
    return key


def _opened(results: Results) -> Iterator[tuple[str, Result]]:
    given = [results] if isinstance(results, Result | str | os.PathLike) else results
    for number, each in enumerate(given, start=1):
        if isinstance(each, Result):
            yield f"result {number}", each
        else:
            yield str(each), load_result(each)
