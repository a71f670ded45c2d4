"""Predicting an image's task from its frozen pooled features, by linear discriminant analysis.

With it, a learner that has task-specific tensors needs no task identity. No example is kept:
each task adds its mean to a list, and its scatter to one running matrix.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

SHRINKAGE = 0.5


def with_task(statistics: Mapping[str, Tensor], pooled: Tensor) -> dict[str, Tensor]:
    """Add the pooled features of one more task's training images to the statistics."""
    pooled = pooled.double()
    mean = pooled.mean(0, keepdim=True)
    scatter = (pooled - mean).T @ (pooled - mean)
    if not statistics:
        return {"means": mean, "scatter": scatter}
    return {
        "means": torch.cat([statistics["means"], mean]),
        "scatter": statistics["scatter"] + scatter,
    }


def fit(statistics: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Compute the `weight` and `bias` of each task's discriminant, with equal priors.

    The covariance is (1 − s)·Σ + s·mean(diag Σ)·I. With equal priors its scale changes no choice,
    so Σ is scaled to a mean variance of 1.
    """
    means, scatter = statistics["means"], statistics["scatter"]
    sigma = scatter / (scatter.diagonal().mean().item() or 1)
    covariance = (1 - SHRINKAGE) * sigma + SHRINKAGE * torch.eye(len(sigma))
    weight = torch.linalg.solve(covariance, means.T).T
    return {"weight": weight, "bias": -(weight * means).sum(1) / 2}


def route(router: Mapping[str, Tensor], pooled: Tensor) -> Tensor:
    """Return the index of each image's most likely task."""
    return (pooled.double() @ router["weight"].T + router["bias"]).argmax(1)
