"""The continual scores of a matrix R, where R[i][j] is the score on task j after learning task i.

A matrix may have leading axes, such as one of resamples. NaN marks what is missing or undefined.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cicbench.metrics.ngrams import Floats

FORGETTING_FORMULA = "100 × (1 − Σ final BLEU-4 / Σ BLEU-4 when just learned)"
_LEAST_BASELINE = 0.01  # as a share of the learning score


class Forgetting(NamedTuple):
    """In per cent, first as scored and then in each resample. A positive number is a loss."""

    by_task: Floats
    """100 × (1 − R[T][j] / R[j][j]) for each j < T (Del Chiaro et al., 2020)."""
    mean: Floats
    """100 × (1 − Σ R[T][j] / Σ R[j][j]) over j < T, which one weak task cannot swamp."""


def final_score(matrix: Floats) -> Floats:
    """The mean over j of R[T][j]."""
    return over_tasks(matrix[..., -1, :])


def learning_score(matrix: Floats) -> Floats:
    """The score on each task just after learning it: the mean over j of R[j][j]."""
    return over_tasks(_just_learned(matrix))


def backward_transfer(matrix: Floats) -> Floats:
    """The mean over j < T of R[T][j] − R[j][j]."""
    return over_tasks(matrix[..., -1, :-1] - _just_learned(matrix)[..., :-1])


def zero_shot_score(matrix: Floats) -> Floats:
    """The mean over j > first of R[j − 1][j]."""
    return over_tasks(np.diagonal(matrix, offset=1, axis1=-2, axis2=-1))


def means_so_far(matrix: Floats) -> Floats:
    """For each i, the mean of R[i][j] for j ≤ i."""
    stages = [over_tasks(matrix[..., stage, : stage + 1]) for stage in range(matrix.shape[-1])]
    return np.stack(stages, axis=-1)


def mean_over_stages(matrix: Floats) -> Floats:
    """The average incremental score: the mean over i of the mean of R[i][j] for j ≤ i."""
    return over_tasks(means_so_far(matrix))


def forward_transfer(matrix: Floats, before: Floats) -> Floats:
    """The mean over j > first of R[j − 1][j] minus task j's score before any training."""
    return zero_shot_score(matrix) - over_tasks(before[..., 1:])


OF_STAGES: dict[str, Callable[[Floats], Floats]] = {
    "learning_score": lambda stages: learning_score(stages[..., 1:, :]),
    "backward_transfer": lambda stages: backward_transfer(stages[..., 1:, :]),
    "mean_over_stages": lambda stages: mean_over_stages(stages[..., 1:, :]),
    "forward_transfer": lambda stages: forward_transfer(stages[..., 1:, :], stages[..., 0, :]),
}
"""The scores that are tested on resamples of R, whose first row is here that before any task."""


def forgetting(
    matrix: Floats, final: Floats, baseline: Floats, higher_is_better: bool = True
) -> Forgetting:
    """Compute the forgetting of a matrix, whose last row and diagonal are also given in resamples.

    `final` and `baseline` are those of `Resamples`. A task has no value of its own where its
    baseline is NaN, or under 1% of the learning score. It still counts in the mean.
    """
    # Where a resample has no baseline, the task scored 0 or less, but for BLEU's smoothing.
    stand_in = np.minimum(final, 0)
    stand_in[..., 0, :] = _just_learned(matrix)
    learned = np.where(np.isnan(baseline), stand_in, baseline)
    is_weak = (learned <= 0) | (learned < _LEAST_BASELINE * over_tasks(learned)[..., None])
    kept = final[..., :-1] / np.where(is_weak, np.nan, baseline)[..., :-1]
    total = learned[..., :-1].sum(axis=-1)
    is_defined = ~np.isnan(kept).all(axis=-1) & (total > 0)
    kept_in_all = final[..., :-1].sum(axis=-1) / np.where(is_defined, total, np.nan)
    shares = (1 - each if higher_is_better else each - 1 for each in (kept, kept_in_all))
    return Forgetting(*(100 * share for share in shares))


def _just_learned(matrix: Floats) -> Floats:
    return np.diagonal(matrix, axis1=-2, axis2=-1)


def over_tasks(values: Floats) -> Floats:
    """The mean over the last axis. Undefined if there is no value, or if any one is undefined."""
    if values.shape[-1] == 0:
        return np.full(values.shape[:-1], np.nan)
    return np.asarray(values.mean(axis=-1))
