"""The image files that some metrics need."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from cicbench.features.images import Folders, find_images
from cicbench.metrics.metric import Metric
from cicbench.metrics.registry import needs_images
from cicbench.splits.benchmark import Task


def image_paths(
    tasks: Iterable[Task], split: str, metrics: Iterable[Metric], folders: Folders | None
) -> dict[str, Path]:
    """Give these tasks' files by image id, or none if no metric needs them."""
    if not needs_images(metrics, folders) or not folders:
        return {}
    tasks = list(tasks)
    images = pd.concat([task.images(split) for task in tasks])
    every_name = tasks[0].benchmark.images()["file_name"]
    paths = find_images(images["file_name"], folders, among=every_name)
    return dict(zip(images["image_id"], paths, strict=True))
