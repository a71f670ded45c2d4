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
    metrics: Sequence[Metric], entry: Cells, floor: Cells, tasks: int, count: int = RESAMPLES
) -> dict[str, Resamples]:
    """Score each metric in `count` resamples of the images.

    A resample draws each task's images once, for all stages and all entries, so that differences
    between them are paired.
    """
    found = {m.key: Resamples(*np.full((3, 1 + count, tasks), np.nan)) for m in metrics}
    for task in range(tasks):
        cells = entry.get((tasks - 1, task)), entry.get((task, task)), floor.get((task, task))
        for part, statistics in zip(Resamples._fields, cells, strict=True):
            if statistics is None:
                continue
            sums, images = _sums(statistics, task, count)
            for metric in metrics:
                scores = pooled(metric, sums, images)
                if part == "baseline":
                    scores[pooled(metric, sums, images, "is_baseline") == 0] = np.nan
                getattr(found[metric.key], part)[:, task] = scores
    return found


def resample_stages(
    stages: Floats, ends: Resamples, metric: Metric | None, cells: Cells
) -> tuple[Floats, Floats]:
    """Resample the scores before any task and after each, as (1 + resamples, 1 + tasks, tasks).

    A compact result has statistics only for a task's two `ends`: when just learned, and final. So
    has a user's metric, for which `metric` is None. Any other cell then deviates from its score
    as the more variable end does: in step with it, or independently for the stage before any task.

    Also return `stages` with NaN in those cells. They cannot be paired with another entry's.
    """
    count, tasks = len(ends.final) - 1, np.arange(stages.shape[1])
    final, learned = ends.final - ends.final[0], ends.baseline - ends.baseline[0]
    measured = np.full((1 + count, *stages.shape), np.nan)
    measured[:, 1 + tasks, tasks], measured[:, -1] = learned, final
    for (stage, task), statistics in cells.items():
        if metric and (stage < 0 or task <= stage + 1):  # no score reads a later task
            scores = pooled(metric, *_sums(statistics, task, count))
            measured[:, 1 + stage, task] = scores - scores[0]
    final, learned = measured[:, -1], measured[:, 1 + tasks, tasks]
    wider = np.where(learned.std(axis=0) > final.std(axis=0), learned, final)
    assumed = np.repeat(wider[:, None], len(stages), axis=1)
    assumed[1:, 0] = np.roll(wider[1:], 1, axis=0)
    return stages + np.where(np.isnan(measured[0]), assumed, measured), stages + measured[0]


def _sums(statistics: Statistics, task: int, count: int) -> tuple[Statistics, int]:
    """Sum a cell's statistics in each resample, and count its images."""
    table = np.array(list(statistics.values()))
    images = table.shape[1]
    return dict(zip(statistics, table @ weights(task, images, count).T, strict=True)), images


@lru_cache(maxsize=16)
def weights(stream: int, items: int, count: int = RESAMPLES) -> Floats:
    """How often each item counts: once in the first row, and then as each resample drew it."""
    # NumPy keeps RandomState's stream the same for ever, unlike Generator's.
    rng = np.random.RandomState([_SEED, stream])
    counts = np.ones((1 + count, items))
    for row, drawn in enumerate(rng.randint(items, size=(count, items), dtype=np.int32), start=1):
        counts[row] = np.bincount(drawn, minlength=items)
    return counts


def stream_of(*purpose: object) -> int:
    """Derive a random stream from a purpose, so that resamples with one purpose are paired."""
    return zlib.crc32(repr(purpose).encode())


def interval(resampled: Floats) -> Interval:
    """The middle 95%. Undefined resamples count as lowest, as forgetting's are in the limit."""
    ordered = np.sort(np.where(np.isnan(resampled), -np.inf, resampled))
    tail = len(ordered) // 40
    low, high = defined(ordered[tail]), defined(ordered[-1 - tail])
    return None if low is None or high is None else (low, high)
