"""The matrices R to a result's continual scores."""

from collections.abc import Callable, Mapping

import msgspec
import numpy as np

from cicbench.metrics import continual
from cicbench.metrics.bootstrap import Interval, Resamples, interval
from cicbench.metrics.description import Description
from cicbench.metrics.ngrams import Floats
from cicbench.metrics.pooling import ByMetric, defined

Matrix = list[list[float | None]]


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    """A result's continual scores. None is undefined."""

    final: ByMetric
    """By metric, the mean over the tasks after the last one."""
    learning: ByMetric
    """By metric, the mean over the tasks when each was just learned."""
    backward_transfer: ByMetric
    """By metric, the mean change from just learned to final, over all tasks but the last."""
    zero_shot: ByMetric
    """By metric, the mean over the tasks just before each was learned."""
    mean_over_stages: ByMetric = {}
    """By metric, the mean over the stages of the mean over the tasks learned by then."""
    forgetting: float | None
    """In BLEU-4, the share that all tasks but the last have lost between them, in per cent."""
    forgetting_by_task: list[float | None]
    """In BLEU-4, for each task but the last."""
    forgetting_by_metric: ByMetric = {}
    """The same as `forgetting`, in each metric."""
    forgetting_formula: str = continual.FORGETTING_FORMULA
    """Libraries define forgetting in different ways, so a result names its own."""
    intervals: dict[str, Interval]
    """95%, for each metric's final score, and for `forgetting`."""
    forgetting_intervals: dict[str, Interval] = {}
    """95%, for `forgetting_by_metric`."""


def summarise(
    metrics: Mapping[str, Description],
    scores: Mapping[str, Matrix],
    resamples: Mapping[str, Resamples],
) -> Summary:
    def by_metric(formula: Callable[[Floats], Floats]) -> ByMetric:
        return {key: defined(formula(np.array(scores[key], float))) for key in metrics}

    lost = {
        key: continual.forgetting(
            np.array(scores[key], float),
            resamples[key].final,
            resamples[key].baseline,
            metric.higher_is_better,
        )
        for key, metric in metrics.items()
    }
    forgetting = {key: each.mean for key, each in lost.items()}
    return Summary(
        final=by_metric(continual.final_score),
        learning=by_metric(continual.learning_score),
        backward_transfer=by_metric(continual.backward_transfer),
        zero_shot=by_metric(continual.zero_shot_score),
        mean_over_stages=by_metric(continual.mean_over_stages),
        forgetting=defined(forgetting["bleu4"][0]),
        forgetting_by_task=[defined(each) for each in lost["bleu4"].by_task[0]],
        forgetting_by_metric={key: defined(each[0]) for key, each in forgetting.items()},
        intervals={key: interval(continual.over_tasks(resamples[key].final[1:])) for key in metrics}
        | {"forgetting": interval(forgetting["bleu4"][1:])},
        forgetting_intervals={key: interval(each[1:]) for key, each in forgetting.items()},
    )
