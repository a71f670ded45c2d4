"""The image files that some metrics need."""

from collections.abc import Iterable
from pathlib import Path

from cicbench.features.image_folders import Folders, paths_of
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
    image_ids = [key for task in tasks for key in task.images(split)["image_id"]]
    return dict(zip(image_ids, paths_of(tasks[0].benchmark, image_ids, folders), strict=True))
