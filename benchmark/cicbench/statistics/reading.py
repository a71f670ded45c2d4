"""Reading results into `Scores`, and refusing those that cannot be compared."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import msgspec
import numpy as np
import pandas as pd

from cicbench.errors import CicbenchError, first_clash
from cicbench.metrics.bootstrap import RESAMPLES, resample_stages
from cicbench.metrics.continual import OF_STAGES
from cicbench.metrics.registry import BUILT_IN, in_order
from cicbench.scoring.declaration import Declaration
from cicbench.scoring.result import FLOOR_NAME, Result, cells_of, resamples_of, stage_indices
from cicbench.scoring.tracks import Placing, never_changes, wording
from cicbench.splits.recipe import BEFORE_NAME
from cicbench.statistics import comparability
from cicbench.statistics.entries import (
    CHANGED_CODE_HINT,
    PooledEntry,
    ScoredRun,
    TaskOrder,
    aggregate,
    sort_key,
)
from cicbench.statistics.finding import Results, open_results
from cicbench.statistics.scores import Labels, Scores

_SAMPLES_A_TASK = 2


def read_scores(
    results: Iterable[tuple[str, Result]],
    labels: Mapping[str, str] | None = None,
    *,
    columns: Collection[str] | None = None,
    intervals: bool = True,
    allow_changed_code: bool = False,
) -> Scores:
    """Aggregate what `open_results` yields, keeping the order of the entries.

    Resampling takes most of the time. Given the keys of some `columns`, only their metrics and
    BLEU-4 are resampled, and what only a board shows is left out. Without `intervals`, none is.
    A continual score other than forgetting is resampled only if it is among the `columns`.
    """
    runs, count = list[ScoredRun](), RESAMPLES if intervals else 0
    # By order and metric, the first result by `sort_key`, so that no digit depends on the input's.
    firsts: dict[tuple[TaskOrder, str], tuple[ScoredRun, Result]] = {}
    for origin, result in results:
        comparability.check_whole(result, origin)
        runs.append(run := _scored_run(result, origin, columns, count))
        for known in (first for (_, key), (first, _) in firsts.items() if key == "bleu4"):
            comparability.check_same_benchmark(known, run)
        for key in run.resampled:
            rival = firsts.get((run.order, key), (run, result))
            firsts[run.order, key] = min(rival, (run, result), key=lambda each: sort_key(each[0]))
    comparability.check_same_images(runs)
    entries = aggregate(runs, allow_changed_code)
    names = [entry.name for entry in entries]
    runs.sort(key=sort_key)
    described = {key: each for run in runs[::-1] for key, each in run.record.metrics.items()}
    floors = [_floor(order, firsts, count) for order in dict.fromkeys(run.order for run in runs)]
    scores = Scores(
        entries,
        PooledEntry(FLOOR_NAME, floors, Placing("unranked"), "unranked"),
        {key: described[key] for key in in_order(described)},
        Labels(labels or {}, [*names, *runs[0].order, *BUILT_IN, *described, FLOOR_NAME]),
        runs[0].record.benchmark,
        [key for key in in_order(described) if _has_changed(key, runs, allow_changed_code)],
    )
    comparability.check_same_orders(entries, scores.orders)
    if clash := first_clash((scores.labels(name), name) for name in names):
        label, one, other = clash
        raise CicbenchError(f"--label: {one} and {other} would both be shown as '{label}'.")
    return scores


def _scored_run(
    result: Result, origin: str, columns: Collection[str] | None, count: int
) -> ScoredRun:
    captions, tasks = result.captions, result.tasks
    named = ["bleu4", *(result.metrics if columns is None else columns)]
    keys = [key for key in result.metrics if any(name.startswith(key) for name in named)]
    resamples = resamples_of(result, origin, keys, ["entry"], count)
    before = result.before.scores if result.before else defaultdict(lambda: [None] * len(tasks))
    stage, task = (stage_indices(captions[key], tasks) for key in ("stage", "task"))
    stages = {key: np.array([before[key], *result.scores[key]], float) for key in result.metrics}
    run = ScoredRun(
        origin,
        result.record,
        result.history,
        wording(captions["text"][stage >= task]),
        stages,
        {key: np.array([each.final, each.baseline]) for key, each in resamples.items()},
    )
    named += [f"bleu4_{key}" for key in named]
    for metric, ends in resamples.items():
        if count and (wanted := [key for key in OF_STAGES if f"{metric}_{key}" in named]):
            cells = cells_of(result.statistics, tasks, "entry")
            resampled, exact = resample_stages(stages[metric], ends, BUILT_IN.get(metric), cells)
            run.continual.update({(metric, key): OF_STAGES[key](resampled) for key in wanted})
            run.inexact.update((metric, key) for key in wanted if np.isnan(OF_STAGES[key](exact)))
    if columns is not None:
        return run
    ids = captions["image_id"].array
    chosen = [key for n in range(len(tasks)) for key in _sampled(*ids[task == n].unique().tolist())]
    rows = captions[ids.isin(chosen) & ((stage >= 0) | result.shows_before)]
    places = zip(*(rows[key].tolist() for key in ("stage", "task", "image_id")), strict=True)
    samples = dict(zip(places, rows["text"].tolist(), strict=True))
    is_unchanged = result.track == "unranked" and never_changes(captions, tasks)
    return replace(run, samples=samples, is_unchanged=is_unchanged)


@lru_cache
def _sampled(*ids: str) -> list[str]:
    return sorted(ids, key=lambda key: hashlib.sha256(key.encode()).digest())[:_SAMPLES_A_TASK]


def _floor(
    order: TaskOrder, firsts: Mapping[tuple[TaskOrder, str], tuple[ScoredRun, Result]], count: int
) -> ScoredRun:
    """Every result carries the same floor, so only one is resampled in each metric."""
    stages, resampled = {}, {}
    for key in (key for own, key in firsts if own == order):
        run, result = firsts[order, key]
        floor = resamples_of(result, run.origin, [key], ["floor"], count)[key].floor
        stages[key] = np.vstack([np.full((len(order), len(order)), np.nan), floor[0]])
        resampled[key] = np.array([floor, floor * np.nan])
    run, declared = firsts[order, "bleu4"][0], Declaration(name=FLOOR_NAME, role="check")
    record = msgspec.structs.replace(run.record, declaration=declared, whole={})
    return replace(run, record=record, stages=stages, resampled=resampled)


def _has_changed(key: str, runs: Sequence[ScoredRun], allow_changed_code: bool) -> bool:
    """Say whether a metric's code differs between runs, and refuse any other difference in it."""
    (one, ours), *rest = [(run, run.record.metrics[key]) for run in runs if key in run.stages]
    unlike = [(other, theirs) for other, theirs in rest if not ours.is_like(theirs)]
    for other, theirs in unlike:
        with_our_code = msgspec.structs.replace(theirs, digest=ours.digest, digests=ours.digests)
        is_code = ours.is_like(with_our_code)
        if not (is_code and allow_changed_code):
            raise CicbenchError(
                f"{one.origin} has the metric {key} as of {ours.signed}, and {other.origin} as of "
                f"{theirs.signed}. To compare them, evaluate the older result again with "
                f"--metric {ours.code or key}." + f" {CHANGED_CODE_HINT}" * is_code
            )
    return bool(unlike)


def results_frame(results: Results, *, allow_changed_code: bool = False) -> pd.DataFrame:
    """Return every score of every seed, as rows of name, seed, stage, task, metric and value.

    `stage` is the task that was learned last, or "before". What was not scored has no row. With
    several task orders, `order` has a row's tasks, and on validation `split` says so.
    `allow_changed_code` accepts seeds that differ only in the user's code.
    """
    scores = read_scores(
        open_results(results), columns=(), intervals=False, allow_changed_code=allow_changed_code
    )
    lines = [
        (entry.name, seed, stage, task, metric, value, " ".join(run.order), scores.split)
        for entry in scores.entries
        for run in entry.runs
        for seed in (run.seed, *run.identical_seeds)
        for metric in in_order(run.stages)
        for stage, by_task in zip((BEFORE_NAME, *run.order), run.stages[metric], strict=True)
        for task, value in zip(run.order, by_task, strict=True)
        if not np.isnan(value)
    ]
    keys = ["name", "seed", "stage", "task", "metric", "value"]
    frame = pd.DataFrame(lines, columns=[*keys, "order", "split"]).astype({"seed": "Int64"})
    return frame[keys + ["order"] * (len(scores.orders) > 1) + ["split"] * (scores.split != "test")]
