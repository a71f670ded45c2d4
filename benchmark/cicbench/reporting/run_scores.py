"""What a board keeps of one result. The rest is let go, so that many results fit in memory."""

import hashlib
from dataclasses import dataclass

from cicbench.learners.history import History
from cicbench.metrics.bootstrap import Resamples
from cicbench.metrics.ngrams import Statistics
from cicbench.scoring.result import Record, Result, record_of
from cicbench.scoring.summary import forgetting_of

_SAMPLES_A_TASK = 2


@dataclass(frozen=True)
class RunScores:
    origin: str
    """What to call it in a message."""
    record: Record
    history: History | None
    resampled: Statistics
    """Each metric's final scores, and those of its `forgetting_key`, as (1 + resamples, tasks)."""
    samples: dict[tuple[str, str, str], str]
    """A few captions, by stage, task and image id. Every result gives the same images."""
    digest: bytes
    """Of all its captions."""
    is_unchanged: bool
    """Whether it has several stages, and every image has one caption in all of them."""

    @property
    def number(self) -> int | None:
        return self.record.declaration.seed if self.record.declaration else None


def forgetting_key(metric: str) -> str:
    """Give the key of a metric's forgetting. Plain `forgetting` is the paper's, in BLEU-4."""
    return "forgetting" if metric == "bleu4" else f"{metric}_forgetting"


def run_scores_of(result: Result, origin: str, resamples: dict[str, Resamples]) -> RunScores:
    captions = result.captions
    images = captions.drop_duplicates(["task", "image_id"]).groupby("task")["image_id"]
    chosen = [key for _, ids in images for key in sorted(ids, key=_digest)[:_SAMPLES_A_TASK]]
    rows = captions[captions["image_id"].isin(chosen)][["stage", "task", "image_id", "text"]]
    samples = {(stage, task, key): text for stage, task, key, text in rows.to_numpy()}
    digest = _digest("\n".join(captions["text"].tolist()))
    resampled = {key: each.final.copy() for key, each in resamples.items()}
    for key, forgetting in forgetting_of(result.metrics, resamples).items():
        resampled[forgetting_key(key)] = forgetting
    repeats = captions.groupby(["image_id", "text"]).size()
    is_unchanged = bool(repeats.min() == captions["stage"].nunique() > 1)
    return RunScores(
        origin, record_of(result), result.history, resampled, samples, digest, is_unchanged
    )


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
