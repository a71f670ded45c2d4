"""The sample captions that a board's page shows, stage by stage."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from cicbench.features.image_folders import Folders, paths_of
from cicbench.images import open_image
from cicbench.splits.benchmark import Benchmark
from cicbench.splits.recipe import BEFORE_NAME
from cicbench.statistics.scores import Scores
from cicbench.ui.templating import photograph_address

_MOST_TASKS, _MOST_STAGES, _LONGEST_SIDE = 10, 4, 400


def samples_of(scores: Scores, bench: Benchmark | None, images: Folders | None) -> Iterator[Any]:
    """Yield images with each entry's captions, from its first seed in the first task order.

    With the benchmark, each also has its file's name. With the images too, it has its photograph
    and a reference caption.
    """
    firsts = [entry.runs[0].samples for entry in scores.in_order(scores.orders[0]).entries]
    tasks, split = scores.tasks, scores.common.split
    for index in range(0, len(tasks), math.ceil(len(tasks) / _MOST_TASKS)):
        task, places = tasks[index], np.linspace(index, len(tasks) - 1, _MOST_STAGES).round()
        stages = [tasks[int(place)] for place in sorted(set(places))]
        for key in sorted({i for own in firsts for s, t, i in own if t == task and s in stages}):
            sample: dict[str, object] = {"task": task, "image_id": key, "stages": stages}
            sample["captions"] = [[own.get((s, task, key)) for s in stages] for own in firsts]
            sample["before"] = [own.get((BEFORE_NAME, task, key)) for own in firsts]
            sample["floor"] = scores.common.floor.captions[index]
            if bench:
                sample["file"] = bench[task].images(split).set_index("image_id")["file_name"][key]
            if bench and images:
                (path,) = paths_of(bench, [key], images)
                sample["photograph"] = photograph_address(open_image(path), _LONGEST_SIDE)
                sample["reference"] = bench[task].reference_texts(split)[key][0]
            yield sample
