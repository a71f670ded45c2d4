"""Running metrics: per-image statistics first, and the score from their sums second."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from cicbench.errors import CicbenchError, counted
from cicbench.metrics.metric import Hypotheses, Metric, References
from cicbench.metrics.ngrams import Floats, Statistics
from cicbench.plugins import is_outside, reference_to

ByMetric = dict[str, float | None]
"""A score for each metric's key. None is undefined, or not scored."""

_IMAGES_HINT = "Return a list with one number for each image."
_POOL_HINT = "Each sum is an array with a value for each resample, so use NumPy's functions."


def statistics_of(
    hypotheses: Hypotheses, references: References, metrics: Iterable[Metric]
) -> Statistics:
    """Compute the per-image statistics of metrics that have been started."""
    ids, columns = hypotheses.image_ids, {}
    for metric in metrics:
        given = metric.statistics(hypotheses, references)
        named = given if isinstance(given, Mapping) and given else {metric.key: given}
        for name, values in named.items():
            column = _numbers(values, len(ids), metric, "statistics")
            if not (np.isfinite(column).all() or np.isnan(column).all()):
                first = int(np.isfinite(column).argmin())
                raise CicbenchError(
                    f"{_fault(metric, 'statistics')} {column[first]} for image {ids[first]}. Give "
                    "every image a finite number. To leave some out of the score, count the others "
                    "in a second statistic."
                )
            columns[f"{_prefix(metric)}{name}"] = column
    return columns


def pool(statistics: Statistics, metrics: Iterable[Metric]) -> ByMetric:
    """Compute these metrics' scores over all the images. None is undefined."""
    sums = {name: column.sum(keepdims=True) for name, column in statistics.items()}
    images = len(next(iter(statistics.values())))
    return {metric.key: defined(pooled(metric, sums, images)[0]) for metric in metrics}


def defined(value: float | Floats) -> float | None:
    """Convert NaN, which marks an undefined value in arrays, to None."""
    return float(value) if math.isfinite(value) else None


@contextmanager
def started(metrics: Sequence[Metric]) -> Iterator[None]:
    with ExitStack() as stack:
        for metric in metrics:
            metric.check()
            metric.start()
            stack.callback(metric.stop)
        yield


def pooled(metric: Metric, sums: Statistics, images: int, method: str = "pool") -> Floats:
    """Call `pool` or `is_baseline` with the sums of stored statistics. NaN is undefined."""
    count = len(next(iter(sums.values())))
    if prefix := _prefix(metric):  # a user's code gets copies, and only of its own statistics
        sums = {k.removeprefix(prefix): v.copy() for k, v in sums.items() if k.startswith(prefix)}
    with np.errstate(all="ignore"):
        scores = _numbers(getattr(metric, method)(sums, images), count, metric, method)
    return np.where(np.isfinite(scores), scores, np.nan)


def _prefix(metric: Metric) -> str:
    """A user's statistics are stored as `key.name`, so that they can have any names."""
    return f"{metric.key}." if is_outside(type(metric)) else ""


def _fault(metric: Metric, method: str) -> str:
    return f"The metric {reference_to(type(metric), {})}: `{method}` gave"


def _numbers(values: Any, count: int, metric: Metric, method: str) -> Floats:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.shape != (count,):
        found = f"{type(values).__name__} of shape {array.shape} and type {array.dtype}"
        raise CicbenchError(
            f"{_fault(metric, method)} a {found}, in place of {counted(count, 'number')}. "
            + (_IMAGES_HINT if method == "statistics" else _POOL_HINT)
        )
    return array.astype(np.float64)
