"""A submission's captions to its result: each image's statistics first, and then the scores."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from msgspec.structs import replace

from cicbench.errors import CicbenchError, some
from cicbench.metrics.bootstrap import Cells, resample
from cicbench.metrics.description import Description, describe
from cicbench.metrics.metric import Metric
from cicbench.metrics.pooling import ByMetric, defined, pool
from cicbench.metrics.registry import BUILT_IN, PER_IMAGE, in_order
from cicbench.scoring.compact import compacted
from cicbench.scoring.floor import floor_caption
from cicbench.scoring.reference_set import ReferenceSet
from cicbench.scoring.result import (
    ROW_KEYS,
    Fall,
    Floor,
    Forgotten,
    Result,
    TaskScores,
    cells_of,
    has_same_rows,
    resamples_of,
)
from cicbench.scoring.signature import metric_fields
from cicbench.scoring.stages import BEFORE, stage_name
from cicbench.scoring.submission import Submission
from cicbench.scoring.summary import summarise
from cicbench.scoring.tracks import placed

_ByTask = dict[str, list[float | None]]

_BLEU_COUNTS = ["length", "matches1", "matches2", "matches3", "matches4"]
_FALLS_KEPT = 10


def statistics_table(
    submission: Submission, metrics: Sequence[Metric], image_paths: Mapping[str, Path]
) -> pd.DataFrame:
    """Return these started metrics' numbers for each caption of the entry, and of the floor."""
    scored, bench = submission.images, submission.images.bench
    floor = {
        (task.index, task.index): dict.fromkeys(image_ids, floor_caption(task))
        for task, image_ids in zip(bench, scored.by_task, strict=True)
    }
    parts = [
        pd.DataFrame(
            {
                "stage": stage_name(bench, stage),
                "task": bench.task_names[task],
                "image_id": list(captions),
                "system": system,
                **scored.references(task).statistics(captions, metrics, image_paths),
            }
        )
        for system, cells in (("entry", submission.cells()), ("floor", floor))
        for (stage, task), captions in cells.items()
    ]
    if odd := {str(name) for part in parts for name in set(part) ^ set(parts[0])}:
        raise CicbenchError(
            f"Only some tasks or stages were given the statistics {some(sorted(odd))}. Make the "
            "metric's `statistics` give the same names every time."
        )
    return pd.concat(parts, ignore_index=True)


def result_of(
    submission: Submission,
    metrics: Sequence[Metric],
    statistics: pd.DataFrame,
    image_paths: Mapping[str, Path],
) -> Result:
    """Pool the statistics. An earlier result of the same captions adds its other metrics."""
    scored, bench = submission.images, submission.images.bench
    tasks, earlier = range(len(bench)), submission.earlier
    cells, floor_cells = (cells_of(statistics, bench.task_names, s) for s in ("entry", "floor"))
    described = {metric.key: describe(metric) for metric in metrics}
    stages = [_by_task(metrics, cells, [(stage, task) for task in tasks]) for stage in tasks]
    scores = {key: [stage[key] for stage in stages] for key in described}
    before = _by_task(metrics, cells, [(BEFORE, task) for task in tasks])
    floor = _by_task(metrics, floor_cells, [(task, task) for task in tasks])
    whole = _whole(submission, metrics, statistics, image_paths)
    if submission.compact:
        statistics = compacted(statistics, bench.task_names)
        cells, floor_cells = (cells_of(statistics, bench.task_names, s) for s in ("entry", "floor"))
    resamples = resample(metrics, cells, floor_cells, len(bench))
    resamples = {key: each.as_scored(scores[key], floor[key]) for key, each in resamples.items()}

    if earlier and (kept := [key for key in earlier.metrics if key not in described]):
        stored = earlier.statistics
        stored = compacted(stored, earlier.tasks) if submission.compact else stored
        statistics = _with_kept(statistics, stored, kept, submission.origin)
        resamples = resamples_of(replace(earlier, statistics=stored), submission.origin) | resamples
        derivable = [BUILT_IN[key] for key in kept if key in PER_IMAGE]
        whole = _whole(submission, derivable, earlier.statistics, {}) | earlier.whole | whole
        for key in kept:
            described[key], scores[key] = earlier.metrics[key], earlier.scores[key]
            floor[key] = earlier.floor.scores[key]
            before[key] = earlier.before.scores[key] if earlier.before else [None] * len(bench)

    described = {key: described[key] for key in in_order(described)}
    own_resamples = {  # only a user's own code can compute these, so they are stored
        f"{key}.{part}": values.ravel()
        for key in described
        if key not in BUILT_IN
        for part, values in resamples[key]._asdict().items()
    }
    result = Result(
        name=submission.declaration.name,
        signature=_signature(submission, described),
        benchmark=bench.name,
        membership=bench.membership,
        fingerprint=bench.fingerprint,
        recipe_digest=bench.recipe_digest,
        split=scored.split,
        source=submission.source,
        track="unranked",
        track_reason="",
        tasks=bench.task_names,
        metrics=described,
        scores=scores,
        summary=summarise(described, scores, resamples),
        whole={key: whole[key] for key in described if key in whole},
        floor=Floor(floor, _means(floor), list(map(floor_caption, bench))),
        before=TaskScores(before, _means(before)) if BEFORE in submission.captions else None,
        declaration=submission.declaration if submission.is_declared else None,
        forgotten={
            bench.task_names[task]: _forgotten(submission, cells, task)
            for task in tasks[:-1]
            if {task, tasks[-1]} <= submission.captions.keys()
        },
        router_accuracy_by_task=submission.router_accuracy_by_task,
        repeated_images=submission.repeated_images,
        limit=scored.limit,
        max_parameters=bench.recipe.max_parameters,
        compact=submission.compact,
        captions=submission.frame(),
        statistics=statistics,
        resamples=pd.DataFrame(own_resamples),
        history=submission.history,
    )
    return placed(result)


def _whole(
    submission: Submission,
    metrics: Sequence[Metric],
    statistics: pd.DataFrame,
    image_paths: Mapping[str, Path],
) -> ByMetric:
    """Return the final scores over all the images as one corpus, as other papers report them."""
    scored, tasks = submission.images, submission.images.bench.task_names
    if (captions := submission.captions.get(len(tasks) - 1)) is None:
        return {}
    rows = statistics[(statistics["system"] == "entry") & (statistics["stage"] == tasks[-1])]
    numbers = {str(name): rows[name].to_numpy() for name in rows if name not in ROW_KEYS}
    if others := [metric for metric in metrics if metric.key not in PER_IMAGE]:
        parts = (scored.references(task).images.items() for task in range(len(tasks)))
        corpus = ReferenceSet(dict(chain.from_iterable(parts)))
        numbers |= corpus.statistics(captions, others, image_paths)
    return pool(numbers, metrics)


def _by_task(metrics: Sequence[Metric], cells: Cells, wanted: list[tuple[int, int]]) -> _ByTask:
    pooled = [pool(cells[cell], metrics) if cell in cells else {} for cell in wanted]
    return {metric.key: [scores.get(metric.key) for scores in pooled] for metric in metrics}


def _means(by_task: _ByTask) -> dict[str, float | None]:
    return {key: defined(np.array(scores, float).mean()) for key, scores in by_task.items()}


def _with_kept(
    ours: pd.DataFrame, stored: pd.DataFrame, kept: list[str], origin: object
) -> pd.DataFrame:
    """Add the stored statistics of the kept metrics, if they are of these very captions."""
    if not (has_same_rows(ours, stored) and ours[_BLEU_COUNTS].equals(stored[_BLEU_COUNTS])):
        raise CicbenchError(
            f"The captions of {origin} do not give its stored BLEU, so its {some(kept)} cannot be "
            "kept. To compute that again, name it with --metric."
        )

    def is_kept(column: str) -> bool:
        key, is_a_users, _ = column.partition(".")  # a user's statistics are named `key.name`
        return key in kept if is_a_users else column not in ours

    columns = [name for name in stored if is_kept(str(name))]
    return ours.join(stored[columns].reset_index(drop=True))


def _signature(submission: Submission, metrics: Mapping[str, Description]) -> str:
    scored, declared = submission.images, submission.declaration
    fields = scored.signature(
        submission.is_cleaned,
        decoding="none" if submission.source == "floor" else declared.decoding or "undeclared",
        limit=scored.limit,
        task_identity="no" if declared.task_identity is False else None,
        saw_images="yes" if declared.pretraining_saw_images else None,
    )
    return fields + metric_fields(metrics)


def _forgotten(submission: Submission, cells: Cells, task: int) -> Forgotten:
    last, images = len(submission.images.bench) - 1, submission.images.references(task).images
    ids, before, after = list(images), submission.captions[task], submission.captions[last]
    still_used = {word for key, image in images.items() for word in image.tokenize(after[key])}
    lost = Counter[str]()
    for key, image in images.items():
        dropped = set(image.tokenize(before[key])) - still_used
        lost.update(dropped.intersection(chain.from_iterable(image.tokens)))

    cider_before, cider_after = cells[task, task]["cider"], cells[last, task]["cider"]
    change = cider_after - cider_before
    falls = [
        Fall(ids[i], before[ids[i]], after[ids[i]], float(cider_before[i]), float(cider_after[i]))
        for i in np.argsort(change, kind="stable")[:_FALLS_KEPT]
        if change[i] < 0
    ]
    return Forgotten(dict(sorted(lost.items(), key=lambda word: (-word[1], word[0]))), falls)
