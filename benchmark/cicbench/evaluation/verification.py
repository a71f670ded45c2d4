"""Scoring a result's stored captions again, to see that its figures follow from them."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from cicbench.errors import CicbenchError, counted, some
from cicbench.evaluation.predictions import Prediction
from cicbench.evaluation.result import Result, record_of
from cicbench.evaluation.scoring import Entry, score_entry
from cicbench.evaluation.signature import signature_fields
from cicbench.evaluation.stages import BEFORE, SplitImages, Stages, stage_name
from cicbench.metrics.meteor import Meteor
from cicbench.splits.benchmark import Benchmark

_TOLERANCE = 1e-9  # other processors sum in another order
_KEYS = ["system", "stage", "task", "image_id"]


def verify_result(bench: Benchmark, result: Result, origin: str, meteor: Meteor | None) -> None:
    """Refuse a result that `cicbench evaluate` would not write for its own captions."""
    bench.check_same(result.benchmark, result.fingerprint, origin)
    if result.declaration and result.declaration.fingerprint:
        bench.check_same("another benchmark", result.declaration.fingerprint, origin)
    entry = None if result.source == "floor" else _stored_entry(bench, result, origin)
    again = score_entry(bench, result.split, entry, meteor if result.has_meteor else None)
    found = list(_differences(_figures(result), _figures(again), ""))
    found += _table_differences("statistics", result.statistics, again.statistics)
    found += _table_differences("captions", result.captions, again.captions)
    if found:
        raise CicbenchError(
            f"{origin} does not follow from its captions: {some(found, 4)}. Evaluate it again."
        )


def _stored_entry(bench: Benchmark, result: Result, origin: str) -> Entry:
    images = SplitImages(bench, result.split)
    stages: Stages = {}
    for stage in range(BEFORE, len(bench)):
        rows = result.captions[result.captions["stage"] == stage_name(bench, stage)]
        if predictions := list(map(Prediction, rows["image_id"], rows["text"])):
            place = f"{origin}, stage {stage_name(bench, stage)}"
            stages[stage], problems = images.check(predictions, images.required_at(stage), place)
            if problems:
                raise CicbenchError(problems[0])
    if stages.keys() <= {BEFORE}:
        raise CicbenchError(f"{origin} holds no captions of any task's stage. Evaluate it again.")
    declared, signed = result.declaration, signature_fields(result.signature)
    return Entry(
        name=declared.name if declared else result.name,
        source=result.source,
        stages=stages,
        decoding=declared.decoding if declared else signed.get("decoding", ""),
        declaration=declared,
        router_accuracy_by_task=result.router_accuracy_by_task,
        task_identity=(
            declared.task_identity is not False if declared else "task_identity" not in signed
        ),
    )


def _figures(result: Result) -> dict[str, Any]:
    """All of result.json, but for the release that wrote it."""
    signed = signature_fields(result.signature) | {"cicbench": ""}
    return {**msgspec.to_builtins(record_of(result)), "signature": signed, "declaration": None}


def _differences(stored: Any, again: Any, place: str) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(again, dict):
        for key in stored | again:
            yield from _differences(stored.get(key), again.get(key), f"{place}.{key}".lstrip("."))
    elif isinstance(stored, list | tuple) and isinstance(again, list | tuple):
        if len(stored) != len(again):
            yield f"{place} has {counted(len(stored), 'item')} but should have {len(again)}"
        for index, pair in enumerate(zip(stored, again, strict=False)):
            yield from _differences(*pair, f"{place}[{index}]")
    elif not _same(stored, again):
        yield f"{place} is {_shown(stored)} but should be {_shown(again)}"


def _same(stored: object, again: object) -> bool:
    if isinstance(stored, float) and isinstance(again, float):
        return math.isclose(stored, again, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)
    return stored == again


def _shown(value: object) -> str:
    return msgspec.json.encode(value).decode()[:80]


def _table_differences(name: str, stored: pd.DataFrame, again: pd.DataFrame) -> Iterator[str]:
    if set(stored) != set(again) or len(stored) != len(again):
        yield f"{name}.parquet has other rows or columns"
        return
    for column in again:
        ours, theirs = again[column].to_numpy(), stored[column].to_numpy()
        if pd.api.types.is_numeric_dtype(again[column]):
            same = np.isclose(theirs, ours, _TOLERANCE, _TOLERANCE, equal_nan=True)
        else:
            same = theirs == ours
        if not same.all():
            row = again.iloc[int(same.argmin())]
            where = ", ".join(f"{key} {row[key]}" for key in _KEYS if key in row)
            yield f"{name}.parquet has another {column} at ({where})"
            return
