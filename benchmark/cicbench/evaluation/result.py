"""A RESULT, in memory and as a folder."""

from collections.abc import Sized
from pathlib import Path
from statistics import fmean
from typing import Literal, cast

import msgspec
import pandas as pd
import pyarrow as pa

from cicbench.errors import CicbenchError
from cicbench.evaluation.declaration import Declaration, marked
from cicbench.evaluation.forgotten import Forgotten
from cicbench.evaluation.history import HISTORY_FILE, History, read_history
from cicbench.evaluation.summary import Summary
from cicbench.io.files import StrPath
from cicbench.io.formats import FORMAT, json_bytes, read_manifest
from cicbench.io.tables import read_parquet, write_parquet
from cicbench.metrics.bootstrap import Cells
from cicbench.metrics.pooling import COLUMNS, METRICS, Scores
from cicbench.splits.digests import short

FLOOR_NAME = "image-blind floor"
Source = Literal["checkpoints", "captions", "floor"]
Track = Literal["reference", "memory", "open", "unranked"]

_RECORD = "result.json"
_KEYS = dict.fromkeys(["stage", "task", "image_id"], pa.string())
_TABLES = {
    "captions": {**_KEYS, "text": pa.string()},
    "statistics": {"system": pa.string(), **_KEYS, **dict.fromkeys(COLUMNS, pa.float64())},
}


class TaskScores(msgspec.Struct, frozen=True):
    scores: dict[str, list[float | None]]
    """By metric, for each task."""
    mean: Scores


class Floor(TaskScores, frozen=True):
    captions: list[str]
    """For each task."""


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """result.json"""

    format: int = FORMAT
    name: str
    signature: str
    benchmark: str
    membership: str
    fingerprint: str
    split: str
    source: Source
    track: Track
    track_reason: str
    """Why it is in neither the reference track nor the memory track."""
    tasks: list[str]
    scores: dict[str, list[list[float | None]]]
    """`scores[metric][i][j]` is the score on task j after learning task i, or None."""
    summary: Summary
    floor: Floor
    before: TaskScores | None
    """Of the stage before any task, if the submission has one."""
    declaration: Declaration | None
    forgotten: dict[str, Forgotten]
    router_accuracy_by_task: list[float] | None = None
    """The share of each task's images that the last stage's router gave to that task."""

    def __post_init__(self) -> None:
        summary, means = self.summary, [each.mean for each in (self.floor, self.before) if each]
        by_task = [each.scores for each in (self.floor, self.before) if each] + [self.scores]
        means += [summary.final, summary.learning, summary.backward_transfer, summary.zero_shot]
        if any(scores.keys() != METRICS.keys() for scores in (*means, *by_task)):
            raise ValueError("a metric is missing or unknown. Evaluate it again")
        lists: list[Sized] = [each for scores in by_task for each in scores.values()]
        lists += [row for matrix in self.scores.values() for row in matrix]
        lists += [self.floor.captions, [*summary.forgetting_by_task, None]]
        if any(len(each) != len(self.tasks) for each in lists):
            raise ValueError("its scores are not one for each of its tasks. Evaluate it again")

    @property
    def saw_images(self) -> bool | None:
        return self.declaration.pretraining_saw_images if self.declaration else None

    @property
    def router_accuracy(self) -> float | None:
        """The router's accuracy as a mean over the tasks, or None if no router chose the task."""
        return fmean(self.router_accuracy_by_task) if self.router_accuracy_by_task else None

    @property
    def label(self) -> str:
        return marked(self.name, self.saw_images)

    @property
    def has_meteor(self) -> bool:
        return self.floor.mean["meteor"] is not None

    def gain(self, metric: str) -> float | None:
        """The final score less that of the stage before any task."""
        final, before = (
            self.summary.final[metric],
            self.before.mean[metric] if self.before else None,
        )
        return None if final is None or before is None else final - before


class Result(Record, frozen=True, kw_only=True, eq=False):
    """An entry's scores, with the captions and statistics that they came from."""

    captions: pd.DataFrame
    statistics: pd.DataFrame
    history: History | None = None

    def __repr__(self) -> str:
        return f"<Result {self.name}: final BLEU-4 {self.summary.final['bleu4']}, {self.signature}>"


def stored_cells(result: Result, system: str = "entry") -> Cells:
    """The statistics of each R[i][j], of the entry or of the floor."""
    frame, place = result.statistics, {name: index for index, name in enumerate(result.tasks)}
    numbers = frame.drop(columns=["system", *_KEYS])
    values = numbers.to_numpy(float)
    return {
        (place[stage], place[task]): dict(zip(numbers.columns, values[rows].T, strict=True))
        for key, rows in frame.groupby(["system", "stage", "task"]).indices.items()
        for owner, stage, task in [cast(tuple[str, str, str], key)]
        if owner == system and stage in place
    }


def check_comparable(one: Record, one_origin: str, other: Record, other_origin: str) -> None:
    def scored_on(result: Record) -> str:
        return f"the {result.split} split of {result.benchmark} ({short(result.fingerprint)})"

    if (one.fingerprint, one.split, one.tasks) != (other.fingerprint, other.split, other.tasks):
        raise CicbenchError(
            f"{one_origin} is of {scored_on(one)}, and {other_origin} of {scored_on(other)}. "
            "They cannot be compared: leave one out."
        )


def record_of(result: Result) -> Record:
    return Record(**{field: getattr(result, field) for field in Record.__struct_fields__})


def write_result(result: Result, folder: Path) -> None:
    (folder / _RECORD).write_bytes(json_bytes(record_of(result)))
    for name, texts in _TABLES.items():
        frame = getattr(result, name)
        schema = pa.schema({column: texts.get(column, pa.float64()) for column in frame})
        table = pa.Table.from_pandas(frame, schema, preserve_index=False)
        write_parquet(table, folder / f"{name}.parquet", result.benchmark)
    if result.history:
        (folder / HISTORY_FILE).write_bytes(json_bytes(result.history))


def read_record(folder: Path) -> Record:
    return read_manifest(folder / _RECORD, Record, "evaluate")


def load_result(path: StrPath) -> Result:
    """Open a folder that `cicbench evaluate` wrote."""
    folder = Path(path)
    record = read_record(folder)
    frames = {
        name: read_parquet(folder / f"{name}.parquet", columns).to_pandas()
        for name, columns in _TABLES.items()
    }
    return Result(**msgspec.structs.asdict(record), **frames, history=read_history(folder))
