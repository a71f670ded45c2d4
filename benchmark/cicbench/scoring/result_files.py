"""A result as a RESULT folder."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from msgspec.structs import asdict

from cicbench.files import StrPath
from cicbench.parsing import convert
from cicbench.scoring.compact import SMALLEST, read_compact, write_compact
from cicbench.scoring.declaration import read_amendments
from cicbench.scoring.published import one_result
from cicbench.scoring.result import RESULT_FORMAT, ROW_KEYS, Record, Result, resamples_of
from cicbench.scoring.summary import summarise
from cicbench.scoring.tracks import placed
from cicbench.storage.formats import encode_json, json_bytes, read_manifest
from cicbench.storage.history import HISTORY_FILE, read_history
from cicbench.storage.tables import read_parquet, write_parquet
from cicbench.storage.upgrades import has_outdated_summary, has_outdated_track, upgraded_result

RECORD_FILE = "result.json"
_RESAMPLES = "resamples.parquet"
_CAPTIONS = dict.fromkeys(["stage", "task", "image_id", "text"], pa.string())
_STATISTICS = dict.fromkeys(ROW_KEYS, pa.string())  # its other columns hold numbers


def write_result(result: Result, folder: Path) -> None:
    as_json = encode_json if result.compact else json_bytes
    (folder / RECORD_FILE).write_bytes(as_json(result.record))
    for name, texts in (("captions", _CAPTIONS), ("statistics", _STATISTICS)):
        frame, path = getattr(result, name), folder / f"{name}.parquet"
        if result.compact and name == "statistics":
            write_compact(frame, path, result.benchmark)
        else:
            schema = pa.schema({column: texts.get(column, pa.float64()) for column in frame})
            table = pa.Table.from_pandas(frame, schema, preserve_index=False)
            write_parquet(table, path, result.benchmark, **SMALLEST if result.compact else {})
    if not result.resamples.empty:
        table = pa.Table.from_pandas(result.resamples, preserve_index=False)
        write_parquet(table, folder / _RESAMPLES, result.benchmark)
    if result.history:
        (folder / HISTORY_FILE).write_bytes(as_json(result.history))


def read_record(folder: Path) -> Record:
    path = folder / RECORD_FILE
    fields = read_manifest(path, dict[str, Any], "evaluate", RESULT_FORMAT)
    with suppress(KeyError, TypeError, AttributeError):  # it is damaged, and `convert` says where
        fields = upgraded_result(fields, folder)
        if fields["declaration"]:
            fields["declaration"] |= read_amendments(folder)
    return convert(fields, Record, path)


def load_result(path: StrPath) -> Result:
    """Open a folder that `cicbench evaluate` wrote, or `published:BOARD/NAME`."""
    record = read_record(folder := one_result(path))
    captions = read_parquet(folder / "captions.parquet", _CAPTIONS).to_pandas()
    file = folder / "statistics.parquet"
    if record.compact:
        statistics = read_compact(file, captions, record.tasks)
    else:
        statistics = read_parquet(file, _STATISTICS).to_pandas()
    fields: dict[str, Any] = asdict(record) | {"captions": captions, "statistics": statistics}
    if any(metric.code for metric in record.metrics.values()):
        fields["resamples"] = read_parquet(folder / _RESAMPLES, {}).to_pandas()
    if has_outdated_summary(record):
        resamples = resamples_of(Result(**fields), folder)
        fields["summary"] = summarise(record.metrics, record.scores, resamples)
    result = Result(**fields, history=read_history(folder))
    return placed(result) if has_outdated_track(record) else result
