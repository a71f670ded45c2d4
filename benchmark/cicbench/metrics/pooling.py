"""Running metrics: each image's statistics first, and their pooled score second.

A fault in a metric's method becomes an error that names it, and never a wrong score.
"""

import inspect
import math
import traceback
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

_IMAGES_HINT = " Give a list with one number for each image."
_POOL_HINT = " Each sum is an array with a value for each resample, so use NumPy's functions."


def statistics_of(
    hypotheses: Hypotheses, references: References, metrics: Iterable[Metric]
) -> Statistics:
    """Give each image's statistics for all of these metrics, which have been started."""
    return {
        name: column
        for metric in metrics
        for name, column in _columns_of(metric, hypotheses, references).items()
    }


def pool(statistics: Statistics, metrics: Iterable[Metric]) -> ByMetric:
    """Give these metrics' scores over all the images. None is undefined."""
    sums = {name: column.sum(keepdims=True) for name, column in statistics.items()}
    images = len(next(iter(statistics.values())))
    return {metric.key: defined(pooled(metric, sums, images)[0]) for metric in metrics}


def defined(value: float | Floats) -> float | None:
    """Arithmetic marks what is undefined with NaN; files and users get None."""
    return float(value) if math.isfinite(value) else None


@contextmanager
def blaming(kind: type[Metric], method: str, hint: str = "") -> Iterator[None]:
    """Turn an exception into an error that names the metric, and the line in its own file."""
    try:
        yield
    except CicbenchError:
        raise
    except Exception as error:
        own = getattr(inspect.getmodule(kind), "__file__", None)
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == own]
        place = f" ({own}, line {frames[-1].lineno})" if frames else ""
        raise CicbenchError(
            f"The metric {reference_to(kind, {})} failed in `{method}`{place}: "
            f"{type(error).__name__}: {str(error).rstrip('.')}.{hint} Fix it, or leave it out."
        ) from error


def check(metric: Metric) -> None:
    with blaming(type(metric), "check"):
        metric.check()


@contextmanager
def started(metrics: Sequence[Metric]) -> Iterator[None]:
    with ExitStack() as stack:
        for metric in metrics:
            check(metric)
            with blaming(type(metric), "start"):
                metric.start()
            stack.callback(metric.stop)
        yield


def _columns_of(metric: Metric, hypotheses: Hypotheses, references: References) -> Statistics:
    """Give a metric's numbers for each image, under the names that they are stored by."""
    ids, fault = hypotheses.image_ids, _fault(metric, "statistics")
    with blaming(type(metric), "statistics"):
        given = metric.statistics(hypotheses, references)
        named = given if isinstance(given, Mapping) and given else {metric.key: given}
        columns = {
            f"{_prefix(metric)}{name}": _numbers(values, len(ids), fault, _IMAGES_HINT)
            for name, values in named.items()
        }
    for column in columns.values():
        if not (np.isfinite(column).all() or np.isnan(column).all()):
            first = int(np.isfinite(column).argmin())
            raise CicbenchError(
                f"{fault} {column[first]} for image {ids[first]}. Give every image a finite "
                "number. To leave some out of the score, count the others in a second statistic."
            )
    return columns


def pooled(metric: Metric, sums: Statistics, images: int, method: str = "pool") -> Floats:
    """Call `pool` or `is_baseline` with the sums of stored statistics. NaN is undefined."""
    prefix, count = _prefix(metric), len(next(iter(sums.values())))
    own = {k.removeprefix(prefix): each.copy() for k, each in sums.items() if k.startswith(prefix)}
    with blaming(type(metric), method, _POOL_HINT), np.errstate(all="ignore"):
        given = getattr(metric, method)(own, images)
        scores = _numbers(given, count, _fault(metric, method), _POOL_HINT)
    return np.where(np.isfinite(scores), scores, np.nan)


def _prefix(metric: Metric) -> str:
    """A user's statistics are stored as `key.name`, so that they can have any names."""
    return f"{metric.key}." if is_outside(type(metric)) else ""


def _fault(metric: Metric, method: str) -> str:
    return f"The metric {reference_to(type(metric), {})}: `{method}` gave"


def _numbers(values: Any, count: int, fault: str, hint: str) -> Floats:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.shape != (count,):
        found = f"{type(values).__name__} of shape {array.shape} and type {array.dtype}"
        raise CicbenchError(f"{fault} a {found}, in place of {counted(count, 'number')}.{hint}")
    return array.astype(np.float64)
