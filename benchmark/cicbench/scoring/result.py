"""An entry's scores, and the captions and statistics that they came from."""

from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Any, Literal

import msgspec
import numpy as np
import pandas as pd

from cicbench.errors import CicbenchError
from cicbench.metrics.bootstrap import RESAMPLES, Cells, Resamples, resample
from cicbench.metrics.description import Description, check_key
from cicbench.metrics.ngrams import Integers
from cicbench.metrics.pooling import ByMetric
from cicbench.metrics.registry import BUILT_IN, in_order
from cicbench.scoring.declaration import Declaration, marked
from cicbench.scoring.summary import Matrix, Summary
from cicbench.splits.recipe import BEFORE_NAME
from cicbench.storage.history import History

FLOOR_NAME = "image-blind floor"
Source = Literal["checkpoints", "captions", "floor"]
Track = Literal["reference", "memory", "open", "unranked"]
RESULT_FORMAT = 4
ROW_KEYS: list[str] = ["system", "stage", "task", "image_id"]
"""The columns that say whose statistics a row holds."""


class TaskScores(msgspec.Struct, frozen=True):
    scores: dict[str, list[float | None]]
    """By metric, for each task."""
    mean: ByMetric


class Floor(TaskScores, frozen=True):
    captions: list[str]
    """For each task."""


class Fall(msgspec.Struct, frozen=True):
    image_id: str
    before: str
    after: str
    cider_before: float
    cider_after: float


class Forgotten(msgspec.Struct, frozen=True):
    """What a model lost of a task, in words and in images."""

    words: dict[str, int]
    """Used rightly when the task was just learned, and for none of its images at the end. With
    the number of images for which a reference had the word too, most first."""
    images: list[Fall]
    """Those whose CIDEr fell most."""


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """result.json"""

    format: int = RESULT_FORMAT
    name: str
    signature: str
    benchmark: str
    membership: str
    fingerprint: str
    recipe_digest: str | None = None
    """The same for every task order of one recipe and corpus. None is not known."""
    split: str
    source: Source
    track: Track
    track_reason: str
    """Why it is in neither the reference track nor the memory track."""
    tasks: list[str]
    metrics: dict[str, Description]
    """The metrics that were scored, by key. Every score of any other built-in one is None."""
    scores: dict[str, Matrix]
    """`scores[metric][i][j]` is the score on task j after learning task i, or None."""
    summary: Summary
    whole: ByMetric = {}
    """By metric, the final score over all the images as one corpus, where that was computed."""
    floor: Floor
    before: TaskScores | None
    """Of the stage before any task, if the submission has one."""
    declaration: Declaration | None
    forgotten: dict[str, Forgotten]
    router_accuracy_by_task: list[float] | None = None
    """The share of each task's images that the last stage's router gave to that task."""
    repeated_images: int | None = None
    """How many of the scored images are also training images. None is not known."""
    limit: int | None = None
    """For a quick look, how many images of each task were scored."""
    max_parameters: int | None = None
    """The benchmark's limit on the size of an entry in the reference and memory tracks."""
    compact: bool = False
    """Whether its statistics are only those that `compact.compacted` keeps."""

    def __post_init__(self) -> None:
        for key, metric in self.metrics.items():
            check_key(key)
            if bool(metric.code) == (key in BUILT_IN):
                raise ValueError(f"its metric {key} is not this release's. Evaluate it again")
        summary, row = self.summary, [None] * len(self.tasks)
        means = [summary.final, summary.learning, summary.backward_transfer, summary.zero_shot]
        for scores in (*means, summary.mean_over_stages, summary.forgetting_by_metric):
            self._fill(scores, None)
        for stage in filter(None, (self.floor, self.before)):
            self._fill(stage.mean, None)
            self._fill(stage.scores, row)
        self._fill(self.scores, [row] * len(row))

    def _fill(self, by_metric: dict[str, Any], undefined: object) -> None:
        """Make each metric that was not scored read as undefined, and put all in one order."""
        for key in in_order([*BUILT_IN, *self.metrics]):
            value = by_metric.pop(key, undefined)
            by_metric[key] = value if key in self.metrics else undefined

    @property
    def shows_before(self) -> bool:
        """Whether it has scores before any task, from a model that was not randomly initialized."""
        declared = self.declaration
        is_random = declared and declared.trained_by_cicbench and declared.from_scratch is not False
        return bool(self.before) and not is_random

    @property
    def router_accuracy(self) -> float | None:
        """The router's accuracy as a mean over the tasks, or None if no router chose the task."""
        return fmean(self.router_accuracy_by_task) if self.router_accuracy_by_task else None

    @property
    def label(self) -> str:
        return marked(self.name, self.declaration)


class Result(Record, frozen=True, kw_only=True, eq=False):
    """An entry's scores, with the captions and statistics that they came from.

    Attributes:
        captions: The generated captions of every stage.
        statistics: Each image's statistics, from which the scores are computed.
        resamples: The bootstrap's scores in a user's own metrics, so that a board needs none of
            their code.
        history: The losses and scores of each epoch, if cicbench trained the entry.
    """

    captions: pd.DataFrame
    statistics: pd.DataFrame
    resamples: pd.DataFrame = msgspec.field(default_factory=pd.DataFrame)
    history: History | None = None

    @property
    def record(self) -> Record:
        return Record(**{field: getattr(self, field) for field in Record.__struct_fields__})

    def __repr__(self) -> str:
        return f"<Result {self.name}: final BLEU-4 {self.summary.final['bleu4']}, {self.signature}>"


def stage_indices(names: pd.Series, tasks: Sequence[str]) -> Integers:
    """Convert a column of task names to indices. The stage before any task is -1."""
    codes, distinct = names.array.factorize()
    indices = np.array([[BEFORE_NAME, *tasks].index(name) - 1 for name in distinct], np.int64)
    return np.asarray(indices[codes])


def cells_of(
    statistics: pd.DataFrame, tasks: Sequence[str], system: str, unused: tuple[str, ...] = ()
) -> Cells:
    """Split the statistics of the `entry` or of the `floor` by the cells R[i][j].

    Columns whose names start with one of `unused` are left out.
    """
    names = [
        name for name in statistics.columns if name not in ROW_KEYS and not name.startswith(unused)
    ]
    values = statistics[names].to_numpy(float).T
    stage, task = (stage_indices(statistics[key], tasks) for key in ("stage", "task"))
    rows, cell = np.flatnonzero(statistics["system"] == system), stage * len(tasks) + task
    rows = rows[np.argsort(cell[rows], kind="stable")]
    cells, starts = np.unique(cell[rows], return_index=True)
    return {
        divmod(int(each), len(tasks)): dict(zip(names, values[:, own], strict=True))
        for each, own in zip(cells, np.split(rows, starts)[1:], strict=True)
    }


def has_same_rows(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    return np.array_equal(one[ROW_KEYS].to_numpy(), other[ROW_KEYS].to_numpy())


def resamples_of(
    result: Result,
    origin: object,
    keys: Collection[str] = (),
    systems: Collection[str] = ("entry", "floor"),
    count: int = RESAMPLES,
) -> dict[str, Resamples]:
    """Resample the metrics in `keys`, by default all, with no model and no user's code."""
    tasks, keys = result.tasks, keys or result.metrics
    # A built-in metric's columns start with its key, but for the counts of BLEU and of image use.
    unused = (*(BUILT_IN.keys() - set(keys)), *["shifted_"] * ("image_use" not in keys))
    cells = {system: cells_of(result.statistics, tasks, system, unused) for system in systems}
    if not all(cells.values()):
        raise CicbenchError(f"{origin} lacks some of its statistics. Evaluate it again.")
    built_in = [BUILT_IN[key] for key in keys if key in BUILT_IN]
    found = resample(built_in, cells.get("entry", {}), cells.get("floor", {}), len(tasks), count)
    for key in set(keys) - found.keys():
        columns = (result.resamples[f"{key}.{part}"].to_numpy(float) for part in Resamples._fields)
        found[key] = Resamples(*(each.reshape(-1, len(tasks))[: 1 + count] for each in columns))
    return {
        key: found[key].as_scored(result.scores[key], result.floor.scores[key]) for key in found
    }
