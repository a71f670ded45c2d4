"""A stored result as an entry again, to be scored without its model."""

from collections.abc import Sequence

import msgspec
import numpy as np
import pandas as pd

from cicbench.errors import CicbenchError, some
from cicbench.io.parsing import convert
from cicbench.metrics.metric import Metric
from cicbench.scoring.caption_input import match_captions
from cicbench.scoring.measuring import Entry, Measured
from cicbench.scoring.result import Result
from cicbench.scoring.signature import signature_fields
from cicbench.scoring.stages import BEFORE, SplitImages, Stages, stage_name
from cicbench.scoring.statistics import ROW_KEYS
from cicbench.splits.benchmark import Benchmark

_BLEU_COUNTS = ["length", "matches1", "matches2", "matches3", "matches4"]


def stored_entry(
    bench: Benchmark, result: Result, origin: object, name: str | None = None
) -> Entry | None:
    """Give None for the floor, whose captions follow from the benchmark."""
    bench.check_same(result.benchmark, result.fingerprint, origin)
    declared, signed = result.declaration, signature_fields(result.signature)
    if declared and declared.fingerprint:
        bench.check_same("another benchmark", declared.fingerprint, origin)
    if result.source == "floor":
        return None
    if declared and name:
        declared = convert(msgspec.to_builtins(declared) | {"name": name}, type(declared), "--name")
    return Entry(
        name=declared.name if declared else name or result.name,
        source=result.source,
        stages=_stages(bench, result, origin),
        decoding=declared.decoding if declared else signed.get("decoding", ""),
        declaration=declared,
        history=result.history,
        router_accuracy_by_task=result.router_accuracy_by_task,
        limit=result.limit,
        task_identity=(
            declared.task_identity is not False if declared else "task_identity" not in signed
        ),
    )


def _stages(bench: Benchmark, result: Result, origin: object) -> Stages:
    images = SplitImages(bench, result.split, result.limit)
    stages: Stages = {}
    for stage in range(BEFORE, len(bench)):
        rows = result.captions[result.captions["stage"] == stage_name(bench, stage)]
        if predictions := list(zip(rows["image_id"], rows["text"], strict=True)):
            place = f"{origin}, stage {stage_name(bench, stage)}"
            matched = match_captions(predictions, images.wanted, place, clean=False)
            stages[stage], problems = images.check(matched, images.required_at(stage))
            if problems:
                raise CicbenchError(problems[0])
    if stages.keys() <= {BEFORE}:
        raise CicbenchError(f"{origin} holds no captions of any task's stage. Evaluate it again.")
    return stages


def kept_keys(stored: Result, metrics: Sequence[Metric]) -> list[str]:
    """Give the result's metrics that are not computed again, and so keep their stored figures."""
    computed = {metric.key for metric in metrics}
    return [key for key in stored.metrics if key not in computed]


def has_same_rows(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    return np.array_equal(one[ROW_KEYS].to_numpy(), other[ROW_KEYS].to_numpy())


def check_kept(measured: Measured, stored: Result, origin: object) -> None:
    """Refuse to keep figures that were computed from other captions than the stored ones."""
    if not (kept := kept_keys(stored, measured.metrics)):
        return
    ours, theirs = measured.statistics, stored.statistics
    if not (has_same_rows(ours, theirs) and ours[_BLEU_COUNTS].equals(theirs[_BLEU_COUNTS])):
        raise CicbenchError(
            f"The captions of {origin} do not give its stored BLEU, so its {some(kept)} cannot be "
            "kept. To compute that again, name it with --metric."
        )
