"""Results to the rows of one board: seeds pooled, and entries ranked within their track."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from cicbench.errors import CicbenchError, unknown
from cicbench.evaluation.result import Result
from cicbench.metrics.ngrams import Floats
from cicbench.metrics.pooling import METRICS, defined
from cicbench.splits.digests import short

Origins = Sequence[tuple[str, Result]]
"""Results, each with what to call it in a message."""

_TRACK_ORDER = ("reference", "open", "unranked")


@dataclass
class Row:
    """One entry, with a result for each of its seeds."""

    results: list[Result]
    rank: int | None = None

    @property
    def first(self) -> Result:
        return self.results[0]

    @property
    def track(self) -> str:
        """The reference track is one for each encoder and kind of images."""
        declared = self.first.declaration
        if self.first.track == "reference" and declared:
            return f"reference ({declared.encoder}, {declared.images})"
        return self.first.track

    def over_seeds(self, figure: Callable[[Result], object]) -> Floats:
        """A figure, or a matrix of them, for each seed. None becomes NaN."""
        return np.array([figure(result) for result in self.results], dtype=float)

    def mean(self, figure: Callable[[Result], float | None]) -> float | None:
        """Undefined if it is undefined for any seed."""
        return defined(self.over_seeds(figure).mean())

    def final(self, metric: str) -> float | None:
        return self.mean(lambda result: result.summary.final[metric])

    def matrix(self, metric: str) -> Floats:
        return np.asarray(self.over_seeds(lambda result: result.scores[metric]).mean(axis=0))


def ranked_rows(results: Origins, rank_by: str) -> list[Row]:
    """The floor is no row here: every result carries it."""
    if rank_by not in METRICS:
        raise unknown("metric", rank_by, METRICS, "--rank-by")
    _check_comparable(results)
    rows = _pool_seeds([(origin, each) for origin, each in results if each.source != "floor"])

    def place(row: Row) -> tuple[int, str, float, str]:
        score = row.final(rank_by)
        worse = np.inf if score is None else -score
        return _TRACK_ORDER.index(row.first.track), row.track, worse, row.first.name

    rows.sort(key=place)
    for row in rows:
        if row.first.track != "unranked" and row.final(rank_by) is not None:
            rivals = [other for other in rows if other.track == row.track]
            row.rank = 1 + sum(place(other)[2] < place(row)[2] for other in rivals)
    return rows


def _check_comparable(results: Origins) -> None:
    if not results:
        raise CicbenchError("A leaderboard needs at least one result.")
    first_origin, first = results[0]
    for origin, result in results:
        if (result.fingerprint, result.split) != (first.fingerprint, first.split):
            raise CicbenchError(
                f"{first_origin} is of {_scored_on(first)}, and {origin} of {_scored_on(result)}. "
                "Such scores cannot be compared: make a board for each."
            )


def _scored_on(result: Result) -> str:
    return f"the {result.split} split of {result.benchmark} ({short(result.fingerprint)})"


def _pool_seeds(results: Origins) -> list[Row]:
    """Results are seeds of one entry when their declarations differ only in seed and notes."""
    entries: dict[str, dict[int | None, tuple[str, Result]]] = {}
    for origin, result in results:
        seeds = entries.setdefault(result.name, {})
        seed = result.declaration.seed if result.declaration else None
        for other_origin, other in seeds.values():
            if differences := _differences(result, other):
                raise CicbenchError(
                    f"{other_origin} and {origin} are both called '{result.name}', but differ in "
                    f"{', '.join(differences)}. Evaluate one again with another --name."
                )
        if seed in seeds:
            raise CicbenchError(
                f"{seeds[seed][0]} and {origin} are both '{result.name}' with "
                f"{'no declared seed' if seed is None else f'seed {seed}'}. A seed counts once: "
                "leave one out."
            )
        seeds[seed] = (origin, result)
    return [Row([result for _, result in seeds.values()]) for seeds in entries.values()]


def _differences(one: Result, other: Result) -> list[str]:
    first, second = (
        {"track": result.track, **(msgspec.to_builtins(result.declaration) or {})}
        for result in (one, other)
    )
    keys = (first.keys() | second.keys()) - {"seed", "notes"}
    return sorted(key for key in keys if first.get(key) != second.get(key))
