"""A RESULT, in memory and as a folder."""

from pathlib import Path
from typing import Literal

import msgspec
import pandas as pd
import pyarrow as pa

from cicbench.evaluation.declaration import Declaration
from cicbench.evaluation.forgotten import Forgotten
from cicbench.evaluation.history import HISTORY_FILE, History, read_history
from cicbench.evaluation.summary import Summary
from cicbench.files import FORMAT, StrPath, json_bytes, read_manifest
from cicbench.metrics.pooling import Scores
from cicbench.tables import read_parquet, write_parquet

FLOOR_NAME = "image-blind floor"
Source = Literal["checkpoints", "captions", "floor"]
Track = Literal["reference", "open", "unranked"]

_RECORD = "result.json"
_KEYS = dict.fromkeys(["stage", "task", "image_id"], pa.string())
_TABLES = {
    "captions": {**_KEYS, "text": pa.string()},
    "statistics": {"system": pa.string(), **_KEYS},
}


class Floor(msgspec.Struct, frozen=True):
    captions: list[str]
    """For each task."""
    scores: dict[str, list[float | None]]
    """By metric, for each task."""
    mean: Scores


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """result.json"""

    format: int = FORMAT
    name: str
    signature: str
    benchmark: str
    fingerprint: str
    split: str
    source: Source
    track: Track
    track_reason: str
    """Why it is not the reference track."""
    tasks: list[str]
    scores: dict[str, list[list[float | None]]]
    """`scores[metric][i][j]` is the score on task j after learning task i, or None."""
    summary: Summary
    floor: Floor
    declaration: Declaration | None
    forgotten: dict[str, Forgotten]


class Result(Record, frozen=True, kw_only=True, eq=False):
    """An entry's scores, with the captions and statistics that they came from."""

    captions: pd.DataFrame
    statistics: pd.DataFrame
    history: History | None = None

    def __repr__(self) -> str:
        return f"<Result {self.name}: final BLEU-4 {self.summary.final['bleu4']}, {self.signature}>"


def write_result(result: Result, folder: Path) -> None:
    record = Record(**{field: getattr(result, field) for field in Record.__struct_fields__})
    (folder / _RECORD).write_bytes(json_bytes(record))
    for name, texts in _TABLES.items():
        frame = getattr(result, name)
        schema = pa.schema({column: texts.get(column, pa.float64()) for column in frame})
        table = pa.Table.from_pandas(frame, schema, preserve_index=False)
        write_parquet(table, folder / f"{name}.parquet", result.benchmark)
    if result.history:
        (folder / HISTORY_FILE).write_bytes(json_bytes(result.history))


def load_result(path: StrPath) -> Result:
    """Open a folder that `cicbench evaluate` wrote."""
    folder = Path(path)
    record = read_manifest(folder / _RECORD, Record, "evaluate")
    frames = {
        name: read_parquet(folder / f"{name}.parquet", columns).to_pandas()
        for name, columns in _TABLES.items()
    }
    return Result(**msgspec.structs.asdict(record), **frames, history=read_history(folder))
