"""The matrices R to a result's continual scores."""

from collections.abc import Callable

import msgspec

from cicbench.metrics import continual
from cicbench.metrics.bootstrap import Interval, interval
from cicbench.metrics.ngrams import Floats, Statistics
from cicbench.metrics.pooling import METRICS, Scores, defined


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    """None is undefined. The first four are by metric."""

    final: Scores
    learning: Scores
    backward_transfer: Scores
    zero_shot: Scores
    forgetting: float | None
    """The mean over all tasks but the last, in per cent."""
    forgetting_by_task: list[float | None]
    forgetting_formula: str = continual.FORGETTING_FORMULA
    intervals: dict[str, Interval]
    """95%, for final `bleu4`, final `cider` and `forgetting`."""


def summarise(matrices: Statistics) -> Summary:
    """`matrices` are those of `bootstrap.matrices`: as scored, then in each resample."""

    def by_metric(formula: Callable[[Floats], Floats]) -> Scores:
        return {
            metric: defined(formula(matrices[metric][0])) if metric in matrices else None
            for metric in METRICS
        }

    bleu4, baseline = matrices["bleu4"], matrices["bleu4_baseline"]
    forgetting = continual.mean_forgetting(bleu4, baseline)
    return Summary(
        final=by_metric(continual.final_score),
        learning=by_metric(continual.learning_score),
        backward_transfer=by_metric(continual.backward_transfer),
        zero_shot=by_metric(continual.zero_shot_score),
        forgetting=defined(forgetting[0]),
        forgetting_by_task=[defined(each) for each in continual.forgetting(bleu4[0], baseline[0])],
        intervals={
            "bleu4": interval(continual.final_score(bleu4[1:])),
            "cider": interval(continual.final_score(matrices["cider"][1:])),
            "forgetting": interval(forgetting[1:]),
        },
    )
