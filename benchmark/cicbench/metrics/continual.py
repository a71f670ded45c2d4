"""The continual scores of a matrix R, where R[i][j] is the score on task j after learning task i.

A matrix may have leading axes, such as one of resamples. NaN marks what is missing or undefined.
"""

import numpy as np

from cicbench.metrics.ngrams import Floats

UNDEFINED_FORGETTING = (
    "Forgetting is undefined with one task or a missing stage, and if a task had no 4-gram match "
    "when just learned."
)
FORGETTING_FORMULA = "100 × (1 − final BLEU-4 / BLEU-4 when just learned)"


def final_score(matrix: Floats) -> Floats:
    """The mean over j of R[T][j]."""
    return over_tasks(matrix[..., -1, :])


def learning_score(matrix: Floats) -> Floats:
    """The mean over j of R[j][j]."""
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
    """The mean over i of the mean of R[i][j] for j ≤ i."""
    return over_tasks(means_so_far(matrix))


def forgetting(final: Floats, baseline: Floats, higher_is_better: bool = True) -> Floats:
    """100 × (1 − R[T][j] / R[j][j]) for each j < T (Del Chiaro et al., 2020).

    `baseline` has R[j][j], or NaN where that is too low to divide by. If lower is better, the
    sign is turned, so that a positive number is always a loss.
    """
    kept = final[..., :-1] / baseline[..., :-1]
    return 100 * (1 - kept if higher_is_better else kept - 1)


def _just_learned(matrix: Floats) -> Floats:
    return np.diagonal(matrix, axis1=-2, axis2=-1)


def over_tasks(values: Floats) -> Floats:
    """The mean over the last axis. Undefined if there is no value, or if any one is undefined."""
    if values.shape[-1] == 0:
        return np.full(values.shape[:-1], np.nan)
    return np.asarray(values.mean(axis=-1))
