"""Where an entry is ranked, and whether it looks at the images enough to be."""

import hashlib
import string
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd
from msgspec.structs import replace

from cicbench.metrics.pooling import ByMetric
from cicbench.scoring.declaration import DECLARATION_FILE, Declaration
from cicbench.scoring.result import Result, Track
from cicbench.scoring.summary import Summary
from cicbench.splits.recipe import BEFORE_NAME

_LEAST_TO_RANK = 0.1
_LEAST_UNMARKED = 0.25
_MOST_EQUAL_TO_A_REFERENCE = 0.5
_MARKS = dict.fromkeys(map(ord, f" {string.punctuation}"))


class Placing(NamedTuple):
    track: Track
    reason: str = ""
    """Why it is in neither the reference track nor the memory track."""


IGNORES_IMAGES = Placing("unranked", "its captions score almost as well for the wrong images")


def placed(result: Result) -> Result:
    """Return the result in the track that its declaration and its captions earn."""
    track, reason = _placing(result)
    return replace(result, track=track, track_reason=reason)


def _placing(result: Result) -> Placing:
    declaration, tasks, captions = result.declaration, result.tasks, result.captions
    if result.limit:
        return Placing("unranked", f"it is a quick look at {result.limit} images of each task")
    declared = declared_placing(declaration, result.max_parameters)
    if declared.track == "unranked":
        return declared
    texts = {stage: rows["text"].tolist() for stage, rows in captions.groupby("stage")}
    if absent := [task for task in tasks if task not in texts]:
        return Placing("unranked", f"it lacks the stage after {', '.join(absent)}")
    if texts.get(BEFORE_NAME) == texts[tasks[-1]]:
        return Placing("unranked", "it ends with the captions that it had before any task")
    is_own_model = declaration and declaration.trained_by_cicbench and result.source != "captions"
    if not is_own_model and _has_references(result.statistics, tasks):
        return Placing("unranked", "most of its captions equal one of their image's references")
    if ignores_images([result.summary]):
        return IGNORES_IMAGES
    if never_changes(captions, tasks):
        return Placing("unranked", "its captions are the same at every stage")
    return declared


def _has_references(statistics: pd.DataFrame, tasks: Sequence[str]) -> bool:
    """Whether the references seem to have been exported in place of the model's captions."""
    is_final = (statistics["system"] == "entry") & (statistics["stage"] == tasks[-1])
    return bool(np.isclose(statistics["rouge_l"][is_final], 1).mean() > _MOST_EQUAL_TO_A_REFERENCE)


def never_changes(captions: pd.DataFrame, tasks: Sequence[str]) -> bool:
    """Whether every one of several stages captions every task, learned or not, in one way."""
    stages = (captions["text"][captions["stage"] == task] for task in tasks)
    words = wording(first := next(stages))
    return bool(len(first) and tasks[1:]) and all(wording(texts) == words for texts in stages)


def wording(texts: pd.Series) -> bytes:
    """Return a digest of some captions that ignores their case, spaces and punctuation."""
    return hashlib.sha256("\n".join(texts.tolist()).lower().translate(_MARKS).encode()).digest()


def declared_placing(declaration: Declaration | None, max_parameters: int | None = None) -> Placing:
    """Return the track that a declaration asks for, whatever the captions are."""
    if declaration is None:
        return Placing("unranked", f"it has no {DECLARATION_FILE}")
    if declaration.role != "entry":
        return Placing("unranked", f"it is a {declaration.role}")
    if wanted := declaration.reasons_for_open_track(max_parameters):
        return Placing("open", f"the reference track needs {', '.join(wanted)}")
    return Placing("memory" if declaration.has_memory else "reference")


def ignores_images(seeds: Sequence[Summary]) -> bool:
    """Test each task when just learned, so that a learner that forgets all is still ranked."""
    return _is_under(_LEAST_TO_RANK, seeds, lambda summary: summary.learning)


def ends_with_little_image_use(seeds: Sequence[Summary]) -> bool:
    """Such an entry keeps its rank, but is marked."""
    return _is_under(_LEAST_UNMARKED, seeds, lambda summary: summary.final)


def _is_under(share: float, seeds: Sequence[Summary], part: Callable[[Summary], ByMetric]) -> bool:
    """Compare mean image use with mean BLEU-4, over the seeds that have both."""
    pairs = [(part(seed).get("image_use"), part(seed)["bleu4"]) for seed in seeds]
    margins = [use - share * bleu4 for use, bleu4 in pairs if use is not None and bleu4 is not None]
    return bool(margins) and fmean(margins) < 0
