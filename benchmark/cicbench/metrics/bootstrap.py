"""Seeded bootstrap intervals."""

import zlib
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from cicbench.metrics.ngrams import Floats, Statistics
from cicbench.metrics.pooling import defined, pool_weighted

RESAMPLES = 1000
_SEED = 0

Interval = tuple[float, float] | None
Cells = Mapping[tuple[int, int], Statistics]
"""The images' statistics of each R[i][j] that was scored, by (i, j)."""


def matrices(cells: Cells, tasks: int) -> Statistics:
    """Each metric's R as (1 + RESAMPLES, tasks, tasks): first as scored, then in each resample.

    A resample draws each task's images once, for all stages and all entries, so that differences
    between them are paired.
    """
    stacks: Statistics = {}
    for (stage, task), statistics in sorted(cells.items(), key=lambda cell: cell[0][1]):
        drawn = weights(task, len(statistics["length"]))
        for metric, scores in pool_weighted(statistics, drawn).items():
            if metric not in stacks:
                stacks[metric] = np.full((1 + RESAMPLES, tasks, tasks), np.nan)
            stacks[metric][:, stage, task] = scores
    return stacks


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
