"""Scoring a result's stored captions again, to see that its scores follow from them."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from msgspec.structs import replace

from cicbench.errors import CicbenchError, counted, some
from cicbench.features.image_folders import Folders
from cicbench.metrics.description import Description, describe
from cicbench.metrics.metric import GivenMetrics, Metric
from cicbench.metrics.pooling import started
from cicbench.metrics.registry import BUILT_IN, find_metrics
from cicbench.notices import notice
from cicbench.scoring.compact import is_needed
from cicbench.scoring.declaration import Declaration
from cicbench.scoring.result import ROW_KEYS, Result, has_same_rows, resamples_of
from cicbench.scoring.score_submission import result_of, statistics_table
from cicbench.scoring.signature import metric_fields, signature_fields
from cicbench.scoring.stages import ScoredImages
from cicbench.scoring.submission import from_result
from cicbench.scoring.summary import summarise
from cicbench.splits.benchmark import Benchmark
from cicbench.storage.upgrades import text_rules_of

_NOT_FROM_THE_CAPTIONS = ("format", "declaration", "recipe_digest", "max_parameters")
_TOLERANCE = 1e-9  # other processors sum in another order


class Verifier(ExitStack):
    """Checks results in every metric that it can. A metric runs until the `with` block ends.

    A user's metric is checked only if it is among `metrics`: what a result names is not imported.
    """

    def __init__(
        self,
        benches: Sequence[Benchmark],
        metrics: GivenMetrics = (),
        images: Folders | None = None,
    ):
        """`benches` has the benchmark in each task order."""
        super().__init__()
        self._benches = [(bench, bench.as_stored()) for bench in benches]
        self._images = images
        self._metrics = {metric.key: metric for metric in find_metrics(metrics, BUILT_IN)}
        self._running: set[str] = set()
        self.unchecked: dict[str, str] = {}
        """By key, what was lacking to check a metric."""

    def verify(self, result: Result, origin: str) -> None:
        """Refuse a result that `cicbench evaluate` would not write for its own captions."""
        scored = self._as_signed(result)
        submission = from_result(result, origin, scored, clean=False)
        metrics = [self._metrics[k] for k, m in result.metrics.items() if self._can_check(k, m)]
        for metric in metrics:
            ours, theirs = describe(metric), result.metrics[metric.key]
            if not ours.is_like(theirs):
                raise CicbenchError(
                    f"{origin} has {metric.key} as of {theirs.signed}, and the metric is now "
                    f"{ours.signed}. Evaluate the result again with it."
                )
        paths = scored.paths_for(metrics, self._images)
        statistics = statistics_table(submission, metrics, paths)
        rows = statistics[is_needed(statistics, result.tasks)] if result.compact else statistics
        found = ["statistics.parquet has other rows"]
        if has_same_rows(rows, result.statistics):
            statistics.loc[rows.index] = _as_stored(rows, result.statistics, metrics)
            again = result_of(submission, metrics, statistics, paths)
            # The summary must follow from the stored scores, and those from the captions.
            resamples = resamples_of(replace(again, scores=result.scores), origin)
            again = replace(again, summary=summarise(result.metrics, result.scores, resamples))
            # Scores of a compact result are pooled from numbers that it has rounded or left out.
            tolerances = {metric.key: metric.tolerance for metric in metrics if result.compact}
            values = _comparable(result, result), _comparable(again, result)
            found = list(_differences(*values, "", tolerances))
            for table in ("statistics", "captions", "resamples"):
                found += _table_differences(table, getattr(result, table), getattr(again, table))
        if found:
            raise CicbenchError(
                f"{origin} does not follow from its captions: {some(found, 4)}. Evaluate it again."
            )

    def _as_signed(self, result: Result) -> ScoredImages:
        """Take the text rules that the signature names."""
        has_stored_tokens, has_full_stops = text_rules_of(signature_fields(result.signature))
        matching = (each for each in self._benches if each[0].fingerprint == result.fingerprint)
        bench, as_stored = next(matching, self._benches[0])  # `from_result` refuses any other
        bench = as_stored if has_stored_tokens else bench
        protocol = bench.protocol.with_full_stops() if has_full_stops else bench.protocol
        return ScoredImages(bench, result.split, result.limit, protocol)

    def _can_check(self, key: str, stored: Description) -> bool:
        if key not in self._running and key not in self.unchecked:
            if key not in self._metrics:
                self._skip(key, "its code", f"If you trust it, give --metric {stored.code}.")
            elif self._metrics[key].needs_images and not self._images:
                self._skip(key, "the images", "Give --images.")
            else:
                try:
                    self.enter_context(started([self._metrics[key]]))
                    self._running.add(key)
                except CicbenchError as error:
                    self._skip(key, "its model or program", str(error))
        return key in self._running

    def _skip(self, key: str, lacking: str, fix: str) -> None:
        self.unchecked[key] = lacking
        notice(f"The metric {key} is not verified, for lack of {lacking}. {fix}")


def _as_stored(measured: pd.DataFrame, stored: pd.DataFrame, metrics: list[Metric]) -> pd.DataFrame:
    """Take each stored number that is within its metric's tolerance of ours.

    All that is pooled from them must then agree closely, however a formula magnifies an error.
    """
    statistics = measured.copy()
    tolerances = {metric.key: metric.tolerance for metric in metrics}
    for column in statistics.columns.intersection(stored.columns).difference(ROW_KEYS):
        ours, theirs = statistics[column].to_numpy(), stored[column].to_numpy(float)
        tolerance = tolerances.get(column.partition(".")[0], 0)  # it is named `key` or `key.name`
        statistics[column] = np.where(abs(ours - theirs) <= tolerance, theirs, ours)
    return statistics


def _comparable(result: Result, stored: Result) -> dict[str, Any]:
    """All of result.json, but for what depends on the release or on where a metric's file lay."""
    values: dict[str, Any] = msgspec.to_builtins(result.record)
    # A later field replaces an earlier one, so the metrics are signed as they were stored.
    fields = "" if result is stored else metric_fields(stored.metrics)
    signed = signature_fields(result.signature + fields)
    for key in ("cicbench", *stored.metrics.keys() - signature_fields(stored.signature).keys()):
        signed.pop(key, None)
    signed["decoding"] = Declaration(name="any", decoding=signed.get("decoding", "")).decoding
    for metric in values["metrics"].values():
        metric |= dict.fromkeys(["code", "digest", "digests", "revision"])  # see `is_like`
    values["whole"] = {key: result.whole.get(key) for key in stored.whole}
    return values | {"signature": signed} | dict.fromkeys(_NOT_FROM_THE_CAPTIONS)


def _differences(
    stored: Any, again: Any, place: str, tolerances: Mapping[str, float]
) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(again, dict):
        for key in stored | again:
            inner = f"{place}.{key}".lstrip(".")
            yield from _differences(stored.get(key), again.get(key), inner, tolerances)
    elif isinstance(stored, list | tuple) and isinstance(again, list | tuple):
        if len(stored) != len(again):
            yield f"{place} has {counted(len(stored), 'item')} but should have {len(again)}"
        for index, pair in enumerate(zip(stored, again, strict=False)):
            yield from _differences(*pair, f"{place}[{index}]", tolerances)
    elif not _same(stored, again, tolerances.get(place.partition("[")[0].rpartition(".")[2], 0)):
        yield f"{place} is {json.dumps(stored):.80} but should be {json.dumps(again):.80}"


def _same(stored: object, again: object, tolerance: float) -> bool:
    if isinstance(stored, float) and isinstance(again, float):
        return math.isclose(stored, again, rel_tol=_TOLERANCE, abs_tol=max(_TOLERANCE, tolerance))
    return stored == again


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
            where = ", ".join(f"{key} {row[key]}" for key in ROW_KEYS if key in row)
            yield f"{name}.parquet has another {column} at ({where or f'row {row.name}'})"
            return
