"""Seeded bootstrap intervals."""

import zlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cicbench.metrics.metric import Metric
from cicbench.metrics.ngrams import Floats, Statistics
from cicbench.metrics.pooling import defined, pooled

RESAMPLES = 1000
_SEED = 0

_Scores = Sequence[float | None]
Interval = tuple[float, float] | None
Cells = Mapping[tuple[int, int], Statistics]
"""The images' statistics of each R[i][j] that was scored, by (i, j)."""


class Resamples(NamedTuple):
    """One metric's scores as (1 + RESAMPLES, tasks): first as scored, then in each resample."""

    final: Floats
    """R[T][j]."""
    baseline: Floats
    """R[j][j], and NaN where forgetting cannot be measured from it."""
    floor: Floats
    """The image-blind floor's scores."""

    def as_scored(self, matrix: Sequence[_Scores], floor: _Scores) -> "Resamples":
        """Take the first row from the scores themselves, since stored statistics may be rounded."""
        exact, scores = np.array(self), np.array(matrix, float)
        exact[:, 0] = np.array([scores[-1], scores.diagonal(), floor], float)
        exact[1, 0, np.isnan(self.baseline[0])] = np.nan
        return Resamples(*exact)


def resample(
    metrics: Sequence[Metric], entry: Cells, floor: Cells, tasks: int
) -> dict[str, Resamples]:
    """Score each metric in each resample of the images.

    A resample draws each task's images once, for all stages and all entries, so that differences
    between them are paired.
    """
    found = {m.key: Resamples(*np.full((3, 1 + RESAMPLES, tasks), np.nan)) for m in metrics}
    for task in range(tasks):
        cells = entry.get((tasks - 1, task)), entry.get((task, task)), floor.get((task, task))
        for part, statistics in zip(Resamples._fields, cells, strict=True):
            if statistics is None:
                continue
            table = np.column_stack(list(statistics.values()))
            sums = dict(zip(statistics, (weights(task, len(table)) @ table).T, strict=True))
            for metric in metrics:
                scores = pooled(metric, sums, len(table))
                if part == "baseline":
                    scores[pooled(metric, sums, len(table), "is_baseline") == 0] = np.nan
                getattr(found[metric.key], part)[:, task] = scores
    return found


@lru_cache(maxsize=16)
def weights(stream: int, items: int) -> Floats:
    """How often each item counts: once in the first row, and then as each resample drew it."""
    # NumPy keeps RandomState's stream the same for ever, unlike Generator's.
    draw = np.random.RandomState([_SEED, stream])
    counts = np.ones((1 + RESAMPLES, items))
    for row in counts[1:]:
        row[:] = np.bincount(draw.randint(items, size=items, dtype=np.int64), minlength=items)
    return counts


def stream_of(*purpose: object) -> int:
    """Things that are resampled for the same purpose are drawn alike, and so are paired."""
    return zlib.crc32(repr(purpose).encode())


def interval(resampled: Floats) -> Interval:
    """The middle 95%. Undefined resamples count as lowest, as forgetting's are in the limit."""
    ordered = np.sort(np.where(np.isnan(resampled), -np.inf, resampled))
    tail = len(ordered) // 40
    low, high = defined(ordered[tail]), defined(ordered[-1 - tail])
    return None if low is None or high is None else (low, high)
