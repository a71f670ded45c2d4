"""An entry's captions to each image's statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cicbench.errors import CicbenchError, some
from cicbench.learners.history import History
from cicbench.metrics.metric import Metric
from cicbench.scoring.declaration import Declaration
from cicbench.scoring.floor import floor_caption
from cicbench.scoring.result import FLOOR_NAME, Source
from cicbench.scoring.scorer import TaskScorer, scorer_of
from cicbench.scoring.stages import Stages, stage_name
from cicbench.splits.benchmark import Benchmark


@dataclass(frozen=True)
class Entry:
    """A submission as captions. A stage has all of a task's images, or none."""

    name: str
    source: Source
    stages: Stages
    decoding: str
    declaration: Declaration | None = None
    history: History | None = None
    task_identity: bool = True
    router_accuracy_by_task: list[float] | None = None
    limit: int | None = None


class Measured(NamedTuple):
    """An entry and the floor, with these metrics' numbers for each of their captions."""

    bench: Benchmark
    split: str
    entry: Entry
    metrics: Sequence[Metric]
    floor_captions: list[str]
    captions: pd.DataFrame
    statistics: pd.DataFrame


def measure_entry(
    bench: Benchmark,
    split: str,
    entry: Entry | None,
    metrics: Sequence[Metric],
    image_paths: Mapping[str, Path],
) -> Measured:
    """The metrics have been started. With no entry, the floor itself is the entry."""
    scorers = [scorer_of(task, split, entry.limit if entry else None) for task in bench]
    blind = [floor_caption(task) for task in bench]
    entry = entry or _floor_entry(scorers, blind)
    texts = {
        (stage, task): [captions[image_id] for image_id in scorer.image_ids]
        for stage, captions in sorted(entry.stages.items())
        for task, scorer in enumerate(scorers)
        if scorer.image_ids[0] in captions
    }
    floor = {(j, j): [blind[j]] * len(scorer.image_ids) for j, scorer in enumerate(scorers)}

    def rows(cell: tuple[int, int], columns: Mapping[str, object]) -> pd.DataFrame:
        stage, task = (stage_name(bench, index) for index in cell)
        keys = {"stage": stage, "task": task, "image_id": scorers[cell[1]].image_ids}
        return pd.DataFrame({**keys, **columns})

    statistics = [
        rows(cell, {"system": system, **scorers[cell[1]].statistics(given, metrics, image_paths)})
        for system, cells in (("entry", texts), ("floor", floor))
        for cell, given in cells.items()
    ]
    if odd := {str(name) for part in statistics for name in set(part) ^ set(statistics[0])}:
        raise CicbenchError(
            f"Only some tasks or stages were given the statistics {some(sorted(odd))}. Make the "
            "metric's `statistics` give the same names every time."
        )
    captions = [rows(cell, {"text": given}) for cell, given in texts.items()]
    tables = (pd.concat(parts, ignore_index=True) for parts in (captions, statistics))
    return Measured(bench, split, entry, metrics, blind, *tables)


def _floor_entry(scorers: list[TaskScorer], blind: list[str]) -> Entry:
    stages = {
        stage: {
            image_id: blind[min(task, stage)]
            for task, scorer in enumerate(scorers)
            for image_id in scorer.image_ids
        }
        for stage in range(len(scorers))
    }
    declaration = Declaration(name=FLOOR_NAME, role="check", task_identity=True, old_data=False)
    return Entry(FLOOR_NAME, "floor", stages, "none", declaration)
