"""Images' statistics to a corpus's scores."""

import math
from collections.abc import Iterable

from cicbench.metrics.calls import pooled, statistics_of
from cicbench.metrics.inputs import Hypotheses, References
from cicbench.metrics.metric import Metric
from cicbench.metrics.ngrams import Floats, Statistics
from cicbench.metrics.registry import ALWAYS_SCORED, BUILT_IN, COCO_KEYS

Scores = dict[str, float | None]
"""By metric. None is undefined, or not scored."""

DEFAULT_METRICS = tuple(BUILT_IN[key] for key in ALWAYS_SCORED)


def measure(
    hypotheses: Hypotheses, references: References, metrics: Iterable[Metric] = DEFAULT_METRICS
) -> Statistics:
    """Give each image's statistics for all of these metrics, which have been started."""
    return {
        name: column
        for metric in metrics
        for name, column in statistics_of(metric, hypotheses, references).items()
    }


def pool(statistics: Statistics, metrics: Iterable[Metric] = DEFAULT_METRICS) -> Scores:
    """Give these metrics' scores, and None for the rest of the COCO caption server's."""
    sums = {name: column.sum(keepdims=True) for name, column in statistics.items()}
    images = len(next(iter(statistics.values())))
    scores = {metric.key: defined(pooled(metric, sums, images)[0]) for metric in metrics}
    return dict.fromkeys(COCO_KEYS) | scores


def defined(value: float | Floats) -> float | None:
    """Arithmetic marks what is undefined with NaN; files and users get None."""
    return float(value) if math.isfinite(value) else None
