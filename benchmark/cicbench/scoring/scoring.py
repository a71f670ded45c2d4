"""An entry's statistics to its Result."""

from collections.abc import Mapping, Sequence

import numpy as np

from cicbench.metrics.bootstrap import Cells, resample
from cicbench.metrics.description import Description, describe
from cicbench.metrics.metric import Metric
from cicbench.metrics.pooling import defined, pool
from cicbench.metrics.registry import in_order
from cicbench.scoring.forgotten import Forgotten, what_was_forgotten
from cicbench.scoring.measuring import Entry, Measured
from cicbench.scoring.rescoring import kept_keys
from cicbench.scoring.result import Floor, Result, TaskScores, resamples_of
from cicbench.scoring.scorer import scorer_of
from cicbench.scoring.signature import benchmark_signature, metric_fields
from cicbench.scoring.stages import BEFORE
from cicbench.scoring.statistics import cells_of, resamples_table
from cicbench.scoring.summary import Summary, summarise
from cicbench.scoring.tracks import IGNORES_IMAGES, Placing, declared_placing, ignores_images
from cicbench.splits.benchmark import Benchmark

_ByTask = dict[str, list[float | None]]


def result_of(measured: Measured, stored: Result | None = None, origin: object = None) -> Result:
    """Pool the statistics. A `stored` result of the same captions adds its other metrics."""
    bench, split, entry, metrics, blind, captions, statistics = measured
    tasks = range(len(bench))
    cells, floor_cells = (cells_of(statistics, bench.task_names, s) for s in ("entry", "floor"))
    described = {metric.key: describe(metric) for metric in metrics}
    stages = [_by_task(metrics, cells, [(stage, task) for task in tasks]) for stage in tasks]
    scores = {key: [stage[key] for stage in stages] for key in described}
    before = _by_task(metrics, cells, [(BEFORE, task) for task in tasks])
    floor = _by_task(metrics, floor_cells, [(task, task) for task in tasks])
    resamples = resample(metrics, cells, floor_cells, len(bench))

    if stored and (kept := kept_keys(stored, metrics)):
        resamples = resamples_of(stored, origin) | resamples
        for key in kept:
            described[key], scores[key] = stored.metrics[key], stored.scores[key]
            floor[key] = stored.floor.scores[key]
            before[key] = stored.before.scores[key] if stored.before else [None] * len(bench)
        columns = [name for name in stored.statistics if _is_kept(str(name), measured, kept)]
        statistics = statistics.join(stored.statistics[columns].reset_index(drop=True))

    described = {key: described[key] for key in in_order(described)}
    summary = summarise(described, scores, resamples)
    track, reason = _placing(bench, entry, summary)
    return Result(
        name=entry.name,
        signature=_signature(bench, split, entry, described),
        benchmark=bench.name,
        membership=bench.membership,
        fingerprint=bench.fingerprint,
        split=split,
        source=entry.source,
        track=track,
        track_reason=reason,
        tasks=bench.task_names,
        metrics=described,
        scores=scores,
        summary=summary,
        floor=Floor(floor, _means(floor), blind),
        before=TaskScores(before, _means(before)) if BEFORE in entry.stages else None,
        declaration=entry.declaration,
        forgotten=_forgotten(measured, cells),
        router_accuracy_by_task=entry.router_accuracy_by_task,
        limit=entry.limit,
        captions=captions,
        statistics=statistics,
        resamples=resamples_table(described, resamples),
        history=entry.history,
    )


def _by_task(metrics: Sequence[Metric], cells: Cells, wanted: list[tuple[int, int]]) -> _ByTask:
    pooled = [pool(cells[cell], metrics) if cell in cells else {} for cell in wanted]
    return {metric.key: [scores.get(metric.key) for scores in pooled] for metric in metrics}


def _means(by_task: _ByTask) -> dict[str, float | None]:
    return {key: defined(np.array(scores, float).mean()) for key, scores in by_task.items()}


def _is_kept(column: str, measured: Measured, kept: list[str]) -> bool:
    """A user's statistics are named `key.name`, and go if that metric is computed again."""
    key, is_a_users, _ = column.partition(".")
    return key in kept if is_a_users else column not in measured.statistics


def _signature(
    bench: Benchmark, split: str, entry: Entry, metrics: Mapping[str, Description]
) -> str:
    fields = {"decoding": entry.decoding or "undeclared"}
    if entry.limit:
        fields["limit"] = str(entry.limit)
    if not entry.task_identity:
        fields["task_identity"] = "no"
    if entry.declaration and entry.declaration.pretraining_saw_images:
        fields["saw_images"] = "yes"
    return benchmark_signature(bench, split, **fields) + metric_fields(metrics)


def _forgotten(measured: Measured, cells: Cells) -> dict[str, Forgotten]:
    bench, stages, last = measured.bench, measured.entry.stages, len(measured.bench) - 1
    return {
        bench[task].name: what_was_forgotten(
            scorer_of(bench[task], measured.split, measured.entry.limit),
            stages[task],
            stages[last],
            cells[task, task]["cider"],
            cells[last, task]["cider"],
        )
        for task in range(last)
        if task in stages and last in stages
    }


def _placing(bench: Benchmark, entry: Entry, summary: Summary) -> Placing:
    if entry.limit:
        return Placing("unranked", f"it is a quick look at {entry.limit} images of each task")
    declared = declared_placing(entry.declaration)
    if declared.track == "unranked":
        return declared
    if absent := [task.name for task in bench if task.index not in entry.stages]:
        return Placing("unranked", f"it lacks the stage after {', '.join(absent)}")
    if entry.stages.get(BEFORE) == entry.stages[len(bench) - 1]:
        return Placing("unranked", "it ends with the captions that it had before any task")
    return IGNORES_IMAGES if ignores_images([summary]) else declared
