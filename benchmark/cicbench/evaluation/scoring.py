"""An entry's captions to its Result."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cicbench.evaluation.declaration import DECLARATION_FILE, Declaration
from cicbench.evaluation.floor import floor_caption
from cicbench.evaluation.forgotten import Forgotten, what_was_forgotten
from cicbench.evaluation.history import History
from cicbench.evaluation.result import FLOOR_NAME, Floor, Result, Source, TaskScores, Track
from cicbench.evaluation.scorer import TaskScorer, scorer_of
from cicbench.evaluation.signature import benchmark_signature
from cicbench.evaluation.stages import BEFORE, Stages, stage_name
from cicbench.evaluation.summary import summarise
from cicbench.metrics import bootstrap
from cicbench.metrics.bootstrap import Cells
from cicbench.metrics.meteor import Meteor
from cicbench.metrics.ngrams import Statistics
from cicbench.metrics.pooling import METRICS, defined, pool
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


def score_entry(bench: Benchmark, split: str, entry: Entry | None, meteor: Meteor | None) -> Result:
    """With no entry, the floor itself is the entry."""
    scorers = [scorer_of(task, split) for task in bench]
    blind = [floor_caption(task) for task in bench]
    entry = entry or _floor_entry(scorers, blind)
    texts = {
        (stage, task): [captions[image_id] for image_id in scorer.image_ids]
        for stage, captions in sorted(entry.stages.items())
        for task, scorer in enumerate(scorers)
        if scorer.image_ids[0] in captions
    }
    cells = {cell: scorers[cell[1]].statistics(texts[cell], meteor) for cell in texts}
    floor_cells = {
        (task, task): scorer.statistics([blind[task]] * len(scorer.image_ids), meteor)
        for task, scorer in enumerate(scorers)
    }

    def rows(cell: tuple[int, int], **columns: object) -> pd.DataFrame:
        stage, task = (stage_name(bench, index) for index in cell)
        keys = {"stage": stage, "task": task, "image_id": scorers[cell[1]].image_ids}
        return pd.DataFrame(keys | columns)

    statistics = [
        rows(cell, system=system, **columns)
        for system, scored in (("entry", cells), ("floor", floor_cells))
        for cell, columns in scored.items()
    ]
    before = {cell: cells.pop(cell) for cell in texts if cell[0] == BEFORE}
    matrices, floor = bootstrap.matrices(cells, len(bench)), _task_scores(floor_cells)
    track, reason = _track(bench, entry)
    return Result(
        name=entry.name,
        signature=_signature(bench, split, entry),
        benchmark=bench.name,
        membership=bench.membership,
        fingerprint=bench.fingerprint,
        split=split,
        source=entry.source,
        track=track,
        track_reason=reason,
        tasks=bench.task_names,
        scores={metric: _matrix(matrices, metric) for metric in METRICS},
        summary=summarise(matrices),
        floor=Floor(floor.scores, floor.mean, blind),
        before=_task_scores(before) if before else None,
        declaration=entry.declaration,
        forgotten=_forgotten(bench, scorers, entry.stages, cells),
        router_accuracy_by_task=entry.router_accuracy_by_task,
        captions=pd.concat([rows(cell, text=texts[cell]) for cell in texts], ignore_index=True),
        statistics=pd.concat(statistics, ignore_index=True),
        history=entry.history,
    )


def _signature(bench: Benchmark, split: str, entry: Entry) -> str:
    fields = {"decoding": entry.decoding or "undeclared"}
    if not entry.task_identity:
        fields["task_identity"] = "no"
    if entry.declaration and entry.declaration.pretraining_saw_images:
        fields["saw_images"] = "yes"
    return benchmark_signature(bench, split, **fields)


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


def _matrix(matrices: Statistics, metric: str) -> list[list[float | None]]:
    unscored = np.full_like(matrices["bleu4"][0], np.nan)
    matrix = matrices[metric][0] if metric in matrices else unscored
    return [[defined(score) for score in row] for row in matrix]


def _task_scores(cells: Cells) -> TaskScores:
    by_task = [pool(statistics) for statistics in cells.values()]
    scores = {metric: [task[metric] for task in by_task] for metric in METRICS}
    means = {metric: defined(np.array(scores[metric], float).mean()) for metric in METRICS}
    return TaskScores(scores, means)


def _forgotten(
    bench: Benchmark, scorers: list[TaskScorer], stages: Stages, cells: Cells
) -> dict[str, Forgotten]:
    last = len(bench) - 1
    return {
        bench[task].name: what_was_forgotten(
            scorers[task],
            stages[task],
            stages[last],
            cells[task, task]["cider"],
            cells[last, task]["cider"],
        )
        for task in range(last)
        if task in stages and last in stages
    }


def _track(bench: Benchmark, entry: Entry) -> tuple[Track, str]:
    declaration = entry.declaration
    if declaration is None:
        return "unranked", f"it has no {DECLARATION_FILE}"
    if declaration.role != "entry":
        return "unranked", f"it is a {declaration.role}"
    if absent := [task.name for task in bench if task.index not in entry.stages]:
        return "unranked", f"it lacks the stage after {', '.join(absent)}"
    if entry.stages.get(BEFORE) == entry.stages[len(bench) - 1]:
        return "unranked", "it ends with the captions that it had before any task"
    if wanted := declaration.reasons_for_open_track():
        return "open", f"the reference track needs {', '.join(wanted)}"
    return "memory" if declaration.memory else "reference", ""
