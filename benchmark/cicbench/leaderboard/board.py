"""Results to one board: checked, pooled and ranked."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from cicbench.errors import CicbenchError, unknown
from cicbench.evaluation.result import Record, Result, check_comparable, load_result
from cicbench.evaluation.verification import verify_result
from cicbench.io.files import StrPath
from cicbench.leaderboard.rows import Row, ranked_rows
from cicbench.leaderboard.seed import Seed, resampled_scores, seed_of
from cicbench.metrics.meteor import Meteor
from cicbench.metrics.ngrams import Statistics
from cicbench.metrics.pooling import METRICS
from cicbench.splits.benchmark import Benchmark
from cicbench.splits.recipe import Published, built_in_recipes, load_recipe

Results = Iterable[Result | StrPath] | Result | StrPath


@dataclass(frozen=True)
class Board:
    rows: list[Row]
    common: Record
    """One of the results, for what all share: the benchmark, the split and the floor."""
    floor_resampled: Statistics
    rank_by: str
    is_verified: bool

    @property
    def status(self) -> str:
        """Whether the results are of the split that a built-in recipe of that name publishes."""
        name = self.common.benchmark
        published = load_recipe(name).published if name in built_in_recipes() else Published()
        return published.status(self.common.membership, self.common.fingerprint)


def make_board(results: Results, rank_by: str = "bleu4", verify: Benchmark | None = None) -> Board:
    if rank_by not in METRICS:
        raise unknown("metric", rank_by, METRICS, "--rank-by")
    seeds: list[Seed] = []
    common, floor, meteor = None, {}, None
    with ExitStack() as stack:
        for origin, result in _opened(results):
            if seeds:
                check_comparable(seeds[0].record, seeds[0].origin, result, origin)
            if verify:
                meteor = meteor or (stack.enter_context(Meteor()) if result.has_meteor else None)
                verify_result(verify, result, origin, meteor)
            seeds.append(seed_of(result, origin))
            if common is None or result.has_meteor > common.has_meteor:
                common, floor = seeds[-1].record, resampled_scores(result, "floor", origin)
    if common is None:
        raise CicbenchError("A leaderboard needs at least one result.")
    if rank_by == "meteor" and not common.has_meteor:
        raise CicbenchError("No result has METEOR to rank by. Evaluate them with --meteor.")
    return Board(ranked_rows(seeds, rank_by), common, floor, rank_by, verify is not None)


def _opened(results: Results) -> Iterator[tuple[str, Result]]:
    given = [results] if isinstance(results, Result | str | os.PathLike) else results
    for number, each in enumerate(given, start=1):
        if isinstance(each, Result):
            yield f"result {number}", each
        else:
            yield str(each), load_result(each)
