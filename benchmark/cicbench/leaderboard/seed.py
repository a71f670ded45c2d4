"""What a board keeps of one result. The rest is let go, so that many results fit in memory."""

import hashlib
from dataclasses import dataclass

import numpy as np

from cicbench.errors import CicbenchError
from cicbench.evaluation.history import History
from cicbench.evaluation.result import Record, Result, record_of, stored_cells
from cicbench.metrics import bootstrap, continual
from cicbench.metrics.ngrams import Statistics
from cicbench.metrics.pooling import METRICS

_SAMPLES_A_TASK = 2


@dataclass(frozen=True)
class Seed:
    origin: str
    """What to call it in a message."""
    record: Record
    history: History | None
    resampled: Statistics
    """Each metric's final scores and `forgetting`, as (1 + resamples of the images, tasks)."""
    samples: dict[tuple[str, str, str], str]
    """A few captions, by stage, task and image id. Every result gives the same images."""
    digest: bytes
    """Of all its captions."""
    is_unchanged: bool
    """Whether it has several stages, and every image has one caption in all of them."""

    @property
    def number(self) -> int | None:
        return self.record.declaration.seed if self.record.declaration else None


def seed_of(result: Result, origin: str) -> Seed:
    captions = result.captions
    images = captions.drop_duplicates(["task", "image_id"]).groupby("task")["image_id"]
    chosen = [key for _, ids in images for key in sorted(ids, key=_digest)[:_SAMPLES_A_TASK]]
    rows = captions[captions["image_id"].isin(chosen)][["stage", "task", "image_id", "text"]]
    samples = {(stage, task, key): text for stage, task, key, text in rows.to_numpy()}
    digest = _digest("\n".join(captions["text"].tolist()))
    resampled = resampled_scores(result, "entry", origin)
    repeats = captions.groupby(["image_id", "text"]).size()
    is_unchanged = bool(repeats.min() == captions["stage"].nunique() > 1)
    return Seed(origin, record_of(result), result.history, resampled, samples, digest, is_unchanged)


def resampled_scores(result: Result, system: str, origin: str) -> Statistics:
    cells, last = stored_cells(result, system), len(result.tasks) - 1
    if not cells:
        raise CicbenchError(f"{origin} has no statistics of its {system}. Evaluate it again.")
    if system == "floor":  # it has no stages
        cells = {(last, task): statistics for (_, task), statistics in cells.items()}
    matrices = bootstrap.matrices(cells, len(result.tasks))
    unscored = np.full_like(matrices["bleu4"], np.nan)
    finals = {metric: matrices.get(metric, unscored)[:, last].copy() for metric in METRICS}
    forgetting = continual.forgetting(matrices["bleu4"], matrices["bleu4_baseline"])
    return finals | {"forgetting": forgetting}


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
