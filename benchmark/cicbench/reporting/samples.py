"""The few images whose captions a board's page shows, stage by stage."""

import math
from typing import NamedTuple

import numpy as np

from cicbench.features.image_folders import Folders, paths_of
from cicbench.io.images import open_image
from cicbench.reporting.board import Board
from cicbench.splits.benchmark import Benchmark
from cicbench.splits.recipe import BEFORE_NAME
from cicbench.ui.templating import photograph_address

_MOST_TASKS = 10
_MOST_STAGES = 4
_LONGEST_SIDE = 400


class Sample(NamedTuple):
    task: str
    image_id: str
    stages: list[str]
    """From the one in which the task is learned to the last."""
    captions: list[list[str | None]]
    """For each row of the board, its first seed's caption in each stage, or None if it has none."""
    before: list[str | None]
    """For each row, its caption before any task."""
    floor: str
    photograph: str = ""
    reference: str = ""


def samples_of(board: Board) -> list[Sample]:
    tasks, firsts = board.common.tasks, [row.seeds[0].samples for row in board.rows]
    samples = []
    for index in range(0, len(tasks), math.ceil(len(tasks) / _MOST_TASKS)):
        task = tasks[index]
        places = np.linspace(index, len(tasks) - 1, _MOST_STAGES).round().astype(int)
        stages = [tasks[place] for place in sorted(set(places))]
        for image_id in sorted({key[2] for found in firsts for key in found if key[1] == task}):
            captions = [[found.get((s, task, image_id)) for s in stages] for found in firsts]
            before = [found.get((BEFORE_NAME, task, image_id)) for found in firsts]
            if any(text is not None for own in captions for text in own):
                floor = board.common.floor.captions[index]
                samples.append(Sample(task, image_id, stages, captions, before, floor))
    return samples


def illustrated(
    samples: list[Sample], bench: Benchmark, split: str, images: Folders
) -> list[Sample]:
    """Add each sample's photograph, and its first reference caption."""
    paths = paths_of(bench, [sample.image_id for sample in samples], images)
    return [
        sample._replace(
            photograph=photograph_address(open_image(path), _LONGEST_SIDE),
            reference=bench[sample.task].reference_texts(split)[sample.image_id][0],
        )
        for sample, path in zip(samples, paths, strict=True)
    ]
