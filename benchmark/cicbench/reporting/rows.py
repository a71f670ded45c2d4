"""A board's rows: seeds pooled, and entries ranked within their track."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import get_args

import numpy as np

from cicbench.errors import CicbenchError, counted
from cicbench.metrics import bootstrap
from cicbench.metrics.bootstrap import Interval
from cicbench.metrics.continual import over_tasks
from cicbench.metrics.ngrams import Floats
from cicbench.metrics.pooling import defined
from cicbench.metrics.significance import difference
from cicbench.notices import notice
from cicbench.reporting.run_scores import RunScores, forgetting_key
from cicbench.scoring.result import FLOOR_NAME, Record
from cicbench.scoring.tracks import (
    IGNORES_IMAGES,
    Placing,
    Track,
    declared_placing,
    ends_with_little_image_use,
    ignores_images,
)

_TRACK_ORDER = get_args(Track)


@dataclass
class Row:
    """One entry, with a result for each of its seeds."""

    seeds: list[RunScores]
    rank: int | None = None
    is_like_above: bool | None = None
    """Whether it cannot be told from the ranked row above it."""

    @property
    def first(self) -> Record:
        """The record that speaks for the row: the first, or else the one that ranks least."""
        records = [seed.record for seed in self.seeds]
        return max(records, key=lambda record: _TRACK_ORDER.index(_placing(record).track))

    @cached_property
    def placing(self) -> Placing:
        """The rule on image use holds for the mean over the seeds, and not for each alone."""
        placing, summaries = _placing(self.first), [seed.record.summary for seed in self.seeds]
        is_blind = placing.track != "unranked" and ignores_images(summaries)
        return IGNORES_IMAGES if is_blind else placing

    @property
    def has_little_image_use(self) -> bool:
        """Whether it is ranked, but ends with captions that hardly depend on the image."""
        summaries = [seed.record.summary for seed in self.seeds]
        return self.placing.track != "unranked" and ends_with_little_image_use(summaries)

    @property
    def track(self) -> str:
        """There is one track for each encoder and kind of images, and for each size of memory."""
        track, declared = self.placing.track, self.first.declaration
        if track not in ("reference", "memory") or declared is None:
            return track
        kept = [f"{counted(declared.memory, 'image')} of each task"] if declared.memory else []
        return f"{track} ({', '.join([declared.encoder, declared.images, *kept])})"

    def over_seeds(self, figure: Callable[[Record], object]) -> Floats:
        """A figure, or a matrix of them, for each seed. None becomes NaN."""
        return np.array([figure(seed.record) for seed in self.seeds], dtype=float)

    def mean(self, figure: Callable[[Record], float | None]) -> float | None:
        """Undefined if it is undefined for any seed."""
        return defined(self.over_seeds(figure).mean())

    def finals(self, key: str) -> Floats:
        """Each seed's final score in a metric, or its forgetting by `forgetting_key`."""
        return self.over_seeds(lambda each: _finals(each).get(key))

    def final(self, key: str) -> float | None:
        return defined(self.finals(key).mean())

    def by_task(self, key: str) -> Floats:
        """A metric's final scores, or `forgetting`, for each task. The last has no forgetting."""
        if key != "forgetting":
            return np.asarray(self.matrix(key)[-1])
        forgetting = self.over_seeds(lambda each: [*each.summary.forgetting_by_task, None])
        return np.asarray(forgetting.mean(axis=0))

    def matrices(self, metric: str) -> Floats:
        """Each seed's matrix R."""
        unscored = np.full((len(self.first.tasks),) * 2, np.nan)
        return self.over_seeds(lambda each: each.scores.get(metric, unscored))

    def matrix(self, metric: str) -> Floats:
        return np.asarray(self.matrices(metric).mean(axis=0))

    def before(self, metric: str) -> Floats:
        """Each task's score before any was learned. It is NaN unless every seed has it."""
        unscored = [None] * len(self.first.tasks)
        scores = self.over_seeds(
            lambda each: each.before.scores.get(metric, unscored) if each.before else unscored
        )
        return np.asarray(scores.mean(axis=0))

    def resampled(self, key: str) -> Floats:
        """`by_task` in each resample, which draws the seeds as well as the images."""
        numbers = [seed.number for seed in self.seeds]
        return bootstrap.over_seeds([seed.resampled[key] for seed in self.seeds], numbers)

    def interval(self, key: str) -> Interval:
        """Give the 95% interval of `final`."""
        is_scored = all(key in seed.resampled for seed in self.seeds)
        return bootstrap.interval(over_tasks(self.resampled(key))) if is_scored else None

    def difference_interval(self, key: str, other: "Row") -> Interval:
        """Give the 95% interval of the paired difference from another row, as `compare` does."""
        if any(key not in seed.resampled for seed in self.seeds + other.seeds):
            return None
        sides = (np.array([over_tasks(s.resampled[key]) for s in r.seeds]) for r in (self, other))
        found = difference(*sides)
        return None if np.isnan(found.low) else (found.low, found.high)


def ranked_rows(seeds: Sequence[RunScores], rank_by: str, higher_is_better: bool) -> list[Row]:
    rows = pooled_rows(seeds)

    def place(row: Row) -> tuple[int, str, float, str]:
        score = row.final(rank_by)
        worse = np.inf if score is None else -score if higher_is_better else score
        return _TRACK_ORDER.index(row.placing.track), row.track, worse, row.first.name

    rows.sort(key=place)
    ranked = [r for r in rows if r.placing.track != "unranked" and r.final(rank_by) is not None]
    for _, rivals in groupby(ranked, key=lambda row: row.track):
        above = None
        for rank, row in enumerate(rivals, start=1):
            row.rank = above.rank if above and above.final(rank_by) == row.final(rank_by) else rank
            if above:
                larger, smaller = (above, row) if higher_is_better else (row, above)
                gap = larger.difference_interval(rank_by, smaller)
                row.is_like_above = gap is None or gap[0] <= 0
            above = row
    return rows


def lone_entries(rows: Sequence[Row]) -> Iterator[str]:
    """Say of each entry that is first only for want of rivals what keeps it from the others."""
    ranked = [row for row in rows if row.rank]
    sizes = Counter(row.track for row in ranked)
    for row in ranked:
        if sizes[row.track] == 1 and len(sizes) > 1:
            others = (other for other in ranked if other is not row)
            other = max(
                others, key=lambda r: (r.placing.track == row.placing.track, sizes[r.track])
            )
            yield (
                f"{row.first.name} is alone in its track, so its rank says nothing. What keeps it "
                f"from {other.first.name}'s track: {_separation(row, other)}."
            )


def _separation(row: Row, other: Row) -> str:
    for each in (row, other):
        if each.placing.track == "open":
            return f"{each.first.name} is in the open track, as {each.placing.reason}"
    pairs = {
        key: [getattr(each.first.declaration, key) or 0 for each in (row, other)]
        for key in ("encoder", "images", "memory")
    }
    return ", and ".join(f"its {k} = {a!r}, against {b!r}" for k, (a, b) in pairs.items() if a != b)


def _placing(record: Record) -> Placing:
    """Where a seed would be ranked, were it not for the rule on image use."""
    placing = Placing(record.track, record.track_reason)
    return declared_placing(record.declaration) if placing == IGNORES_IMAGES else placing


def _finals(record: Record) -> dict[str, float | None]:
    summary = record.summary
    forgetting = {forgetting_key(key): each for key, each in summary.forgetting_by_metric.items()}
    return summary.final | forgetting | {"forgetting": summary.forgetting}


def pooled_rows(seeds: Sequence[RunScores]) -> list[Row]:
    """Results are seeds of one entry when their declarations differ in nothing that matters.

    The floor is no row here: every result carries it.
    """
    entries: dict[str, list[RunScores]] = {}
    for seed in (seed for seed in seeds if seed.record.source != "floor"):
        if seed.record.name == FLOOR_NAME:
            raise CicbenchError(f"{seed.origin} has the floor's name. Give it another --name.")
        others = entries.setdefault(seed.record.name, [])
        for other in others:
            _check_seeds_of_one_entry(other, seed)
        others.append(seed)
    return [Row(sorted(each, key=lambda seed: seed.number or 0)) for each in entries.values()]


def _differences(one: Record, other: Record) -> list[str]:
    if one.declaration is None or other.declaration is None:
        return [] if one.declaration is other.declaration else ["having a declaration"]
    differences = one.declaration.differences(other.declaration)
    # With one role, a track can still differ through a missing stage.
    same_role = one.declaration.role == other.declaration.role
    return differences + ["track"] * (same_role and _placing(one).track != _placing(other).track)


def _check_seeds_of_one_entry(one: RunScores, other: RunScores) -> None:
    both, name = f"{one.origin} and {other.origin}", one.record.name
    if differences := _differences(one.record, other.record):
        raise CicbenchError(
            f"{both} are both called '{name}', but differ in {', '.join(differences)}. "
            "Evaluate one again with another --name."
        )
    if one.number == other.number:
        seed = "no declared seed" if one.number is None else f"seed {one.number}"
        raise CicbenchError(
            f"{both} are both '{name}' with {seed}. A seed counts once: leave one out."
        )
    if None in (one.number, other.number):
        raise CicbenchError(
            f"{both} are both '{name}', but one declares no seed, so they may be one run. "
            "Declare it, or leave it out."
        )
    if _placing(one.record).track != _placing(other.record).track:
        notice(
            f"{both} are seeds of '{name}', but one is from a release that did not rank it, so "
            "the entry is not ranked. Train that seed again."
        )
    if one.digest == other.digest:
        notice(f"{both} declare different seeds, but have the same captions. Are they one run?")
