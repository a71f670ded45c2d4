"""The metrics that a plan asks for, on validation and on test."""

from cicbench.errors import CicbenchError
from cicbench.metrics.description import describe
from cicbench.metrics.metric import Metric
from cicbench.metrics.pooling import check
from cicbench.metrics.registry import find_metrics
from cicbench.scoring.result import Record
from cicbench.sweep.plan import Plan


class PlanMetrics:
    """Test is scored in all of them, and validation only in the one that tuning goes by."""

    def __init__(self, plan: Plan, origin: object):
        try:
            asked = find_metrics([*plan.metrics, *["meteor"] * plan.meteor])
            by_key = {metric.key: metric for metric in asked}
            self.tuned: Metric = by_key.get(plan.tune_on) or find_metrics([plan.tune_on])[0]
            self._all = find_metrics([*asked, self.tuned])
        except CicbenchError as error:
            raise CicbenchError(f"{origin}, `metrics` or `tune_on`: {error}") from error
        self._images = plan.images

    def on(self, split: str) -> list[Metric]:
        return self._all if split == "test" else [self.tuned]

    def check(self) -> None:
        """Refuse now, not after hours of training, if a metric lacks something."""
        for metric in self._all:
            check(metric)
            if metric.needs_images and not self._images:
                raise CicbenchError(
                    f"The metric {metric.key} needs the image files. Give the plan `images`."
                )

    def arguments(self, split: str) -> dict[str, object]:
        """Give what `evaluate` needs to score a split."""
        metrics = self.on(split)
        return {
            "metrics": [describe(metric).code or metric.key for metric in metrics],
            "images": self._images if any(metric.needs_images for metric in metrics) else None,
        }

    def lacking(self, record: Record) -> list[str]:
        """Give the keys of those that a result lacks, or has in another version."""
        stored = {key: metric.signed for key, metric in record.metrics.items()}
        return [m.key for m in self.on(record.split) if stored.get(m.key) != describe(m).signed]
